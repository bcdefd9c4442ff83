//! What `track_malloc!` adds, by turns with glibc's own functions in the same process.

use std::ffi::c_void;
use std::hint::black_box;

use serde_json::json;
use sigdump_benches::*;

#[global_allocator]
static ALLOC: sigdump::Allocator = sigdump::Allocator::system();
sigdump::track_malloc!();

unsafe extern "C" {
    fn __libc_malloc(size: usize) -> *mut c_void;
    fn __libc_free(block: *mut c_void);
}

/// Nanoseconds for allocating and freeing 64 bytes. The calls go through pointers, as those of a shared library do.
#[inline(never)]
fn pair(malloc: unsafe extern "C" fn(usize) -> *mut c_void, free: unsafe extern "C" fn(*mut c_void)) -> f64 {
    let (malloc, free) = black_box((malloc, free));
    // SAFETY: each block is freed once, by its own allocator.
    seconds(|| (0..1_000_000).for_each(|_| unsafe { free(black_box(malloc(64))) })) * 1e3
}

/// The same for Rust code, whose blocks pass through our allocator and then through the macro's `malloc`.
#[inline(never)]
fn rust_pair() -> f64 {
    seconds(|| (0..1_000_000).for_each(|_| drop(black_box(Box::<[u8; 64]>::new_uninit())))) * 1e3
}

fn main() {
    let directory = tempfile::tempdir().unwrap();
    sigdump::Dumper::builder().root_dir(&directory).start().unwrap();
    let added = median((0..101).map(|_| pair(libc::malloc, libc::free) - pair(__libc_malloc, __libc_free)));
    let for_rust = median((0..101).map(|_| rust_pair() - pair(__libc_malloc, __libc_free)));
    println!("{}", json!({ "added_ns": added, "rust_ns": for_rust }));
}
