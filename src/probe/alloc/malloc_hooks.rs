//! Sampling C's `malloc` family, for [`track_malloc!`](crate::track_malloc). All of it runs in the allocator hook.
//!
//! C's blocks go into the same tables as Rust's, by a countdown of their own. They are not counted exactly, since `free`
//! is not told a block's size. Rust's allocator may call `malloc` in turn, and marks those calls so that no block counts twice.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};

use super::counters::Counters;
use super::{hook, live};

/// Set by the first `malloc` of a program that has the macro.
static IS_TRACKED: AtomicBool = AtomicBool::new(false);
/// How many threads have begun a countdown.
static THREADS: AtomicU64 = AtomicU64::new(0);

// These variables have no destructors, so they can be read at any time in a thread's life.
thread_local! {
    static COUNTDOWN: Counters = const { Counters::new() };
    static IS_FOR_RUST: Cell<bool> = const { Cell::new(false) };
}

#[inline(always)]
pub(super) fn is_tracked() -> bool {
    IS_TRACKED.load(Relaxed)
}

/// Runs a call of the allocator that [`Allocator`](super::Allocator) wraps.
#[inline(always)]
pub(super) fn for_rust(call: impl FnOnce() -> *mut u8) -> *mut u8 {
    #[inline(never)]
    fn marked(call: impl FnOnce() -> *mut u8) -> *mut u8 {
        let outer = IS_FOR_RUST.get();
        mark(true);
        let block = call();
        mark(outer);
        block
    }
    if is_tracked() { marked(call) } else { call() }
}

/// The compiler takes it that `malloc` reads none of our memory, and would drop a plain store round a call of it.
#[inline(always)]
fn mark(is_for_rust: bool) {
    compiler_fence(SeqCst);
    // SAFETY: the pointer is to a live cell of this thread's.
    IS_FOR_RUST.with(|flag| unsafe { flag.as_ptr().write_volatile(is_for_rust) });
    compiler_fence(SeqCst);
}

/// Takes note of a block that C's allocator has returned, and returns it.
#[inline(always)]
pub fn allocated(block: *mut c_void, size: usize) -> *mut c_void {
    if !block.is_null() && !IS_FOR_RUST.get() && COUNTDOWN.with(|countdown| countdown.count_bytes(size)) {
        due(block.cast(), size);
    }
    block
}

#[cold]
#[inline(never)]
fn due(block: *mut u8, size: usize) {
    IS_TRACKED.store(true, Relaxed);
    COUNTDOWN.with(|countdown| {
        // A later thread gets the same address for its countdown, and must not draw the same numbers.
        if countdown.random.load(Relaxed) == 0 {
            countdown
                .random
                .store(THREADS.fetch_add(1, Relaxed).wrapping_mul(0xd134_2543_de82_ef95), Relaxed);
        }
        hook::due(countdown, block, size);
    });
}

/// To be called before a block is freed: after that, another thread may be given the same address.
#[inline(always)]
pub fn freeing(block: *mut c_void) {
    if live::may_be_sampled(block.cast()) && !block.is_null() {
        live::forget(block.cast());
    }
}

/// Runs `realloc`, which is to give `block` this size.
#[inline(always)]
pub fn reallocating(block: *mut c_void, size: usize, realloc: impl FnOnce() -> *mut c_void) -> *mut c_void {
    let moved = if size == 0 {
        // This frees the block, and may return null as a failure would.
        freeing(block);
        realloc()
    } else if live::may_be_sampled(block.cast()) && !block.is_null() {
        live::forget_if_moved(block.cast(), || realloc().cast()).cast()
    } else {
        realloc()
    };
    allocated(moved, size)
}

/// `memalign`, by way of a `posix_memalign`. An alignment of `None` means a page. An alignment that is not a power of
/// two is rounded up, as glibc did before 2.38.
#[inline(always)]
pub fn aligned(
    alignment: Option<usize>,
    size: usize,
    posix_memalign: impl FnOnce(*mut *mut c_void, usize, usize) -> c_int,
) -> *mut c_void {
    let alignment = alignment.unwrap_or_else(page_size).max(size_of::<usize>()).checked_next_power_of_two();
    let mut block = std::ptr::null_mut();
    match alignment.map_or(libc::EINVAL, |alignment| posix_memalign(&raw mut block, alignment, size)) {
        0 => allocated(block, size),
        error => {
            // SAFETY: the pointer is to the calling thread's `errno`.
            unsafe { *libc::__errno_location() = error };
            std::ptr::null_mut()
        }
    }
}

/// The size of a page.
pub fn page_size() -> usize {
    crate::sys::process::page_size() as usize
}

/// The functions that the program would have had without the macro: glibc's, or a preloaded allocator's.
pub mod next {
    use std::ffi::{CStr, c_int, c_void};
    use std::sync::atomic::AtomicPtr;
    use std::sync::atomic::Ordering::Relaxed;

    const NAMES: [&CStr; 6] =
        [c"malloc", c"calloc", c"realloc", c"free", c"posix_memalign", c"malloc_usable_size"];
    static FUNCTIONS: [AtomicPtr<c_void>; 6] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 6];

    /// All are looked up in the process's first call of any. No second thread exists then, as making one allocates. So
    /// the loader's lock, which `dlsym` takes, is free or this thread's own.
    #[cold]
    #[inline(never)]
    fn look_up(index: usize) -> *mut c_void {
        static HAS_BEGUN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
        // Before glibc 2.34, `dlsym` calls `calloc`, and does without if that fails.
        if !HAS_BEGUN.swap(true, Relaxed) {
            for (function, name) in FUNCTIONS.iter().zip(NAMES) {
                // SAFETY: the name is a C string.
                function.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }, Relaxed);
            }
        }
        FUNCTIONS.get(index).map_or(std::ptr::null_mut(), |function| function.load(Relaxed))
    }

    macro_rules! forward {
        ($($index:literal $name:ident($($argument:ident: $kind:ty),*) -> $result:ty, or $failure:expr;)*) => {$(
            /// # Safety
            /// As for the C function of this name.
            #[inline(always)]
            pub unsafe fn $name($($argument: $kind),*) -> $result {
                let known = FUNCTIONS[$index].load(Relaxed);
                let function = if known.is_null() { look_up($index) } else { known };
                // SAFETY: the address is null or that of the C function of this name, which has this signature. The
                // caller keeps its contract.
                unsafe {
                    match std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($kind),*) -> $result>>(function) {
                        Some(function) => function($($argument),*),
                        None => $failure,
                    }
                }
            }
        )*};
    }

    forward! {
        0 malloc(size: usize) -> *mut c_void, or std::ptr::null_mut();
        1 calloc(count: usize, size: usize) -> *mut c_void, or std::ptr::null_mut();
        2 realloc(block: *mut c_void, size: usize) -> *mut c_void, or std::ptr::null_mut();
        3 free(block: *mut c_void) -> (), or ();
        4 posix_memalign(block: *mut *mut c_void, alignment: usize, size: usize) -> c_int, or libc::ENOMEM;
        5 malloc_usable_size(block: *mut c_void) -> usize, or 0;
    }
}
