//! Commands that take blocks from C's `malloc`, and that leave free ones in Rust's allocator.

use std::ffi::c_void;
use std::hint::black_box;

use serde_json::{Value, json};

const BLOCK: usize = 4096;

/// Declares functions that each take so many bytes in one way, and touch them.
macro_rules! takers {
    ($($name:ident $block:expr;)*) => {
        $(
            #[inline(never)]
            fn $name(bytes: usize) -> Vec<usize> {
                let mut blocks = Vec::with_capacity(bytes / BLOCK);
                while blocks.len() < bytes / BLOCK {
                    blocks.push(unsafe { libc::memset(black_box::<*mut c_void>($block), 1, BLOCK).expose_provenance() });
                }
                black_box((stringify!($name), blocks)).1
            }
        )*
        const TAKERS: &[(&str, fn(usize) -> Vec<usize>)] = &[$((stringify!($name), $name)),*];
    };
}

takers! {
    by_malloc libc::malloc(BLOCK);
    by_calloc libc::calloc(BLOCK / 8, 8);
    by_realloc libc::realloc(black_box(libc::malloc(BLOCK / 2)), BLOCK);
    by_aligned_alloc libc::aligned_alloc(64, BLOCK);
    by_posix_memalign {
        let mut block = std::ptr::null_mut();
        assert_eq!(libc::posix_memalign(&mut block, 64, BLOCK), 0);
        block
    };
    // The C library calls `malloc` from inside.
    by_strndup libc::strndup(black_box([b'x' as libc::c_char; BLOCK].as_ptr()), BLOCK - 1).cast();
}

/// Frees all but one in `kept` of so many bytes of blocks.
fn burst(bytes: usize, size: usize, kept: usize) {
    let blocks = Vec::from_iter((0..bytes / size).map(|_| black_box(vec![1_u8; size])));
    black_box(Vec::from_iter(blocks.into_iter().rev().step_by(kept)).leak());
}

pub fn obey(words: &[&str]) -> Value {
    let number = |word: &str| word.parse::<usize>().unwrap();
    match *words {
        ["take-in-c", bytes] => {
            TAKERS.iter().map(|(name, take)| (*name, take(number(bytes)).leak().len() * BLOCK)).collect()
        }
        ["take-and-free-in-c", bytes] => {
            let blocks = TAKERS.iter().flat_map(|(_, take)| take(number(bytes)));
            json!(
                blocks.for_each(|block| unsafe { libc::free(std::ptr::with_exposed_provenance_mut(block)) })
            )
        }
        ["burst", bytes, size, kept] => json!(burst(number(bytes), number(size), number(kept))),
        _ => panic!("unknown command {words:?}"),
    }
}
