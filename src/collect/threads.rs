//! Every thread at one moment.

use super::{Options, Subject};
use crate::model::error::Result;
use crate::model::{FrameTable, RawThread};

/// Lists the threads. With `stacks`, reads their stacks too, waking none that waits.
pub(crate) fn capture(
    subject: &Subject,
    stacks: bool,
    options: Options,
) -> Result<(Vec<RawThread>, FrameTable)> {
    #[cfg(outside)]
    if let Subject::Other(other) = subject {
        return Ok((super::outside::capture_threads(other, stacks)?, subject.target().frame_table()));
    }
    #[cfg(native)]
    {
        let target = subject.target();
        let mut threads = super::native::capture_threads(&target, stacks, options)?;
        super::failed_thread::mark(&mut threads);
        Ok((threads, target.frame_table()))
    }
    #[cfg(not(native))]
    {
        let _ = (subject, stacks, options);
        Err(super::unsupported("listing threads"))
    }
}
