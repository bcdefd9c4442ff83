//! Halting the host's threads for good after a crash, and keeping the registers that each one had.
//! All of it is safe in a signal handler.
//!
//! The signal is 33. glibc sends it to every thread for `setuid`, and so lets no thread block it. musl leaves it out of
//! every set that it makes. See "NPTL and signals" in <https://man7.org/linux/man-pages/man7/nptl.7.html>.
//!
//! It is sent to the process, not to each thread. That needs no list from `/proc`, and `kill` works even where
//! `ulimit -i` lets no signal be queued. A thread that takes the signal blocks it and sends it once more, so one is
//! always pending. A thread that is being born takes that one before it runs any of the host's code.
//!
//! # Concurrency
//!
//! - [`begin`] is called once in a process, by the thread that owns the crash, before the handler that calls
//!   [`halt_here`] is installed. It publishes the table by storing `PROCESS` last. The table is never unmapped.
//! - A thread takes a slot by `fetch_add`, so each slot has one writer. It stores its id last, and readers pass over
//!   slots without an id. A slot never changes afterwards, and neither does the thread's stack.
//! - No thread waits for another here. If one is preempted while the signals are being sent, each thread that
//!   halts goes on with the sending, since they share the count in `UNSENT`.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicIsize, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::{io, mem, ptr, slice};

use crate::sys::native::all_registers::AllRegisters;
use crate::sys::native::memory::{Pages, copy_by_kernel};
use crate::sys::native::task::{self, Blocked};
use crate::sys::native::{Registers, mask};
use crate::sys::process;
use crate::sys::thread::{self, Tid};

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
pub(crate) mod bare_proc;
pub(crate) mod own_threads;

pub(crate) const SIGNAL: c_int = 33;

/// The table that is set aside at the start holds this many threads. A crash maps a larger one if it needs that.
const RESERVED_SLOTS: usize = 1024;
/// Room for threads that are born while the others halt, and the guess at their number where `/proc` is missing.
const SPARE_SLOTS: usize = 256;
/// A function may keep values in the 128 bytes below its stack pointer.
const RED_ZONE: usize = 128;

/// The id of the process whose threads are being halted, or 0.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static SLOTS: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());
static CAPACITY: AtomicUsize = AtomicUsize::new(0);
/// How many threads have asked for a slot, and how many have halted.
static ARRIVED: AtomicUsize = AtomicUsize::new(0);
static HALTED: AtomicUsize = AtomicUsize::new(0);
/// How many signals are still to be sent for each thread to have one.
static UNSENT: AtomicIsize = AtomicIsize::new(0);
/// There is no room to halt all threads, so one that halts by itself must not halt the others.
static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// The registers come first, in the order of a signal's context: the unwind rules in `arch` point to them.
#[repr(C)]
struct Slot {
    registers: [AtomicU64; arch::REGISTER_COUNT],
    name: [AtomicU64; 2],
    sleeps: AtomicU64,
    has_failed: AtomicBool,
    tid: AtomicI32,
}

/// A thread that will never run again.
pub(crate) struct Halted {
    pub(crate) tid: Tid,
    /// Padded with zeroes.
    pub(crate) name: [u8; 16],
    /// The thread met a fatal signal of its own.
    pub(crate) has_failed: bool,
    /// How often it had gone to sleep in its life.
    pub(crate) sleeps: u64,
    saved: SavedRegisters,
}

/// The registers, in the order of a signal's context.
pub(crate) type SavedRegisters = [u64; arch::REGISTER_COUNT];

/// Fills its second argument from the memory at an address, and returns whether it could.
pub(crate) type ReadAll<'a> = &'a dyn Fn(u64, &mut [u8]) -> bool;

#[cfg(outside)]
pub(crate) use arch::{activity as activity_of, registers as registers_of};

/// The name and the registers that a thread of a core file had when it was halted, if it was. `now` are its registers
/// in the core.
#[cfg(outside)]
pub(crate) fn find_in_core(
    tid: Tid,
    now: &SavedRegisters,
    read: ReadAll<'_>,
) -> Option<([u8; 16], SavedRegisters)> {
    let mut slot = [0; size_of::<Slot>()];
    read(arch::slot_if_asleep(now)?, &mut slot).then_some(())?;
    (slot[mem::offset_of!(Slot, tid)..].first_chunk() == Some(&tid.to_ne_bytes())).then_some(())?;
    let saved = std::array::from_fn(|at| u64::from_ne_bytes(slot.as_chunks().0[at]));
    Some((*slot[mem::offset_of!(Slot, name)..].first_chunk()?, saved))
}

