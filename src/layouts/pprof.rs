//! The `pprof` crate, which samples for the mode `itimer`.

use super::Names;

/// The functions of `pprof` that take a stack. They, and all that they call, run in its signal handler.
pub(crate) const TAKES_STACK: Names = Names(&["pprof::backtrace::*"]);
