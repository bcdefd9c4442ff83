//! Walking the stack of the calling thread. All but the constructor runs in the handler or the hook.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::known_stacks::KnownStacks;
use super::last_stacks::LastStacks;
use crate::model::Tid;
use crate::sys::native::all_registers::AllRegisters;
use crate::sys::native::memory::{PAGE, Pages, copy_by_kernel};
use crate::target::CUT;
use crate::unwind::{Cache, Cursor, End, MAX_FRAMES, MAX_WORDS, Modules, Stepper};

/// A cold unwind takes up to 17 KB, and 57 KB in a debug build. Untouched pages cost nothing.
const SIDE_STACK_BYTES: usize = 256 << 10;

/// Walks the stack of the thread that calls it, on a side stack, with everything made beforehand.
pub(crate) struct OwnWalker {
    side_stack: Pages,
    cache: Cache,
    stacks: KnownStacks,
    last: LastStacks,
    pub(crate) modules: Arc<Modules>,
}

impl OwnWalker {
    pub(crate) fn new(modules: &Arc<Modules>, place_in_pool: usize) -> io::Result<Self> {
        Ok(Self {
            side_stack: Pages::new(SIDE_STACK_BYTES)?,
            cache: Cache::new(place_in_pool),
            stacks: KnownStacks::new(),
            last: LastStacks::new()?,
            modules: Arc::clone(modules),
        })
    }

    /// Returns the stack, which ends in [`CUT`] unless it is whole. `from` must describe a frame
    /// of this thread that is still live. It is converted on the side stack, as the caller's may be nearly full.
    pub(crate) fn walk<'a>(
        &mut self,
        from: impl Into<AllRegisters>,
        out: &'a mut [u64; MAX_WORDS],
    ) -> &'a [u64] {
        let Self { side_stack, cache, stacks, last, modules } = self;
        let (mut length, end) = side_stack.run_on(|| {
            let from: AllRegisters = from.into();
            let (tid, known) = stacks.readable(from.sp());
            let mut stack = OwnStack { known, ..OwnStack::above(from.sp()) };
            let stepper = Stepper::new(modules, cache).of_own_stack(tid);
            last.walk(tid, stepper, Cursor::new(from), &mut stack, &mut out[..MAX_FRAMES])
        });
        if let Some(slot) = out.get_mut(length).filter(|_| end != End::Root) {
            *slot = CUT;
            length += 1;
        }
        out.get(..length).unwrap_or_default()
    }

    /// The id of the calling thread, mostly without a system call.
    pub(crate) fn thread_id(&mut self) -> Tid {
        self.stacks.thread_id()
    }

    /// Whether the walk that gave `stack` ended in code that is in no known module.
    pub(crate) fn met_unknown_code(&self, stack: &[u64]) -> bool {
        matches!(stack, [.., last, CUT] if self.modules.find(*last).is_none())
    }
}

/// libc keeps a thread's own record at the top of its stack, but for the first thread's, which lies
/// above all else.
pub(super) fn top() -> u64 {
    // SAFETY: takes no arguments, cannot fail, and is async-signal-safe.
    unsafe { libc::pthread_self() as u64 }
}

/// Reads the calling thread's own stack, or a halted thread's, checking each page before the first read from it.
/// Safe in a signal handler; changes `errno`.
pub(super) struct OwnStack {
    /// The stack that the walk began on lies between these two.
    floor: u64,
    ceiling: u64,
    readable_page: u64,
    /// This part needs no check.
    known: Range<u64>,
}

impl OwnStack {
    pub(super) fn above(sp: u64) -> Self {
        let record = top();
        let ceiling = if sp < record { record } else { u64::MAX };
        // A leaf function may keep saved registers in the 128 bytes below the stack pointer.
        Self { floor: sp.saturating_sub(128).max(PAGE), ceiling, readable_page: 0, known: 0..0 }
    }

    #[inline]
    pub(super) fn read(&mut self, address: u64) -> Option<u64> {
        if !address.is_multiple_of(8) {
            return None;
        }
        if address < self.floor || address >= self.ceiling {
            // The stack that a signal interrupted, another segment of a split stack, or a wrong guess at memory
            // that may be going away.
            let mut bytes = [0; 8];
            return matches!(copy_by_kernel(address, &mut bytes), Ok(8)).then(|| u64::from_ne_bytes(bytes));
        }
        if !self.known.contains(&address) && address / PAGE != self.readable_page {
            if !is_readable(address) {
                return None;
            }
            self.readable_page = address / PAGE;
        }
        // SAFETY: the kernel has read this page, and a walk leads to pages of the stack that it
        // began on. That is the caller's, or that of a thread which a crash has halted for good, so it
        // cannot be unmapped. On a halted thread's stack or a coroutine's, the span up to `ceiling` holds
        // other mappings too. Only a wrong unwind table or a stray
        // frame pointer in code without one leads there, and it faults only if that very page is
        // unmapped between the check and this load.
        Some(unsafe { load(address) })
    }

    /// What `read` would give, if the address is known to lie in the thread's own stack.
    #[inline]
    pub(super) fn read_if_known(&self, address: u64) -> Option<u64> {
        let is_known = address >= self.floor && address.is_multiple_of(8) && self.known.contains(&address);
        // SAFETY: that part of the stack stays mapped for as long as the thread lives.
        is_known.then(|| unsafe { load(address) })
    }
}

/// A word of the stack may be padding or belong to any Rust object, so it is loaded out of the compiler's sight.
///
/// # Safety
/// The address must be aligned and readable.
#[inline(always)]
unsafe fn load(address: u64) -> u64 {
    let word: u64;
    // SAFETY: the caller vouches for the address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
    }
    word
}

/// `rt_sigprocmask` copies in the new mask before it looks at `how`, so with a bad `how` it
/// changes nothing, and fails with `EINVAL` where the address can be read and `EFAULT` where not.
pub(super) fn is_readable(address: u64) -> bool {
    // SAFETY: the kernel checks the address, and with this `how` the call has no effect.
    let returned = unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1_i64, address, 0_usize, 8_usize) };
    returned == -1 && io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unmapped_memory_is_refused_without_a_fault() {
        let mut pages = Pages::new(1).unwrap();
        pages.words()[0] = 42;
        let start = pages.words().as_ptr() as u64;
        let mut stack = OwnStack { ceiling: u64::MAX, ..OwnStack::above(0) };
        assert_eq!([start, start - 8, start + 1, 8].map(|at| stack.read(at)), [Some(42), None, None, None]);
        let target = crate::target::this_process();
        assert_eq!(
            [start, 8].map(|at| <dyn crate::target::Image>::array(&*target, at)),
            [Some(42_u64.to_ne_bytes()), None]
        );
    }

    #[test]
    fn beyond_the_stack_the_kernel_does_the_reading() {
        let mut pages = Pages::new(1).unwrap();
        pages.words()[0] = 42;
        let start = pages.words().as_ptr() as u64;
        let mut stack = OwnStack { ceiling: 0, ..OwnStack::above(0) };
        assert_eq!([start, start - 8].map(|at| stack.read(at)), [Some(42), None]);
        assert_eq!(stack.readable_page, 0);
    }
}