/// What a thread was doing when it was halted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Activity {
    Running,
    /// The thread waits. This has the system call's number and arguments, unless the signal has overwritten them.
    Waiting(Option<(i64, [u64; 6])>),
}

impl Halted {
    pub(crate) fn registers(&self) -> Registers {
        arch::registers(&self.saved)
    }

    pub(crate) fn all_registers(&self) -> AllRegisters {
        AllRegisters::from_saved(&self.saved)
    }

    /// Changes `errno`.
    pub(crate) fn activity(&self) -> Activity {
        let read = |address, into: &mut [u8]| copy_by_kernel(address, into).is_ok();
        if self.has_failed { Activity::Running } else { arch::activity(&self.saved, &read) }
    }

    /// What `/proc` would have told of the thread, had it stood still by itself. Changes `errno`.
    pub(crate) fn blocked(&self) -> Blocked {
        let Registers { pc, sp, .. } = self.registers();
        let call = if let Activity::Waiting(call) = self.activity() { call } else { None };
        Blocked { call, sp, pc }
    }
}

/// Memory for [`begin`], since a process that has run out of it can map none.
pub(crate) fn reserve() -> io::Result<Pages> {
    Pages::new(RESERVED_SLOTS * size_of::<Slot>())
}

/// Makes the table. `reserved` must be untouched. Changes `errno`.
pub(crate) fn begin(reserved: Option<Pages>) {
    let threads = bare_proc::thread_count().unwrap_or(SPARE_SLOTS);
    let bytes = (threads + SPARE_SLOTS) * size_of::<Slot>();
    let is_enough = reserved.as_ref().is_some_and(|pages| pages.bytes().len() >= bytes);
    let pages = if is_enough { reserved } else { Pages::new(bytes).ok().or(reserved) };
    let mut pages = mem::ManuallyDrop::new(pages);
    let table = pages.as_mut().map(Pages::bytes_mut).unwrap_or_default();
    CAPACITY.store(table.len() / size_of::<Slot>(), SeqCst);
    SLOTS.store(table.as_mut_ptr().cast(), SeqCst);
    // The child of a `fork` has its parent's counts.
    ARRIVED.store(0, SeqCst);
    HALTED.store(0, SeqCst);
    UNSENT.store(threads as isize, SeqCst);
    PROCESS.store(std::process::id(), SeqCst);
}

/// To be called before [`begin`].
pub(crate) fn allow(is_allowed: bool) {
    IS_FORBIDDEN.store(!is_allowed, SeqCst);
}

/// Whether this process has crashed, and its threads are halted or about to be.
pub(crate) fn has_begun() -> bool {
    matches!(PROCESS.load(SeqCst), pid @ 1.. if pid == std::process::id())
}

fn slots() -> &'static [Slot] {
    match CAPACITY.load(SeqCst) {
        // SAFETY: `begin` has stored a page-aligned mapping with room for that many, which is never unmapped.
        // It began as zeroes, which are valid atomics.
        capacity @ 1.. if has_begun() => unsafe { slice::from_raw_parts(SLOTS.load(SeqCst), capacity) },
        _ => &[],
    }
}

/// Sends the signal at least once, and until there has been one for each thread. Changes `errno`.
pub(crate) fn send() {
    // SAFETY: touches no memory, and reaches only this process.
    while unsafe { libc::kill(libc::getpid(), SIGNAL) } == 0 && UNSENT.fetch_sub(1, SeqCst) > 1 {}
}

/// For a thread that has taken the signal and is to run on: leaves it to the others. Changes `errno`.
pub(crate) fn pass_on(context: &mut libc::ucontext_t) {
    // SAFETY: a set is plain bits, in at least one aligned word. libc's own calls would refuse this signal.
    unsafe { *ptr::from_mut(&mut context.uc_sigmask).cast::<u64>() |= mask::bit(SIGNAL) };
    send();
}

