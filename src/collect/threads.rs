//! Every thread at one moment.

use super::{Options, Subject};
use crate::model::error::Result;
use crate::model::note::Missing;
use crate::model::{FrameTable, RawThread};
use crate::sys::proc_cache::Lease;

/// Lists as many threads as the budget has room for. With `stacks`, reads their stacks too, waking none that waits.
pub(crate) fn capture(
    subject: &Subject,
    stacks: bool,
    options: Options,
) -> Result<(Vec<RawThread>, FrameTable)> {
    #[cfg(outside)]
    if let Subject::Core(core) = subject {
        return Ok((super::core_threads::threads_of_core(core), subject.target().frame_table()));
    }
    let process = subject.running_process()?;
    let (budget, count) = (super::budget(), process.thread_count().unwrap_or(0));
    budget.admit_look()?;
    let most = Some(budget.threads()).filter(|most| (*most as u64) < count);
    let _cached = Lease::for_names(process, 4 * most.map_or(count, |most| most as u64));
    let (threads, mut table) = capture_oldest(subject, most, stacks, options)?;
    table.left_out = most.map(|_| Missing::NewerThreads { listed: threads.len() as u64, threads: count });
    Ok((threads, table))
}

/// Without `most`, all.
fn capture_oldest(
    subject: &Subject,
    most: Option<usize>,
    stacks: bool,
    options: Options,
) -> Result<(Vec<RawThread>, FrameTable)> {
    #[cfg(outside)]
    if let Subject::Other(other) = subject {
        return Ok((super::outside::capture_threads(other, most, stacks)?, subject.target().frame_table()));
    }
    #[cfg(not(outside))]
    let _ = subject;
    #[cfg(native)]
    {
        let target = crate::target::this_process();
        let threads = super::native::capture_threads(&target, most, stacks, options);
        let mut threads = threads.or_else(|error| super::failed_thread::list_without_proc().ok_or(error))?;
        super::failed_thread::mark(&mut threads);
        Ok((threads, target.frame_table()))
    }
    #[cfg(not(native))]
    {
        let _ = (most, stacks, options);
        Err(super::unsupported("listing threads"))
    }
}
