//! The `sigdump` command.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

#[global_allocator]
static ALLOCATOR: FailsPlainly = FailsPlainly;

/// The system's allocator. When that refuses, the command fails with a message rather than aborts.
///
/// A small file can stand for much memory, and no fixed limit on files suits every `ulimit -v`.
struct FailsPlainly;

fn or_fail(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        let message = "sigdump: out of memory; raise ulimit -v and ulimit -d, or read the file on a machine with more\n";
        // SAFETY: `write` only reads the message. Neither call allocates.
        unsafe {
            libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
            libc::_exit(1);
        }
    }
    block
}

// SAFETY: every call goes to the system's allocator with its arguments unchanged, and nothing unwinds.
unsafe impl GlobalAlloc for FailsPlainly {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_fail(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_fail(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_fail(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

fn main() -> std::process::ExitCode {
    sigdump::cli::main()
}
