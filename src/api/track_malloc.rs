//! The macro that puts C's allocations into profiles.

/// Adds what C code takes from `malloc` and its family to the [`Heap`](crate::Mode::Heap) and
/// [`Alloc`](crate::Mode::Alloc) profiles. Put it once in the executable's crate, beside the [`Allocator`](crate::Allocator).
///
/// ```
/// #[global_allocator]
/// static ALLOC: sigdump::Allocator = sigdump::Allocator::system();
/// sigdump::track_malloc!();
/// # fn main() {}
/// ```
///
/// It defines `malloc` for the whole process, and passes each call on to the one that was there: glibc's, or that of an
/// allocator in `LD_PRELOAD`.
///
/// An allocator that is linked in and defines `malloc` itself would clash with that. Turn off its feature that does so,
/// and name the module with its C functions, as in `track_malloc!(tikv_jemalloc_sys)`. It then serves C through this macro.
///
/// Without glibc on x86-64 or aarch64, or in a statically linked program, it does nothing.
#[cfg(all(native, target_env = "gnu", not(target_feature = "crt-static")))]
#[macro_export]
macro_rules! track_malloc {
    () => {
        $crate::track_malloc!($crate::malloc_hooks::next);
    };
    ($inner:path) => {
        // SAFETY: each function passes its arguments to the inner allocator's function with the same contract, and
        // returns its result. All that C may call on a block are defined, so no block meets another allocator.
        const _: () = {
            use ::core::ffi::{c_int, c_void};

            use $crate::malloc_hooks as hooks;
            use $inner as inner;

            #[unsafe(no_mangle)]
            unsafe extern "C" fn malloc(size: usize) -> *mut c_void {
                hooks::allocated(unsafe { inner::malloc(size) }, size)
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
                hooks::allocated(unsafe { inner::calloc(count, size) }, count.wrapping_mul(size))
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
                hooks::reallocating(block, size, || unsafe { inner::realloc(block, size) })
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn free(block: *mut c_void) {
                hooks::freeing(block);
                unsafe { inner::free(block) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn malloc_usable_size(block: *mut c_void) -> usize {
                unsafe { inner::malloc_usable_size(block) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn posix_memalign(
                block: *mut *mut c_void,
                alignment: usize,
                size: usize,
            ) -> c_int {
                let error = unsafe { inner::posix_memalign(block, alignment, size) };
                if error == 0 {
                    hooks::allocated(unsafe { *block }, size);
                }
                error
            }

            #[inline(always)]
            fn aligned(alignment: Option<usize>, size: usize) -> *mut c_void {
                hooks::aligned(alignment, size, |block, alignment, size| unsafe {
                    inner::posix_memalign(block, alignment, size)
                })
            }

            #[unsafe(no_mangle)]
            extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void {
                aligned(Some(alignment), size)
            }

            #[unsafe(no_mangle)]
            extern "C" fn memalign(alignment: usize, size: usize) -> *mut c_void {
                aligned(Some(alignment), size)
            }

            #[unsafe(no_mangle)]
            extern "C" fn valloc(size: usize) -> *mut c_void {
                aligned(None, size)
            }

            #[unsafe(no_mangle)]
            extern "C" fn pvalloc(size: usize) -> *mut c_void {
                aligned(None, size.checked_next_multiple_of(hooks::page_size()).unwrap_or(usize::MAX))
            }
        };
    };
}

/// Where glibc is linked dynamically on x86-64 or aarch64, this adds C's allocations to profiles. Here it does nothing.
#[cfg(not(all(native, target_env = "gnu", not(target_feature = "crt-static"))))]
#[macro_export]
macro_rules! track_malloc {
    ($($inner:path)?) => {};
}
