//! The signals that a JVM in this process uses.
//!
//! HotSpot suspends its threads with `SIGUSR2`, and its handler can end the process when that signal
//! comes from outside. It installs the handler when it is created, and calls no earlier one. See
//! `SR_initialize` in <https://github.com/openjdk/jdk17u/blob/master/src/hotspot/os/posix/signals_posix.cpp>.

use std::ffi::c_int;
use std::hint::black_box;
use std::ops::{ControlFlow, Range};

use crate::symbols;
use crate::sys::native::loader;
use crate::sys::{process, signal};

/// The JVM handles these too: for its thread dump, its shutdown hooks, and to ignore them.
const OTHER_SIGNALS: [c_int; 6] =
    [libc::SIGQUIT, libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGPIPE, libc::SIGXFSZ];

/// Whether a JVM has installed its handler for the signal.
pub(crate) fn has_taken(number: c_int) -> bool {
    let handler = signal::action(number).map_or(0, |action| action.sa_sigaction as u64);
    loaded_code().is_some_and(|code| code.contains(&handler))
}

/// The signals that a JVM has taken or will take, if this program has one or can load one. It reads a file.
pub(crate) fn signals() -> Vec<c_int> {
    if loaded_code().is_none() && !can_load_one() {
        return Vec::new();
    }
    let chosen = std::env::var("_JAVA_SR_SIGNUM").ok().and_then(|number| number.trim().parse().ok());
    // The JVM ignores any other number.
    let usable = libc::SIGSEGV.max(libc::SIGBUS) + 1..=libc::SIGRTMAX();
    let for_suspending = chosen.filter(|number| usable.contains(number)).unwrap_or(libc::SIGUSR2);
    [for_suspending].into_iter().chain(OTHER_SIGNALS).collect()
}

fn loaded_code() -> Option<Range<u64>> {
    let mut found = None;
    loader::for_each(|object| {
        if object.path.file_name().is_some_and(|name| name == "libjvm.so") {
            found = object.code().map(|(code, _)| object.bias + code.start..object.bias + code.end);
        }
        ControlFlow::Continue(())
    });
    found
}

/// A program that opens libjvm later, as the `jni` crate does, holds the name of the function to look up.
fn can_load_one() -> bool {
    // Stored backwards, so that the search does not find our own copy.
    let name = Vec::from_iter(black_box(b"MVavaJetaerC_INJ").iter().rev().copied());
    symbols::has_constant(process::own("exe").as_ref(), &name)
}
