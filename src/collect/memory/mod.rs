//! What a process's memory is used for. Nothing is locked or stopped, and no value is kept.
//!
//! | Step | File | Needs |
//! |---|---|---|
//! | The resident pages are listed, and each allocator's records are read | `allocators` | Nothing |
//! | The roots are found: statics, thread-locals, tasks, and threads' variables | `roots`, `thread_locals`, `variables` | Types |
//! | What they own is measured, again with larger samples while that is needed | `keepers` | Types |

mod allocators;
mod keepers;
mod module_data;
mod roots;
#[cfg(test)]
mod tests;
mod thread_locals;
mod variables;

use std::sync::Arc;
use std::time::Duration;

use super::figures::Extras;
use super::tasks::IsOwn;
use crate::model::keepers::TaskPlaces;
use crate::model::note::KeeperNote;
use crate::model::resident::MemoryReading;
use crate::model::snapshot::MemoryFigures;
use crate::model::{Budget, Tid};
use crate::sys::time_limit::TimeLimit;
use crate::target::Image;
use crate::values::{Memory, ResidentPages};

/// How long the keepers may take, with the reading of types. In a debug build this code is over ten times as slow.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(if cfg!(debug_assertions) { 30 } else { 6 });

pub(crate) struct Request<'a> {
    /// The threads whose variables are roots, with their names.
    pub(crate) threads: &'a [(Tid, String)],
    pub(crate) tasks: &'a TaskPlaces,
    pub(crate) budget: Budget,
    pub(crate) own: IsOwn<'a>,
}

pub(crate) fn read(target: &Arc<dyn Image>, request: &Request<'_>) -> MemoryReading {
    let figures =
        target.live().map(|live| MemoryFigures::read(live.process(), Extras::default())).unwrap_or_default();
    let pages = Memory::new(&**target).and_then(|memory| {
        // A core file does not tell which pages were resident.
        let read =
            |_| ResidentPages::read(&memory, TimeLimit::of(TIME_LIMIT / 4), request.budget.keepers() / 2);
        let pages = target.live().map(read).transpose()?.flatten();
        Ok((memory, pages))
    });
    let (mut memory, pages) = match pages {
        Ok(both) => both,
        Err(error) => {
            return MemoryReading::without_keepers(
                figures,
                KeeperNote::MemoryUnreadable { cause: error.to_string() },
            );
        }
    };
    // A kernel that does not tell has all pages count as resident.
    let most = figures.anon_bytes.map_or(0, |bytes| 2 * bytes + (64 << 20));
    let pages = pages.filter(|pages| pages.bytes_in(&(0..1 << 60)) <= most);
    let mut reading = MemoryReading { figures, ..MemoryReading::default() };
    match &pages {
        Some(pages) => {
            allocators::read(&mut memory, pages.clone(), TimeLimit::of(TIME_LIMIT / 4), &mut reading)
        }
        None if target.live().is_none() => {}
        None => reading.notes.push(KeeperNote::AllocatorsUnread.into()),
    }
    keepers::read(target, &mut memory, pages.as_ref(), request, &mut reading);
    reading
}
