//! Staying out of the way of `fork`.
//!
//! A child gets our memory and descriptors but none of our threads, so any of our locks may be
//! held there for good. The child therefore never touches the parent's state: it sees a new
//! *generation*, under which every [`PerProcess`] value starts afresh and old handles are inert.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::Once;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32};
use std::time::Duration;

static GENERATION: AtomicU32 = AtomicU32::new(1);
/// Descriptors to close in a child; 0 marks a free place, so each is stored plus one.
static DESCRIPTORS: [AtomicI32; 256] = [const { AtomicI32::new(0) }; 256];
static FORKING: AtomicU32 = AtomicU32::new(0);
static HOLDING_OFF: AtomicU32 = AtomicU32::new(0);

/// How many steps a `fork` and [`hold_off`] wait for each other before going on regardless.
const PATIENCE: u32 = 2000;
const STEP: Duration = Duration::from_micros(100);

/// A number that differs between a process and its parent, and is never 0. Safe in a signal handler.
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

fn watch() {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        // SAFETY: the handlers live as long as the program, and use only atomics, `nanosleep`
        // and `close`. The call fails only without memory, which leaves a child as it would be
        // with any other library's threads.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

extern "C" fn before() {
    FORKING.fetch_add(1, SeqCst);
    for _ in (0..PATIENCE).take_while(|_| HOLDING_OFF.load(SeqCst) > 0) {
        std::thread::sleep(STEP);
    }
}

extern "C" fn in_parent() {
    FORKING.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, SeqCst);
    FORKING.store(0, SeqCst);
    HOLDING_OFF.store(0, SeqCst);
    super::signal::forget_listener();
    for place in &DESCRIPTORS {
        if let stored @ 1.. = place.swap(0, SeqCst) {
            // SAFETY: a `CloseOnFork` owns the descriptor, and will not close it in this generation.
            unsafe { libc::close(stored - 1) };
        }
    }
}

/// Runs `work` while no thread forks. For short work under a lock that libc does not reset in a
/// child, such as the loader's.
pub(crate) fn hold_off<T>(work: impl FnOnce() -> T) -> T {
    watch();
    HOLDING_OFF.fetch_add(1, SeqCst);
    for _ in (0..PATIENCE).take_while(|_| FORKING.load(SeqCst) > 0) {
        HOLDING_OFF.fetch_sub(1, SeqCst);
        std::thread::sleep(STEP);
        HOLDING_OFF.fetch_add(1, SeqCst);
    }
    let result = work();
    HOLDING_OFF.fetch_sub(1, SeqCst);
    result
}

/// A global that is made on first use, and made anew in the child of a `fork`.
pub(crate) struct PerProcess<T> {
    current: AtomicPtr<(u32, T)>,
    shared: PhantomData<T>,
}

impl<T: Default + Send + Sync + 'static> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), shared: PhantomData }
    }

    pub(crate) fn get(&self) -> &'static T {
        watch();
        loop {
            let seen = self.current.load(Acquire);
            // SAFETY: the pointer is null or a published box, and those are never freed.
            if let Some((made_in, value)) = unsafe { seen.as_ref() }
                && *made_in == generation()
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((generation(), T::default())));
            if self.current.compare_exchange(seen, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: `fresh` came from `Box::into_raw` above and was not published.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

/// A descriptor that the child of a `fork` does not keep, so that a child can neither hold our
/// file locks nor keep our sockets open. Past 256 at once, they are only closed on `exec`.
pub(crate) struct CloseOnFork<T: AsRawFd> {
    owner: ManuallyDrop<T>,
    place: Option<&'static AtomicI32>,
    generation: u32,
}

impl<T: AsRawFd> CloseOnFork<T> {
    /// `owner` must own its descriptor, and must not be used in the child.
    pub(crate) fn new(owner: T) -> Self {
        watch();
        let stored = owner.as_raw_fd() + 1;
        let place =
            DESCRIPTORS.iter().find(|place| place.compare_exchange(0, stored, SeqCst, Relaxed).is_ok());
        Self { owner: ManuallyDrop::new(owner), place, generation: generation() }
    }
}

impl<T: AsRawFd> Deref for CloseOnFork<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.owner
    }
}

impl<T: AsRawFd> Drop for CloseOnFork<T> {
    fn drop(&mut self) {
        if self.generation == generation() {
            if let Some(place) = self.place {
                place.store(0, SeqCst);
            }
            // SAFETY: `owner` is dropped here only, and not used afterwards.
            unsafe { ManuallyDrop::drop(&mut self.owner) };
        }
    }
}
