//! The latest panics of the host's threads, which later dumps show.
//!
//! The panicking thread only copies its stack, by a call that cannot fault. It is unwound when a dump asks for it.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use crate::model::{Frame, FrameTable, ThreadName};
use crate::sys::fork::PerProcess;
use crate::sys::halt;
use crate::sys::native::memory::{self, PAGE};
use crate::sys::native::{Registers, task};
use crate::sys::sync::Lock;
use crate::target::{Interval, this_process};
use crate::unwind::{self, Cache, Cursor, MAX_FRAMES, Modules};

/// Panics are kept for at most this many source lines.
const MOST: usize = 8;
/// Enough to reach the poll of a task from most panics.
const STACK_BYTES: usize = 32 << 10;

static LATEST: PerProcess<Lock<Vec<RawPanic>>> = PerProcess::new();

/// The latest panic at one line, before its frames have names.
#[derive(Clone)]
pub(crate) struct RawPanic {
    pub(crate) location: String,
    pub(crate) count: u64,
    pub(crate) at: (SystemTime, Instant),
    pub(crate) thread: ThreadName,
    registers: Registers,
    /// A copy of the stack, from the stack pointer upwards.
    stack: Arc<[u8]>,
}

/// To be called by the panic hook.
#[inline(never)]
pub(crate) fn remember(location: String) {
    let (registers, mut stack) = (Registers::here(), vec![0; STACK_BYTES]);
    // Ending on a page boundary lets the copy stop cleanly at the top of the stack.
    let copied =
        memory::copy_by_kernel(registers.sp, &mut stack[..STACK_BYTES - (registers.sp % PAGE) as usize]);
    stack.truncate(copied.unwrap_or(0));
    let (at, thread) = ((SystemTime::now(), Instant::now()), ThreadName(task::own_name()));
    let mut panic = RawPanic { location, count: 1, at, thread, registers, stack: stack.into() };
    let mut latest = LATEST.get().lock();
    if let Some(at) = latest.iter().position(|earlier| earlier.location == panic.location) {
        panic.count += latest.remove(at).count;
    }
    latest.insert(0, panic);
    latest.truncate(MOST);
}

/// The newest first. There are none after a crash, since a halted thread may hold their lock.
pub(crate) fn all() -> Vec<RawPanic> {
    if halt::has_begun() { Vec::new() } else { LATEST.get().lock().clone() }
}

impl RawPanic {
    /// An address in each call that was under way, the innermost first.
    pub(crate) fn addresses(&self) -> Vec<u64> {
        let read = &mut |address: u64| {
            let offset = usize::try_from(address.checked_sub(self.registers.sp)?).ok()?;
            self.stack.get(offset..)?.first_chunk().map(|word| u64::from_ne_bytes(*word))
        };
        let (modules, mut addresses) = (Modules::of(&*this_process()), vec![0; MAX_FRAMES]);
        let (length, _) = unwind::walk(
            &modules,
            &mut Cache::small(),
            &mut Cursor::new(self.registers),
            read,
            &mut addresses,
        );
        addresses.truncate(length);
        addresses
    }
}

/// Each panic's frames, and what they stand for. A library that can be unloaded may have given way to another, so
/// its frames get no names.
pub(crate) fn frames(panics: &[RawPanic]) -> (Vec<Vec<Frame>>, FrameTable) {
    let target = this_process();
    let code = target.code().permanent();
    let now = Interval::new(&code, &code);
    let of = |panic: &RawPanic| panic.addresses().into_iter().map(|address| now.frame(address)).collect();
    (panics.iter().map(of).collect(), target.frame_table())
}
