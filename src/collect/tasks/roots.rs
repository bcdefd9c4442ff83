//! The future of a `block_on`, such as that of `#[tokio::main]`. It is no task, and lies on its
//! thread's stack.

use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::groups::Task;
use super::leaves::Subject;
use super::reader::Reader;
use super::thread_at::{ThreadAt, inside, is_in_any, stood_still};
use super::walk::{Walked, Walker};
use crate::layouts::{Path, rustc, stdlib, tokio};
use crate::model::Symbol;
use crate::model::note::TaskNote;
use crate::model::order::set_of;
use crate::model::snapshot::NamedStack;
use crate::model::tasks::{TaskKind, TaskState};
use crate::symbols::types::TypeId;
use crate::sys::native::Registers;
use crate::sys::time_limit::TimeLimit;
use crate::target::Image;
use crate::unwind::WaitingWalker;
use crate::values::Memory;
use crate::values::{Value, Values};

/// A thread that runs while it is read is tried again this often.
const RETRIES: usize = 20;
/// No more of a stack is searched for a future.
const SEARCHED_STACK_BYTES: u64 = 256 << 10;

impl Reader<'_, '_> {
    /// Returns a note for each that could not be read.
    pub(super) fn add_roots(
        &mut self,
        memory: &mut Memory<'_>,
        target: &Arc<dyn Image>,
        threads: &[ThreadAt],
    ) -> Vec<TaskNote> {
        let (mut notes, mut stacks) = (Vec::new(), None);
        for thread in threads {
            let Some(frames) = inside(thread, tokio::BLOCK_ON) else { continue };
            let is_elsewhere = is_in_any(frames, [tokio::PARK, tokio::POLL]);
            let runs = !is_elsewhere && (thread.is_running || stood_still(thread, &**target));
            let read = match runs {
                true => Ok(Walked { function: outermost_body(frames), ..Walked::default() }),
                false => self.waiting_root(
                    memory,
                    &**target,
                    stacks.get_or_insert_with(|| WaitingWalker::new(target.clone())),
                    thread,
                ),
            };
            match read {
                Ok(Walked { function, waits_and_guards, root, .. }) => {
                    let name = function.unwrap_or_else(|| "[a future]".into());
                    if let Some((future, types)) = root.zip(self.types.as_deref_mut()) {
                        let values = &mut Values { memory, types };
                        let walked = self.walker.walk(values, future, None);
                        self.signs.add(&walked, None, &self.walker, values);
                        self.roots.block_ons.push((future, thread.tid));
                        self.places.block_ons.push((
                            thread.tid,
                            future.address,
                            values.types.place_of(future.of_type),
                        ));
                    }
                    self.groups.add(Task {
                        thread: Some(thread.tid),
                        running_at: runs.then(|| NamedStack(frames.into())),
                        waits_and_guards,
                        ..Task::new(
                            TaskKind::BlockOn,
                            if runs { TaskState::Running } else { TaskState::Waiting },
                            &name,
                            &name,
                        )
                    });
                }
                Err(why) => notes.push(TaskNote::BlockOnUnread { tid: thread.tid, cause: why.to_string() }),
            }
        }
        notes
    }

    fn waiting_root(
        &mut self,
        memory: &mut Memory<'_>,
        target: &dyn Image,
        stacks: &mut WaitingWalker,
        thread: &ThreadAt,
    ) -> Result<Walked, &'static str> {
        let deadline = self.deadline;
        let read = (0..RETRIES).take_while(|_| !deadline.is_over()).find_map(|_| {
            let clock = target.progress_of(thread.tid)?;
            let frames = stacks.registers(&target.blocked(thread.tid).ok()??).ok()?;
            let walked = self.root_in(memory, &frames);
            (target.progress_of(thread.tid) == Some(clock)).then_some(walked)
        });
        read.ok_or("the thread did not hold still in time")?
            .ok_or("it is not clear where on the stack it lies")
    }

    fn root_in(&mut self, memory: &mut Memory<'_>, frames: &[Registers]) -> Option<Walked> {
        memory.forget();
        let (walker, values) = (&mut self.walker, &mut Values { memory, types: self.types.as_deref_mut()? });
        let found = frames.windows(2).filter_map(|pair| {
            let frame = Registers { pc: self.task_types.in_file(pair[0].pc)?, ..pair[0] };
            let mut calls = values.types.calls_at(frame.pc).into_iter();
            let future = *calls.find(|call| tokio::is_block_on(&call.name))?.generics.first()?;
            let stack = frames[0].sp.max(pair[1].sp.saturating_sub(SEARCHED_STACK_BYTES))..pair[1].sp;
            let walked = in_variable(walker, values, frame)
                .or_else(|| anywhere_in(stack, future, walker, values, self.deadline))?;
            Some((walked.root.map(|root| values.count_of_sound_pointers(root)), walked))
        });
        // The future lies in one of these frames. In each of the others, stray bytes may have looked like it.
        let best = found.min_by_key(|(sound_pointers, walked)| Reverse((evidence(walked), *sound_pointers)));
        best.map(|(_, walked)| walked)
    }
}

