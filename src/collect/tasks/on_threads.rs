//! What is known only from threads: where running tasks are, and the futures of `block_on`.

use std::rc::Rc;
use std::sync::Arc;

use super::cell::Header;
use super::groups::Task;
use super::memory::Memory;
use super::reader::Reader;
use super::values::{Value, Values};
use super::walk::Walked;
use crate::model::snapshot::{NamedStack, Thread, seconds};
use crate::model::tasks::{TaskKind, TaskState};
use crate::model::{Symbol, Tid, plain_name};
use crate::symbols::types::Location;
use crate::sys::native::Registers;
use crate::target::Target;
use crate::unwind::WaitingWalker;

/// A stack is searched this far for the task that its thread runs.
const SEARCHED_STACK_BYTES: u64 = 64 << 10;
/// A thread that runs while its `block_on` is read is tried again this often.
const RETRIES: usize = 20;

/// Where a thread was, shortly before the tasks are read.
pub(crate) struct ThreadAt {
    tid: Tid,
    is_running: bool,
    cpu_seconds: Option<f64>,
    stack: NamedStack,
}

impl ThreadAt {
    /// Those that have a stack.
    pub(crate) fn all(threads: &[Thread]) -> Vec<Self> {
        let at = |thread: &Thread| {
            let Thread { tid, cpu_seconds, .. } = *thread;
            Some(Self {
                tid,
                is_running: thread.state == "running",
                cpu_seconds,
                stack: thread.stack.clone()?,
            })
        };
        threads.iter().filter_map(at).collect()
    }
}

fn polls_task(symbol: &Symbol) -> bool {
    ["core::", "harness::", "raw::"].iter().any(|module| {
        let name = symbol.function.trim_start_matches('<').strip_prefix("tokio::runtime::task::");
        name.is_some_and(|name| name.starts_with(module) && name.contains("poll"))
    })
}

fn in_runtime(symbol: &Symbol, word: &str) -> bool {
    let name = plain_name(&symbol.function);
    name.starts_with("tokio::runtime::")
        && name.rsplit("::").next().is_some_and(|function| function.contains(word))
}

/// The frames inside the innermost one that `is_edge` holds for.
fn inside(thread: &ThreadAt, is_edge: impl Fn(&Symbol) -> bool) -> Option<&[Arc<Symbol>]> {
    let stack = &thread.stack.0;
    Some(&stack[..stack.iter().position(|symbol| is_edge(symbol))?])
}

/// The frames of the async task that a thread was polling. Workers are blocking tasks themselves.
fn task_frames(thread: &ThreadAt) -> Option<&[Arc<Symbol>]> {
    let is_blocking = |symbol: &Arc<Symbol>| {
        ["tokio::runtime::blocking::", "tokio::runtime::scheduler::multi_thread::worker::"]
            .iter()
            .any(|path| symbol.function.contains(path))
    };
    let outer = &thread.stack.0[inside(thread, polls_task)?.len()..];
    let caller = outer.iter().find(|symbol| {
        symbol.function.starts_with("tokio::")
            && !symbol.function.starts_with("tokio::runtime::task::")
            && !symbol.function.starts_with("tokio::loom::")
    });
    let is_async = caller.is_none_or(|caller| !caller.function.contains("tokio::runtime::blocking::"));
    inside(thread, polls_task).filter(|frames| is_async && !frames.iter().any(is_blocking))
}

/// Whether its stack is still as it was read.
fn stood_still(thread: &ThreadAt, target: &dyn Target) -> bool {
    target.cpu_time(thread.tid).map(seconds) == thread.cpu_seconds
}

impl Reader<'_, '_> {
    /// Gives each running task the stack of its thread, where that can be told, and groups it.
    pub(super) fn add_running(&mut self, memory: &mut Memory<'_>, threads: &[ThreadAt]) {
        let mut running = std::mem::take(&mut self.running);
        memory.forget();
        let still_runs = Vec::from_iter(running.iter().map(|(cell, _)| {
            Header::read(memory, *cell).is_some_and(|header| header.state() == TaskState::Running)
        }));
        let polling =
            Vec::from_iter(threads.iter().filter_map(|thread| Some((thread, task_frames(thread)?))));
        // Each is how often the thread's stack points to the task, the thread, and the task.
        let mut pairs = Vec::new();
        for (index, (thread, frames)) in polling.iter().enumerate() {
            let blocked = memory
                .target
                .blocked(thread.tid)
                .ok()
                .flatten()
                .filter(|_| stood_still(thread, memory.target));
            let addresses = blocked.iter().flat_map(|at| (at.sp..at.sp + SEARCHED_STACK_BYTES).step_by(8));
            let mut hits = vec![0_usize; running.len()];
            for word in addresses
                .map_while(|address| memory.word(address))
                .filter(|word| word % 128 == 0 && *word != 0)
            {
                running.iter().position(|(cell, _)| *cell == word).inspect(|task| hits[*task] += 1);
            }
            let functions = Vec::from_iter(frames.iter().map(|symbol| plain_name(&symbol.function)));
            let is_only_one = polling.len() == 1 && running.len() == 1;
            for (number, (_, task)) in running.iter().enumerate().filter(|(number, _)| still_runs[*number]) {
                let may_be = thread.is_running
                    && (is_only_one || functions.iter().any(|name| *name == *task.future.0));
                pairs.extend((hits[number] > 0 || may_be).then_some((hits[number], index, number)));
            }
        }
        pairs.sort_unstable_by(|one, other| other.cmp(one));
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
        running.into_iter().for_each(|(_, task)| self.groups.add(task));
    }

