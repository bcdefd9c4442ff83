//! `spawn_blocking` work that waits for a thread.
//!
//! A cell is built on the stack and then moved, and such work never changes until it runs. So a
//! leftover copy of it looks just like it. Only the real one is pointed to from the heap, by the
//! queue that it waits in.

use std::io;

use super::groups::Task;
use super::reader::Reader;
use super::search::search;
use super::task_types::TaskType;
use crate::layouts::tokio::cell::ALIGNMENT;
use crate::model::note::TaskNote;
use crate::model::tasks::{TaskKind, TaskState};
use crate::target::RegionKind;
use crate::values::Memory;

/// The job with the lowest id need not be the next, as newer versions of tokio have several queues.
const WATCHED_JOBS: usize = 32;

impl Reader<'_, '_> {
    /// Returns why some may be missing.
    pub(super) fn add_queued(&mut self, memory: &mut Memory<'_>) -> io::Result<Vec<TaskNote>> {
        let mut queued = std::mem::take(&mut self.queued);
        let is_full = queued.len() >= self.max_queued;
        memory.forget();
        queued.retain(|work| {
            let header = memory.header(work.after_cell - 1);
            header.is_some_and(|header| !header.is_owned && header.state() == TaskState::Ready)
        });
        if queued.is_empty() {
            return Ok(Vec::new());
        }
        queued.sort_unstable_by_key(|work| work.after_cell);
        let (mut is_real, mut unsure) = (vec![false; queued.len()], queued.len());
        let coverage = search(memory, &[RegionKind::Heap], self.deadline, |memory| {
            let words = memory.window().1.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
            for word in words.filter(|word| *word != 0 && word % ALIGNMENT == 0) {
                if let Ok(index) = queued.binary_search_by_key(&(word + 1), |work| work.after_cell) {
                    unsure -= usize::from(!std::mem::replace(&mut is_real[index], true));
                }
            }
            unsure > 0
        })?;
        let mut oldest = Vec::new();
        for (work, _) in queued.iter().zip(is_real).filter(|(_, is_real)| *is_real) {
            let TaskType { name, full_name, .. } = &*work.of_type;
            self.roots.queued.insert(work.after_cell);
            self.places.cells.entry(work.table).or_default().add(work.after_cell - 1);
            oldest.push(work);
            self.groups.add(Task {
                id: Some(work.id),
                ..Task::new(TaskKind::SpawnBlocking, TaskState::Ready, name, full_name)
            });
        }
        oldest.sort_unstable_by_key(|work| work.id);
        let watched =
            oldest.iter().take(WATCHED_JOBS).map(|work| (work.after_cell - 1, work.of_type.table.id_offset));
        self.signs.add_queued_jobs(&Vec::from_iter(watched), memory);
        let is_cut = is_full || unsure > 0 && coverage.gaps().next().is_some();
        Ok(Vec::from_iter(is_cut.then_some(TaskNote::QueuedWorkCut)))
    }
}
