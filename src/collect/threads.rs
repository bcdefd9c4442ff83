//! Every thread at one moment.

use std::sync::Arc;
use std::time::Duration;

use super::Options;
use crate::model::Frame;
use crate::model::error::Result;
use crate::sys::thread::Tid;

/// One thread, before its frames have names.
pub(crate) struct RawThread {
    pub(crate) tid: Tid,
    pub(crate) name: Option<String>,
    pub(crate) state: &'static str,
    pub(crate) cpu_time: Option<Duration>,
    /// We started it. Its stack is not read.
    pub(crate) ours: bool,
    /// The system call that it waits in.
    pub(crate) waits_in: Option<String>,
    /// The word that it sleeps on, and the lock that it would wait for if `parking_lot` parked it.
    pub(crate) futex: Option<(u64, Option<u64>)>,
    /// Its stack, or why that could not be read. `None` where it was not asked for.
    pub(crate) stack: Option<Result<Arc<[Frame]>, String>>,
}

/// Lists the threads. With `stacks`, reads their stacks too, waking none that waits.
pub(crate) fn capture(stacks: bool, options: Options) -> Result<Vec<RawThread>> {
    #[cfg(native)]
    return super::native::capture_threads(stacks, options);
    #[cfg(not(native))]
    {
        let _ = (stacks, options);
        Err(super::unsupported("listing threads"))
    }
}
