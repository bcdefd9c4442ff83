//! Memory from the kernel, and reads of addresses that may not be mapped.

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
        // After `mlockall`, opening the pages would make them all resident.
        // SAFETY: the range is the mapping just made, and unlocking changes no contents.
        unsafe { libc::munlock(address, guard + bytes) };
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

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the range is mapped and initialised, and `self` is borrowed.
        unsafe { slice::from_raw_parts(self.start(), self.bytes) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the range is mapped, writable and initialised, and `self` is borrowed.
        unsafe { slice::from_raw_parts_mut(self.start(), self.bytes) }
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

/// Copies this process's memory, so that a bad address is an error, not a fault. Safe in a signal
/// handler; changes `errno`.
pub(crate) fn copy_by_kernel(address: u64, into: &mut [u8]) -> io::Result<usize> {
    // The calling thread stands for the process, whose first thread may have exited.
    copy_from(crate::sys::thread::current_id().unwrap_or_default(), address, into)
}

/// Has the kernel copy from the address space of the thread `tid`.
pub(super) fn copy_from(tid: libc::pid_t, address: u64, into: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: ptr::without_provenance_mut(address as usize), iov_len: into.len() };
    // SAFETY: the kernel writes at most `into.len()` bytes to `into`, and checks `address`.
    check(unsafe { libc::process_vm_readv(tid, &local, 1, &remote, 1, 0) }).map(|copied| copied as usize)
}
