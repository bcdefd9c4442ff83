//! The variables of a waiting thread, as far as debug information places them.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use crate::layouts::tokio;
use crate::model::{Module, Tid};
use crate::symbols::types::{Stored, Variable};
use crate::sys::native::Registers;
use crate::sys::native::all_registers::{AllRegisters, Cpu};
use crate::target::Image;
use crate::unwind::WaitingWalker;
use crate::values::{Value, Values};

/// Threads that run are looked at again up to this many times, with the pause given next.
const ROUNDS: usize = 100;
const PAUSE: Duration = Duration::from_micros(700);

pub(super) struct Finder<'a> {
    target: &'a Arc<dyn Image>,
    module: &'a Module,
    stacks: Option<WaitingWalker>,
    /// The places in the code that have no such variables. Most are in every thread.
    without_any: HashSet<u64>,
    rounds_left: usize,
}

impl<'a> Finder<'a> {
    pub(super) fn new(target: &'a Arc<dyn Image>, module: &'a Module) -> Self {
        Self { target, module, stacks: None, without_any: HashSet::default(), rounds_left: 4 * ROUNDS }
    }

    /// The thread's frames in the module, the innermost first, each with its address in the file. `None` if it never waits.
    pub(super) fn frames(&mut self, tid: Tid) -> Option<Vec<AllRegisters>> {
        let (target, Module { code, bias, .. }) = (self.target, self.module);
        let stacks = self.stacks.get_or_insert_with(|| WaitingWalker::new(target.clone()));
        for _ in 0..ROUNDS {
            // The thread has ended.
            let Some(clock) = target.progress_of(tid) else { return Some(Vec::new()) };
            let frames = target.blocked(tid).ok().flatten().and_then(|at| stacks.all_registers(&at).ok());
            if let Some(frames) = frames.filter(|_| target.progress_of(tid) == Some(clock)) {
                let moved = frames
                    .into_iter()
                    .map(|frame| AllRegisters { pc: frame.pc.wrapping_sub(*bias), ..frame });
                return Some(moved.filter(|frame| code.contains(&frame.pc)).collect());
            }
            // Many busy threads share the time that a few would get.
            self.rounds_left = self.rounds_left.checked_sub(1)?;
            std::thread::sleep(PAUSE);
        }
        None
    }

    /// The innermost come first, as the outer ones may be what a move has left behind.
    pub(super) fn variables(
        &mut self,
        frames: &[AllRegisters],
        values: &mut Values<'_, '_, '_>,
    ) -> Vec<(Variable, Value)> {
        let mut all = Vec::new();
        values.memory.forget();
        for frame in frames {
            if self.without_any.contains(&frame.pc) {
                continue;
            }
            let found = values.types.variables_of(frame, &mut |at, size| values.memory.number(at, size));
            self.without_any.extend(found.is_none().then_some(frame.pc));
            for variable in found.into_iter().flatten() {
                let address = match &variable.stored {
                    Stored::At(address) => *address,
                    Stored::InPieces(bytes) => values.memory.lend_address(bytes),
                };
                let value = Value { address, of_type: variable.of_type };
                all.push((variable, value));
            }
        }
        all
    }
}

/// The future of a `block_on`, for a thread that was running when the tasks were read.
pub(super) fn future(frames: &[AllRegisters], values: &mut Values<'_, '_, '_>) -> Option<Value> {
    frames.iter().find_map(|frame| {
        values.types.calls_at(frame.pc).iter().find(|call| tokio::is_block_on(&call.name))?;
        let frame =
            Registers { pc: frame.pc, sp: frame.sp(), fp: frame.values[Cpu::THIS.frame_pointer()], lr: 0 };
        let (of_type, location) = *values.types.pinned_futures(frame).first()?;
        values.at(location, of_type)
    })
}
