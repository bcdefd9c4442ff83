//! The operating system, behind safe functions.
#![allow(unsafe_code)]

pub(crate) mod cgroup;
#[cfg(native)]
pub(crate) mod children;
pub(crate) mod descriptors;
pub(crate) mod doorbell;
pub(crate) mod fork;
#[cfg(native)]
pub(crate) mod halt;
pub(crate) mod living_thread;
#[cfg(native)]
pub(crate) mod maps;
#[cfg(native)]
pub(crate) mod native;
pub(crate) mod open_files;
pub(crate) mod pace;
#[cfg(any(feature = "http", feature = "pyroscope"))]
pub(crate) mod poll;
pub(crate) mod proc_cache;
pub(crate) mod process;
pub(crate) mod resident;
pub(crate) mod signal;
#[cfg(target_os = "linux")]
pub(crate) mod socket;
pub(crate) mod stderr;
pub(crate) mod sync;
pub(crate) mod thread;
#[cfg(native)]
pub(crate) mod time_limit;

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::time::Duration;

pub(crate) use stderr::write_stderr;

/// Turns the `-1` of a failed call into its `errno`.
pub(crate) fn check<T: PartialEq + From<i8>>(returned: T) -> io::Result<T> {
    if returned == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

/// The effective user id.
pub(crate) fn uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub(crate) fn hostname() -> Option<String> {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    (!name.is_empty()).then_some(name)
}

/// The bytes that an ordinary user can still write to the file system of `file`.
pub(crate) fn free_space(file: &File) -> Option<u64> {
    let figures = rustix::fs::fstatvfs(file).ok()?;
    // Some file systems report no size at all.
    let free = (figures.f_blocks > 0).then(|| figures.f_bavail.saturating_mul(figures.f_frsize));
    // A file on a tmpfs is memory that stays charged to the cgroup of its writer.
    #[cfg(target_os = "linux")]
    if rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type as u32 == libc::TMPFS_MAGIC as u32) {
        return free.into_iter().chain(process::memory_headroom().map(|spare| spare / 2)).min();
    }
    free
}

/// Reads a clock. A thread's CPU clock fails once the thread is gone.
///
/// Not by `rustix`, which cannot name the clock of another thread.
pub(crate) fn read_clock(clock: libc::clockid_t) -> Option<Duration> {
    let mut time = MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: any clock id is allowed, and the call fills `time` when it succeeds.
    let time = unsafe {
        check(libc::clock_gettime(clock, time.as_mut_ptr())).ok()?;
        time.assume_init()
    };
    Some(Duration::new(time.tv_sec.try_into().ok()?, time.tv_nsec.try_into().ok()?))
}

/// Differs from call to call, and between a forked child and its parent.
pub(crate) fn random_number() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}
