//! Staying out of the way of `fork`.
//!
//! A child gets our memory and descriptors but none of our threads, so any of our locks may be
//! held there for good. The child therefore never touches the parent's state: it sees a new
//! *generation*, under which every [`PerProcess`] value starts afresh and old handles are inert.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::Once;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, AtomicU64};
use std::time::Duration;

static GENERATION: AtomicU32 = AtomicU32::new(1);
/// Descriptors to close in a child; 0 marks a free place, so each is stored plus one.
static DESCRIPTORS: [AtomicI32; 256] = [const { AtomicI32::new(0) }; 256];
static FORKING: AtomicU32 = AtomicU32::new(0);
/// When each [`Pause`] runs out, in microseconds of the monotonic clock; 0 marks a free place.
static PAUSES: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

/// How long a `fork` and a [`Pause`] wait for each other before going on regardless.
const TIMEOUT_MICROS: u64 = 200_000;
const STEP: Duration = Duration::from_micros(100);

thread_local! {
    static IS_HOLDING_OFF: Cell<bool> = const { Cell::new(false) };
}

/// A number that differs between a process and its parent, and is never 0. Safe in a signal handler.
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Has the generation follow each `fork` from now on.
pub(crate) fn watch() {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        // SAFETY: the handlers live as long as the program, and use only atomics, `nanosleep`
        // and `close`. The call fails only without memory, which leaves a child as it would be
        // with any other library's threads.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

fn micros() -> u64 {
    super::read_clock(libc::CLOCK_MONOTONIC).unwrap_or_default().as_micros() as u64
}

fn sleep_while(pending: impl Fn(u64) -> bool) {
    let deadline = micros() + TIMEOUT_MICROS;
    while Some(micros()).is_some_and(|now| now < deadline && pending(now)) {
        std::thread::sleep(STEP);
    }
}

extern "C" fn before() {
    FORKING.fetch_add(1, SeqCst);
    // A provider may fork, and must not wait for itself.
    if !IS_HOLDING_OFF.get() {
        sleep_while(|now| PAUSES.iter().any(|until| now < until.load(SeqCst)));
    }
}

extern "C" fn in_parent() {
    FORKING.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, SeqCst);
    FORKING.store(0, SeqCst);
    PAUSES.iter().for_each(|until| until.store(0, SeqCst));
    for place in &DESCRIPTORS {
        if let stored @ 1.. = place.swap(0, SeqCst) {
            // SAFETY: a `CloseOnFork` owns the descriptor, and will not close it in this generation.
            unsafe { libc::close(stored - 1) };
        }
    }
}

/// While this exists a `fork` waits, so that the child finds no lock held by a thread that it lacks.
/// A pause that has lasted a fifth of a second is taken to be stuck, and holds up no `fork` any more.
pub(crate) struct Pause(Option<&'static AtomicU64>);

impl Pause {
    pub(crate) fn new() -> Self {
        watch();
        let claim = || {
            let until = micros() + TIMEOUT_MICROS;
            Self(PAUSES.iter().find(|place| place.compare_exchange(0, until, SeqCst, Relaxed).is_ok()))
        };
        // The claim comes before the look at `FORKING`, and in `before` it is the other way round.
        for _ in 0..3 {
            let pause = claim();
            if FORKING.load(SeqCst) == 0 || IS_HOLDING_OFF.get() {
                return pause;
            }
            drop(pause);
            sleep_while(|_| FORKING.load(SeqCst) > 0);
        }
        claim()
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.inspect(|until| until.store(0, SeqCst));
    }
}

/// Runs `work` while no thread forks. For work under a lock that libc does not reset in a child,
/// such as the loader's, std's or the host's own.
pub(crate) fn hold_off<T>(work: impl FnOnce() -> T) -> T {
    let (_pause, before) = (Pause::new(), IS_HOLDING_OFF.replace(true));
    let result = work();
    IS_HOLDING_OFF.set(before);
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

    /// The value, if it was made in this process. Safe in a signal handler.
    #[cfg(not(target_os = "linux"))]
    pub(crate) fn peek(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null or a published box, and those are never freed.
        let (made_in, value) = unsafe { self.current.load(Acquire).as_ref() }?;
        (*made_in == generation()).then_some(value)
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

/// A descriptor that stays on threads with one table of descriptors. The child of a `fork` does not keep it, so that a child can neither hold our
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
        // No child inherits the private table, and there its number would be one of the host's.
        let places = if super::descriptors::is_private() { &[] } else { &DESCRIPTORS[..] };
        let place = places.iter().find(|place| place.compare_exchange(0, stored, SeqCst, Relaxed).is_ok());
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
