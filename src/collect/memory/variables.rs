//! The variables on a waiting thread's stack, as far as debug information places them.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use crate::layouts::tokio;
use crate::model::{Module, Tid};
use crate::symbols::types::Variable;
use crate::sys::native::Registers;
use crate::target::Live;
use crate::unwind::WaitingWalker;
use crate::values::{Value, Values};

/// Threads that run are looked at again so often, after such a pause.
const ROUNDS: usize = 100;
const PAUSE: Duration = Duration::from_micros(700);

/// The registers of each frame of each thread, the innermost first. `None` for a thread that never waited.
pub(super) fn frames(target: &Arc<dyn Live>, threads: &[Tid]) -> Vec<Option<Vec<Registers>>> {
    let mut all = vec![None; threads.len()];
    let mut stacks = None;
    for round in 0..ROUNDS {
        if all.iter().all(Option::is_some) {
            break;
        } else if round > 0 {
            std::thread::sleep(PAUSE);
        }
        for (tid, frames) in threads.iter().zip(&mut all).filter(|(_, frames)| frames.is_none()) {
            crate::sys::pace::rest();
            let (clock, stacks) =
                (target.cpu_time(*tid), stacks.get_or_insert_with(|| WaitingWalker::new(target.clone())));
            *frames = match target.blocked(*tid) {
                // It has ended.
                _ if clock.is_none() => Some(Vec::new()),
                Ok(Some(at)) => stacks.registers(&at).ok().filter(|_| target.cpu_time(*tid) == clock),
                _ => None,
            };
        }
    }
    all
}

pub(super) struct Finder<'a> {
    pub(super) module: &'a Module,
    /// Tells by a function's name whether it is the user's.
    pub(super) is_own: &'a dyn Fn(&str) -> bool,
    /// The places in the code that have no such variables. Most are in every thread.
    pub(super) without_any: HashSet<u64>,
}

impl Finder<'_> {
    /// The frames in the module, each with its address in the file.
    fn in_file<'f>(&self, frames: &'f [Registers]) -> impl Iterator<Item = Registers> + use<'f> {
        let (code, bias) = (self.module.code.clone(), self.module.bias);
        let moved = frames.iter().map(move |frame| Registers { pc: frame.pc.wrapping_sub(bias), ..*frame });
        moved.filter(move |frame| code.contains(&frame.pc))
    }

    /// The innermost come first, as the outer ones may be what a move has left behind.
    pub(super) fn variables(
        &mut self,
        frames: &[Registers],
        values: &mut Values<'_, '_, '_>,
    ) -> Vec<(Variable, Value)> {
        let mut all = Vec::new();
        for frame in self.in_file(frames) {
            if !self.without_any.contains(&frame.pc) {
                let found = values.types.variables_of(frame, self.is_own);
                self.without_any.extend(found.is_empty().then_some(frame.pc));
                all.extend(
                    found
                        .into_iter()
                        .filter_map(|it| values.at(it.location, it.of_type).map(|value| (it, value))),
                );
            }
        }
        all
    }

    /// The future of a `block_on`, for a thread that was running when the tasks were read.
    pub(super) fn future(&self, frames: &[Registers], values: &mut Values<'_, '_, '_>) -> Option<Value> {
        self.in_file(frames).find_map(|frame| {
            let calls = values.types.calls_at(frame.pc);
            calls.iter().find(|call| tokio::is_block_on(&call.name))?;
            let (of_type, location) = *values.types.variables(frame, tokio::is_pinned_future).first()?;
            values.at(location, of_type)
        })
    }
}
