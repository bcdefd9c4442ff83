//! Handing the memory that a thread has freed back to the kernel.
//!
//! glibc keeps freed memory in the thread's arena, and has eight arenas for each core. Our
//! short-lived threads go round them, so each would come to hold as much as the largest dump took.
//! `malloc_trim` is no cure: it leaves those arenas' tops, and stalls the host while it walks all
//! its free lists. So the thread takes its arena's free space in blocks, has the kernel drop their
//! pages, and frees them again.

use std::cell::Cell;
use std::ffi::c_void;

use crate::sys::process;

/// Each size is served from what the larger ones have left.
const BLOCK_BYTES: [usize; 3] = [1 << 20, 96 << 10, 16 << 10];
/// The most blocks of each size, which bounds the time that this takes.
const MAX_BLOCKS: usize = 1024;
/// After this many blocks in a row that were not resident, the arena has no more of their size.
/// Each costs the page that its header lies in.
const MAX_MISSES: usize = 4;

/// Does nothing but with glibc. Other allocators give memory back by themselves.
pub(crate) fn give_back() {
    if !cfg!(target_env = "gnu") {
        return;
    }
    // A thread that has touched much memory has left wide gaps, which the largest blocks must cross.
    let (mut held, mut max_misses) = (Vec::new(), MAX_MISSES + touched_bytes() / BLOCK_BYTES[0] / 2);
    for bytes in BLOCK_BYTES {
        let mut misses = 0;
        for _ in 0..MAX_BLOCKS {
            // SAFETY: takes any size.
            let block = unsafe { libc::malloc(bytes) };
            held.push(block);
            // SAFETY: the block is ours and unused, and has this size.
            match (!block.is_null()).then(|| unsafe { drop_pages(block, bytes) }).flatten() {
                Some(true) => misses = 0,
                Some(false) if misses < max_misses => misses += 1,
                _ => break,
            }
        }
        max_misses = MAX_MISSES;
    }
    // SAFETY: each is null or came from `malloc` above, and is freed once.
    held.into_iter().rev().for_each(|block| unsafe { libc::free(block) });
}

/// How much memory the calling thread has faulted in since it last asked.
fn touched_bytes() -> usize {
    thread_local!(static BEFORE: Cell<usize> = const { Cell::new(0) });
    // SAFETY: zeroes are a valid `rusage`, and the call only writes it.
    let faults = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_minflt as usize
    };
    faults.saturating_sub(BEFORE.replace(faults)).saturating_mul(process::page_size() as usize)
}

/// Drops the pages that lie wholly in a block. Returns whether any was resident, or `None` if the
/// kernel refuses, as it does for locked memory.
///
/// # Safety
/// The caller must own `bytes` at `block`, at most a mebibyte, and not need what they hold.
unsafe fn drop_pages(block: *mut c_void, bytes: usize) -> Option<bool> {
    let page = process::page_size() as usize;
    let start = block.map_addr(|address| address.next_multiple_of(page));
    let length = (block.addr() + bytes).checked_sub(start.addr())? / page * page;
    let mut resident = [0_u8; BLOCK_BYTES[0] / 4096];
    // SAFETY: the range is whole pages inside the block, and `resident` has a byte for each.
    unsafe {
        (libc::mincore(start, length, resident.as_mut_ptr()) == 0).then_some(())?;
        let any = resident.iter().any(|state| state & 1 != 0);
        (!any || libc::madvise(start, length, libc::MADV_DONTNEED) == 0).then_some(any)
    }
}