    /// Adds the future of each `block_on`. Returns a note for each that could not be read.
    pub(super) fn add_roots(
        &mut self,
        memory: &mut Memory<'_>,
        target: &Arc<dyn Target>,
        threads: &[ThreadAt],
        bias: u64,
    ) -> Vec<String> {
        let (mut notes, mut stack_walker) = (Vec::new(), None);
        for thread in
            threads.iter().take_while(|_| std::time::Instant::now() < self.deadline).collect::<Vec<_>>()
        {
            let Some(frames) = inside(thread, |symbol| in_runtime(symbol, "block_on")) else { continue };
            let is_elsewhere = frames.iter().any(|symbol| in_runtime(symbol, "park") || polls_task(symbol));
            let (state, running_at, walked) =
                if !is_elsewhere && (thread.is_running || stood_still(thread, &**target)) {
                    (TaskState::Running, Some(NamedStack(frames.into())), Walked::default())
                } else {
                    let stack_walker = stack_walker.get_or_insert_with(|| WaitingWalker::new(target));
                    let read = (0..RETRIES).find_map(|_| {
                        let clock = target.cpu_time(thread.tid)?;
                        let frames = stack_walker.registers(&target.blocked(thread.tid).ok()??).ok()?;
                        let walked = self.root_in(memory, &frames, bias);
                        (target.cpu_time(thread.tid) == Some(clock)).then_some(walked)
                    });
                    match read {
                        Some(Some(walked)) => (TaskState::Waiting, None, walked),
                        unread => {
                            let why = if unread.is_none() {
                                "the thread kept running"
                            } else {
                                "debug information does not say where it is"
                            };
                            notes.push(format!(
                                "the future of block_on in thread {} is missing: {why}",
                                thread.tid
                            ));
                            continue;
                        }
                    }
                };
            let is_body = |symbol: &&Arc<Symbol>| {
                symbol.function.contains("closure")
                    && !["tokio::", "core::", "std::"]
                        .iter()
                        .any(|path| symbol.function.trim_start_matches('<').starts_with(path))
            };
            let body = || {
                frames
                    .iter()
                    .rfind(is_body)
                    .map_or("block_on".into(), |symbol| plain_name(&symbol.function).into())
            };
            let name: Rc<str> = walked.function.unwrap_or_else(body);
            let future = (Rc::clone(&name), name);
            self.groups.add(Task {
                kind: TaskKind::BlockOn,
                state,
                future,
                id: None,
                thread: Some(thread.tid),
                running_at,
                labels: walked.labels.set(),
                sights: walked.sights,
            });
        }
        notes
    }

    /// `block_on` pins its future to a variable. The innermost such variable is the one that is
    /// polled; those further out are left over from moves.
    fn root_in(&mut self, memory: &mut Memory<'_>, frames: &[Registers], bias: u64) -> Option<Walked> {
        memory.forget();
        let (code, values) =
            (self.task_types.code(), &mut Values { memory, types: self.types.as_deref_mut()? });
        frames.iter().filter(|frame| code.contains(&frame.pc)).find_map(|frame| {
            let frame = Registers { pc: frame.pc.wrapping_sub(bias), ..*frame };
            let variables = values
                .types
                .variables(frame, |name, file| matches!(name, "f" | "future") && file.contains("tokio"));
            variables.into_iter().find_map(|(of_type, location)| {
                let future = match location {
                    Location::At(address) => Value { address, of_type },
                    Location::PointsTo(address) => {
                        Value { address, of_type: values.pointer(Value { address: 0, of_type })?.1 }
                    }
                };
                let walked = self.walker.walk(values, future, None);
                let is_future = walked.function.is_some()
                    || walked
                        .sights
                        .iter()
                        .any(|(_, sight)| matches!(sight.subject, super::leaves::Subject::Known(_)));
                is_future.then_some(walked)
            })
        })
    }
}
