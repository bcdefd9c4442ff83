//! Every thread at one moment.

use super::Options;
use crate::model::error::Result;
use crate::model::{FrameTable, RawThread};

/// Lists the threads. With `stacks`, reads their stacks too, waking none that waits.
pub(crate) fn capture(stacks: bool, options: Options) -> Result<(Vec<RawThread>, FrameTable)> {
    #[cfg(native)]
    {
        let target = crate::target::this_process();
        let mut threads = super::native::capture_threads(&target, stacks, options)?;
        super::failed_thread::mark(&mut threads);
        Ok((threads, target.frame_table()))
    }
    #[cfg(not(native))]
    {
        let _ = (stacks, options);
        Err(super::unsupported("listing threads"))
    }
}
