//! Giving the kernel back the pages that one of our threads has used and freed.
//!
//! glibc keeps freed memory resident, unless it lies at the very end of an arena. A host that later grows to its
//! limit would be killed for what a dump left behind. `malloc_trim` would lock and change every arena of the
//! host's, so it is not used. Instead the thread allocates the free blocks again, tells the kernel to drop
//! their pages, and frees them. It so touches only memory that it owns, and gives back no more than it has itself made resident.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{self, NonNull};

use crate::sys::{check, pace, process};

/// The sizes that are asked for, in turn. All are below the size from which glibc maps a block by itself,
/// since freeing such a block changes how it treats the host's.
const BLOCK_BYTES: [usize; 3] = [120 << 10, 32 << 10, 12 << 10];
/// Less than this is not worth the calls.
const LEAST_BYTES: usize = 128 << 10;
/// After this many blocks in a row from memory that was not in use, no more blocks of their size are expected.
const MOST_MISSES: usize = 3;
/// A thread that has touched this much may have long runs of such blocks between resident ones.
const MUCH_BYTES: usize = 32 << 20;
/// Room below the caller's frame for the calls that drop the rest of the stack.
const STACK_MARGIN: usize = 16 << 10;

thread_local! {
    /// The page faults of this thread when it last gave memory back.
    static FAULTS_BEFORE: Cell<usize> = const { Cell::new(0) };
    /// What it had made resident by then and not given back. That was still in use, and may be freed later.
    static NOT_GIVEN_BACK: Cell<usize> = const { Cell::new(0) };
}

/// Whether the calling thread has made enough memory resident for [`give_back`] to do anything.
pub(crate) fn are_likely() -> bool {
    cfg!(target_env = "gnu") && touched_bytes() >= LEAST_BYTES
}

/// To be called on a thread of ours that has finished its work.
pub(crate) fn give_back() {
    if !are_likely() || pace::is_hurried() {
        return;
    }
    let (touched, mut held) = (touched_bytes(), Vec::new());
    let mut left = touched.saturating_add(NOT_GIVEN_BACK.get());
    for (turn, bytes) in BLOCK_BYTES.into_iter().enumerate() {
        // Each miss makes one page resident, which only the largest blocks are worth.
        let (mut misses, most_misses) =
            (0, if turn == 0 && touched > MUCH_BYTES { touched / bytes } else { MOST_MISSES });
        while misses < most_misses && left >= bytes {
            let before = faults();
            let Some(block) = Block::new(bytes) else { break };
            // glibc writes the header of the next block, which faults in memory that has not been in use.
            // Another `malloc` may write nothing, so only a block that was resident lets the search go on.
            let (was_in_use, was_resident) = (faults() == before, block.drop_pages());
            misses = if was_in_use && was_resident { 0 } else { misses + 1 };
            left -= if was_resident { bytes } else { 0 };
            held.push(block);
        }
    }
    drop(held);
    drop_unused_stack();
    FAULTS_BEFORE.set(faults());
    NOT_GIVEN_BACK.set(left);
}

/// Memory from `malloc` itself, whatever allocator the program has given Rust.
struct Block(NonNull<u8>, Layout);

impl Block {
    fn new(bytes: usize) -> Option<Self> {
        let layout = Layout::array::<u8>(bytes).ok().filter(|layout| layout.size() > 0)?;
        // SAFETY: the layout is not empty.
        NonNull::new(unsafe { System.alloc(layout) }).map(|start| Self(start, layout))
    }

    /// Returns whether the block was resident, judged by its middle.
    fn drop_pages(&self) -> bool {
        let (start, bytes, before) = (self.0.as_ptr(), self.1.size(), faults());
        // SAFETY: the byte lies in the block, which is ours.
        unsafe { start.add(bytes / 2).write_volatile(0) };
        let was_resident = faults() == before;
        // SAFETY: the block is ours, and holds no value.
        unsafe { drop_pages(start.expose_provenance()..start.addr() + bytes) };
        was_resident
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { System.dealloc(self.0.as_ptr(), self.1) };
    }
}

fn touched_bytes() -> usize {
    faults().saturating_sub(FAULTS_BEFORE.get()).saturating_mul(process::page_size() as usize)
}

/// How many pages the calling thread has made resident without reading a disk. `rustix` lacks the call.
fn faults() -> usize {
    let mut usage = MaybeUninit::<libc::rusage>::uninit();
    // SAFETY: the call fills `usage` when it succeeds.
    unsafe {
        check(libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr()))
            .map_or(0, |_| usage.assume_init().ru_minflt as usize)
    }
}

#[inline(never)]
fn drop_unused_stack() {
    let (mut attributes, mut start, mut length) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the first call initialises `attributes` when it succeeds, and the others only use them.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut length);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    let (start, here) = (start.expose_provenance(), (&raw const length).addr());
    if (start..start + length).contains(&here) {
        // SAFETY: this part of the thread's own stack lies below every live frame. A signal handler that
        // uses it has returned before the call goes on.
        unsafe { drop_pages(start..here.saturating_sub(STACK_MARGIN)) };
    }
}

/// Drops the whole pages within `range`. Locked pages stay as they are.
///
/// # Safety
/// The caller owns the range, and needs none of its contents.
unsafe fn drop_pages(range: Range<usize>) {
    let page = process::page_size() as usize;
    let (start, end) = (range.start.next_multiple_of(page), range.end - range.end % page);
    if start < end {
        // SAFETY: the pages lie within the range, and stay mapped.
        unsafe { libc::madvise(ptr::with_exposed_provenance_mut(start), end - start, libc::MADV_DONTNEED) };
    }
}
