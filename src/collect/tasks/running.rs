//! A running task's memory still shows its last await, so its place is taken from its thread's stack.

use super::reader::Reader;
use super::thread_at::{ThreadAt, stood_still, task_frames};
use crate::layouts::path;
use crate::layouts::tokio::cell::ALIGNMENT;
use crate::model::order::Order;
use crate::model::snapshot::NamedStack;
use crate::model::tasks::TaskState;
use crate::values::Memory;

/// A stack is searched this far for the task that its thread runs.
const SEARCHED_STACK_BYTES: u64 = 64 << 10;

impl Reader<'_, '_> {
    /// Gives each running task the stack of its thread, where that can be told, and groups it.
    pub(super) fn add_running(
        &mut self,
        memory: &mut Memory<'_>,
        target: &dyn crate::target::Image,
        threads: &[ThreadAt],
    ) {
        let mut running = std::mem::take(&mut self.running);
        memory.forget();
        let still_runs = Vec::from_iter(running.iter().map(|(cell, _)| {
            memory.header(*cell).is_some_and(|header| header.state() == TaskState::Running)
        }));
        let polling =
            Vec::from_iter(threads.iter().filter_map(|thread| Some((thread, task_frames(thread)?))));
        // Each is how often the thread's stack points to the task, the thread, and the task.
        let mut pairs = Vec::new();
        for (index, (thread, frames)) in polling.iter().enumerate() {
            let blocked = target.blocked(thread.tid).ok().flatten().filter(|_| stood_still(thread, target));
            let addresses = blocked.iter().flat_map(|at| (at.sp..at.sp + SEARCHED_STACK_BYTES).step_by(8));
            let mut hits = vec![0_usize; running.len()];
            for word in addresses
                .map_while(|address| memory.word(address))
                .filter(|word| word % ALIGNMENT == 0 && *word != 0)
            {
                running.iter().position(|(cell, _)| *cell == word).inspect(|task| hits[*task] += 1);
            }
            let functions = Vec::from_iter(frames.iter().map(|symbol| path::plain(&symbol.function)));
            let is_only_one = polling.len() == 1 && running.len() == 1;
            for (number, (_, task)) in running.iter().enumerate().filter(|(number, _)| still_runs[*number]) {
                let may_be = thread.is_running
                    && (is_only_one || functions.iter().any(|name| *name == *task.future.0));
                pairs.extend((hits[number] > 0 || may_be).then_some((hits[number], index, number)));
            }
        }
        pairs.order_by(|one, other| other.cmp(one));
        let mut is_taken = vec![false; polling.len()];
        for &(hits, index, number) in &pairs {
            let task = &mut running[number].1;
            if task.thread.is_none() && !std::mem::replace(&mut is_taken[index], true) {
                let (thread, frames) = polling[index];
                (task.thread, task.running_at) = (Some(thread.tid), Some(NamedStack(frames.into())));
                // A name alone does not tell which task of its type this is.
                let is_sure = hits > 0 || pairs.iter().filter(|pair| pair.1 == index).count() == 1;
                task.id = task.id.filter(|_| is_sure);
            }
        }
        for (cell, task) in running {
            self.roots.running.extend(task.thread.zip(task.running_at.clone()).map(|at| (cell, at)));
            self.groups.add(task);
        }
    }
}