/// Saves the registers in `context`, which belongs to the running handler, and sleeps until the process ends.
#[inline(never)]
pub(crate) fn halt_here(context: &libc::ucontext_t, has_failed: bool) -> ! {
    mask::block(u64::MAX);
    own_threads::leave();
    while IS_FORBIDDEN.load(SeqCst) {
        std::thread::sleep(std::time::Duration::from_secs(60));
    }
    // SAFETY: zeroes are valid atomics.
    let spare: Slot = unsafe { mem::zeroed() };
    let listed = slots().get(ARRIVED.fetch_add(1, SeqCst));
    let slot = listed.unwrap_or(&spare);
    slot.fill(context, has_failed);
    HALTED.fetch_add(1, SeqCst);
    // A thread that has failed may have come through other handlers, on other stacks.
    let frame = if listed.is_some() && !has_failed { signal_frame(context) } else { 0..0 };
    // SAFETY: the slot is whole, and outlives the thread: it is in the table, or on a stack of which nothing is
    // given back. The range holds the handler's frames, which are never returned to, and no signal can add another.
    // The rest of its first and last page is unused stack, or was found to be zeroes, which it reads as afterwards too.
    unsafe { arch::sleep_for_good(slot, frame.start, frame.len(), std::process::id(), &UNSENT) }
}

impl Slot {
    fn fill(&self, context: &libc::ucontext_t, has_failed: bool) {
        for (place, value) in self.registers.iter().zip(arch::saved(context)) {
            place.store(value, Relaxed);
        }
        let name = u128::from_ne_bytes(task::own_name());
        self.name[0].store(name as u64, Relaxed);
        self.name[1].store((name >> 64) as u64, Relaxed);
        self.sleeps.store(own_sleeps(), Relaxed);
        self.has_failed.store(has_failed, Relaxed);
        self.tid.store(thread::current_id().unwrap_or_default(), SeqCst);
    }

    fn read(&self) -> Option<Halted> {
        let tid = Some(self.tid.load(SeqCst)).filter(|tid| *tid != 0)?;
        let [low, high] = self.name.each_ref().map(|word| u128::from(word.load(Relaxed)));
        Some(Halted {
            tid,
            name: (high << 64 | low).to_ne_bytes(),
            has_failed: self.has_failed.load(Relaxed),
            sleeps: self.sleeps.load(Relaxed),
            saved: self.registers.each_ref().map(|word| word.load(Relaxed)),
        })
    }
}

fn own_sleeps() -> u64 {
    // SAFETY: zeroes are a valid `rusage`, and the call only writes to it.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nvcsw as u64
    }
}

/// The whole pages that hold nothing but the running handler's frames. They were mostly untouched before, and for
/// 2,000 threads they come to 8 MiB, which a full memory cgroup would answer with `SIGKILL`.
fn signal_frame(context: &libc::ucontext_t) -> Range<usize> {
    /// What the functions that the handler has called may have used.
    const CALLS_BYTES: usize = 1024;
    let page = process::page_size() as usize;
    let down = |address: usize| address / page * page;
    let start = down((Registers::here().sp as usize).saturating_sub(CALLS_BYTES));
    let interrupted = Registers::interrupted(context).sp as usize;
    let mut end = down(interrupted.saturating_sub(RED_ZONE));
    let bottom = context.uc_stack.ss_sp.addr();
    let alternate = bottom..bottom.saturating_add(context.uc_stack.ss_size);
    if !alternate.contains(&ptr::from_ref(context).addr()) {
        return start..end;
    }
    if !alternate.contains(&interrupted) {
        // On processors with large registers, std's alternate stack ends in the middle of its last page.
        let rest = alternate.end..alternate.end.next_multiple_of(page);
        // SAFETY: the bytes are in the page at whose start the kernel has just written.
        let is_blank =
            |at: usize| unsafe { context.uc_stack.ss_sp.cast::<u8>().with_addr(at).read_volatile() } == 0;
        end = if rest.clone().all(is_blank) { rest.end } else { down(alternate.end) };
    }
    start.max(bottom.next_multiple_of(page))..end
}

/// The threads that have halted so far.
pub(crate) fn threads() -> impl Iterator<Item = Halted> {
    slots().iter().take(ARRIVED.load(SeqCst)).filter_map(Slot::read)
}

pub(crate) fn find(tid: Tid) -> Option<Halted> {
    slots().iter().take(ARRIVED.load(SeqCst)).find(|slot| slot.tid.load(SeqCst) == tid)?.read()
}

/// How many threads have halted, including threads for which the table had no room.
pub(crate) fn count() -> usize {
    HALTED.load(SeqCst)
}

/// How many of the host's threads have not halted, besides the caller. `None` without `/proc`. Changes `errno`.
pub(crate) fn count_of_others() -> Option<usize> {
    let caller = thread::current_id().unwrap_or_default();
    let ours = || own_threads::list().filter(|tid| *tid != caller).count();
    // A thread of ours that comes or goes meanwhile must not be counted in the place of one of the host's.
    let (halted, ours_before, total) = (count(), ours(), bare_proc::thread_count()?);
    Some(total.saturating_sub(halted + ours_before.min(ours()) + 1))
}
