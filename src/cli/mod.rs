//! The `sigdump` command.
