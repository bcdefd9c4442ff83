//! The wrapper around the host's allocator. Nothing here allocates, locks, logs or panics.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

use super::malloc_hooks::for_rust;
use super::{counters, hook, live};

/// Wraps any allocator to give exact heap statistics, and the [`Heap`](crate::Mode::Heap) and
/// [`Alloc`](crate::Mode::Alloc) profiles.
///
/// ```
/// #[global_allocator]
/// static ALLOC: sigdump::Allocator = sigdump::Allocator::system();
/// ```
///
/// It sees what Rust code allocates, and [`track_malloc!`](crate::track_malloc) adds what C libraries take from
/// `malloc`. Use one in a program, as its global allocator: all instances share their figures.
#[derive(Debug, Default)]
pub struct Allocator<A = System>(A);

impl Allocator {
    /// Wraps the system's allocator, which is Rust's default.
    pub const fn system() -> Self {
        Self(System)
    }
}

impl<A> Allocator<A> {
    /// Wraps another allocator, such as jemalloc or mimalloc.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }
}

#[inline(always)]
fn allocated(block: *mut u8, size: usize) -> *mut u8 {
    if !block.is_null()
        && let Some(counters) = counters::count_allocation(size)
    {
        hook::due(counters, block, size);
    }
    block
}

// The rare paths. With these out of line, the usual paths end by jumping to the inner allocator, which halves what the
// wrapper costs.
impl<A: GlobalAlloc> Allocator<A> {
    /// # Safety
    /// As for `alloc`.
    #[cold]
    #[inline(never)]
    unsafe fn unusual_alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        allocated(for_rust(|| unsafe { self.0.alloc(layout) }), layout.size())
    }

    /// # Safety
    /// As for `dealloc`.
    #[cold]
    #[inline(never)]
    unsafe fn unusual_dealloc(&self, block: *mut u8, layout: Layout) {
        counters::count_free(layout.size());
        // Before the block is freed: after that, another thread may be given the same address.
        if live::may_be_sampled(block) {
            live::forget(block);
        }
        // SAFETY: the caller keeps the same contract.
        unsafe { self.0.dealloc(block, layout) }
    }
}

// These functions stay out of line, as the default allocator's do. Inlined, they changed how the host's own code was
// compiled, which cost a JSON service more than all their work.
//
// SAFETY: every call goes to the inner allocator with its arguments unchanged, and its result
// comes back unchanged. What happens around that neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let is_usual = counters::count_usual_allocation(layout.size());
        // SAFETY: the caller keeps the same contract.
        unsafe { if is_usual { self.0.alloc(layout) } else { self.unusual_alloc(layout) } }
    }

    #[inline(never)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        allocated(for_rust(|| unsafe { self.0.alloc_zeroed(layout) }), layout.size())
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let is_usual = !live::may_be_sampled(block) && counters::count_usual_free(layout.size());
        // SAFETY: the caller keeps the same contract.
        unsafe { if is_usual { self.0.dealloc(block, layout) } else { self.unusual_dealloc(block, layout) } }
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        let realloc = move || for_rust(|| unsafe { self.0.realloc(block, layout, size) });
        let moved =
            if live::may_be_sampled(block) { live::forget_if_moved(block, realloc) } else { realloc() };
        if !moved.is_null() {
            counters::count_free(layout.size());
        }
        allocated(moved, size)
    }
}