/// `block_on` pins its future to a variable. The innermost such variable is the one that is polled; the outer ones are
/// left over from moves.
fn in_variable(walker: &mut Walker, values: &mut Values<'_, '_, '_>, frame: Registers) -> Option<Walked> {
    let variables = values.types.pinned_futures(frame);
    variables.into_iter().find_map(|(of_type, location)| {
        let future = values.at(location, of_type)?;
        Some(walker.walk(values, future, None)).filter(|walked| evidence(walked) > 0)
    })
}

/// An optimised build may not say where that variable is. Then each place in the frame is tried. A place wins if it
/// fits the type better than every place that seems to wait for something else.
///
/// Several places may seem to wait for the same, as one stray byte can read as the future's state. The real future has
/// the most sound pointers. Among copies of it, the polled one is the copy that a pointer on the stack leads to.
fn anywhere_in(
    stack: Range<u64>,
    of_type: TypeId,
    walker: &mut Walker,
    values: &mut Values<'_, '_, '_>,
    deadline: TimeLimit,
) -> Option<Walked> {
    let (mut best, mut best_likelihood, mut is_alone) = (Walked::default(), None, false);
    let last = stack.end.checked_sub(values.types.get(of_type).size)?;
    let pointed_to = set_of(
        stack.clone().step_by(8).filter_map(|at| values.memory.word(at)).filter(|word| stack.contains(word)),
    );
    for address in (stack.start..=last).step_by(8) {
        (!deadline.is_over()).then_some(())?;
        let walked = walker.walk(values, Value { address, of_type }, None);
        if evidence(&walked) == 0 || evidence(&walked) < evidence(&best) {
            continue;
        }
        let likelihood = walked
            .root
            .map(|root| (values.count_of_sound_pointers(root), pointed_to.contains(&root.address)));
        if evidence(&walked) > evidence(&best) {
            (best, best_likelihood, is_alone) = (walked, likelihood, true);
            continue;
        }
        let [one, other] = [&walked, &best].map(|it| {
            it.waits_and_guards.iter().map(|(chain, wait_or_guard)| (chain, &wait_or_guard.subject))
        });
        is_alone &= one.eq(other);
        if likelihood > best_likelihood {
            (best, best_likelihood) = (walked, likelihood);
        }
    }
    // Any word of a stack may point to a byte that reads as a state.
    let is_behind_pointer = !rustc::is_coroutine(&values.types.get(of_type).name);
    (is_alone && evidence(&best) > u8::from(is_behind_pointer)).then_some(best)
}

/// How sure it is that a waiting future was read: a waker is better evidence than a fitting state.
fn evidence(walked: &Walked) -> u8 {
    let of = |subject: &Subject| match subject {
        Subject::Known(_) => 2,
        Subject::Other(_) => u8::from(walked.function.is_some()),
        Subject::Unknown => 0,
    };
    let waits =
        walked.waits_and_guards.iter().filter(|(_, wait_or_guard)| !wait_or_guard.is_held && !walked.is_cut);
    waits.map(|(_, wait_or_guard)| of(&wait_or_guard.subject)).max().unwrap_or(0)
}

/// The body of an `async` function is a closure to the compiler.
fn outermost_body(frames: &[Arc<Symbol>]) -> Option<Rc<str>> {
    let mut paths = frames.iter().rev().map(|symbol| Path::of(&symbol.function));
    let body = paths.find(|path| path.closure.is_some() && !tokio::ANY.has(path) && !stdlib::ANY.has(path));
    body.map(|path| path.plain().into())
}
