//! The stack of a thread that waits in the kernel, read without waking it.
//!
//! The kernel tells only the thread's stack pointer and program counter. The walk starts with the
//! other registers unknown, and when a frame needs one, `recover` finds it.

use std::io;
use std::sync::Arc;

use super::{Cache, Cursor, End, MAX_WORDS, Modules, Stepper, recover, walk};
use crate::model::Frame;
use crate::sys::native::Registers;
use crate::sys::native::all_registers::{AllRegisters, UNKNOWN};
use crate::sys::native::memory::PAGE;
use crate::sys::native::task::Blocked;
use crate::target::{CUT, Image, Interval};

/// How far above the stack pointer a frame record is looked for.
pub(super) const MAX_SCAN_BYTES: u64 = 256 << 10;

/// A longer jump leads to another stack, as from a signal's alternate one to the thread's own.
const MAX_FRAME_BYTES: u64 = 1 << 20;

/// Most stacks fit in one copy of this size.
const WINDOW_BYTES: usize = 2 * PAGE as usize;

pub(crate) struct WaitingWalker {
    modules: Arc<Modules>,
    cache: Cache,
    stack: StackCopy,
    addresses: Vec<u64>,
}

/// A walk in progress, as `recover` sees it.
pub(super) struct Walk<'a> {
    pub(super) modules: &'a Modules,
    pub(super) stack: &'a mut StackCopy,
    cache: &'a mut Cache,
    /// If this is set, the registers of each frame are added to it, even in attempts that fail.
    registers: Option<&'a mut Vec<Registers>>,
}

impl Walk<'_> {
    pub(super) fn run(&mut self, cursor: &mut Cursor, out: &mut [u64]) -> (usize, End) {
        let read = &mut |address| self.stack.read(address);
        let Some(registers) = &mut self.registers else {
            return walk(self.modules, self.cache, cursor, read, out);
        };
        for (index, one) in out.chunks_mut(1).enumerate() {
            let (frame, (_, end)) = (cursor.registers(), walk(self.modules, self.cache, cursor, read, one));
            registers.push(Registers { pc: one[0], ..frame });
            if end != End::Full {
                return (index + 1, end);
            }
        }
        (out.len(), End::Full)
    }

    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn run_from_wait(&mut self, at: Registers, is_in_call: bool, out: &mut [u64]) -> (usize, End) {
        // On aarch64, frame records lead out of code without an unwind table.
        #[cfg(target_arch = "x86_64")]
        if self.modules.find(at.pc).is_some() && self.modules.function_start(at.pc).is_none() {
            let start =
                if is_in_call { Cursor::at_call(Registers { pc: at.pc + 1, ..at }) } else { Cursor::new(at) };
            return match self.run_and_recover(start, out) {
                whole @ (_, End::Root | End::Full) => whole,
                _ => match super::no_table_x86_64::walk(self, at, out) {
                    (1, _) => self.run_and_recover(start, out),
                    found => found,
                },
            };
        }
        self.run_and_recover(Cursor::new(at), out)
    }

    /// Like `run`, from a frame of which only the stack pointer is known.
    pub(super) fn run_and_recover(&mut self, mut cursor: Cursor, out: &mut [u64]) -> (usize, End) {
        match self.run(&mut cursor, out) {
            (length, end @ (End::Stuck | End::Unknown)) => {
                recover::resume(self, &cursor, out, length).unwrap_or((length, end))
            }
            whole => whole,
        }
    }
}

/// A copy of the part of a stack that was last asked for.
pub(super) struct StackCopy {
    pub(super) target: Arc<dyn Image>,
    start: u64,
    length: usize,
    /// The highest address that the present walk has read on the stack that it began on.
    highest: u64,
    bytes: Vec<u8>,
}

impl StackCopy {
    fn load(&mut self, address: u64) -> io::Result<()> {
        (self.start, self.length) = (address, 0);
        // Ending on a page boundary lets the copy stop cleanly at the top of the stack.
        self.length =
            self.target.read(address, &mut self.bytes[..WINDOW_BYTES - (address % PAGE) as usize])?;
        Ok(())
    }

    pub(super) fn read(&mut self, address: u64) -> Option<u64> {
        let held = |window: &Self| {
            let offset = usize::try_from(address.checked_sub(window.start)?).ok()?;
            window.bytes[..window.length].get(offset..)?.first_chunk().map(|word| u64::from_ne_bytes(*word))
        };
        let word = held(self).or_else(|| {
            (address < UNKNOWN - PAGE).then(|| self.load(address).ok())??;
            held(self)
        })?;
        if address.wrapping_sub(self.highest) < MAX_FRAME_BYTES {
            self.highest = address;
        }
        Some(word)
    }
}

impl WaitingWalker {
    pub(crate) fn new(target: Arc<dyn Image>) -> Self {
        let modules = Modules::of(&*target);
        let stack = StackCopy { target, start: 0, length: 0, highest: 0, bytes: vec![0; WINDOW_BYTES] };
        Self { modules, cache: Cache::new(0), stack, addresses: vec![0; MAX_WORDS] }
    }

    /// Takes note of libraries that were loaded or unloaded.
    pub(crate) fn refresh(&mut self) {
        self.modules = self.modules.refreshed(&*self.stack.target);
    }

    /// Where the frames of the last walk end.
    pub(crate) fn stack_end(&self) -> u64 {
        self.stack.highest
    }

    /// The result holds only if the thread has not run since `at` was read.
    pub(crate) fn walk(&mut self, at: &Blocked) -> io::Result<Arc<[Frame]>> {
        let (length, end) = self.run(at, None)?;
        let cut = (end != End::Root).then_some(&CUT);
        let interval = Interval::new(&self.modules, &self.modules);
        Ok(self.addresses[..length].iter().chain(cut).map(|address| interval.frame(*address)).collect())
    }

    /// As [`walk`](Self::walk), but gives each frame's registers, by which its variables are found.
    pub(crate) fn registers(&mut self, at: &Blocked) -> io::Result<Vec<Registers>> {
        let mut tried = Vec::new();
        let (length, _) = self.run(at, Some(&mut tried))?;
        // The attempt that succeeded came last.
        let (mut tried, addresses) = (tried.into_iter().rev(), self.addresses[..length].iter().rev());
        let mut frames = Vec::from_iter(addresses.filter_map(|pc| tried.find(|frame| frame.pc == *pc)));
        frames.reverse();
        Ok(frames)
    }

    /// As [`registers`](Self::registers), with all registers that are known.
    pub(crate) fn all_registers(&mut self, at: &Blocked) -> io::Result<Vec<AllRegisters>> {
        let frames = self.registers(at)?;
        let mut stepper = Stepper::new(&self.modules, &mut self.cache);
        Ok(stepper.with_saved_registers(&frames, &mut |address| self.stack.read(address)))
    }

    fn run(&mut self, at: &Blocked, registers: Option<&mut Vec<Registers>>) -> io::Result<(usize, End)> {
        self.stack.load(at.sp)?;
        self.stack.highest = at.sp;
        let mut walk =
            Walk { modules: &self.modules, stack: &mut self.stack, cache: &mut self.cache, registers };
        // The counter stands after the system call, which may be the last of its function. A
        // thread that was stopped in its own code stands before an instruction.
        let is_in_call = at.call.is_some();
        let at =
            Registers { pc: at.pc.saturating_sub(is_in_call.into()), sp: at.sp, fp: UNKNOWN, lr: UNKNOWN };
        Ok(walk.run_from_wait(at, is_in_call, &mut self.addresses[..MAX_WORDS - 1]))
    }
}
