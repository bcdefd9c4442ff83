//! The `threads` of the raw report. All of it runs in the handler.

use std::fmt::{self, Write};

use super::buffer::{Printable, Quoted};
use super::raw::{Files, offset};
use crate::model::{ThreadName, ThreadState, Tid};
use crate::probe::labels;
use crate::probe::own_stack::OwnStack;
use crate::sys::halt::{self, Halted};
use crate::sys::native::task;
use crate::sys::thread;
use crate::target::CUT;
use crate::unwind::{self, Cache, Cursor, End, MAX_FRAMES, MAX_WORDS, Modules};

/// A file's pages count as the process's memory, and in a tmpfs they stay. So after this many frames, about
/// 256 KiB, a stack that was written already is only referred to.
const FRAMES_WITH_REPEATS: usize = 5_000;
/// After this many, about 1 MiB, further stacks keep only their innermost frames.
const FRAMES_OF_WHOLE_STACKS: usize = 20_000;
const INNERMOST_FRAMES: usize = 8;
const REMEMBERED_STACKS: usize = 512;

pub(super) struct ThreadWriter<'a> {
    modules: &'a Modules,
    cache: &'a mut Cache,
    files: &'a Files,
    frames: usize,
    /// The hash of each stack that was written, and a thread that has it.
    written: [(u64, Tid); REMEMBERED_STACKS],
    distinct: usize,
}

impl<'a> ThreadWriter<'a> {
    pub(super) fn new(modules: &'a Modules, cache: &'a mut Cache, files: &'a Files) -> Self {
        Self { modules, cache, files, frames: 0, written: [(0, 0); REMEMBERED_STACKS], distinct: 0 }
    }

    /// Writes the field: the calling thread, whose stack is `failed_at`, and each thread that has halted.
    pub(super) fn write(&mut self, failed_at: &[u64], out: &mut dyn Write) -> fmt::Result {
        out.write_str("  \"threads\": [\n")?;
        let tid = thread::current_id().unwrap_or_default();
        write_start(tid, task::own_name(), &ThreadState::Crashed, out)?;
        self.write_stack(tid, failed_at, None, out)?;
        let mut room = [0; MAX_WORDS];
        for halted in halt::threads() {
            out.write_str(",\n")?;
            write_start(halted.tid, halted.name, &state_of(&halted), out)?;
            let blocked = halted.blocked();
            if let Some(call) = blocked.call.and_then(|(number, _)| syscalls::Sysno::new(number as usize)) {
                write!(out, ", \"waits_in\": \"{}\"", call.name())?;
            }
            let stack = self.walk(&halted, &mut room);
            self.write_stack(halted.tid, stack, blocked.futex(), out)?;
        }
        out.write_str("\n  ],\n")
    }

    fn walk<'b>(&mut self, halted: &Halted, room: &'b mut [u64; MAX_WORDS]) -> &'b [u64] {
        let most = if self.frames < FRAMES_OF_WHOLE_STACKS { MAX_FRAMES } else { INNERMOST_FRAMES };
        // A halted thread's stack stays as it is and stays mapped, just as the caller's own does.
        let (from, mut stack) = (halted.all_registers(), OwnStack::above(halted.registers().sp));
        let read = &mut |address| stack.read(address);
        let (length, end) =
            unwind::walk(self.modules, self.cache, &mut Cursor::new(from), read, &mut room[..most]);
        room[length] = CUT;
        &room[..length + usize::from(end != End::Root)]
    }

    /// Writes the rest of a thread's object.
    fn write_stack(
        &mut self,
        tid: Tid,
        stack: &[u64],
        futex: Option<u64>,
        out: &mut dyn Write,
    ) -> fmt::Result {
        let mix = |sum: u64, word: &u64| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        let hash = stack.iter().fold(1, mix);
        match self.written.iter().take(self.distinct).find(|(known, _)| *known == hash) {
            Some((_, earlier)) if self.frames >= FRAMES_WITH_REPEATS => {
                write!(out, ", \"same_stack_as\": {earlier}")?;
                futex.map_or(Ok(()), |word| write!(out, ", \"raw\": {{\"futex\": \"{word:#x}\"}}"))?;
                return out.write_char('}');
            }
            Some(_) => {}
            None => {
                if let Some(place) = self.written.get_mut(self.distinct) {
                    *place = (hash, tid);
                    self.distinct += 1;
                }
            }
        }
        self.frames += stack.len();
        out.write_str(", \"stack\": [")?;
        for (index, address) in stack.iter().enumerate() {
            let comma = if index == 0 { "" } else { ", " };
            write!(out, "{comma}{{\"function\": {}}}", Quoted(offset(self.files, *address)))?;
        }
        out.write_str("], \"raw\": {\"addresses\": \"")?;
        for (index, address) in stack.iter().enumerate() {
            out.write_str(if index == 0 { "" } else { " " })?;
            if *address == CUT { out.write_char('-') } else { write!(out, "{address:#x}") }?;
        }
        futex.map_or(Ok(()), |word| write!(out, "\", \"futex\": \"{word:#x}"))?;
        out.write_str("\"}}")
    }
}

/// Writes the start of a thread's object.
/// Changes `errno`.
pub(crate) fn state_of(halted: &Halted) -> ThreadState {
    match halted.activity() {
        _ if halted.has_failed => ThreadState::Crashed,
        halt::Activity::Running => ThreadState::Running,
        halt::Activity::Waiting(_) => ThreadState::Sleeping,
    }
}

fn write_start(tid: Tid, name: [u8; 16], state: &ThreadState, out: &mut dyn Write) -> fmt::Result {
    let name = ThreadName(name);
    let name = Quoted(Printable(name.bytes().unwrap_or_default()));
    write!(out, "    {{\"tid\": {tid}, \"name\": {name}, \"state\": \"{state}\"")?;
    let mut before = ", \"labels\": {";
    for label in labels::of_thread(tid).set().iter() {
        write!(out, "{before}{}: {}", Quoted(&label.key), Quoted(&label.value))?;
        before = ", ";
    }
    if before == ", " { out.write_char('}') } else { Ok(()) }
}
