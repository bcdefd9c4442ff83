//! Memory from the kernel, and reads of addresses that may not be mapped.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr::{self, NonNull};
use std::{io, slice};

use crate::sys::{check, process};

/// The smallest page size of the supported platforms.
pub(crate) const PAGE: u64 = 4096;

/// Zeroed words above a guard page. They cost memory only once touched, bypass the host's
/// allocator, and go straight back to the kernel when dropped.
pub(crate) struct Pages {
    mapping: NonNull<u8>,
    guard: usize,
    bytes: usize,
}

// SAFETY: the mapping is owned, like a `Box`.
unsafe impl Send for Pages {}

impl Pages {
    pub(crate) fn new(bytes: usize) -> io::Result<Self> {
        let guard = process::page_size() as usize;
        let bytes = bytes.next_multiple_of(guard);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: asks for a new mapping at an address of the kernel's choice.
        let address = unsafe { libc::mmap(ptr::null_mut(), guard + bytes, libc::PROT_NONE, flags, -1, 0) };
        let mapping = NonNull::new(address.cast::<u8>()).filter(|_| address != libc::MAP_FAILED);
        let pages = Self { mapping: mapping.ok_or_else(io::Error::last_os_error)?, guard, bytes };
        // SAFETY: the range lies in the mapping just made.
        check(unsafe { libc::mprotect(pages.start().cast(), bytes, libc::PROT_READ | libc::PROT_WRITE) })?;
        Ok(pages)
    }

    fn start(&self) -> *mut u8 {
        self.mapping.as_ptr().wrapping_add(self.guard)
    }

    pub(crate) fn words(&mut self) -> &mut [u64] {
        // SAFETY: the range is mapped, writable, aligned and initialised, and `self` is borrowed.
        unsafe { slice::from_raw_parts_mut(self.start().cast(), self.bytes / 8) }
    }

    /// Runs `work` with these pages as its stack. Safe in a signal handler.
    ///
    /// `work` must not panic: that would abort the process.
    pub(crate) fn run_on<T>(&mut self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the range is page-aligned, writable and borrowed, and overflow meets the guard
        // page. psm calls `work` through an `extern "C"` function, so nothing unwinds past it.
        unsafe { psm::on_stack(self.start(), self.bytes, work) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: unmaps exactly what `new` mapped, which nothing borrows any more.
        unsafe { libc::munmap(self.mapping.as_ptr().cast(), self.guard + self.bytes) };
    }
}

/// Reads the calling thread's own stack, checking each page before the first read from it.
/// Safe in a signal handler; changes `errno`.
pub(crate) struct OwnStack {
    /// Only addresses from here up can belong to callers.
    floor: u64,
    /// The stack ends below this.
    ceiling: u64,
    readable_page: u64,
}

impl OwnStack {
    pub(crate) fn above(sp: u64) -> Self {
        // libc keeps a thread's own record at the top of its stack, but for the first thread's,
        // which lies above all else.
        // SAFETY: takes no arguments, cannot fail, and is async-signal-safe.
        let record = unsafe { libc::pthread_self() } as u64;
        let ceiling = if sp < record { record } else { u64::MAX };
        // A leaf function may keep saved registers in the 128 bytes below the stack pointer.
        Self { floor: sp.saturating_sub(128).max(PAGE), ceiling, readable_page: 0 }
    }

    #[inline]
    pub(crate) fn read(&mut self, address: u64) -> Option<u64> {
        if address < self.floor || !address.is_multiple_of(8) {
            return None;
        }
        if address >= self.ceiling {
            // Another segment of a split stack, or a wrong guess at memory that may be going away.
            let mut bytes = [0; 8];
            return matches!(copy_by_kernel(address, &mut bytes), Ok(8)).then(|| u64::from_ne_bytes(bytes));
        }
        if address / PAGE != self.readable_page {
            if !is_readable(address) {
                return None;
            }
            self.readable_page = address / PAGE;
        }
        let word: u64;
        // The word may be padding or belong to any Rust object, so it is loaded out of the
        // compiler's sight.
        // SAFETY: the kernel has just read this page, and it lies between this thread's stack
        // pointer and the top of its stack, which cannot be unmapped while the thread runs. On a
        // coroutine's stack that span holds other mappings too. Only a guess at a frame pointer,
        // for rules that framehop lacks, leads there, and it faults only if that very page is
        // unmapped between the check and this load.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
        }
        Some(word)
    }
}

/// `rt_sigprocmask` copies in the new mask before it looks at `how`, so with a bad `how` it
/// changes nothing, and fails with `EINVAL` where the address can be read and `EFAULT` where not.
fn is_readable(address: u64) -> bool {
    // SAFETY: the kernel checks the address, and with this `how` the call has no effect.
    let returned = unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1_i64, address, 0_usize, 8_usize) };
    returned == -1 && io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

/// Safe in a signal handler; changes `errno`.
fn copy_by_kernel(address: u64, into: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: ptr::without_provenance_mut(address as usize), iov_len: into.len() };
    // The calling thread stands for the process, whose first thread may have exited.
    let tid = crate::sys::thread::current_id().unwrap_or_default();
    // SAFETY: the kernel writes at most `into.len()` bytes to `into`, and checks `address`.
    check(unsafe { libc::process_vm_readv(tid, &local, 1, &remote, 1, 0) }).map(|copied| copied as usize)
}

/// Copies this process's memory through the kernel, so that a bad address is an error, not a fault.
#[derive(Default)]
pub(crate) struct Copier {
    /// Opened once `process_vm_readv` has been refused.
    fallback: Option<File>,
}

impl Copier {
    /// Returns how many bytes were copied: fewer than asked for, or none, where the mapping ends.
    /// An error means that this process may not read itself at all.
    pub(crate) fn copy(&mut self, address: u64, into: &mut [u8]) -> io::Result<usize> {
        if let Some(memory) = &self.fallback {
            return Ok(memory.read_at(into, address).unwrap_or(0));
        }
        match copy_by_kernel(address, into) {
            Ok(copied) => Ok(copied),
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => Ok(0),
            Err(refusal) => {
                self.fallback = Some(File::open("/proc/self/mem").map_err(|error| {
                    io::Error::other(format!("process_vm_readv: {refusal}; /proc/self/mem: {error}"))
                })?);
                self.copy(address, into)
            }
        }
    }

    pub(crate) fn array<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (self.copy(address, &mut bytes).ok()? == N).then_some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unmapped_memory_is_refused_without_a_fault() {
        let mut pages = Pages::new(1).unwrap();
        pages.words()[0] = 42;
        let start = pages.start() as u64;
        let mut stack = OwnStack { ceiling: u64::MAX, ..OwnStack::above(0) };
        assert_eq!([start, start - 8, start + 1, 8].map(|at| stack.read(at)), [Some(42), None, None, None]);
        assert_eq!(Copier::default().array(start), Some(42_u64.to_ne_bytes()));
        assert_eq!(Copier::default().array::<8>(8), None);
    }

    #[test]
    fn beyond_the_stack_the_kernel_does_the_reading() {
        let mut pages = Pages::new(1).unwrap();
        pages.words()[0] = 42;
        let start = pages.start() as u64;
        let mut stack = OwnStack { ceiling: 0, ..OwnStack::above(0) };
        assert_eq!([start, start - 8].map(|at| stack.read(at)), [Some(42), None]);
        assert_eq!(stack.readable_page, 0);
    }
}
