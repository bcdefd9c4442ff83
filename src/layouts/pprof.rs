//! The `pprof` crate, which samples for the mode `itimer`.

use super::Names;

/// Its functions that take a stack. They and all inside them are in its signal handler.
pub(crate) const TAKES_STACK: Names = Names(&["pprof::backtrace::*"]);
