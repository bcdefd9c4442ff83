//! The stack of a running thread of another process, from a copy.
//!
//! The copy of an alternate signal stack does not have the frames that the signal interrupted, and by the
//! time that they could be read the handler may have returned. So they are read after one sample and used
//! for later ones, if those show the thread still in the handler, with the same interrupted registers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use super::{Cache, Cursor, End, MAX_FRAMES, Modules, Stepper};
use crate::model::Frame;
use crate::sys::native::all_registers::AllRegisters;
use crate::sys::native::other::CopiedStack;
use crate::target::{CUT, Interval};

const INTERRUPTED_STACK_BYTES: usize = 128 << 10;
const MOST_INTERRUPTED_STACKS: usize = 64;

pub(crate) struct CopyWalker {
    cache: Cache,
    /// The stacks that signals have interrupted, each with when it had been read.
    interrupted: HashMap<AllRegisters, (SystemTime, Vec<u8>)>,
}

pub(crate) struct Walked {
    pub(crate) frames: Arc<[Frame]>,
    /// Where the stack ends, if the root is in the copy.
    pub(crate) stack_end: Option<u64>,
    /// The stack is cut at a signal's frame, and a later sample can be followed further.
    pub(crate) needs_later_sample: bool,
}

impl Default for CopyWalker {
    fn default() -> Self {
        Self { cache: Cache::new(0), interrupted: HashMap::new() }
    }
}

impl CopyWalker {
    pub(crate) fn walk(&mut self, modules: &Modules, copy: &CopiedStack) -> Walked {
        let (mut start, mut bytes) = (copy.registers.sp(), &copy.bytes);
        let (mut stepper, mut cursor) = (Stepper::new(modules, &mut self.cache), Cursor::new(copy.registers));
        let (mut addresses, mut highest, mut unread) = (Vec::new(), start, None);
        let end = loop {
            let step = stepper.step(&mut cursor, &mut |address| {
                let word = bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..)?.first_chunk()?;
                highest = highest.max(address);
                Some(u64::from_ne_bytes(*word))
            });
            addresses.push(step.address);
            if let Some(end) = step.end.or((addresses.len() == MAX_FRAMES).then_some(End::Full)) {
                break end;
            }
            if !cursor.is_at_call && cursor.sp.wrapping_sub(start) >= bytes.len() as u64 {
                match self.interrupted.get(&cursor.full.registers).filter(|(read, _)| *read < copy.taken) {
                    Some((_, stack)) => (start, bytes) = (cursor.sp, stack),
                    None => unread = Some(cursor.full.registers),
                }
            }
        };
        let stack_end =
            (end == End::Root && start == copy.registers.sp()).then_some(highest.saturating_add(8));
        unread.into_iter().for_each(|registers| self.read_interrupted(modules, registers));
        let (cut, interval) = ((end != End::Root).then_some(&CUT), Interval::new(modules, modules));
        let frames = addresses.iter().chain(cut).map(|address| interval.frame(*address)).collect();
        Walked { frames, stack_end, needs_later_sample: unread.is_some() }
    }

    fn read_interrupted(&mut self, modules: &Modules, registers: AllRegisters) {
        if self.interrupted.len() >= MOST_INTERRUPTED_STACKS {
            self.interrupted.clear();
        }
        self.interrupted.entry(registers).or_insert_with(|| {
            let mut bytes = vec![0; INTERRUPTED_STACK_BYTES];
            let length = modules.read_some(registers.sp(), &mut bytes);
            bytes.truncate(length);
            (SystemTime::now(), bytes)
        });
    }
}
