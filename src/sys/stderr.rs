//! Writing to stderr, unless descriptor 2 has become something else.
//!
//! A host that closes descriptor 2 gets that number back for its next file or socket, and a line of
//! ours would corrupt it. The kernel does not record whether a descriptor came from `dup2` or from
//! `open`, so a changed one is written to only if it looks like a redirection.
//!
//! All of this is safe in a signal handler, and changes `errno`.

use std::ffi::c_int;
use std::fs::File;
use std::io::Write;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::FromRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use libc::STDERR_FILENO;

use super::check;

/// How many descriptors are searched for the one that stderr was copied from.
const SEARCHED: c_int = 256;

/// The device and inode that stderr had at `start`.
static AT_START: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

#[derive(Clone, Copy, PartialEq)]
struct OpenFile {
    device_and_inode: [u64; 2],
    is_pipe: bool,
    /// The access mode, `O_APPEND` and the like. Copies of a descriptor share them.
    flags: c_int,
}

impl OpenFile {
    /// Identifies the file at a descriptor. `rustix` is not used, as it takes only descriptors that are known to be
    /// open.
    fn at(number: c_int) -> Option<Self> {
        let mut status = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: both calls take any number, and `fstat` fills `status` when it succeeds.
        let (flags, status) = unsafe {
            let flags = check(libc::fcntl(number, libc::F_GETFL)).ok()?;
            check(libc::fstat(number, status.as_mut_ptr())).ok()?;
            (flags, status.assume_init())
        };
        #[allow(clippy::unnecessary_cast)] // The types differ between platforms.
        let device_and_inode = [status.st_dev as u64, status.st_ino as u64];
        Some(Self { device_and_inode, is_pipe: status.st_mode & libc::S_IFMT == libc::S_IFIFO, flags })
    }
}

/// Takes what descriptor 2 is now for the host's stderr. The caller must have the host's descriptors.
pub(crate) fn remember() {
    let now = OpenFile::at(STDERR_FILENO).map_or([0; 2], |file| file.device_and_inode);
    AT_START.iter().zip(now).for_each(|(kept, now)| kept.store(now, Relaxed));
}

/// Whether descriptor 2 is still a place for messages.
pub(crate) fn is_for_messages() -> bool {
    // Rust opens everything with this flag, which `dup2` clears and no inherited descriptor has:
    // https://man7.org/linux/man-pages/man2/dup.2.html
    // SAFETY: touches no memory.
    let closes_on_exec = unsafe { libc::fcntl(STDERR_FILENO, libc::F_GETFD) } & libc::FD_CLOEXEC != 0;
    let Some(file) = OpenFile::at(STDERR_FILENO).filter(|_| !closes_on_exec) else { return false };
    // C code often opens files without the flag, so its absence is not enough.
    let is_unchanged = AT_START.each_ref().map(|kept| kept.load(Relaxed)) == file.device_and_inode;
    let is_like_a_log =
        file.flags & libc::O_ACCMODE == libc::O_WRONLY && (file.is_pipe || file.flags & libc::O_APPEND != 0);
    let is_a_copy = || (0..SEARCHED).any(|other| other != STDERR_FILENO && is_copy_of(other, file));
    is_unchanged || is_like_a_log || is_a_copy()
}

/// The flags are compared first, so that few of the host's files are asked for their status.
fn is_copy_of(number: c_int, file: OpenFile) -> bool {
    // SAFETY: takes any number, and touches no memory.
    let flags = unsafe { libc::fcntl(number, libc::F_GETFL) };
    flags == file.flags && OpenFile::at(number) == Some(file)
}

/// Writes without std's lock, which a stuck host thread may hold, and which a `fork` would copy
/// while we hold it.
pub(crate) fn write_stderr(text: &str) {
    if is_for_messages() {
        // SAFETY: descriptor 2 is only written to, and `ManuallyDrop` keeps it from being closed.
        let mut stderr = ManuallyDrop::new(unsafe { File::from_raw_fd(STDERR_FILENO) });
        // There is nowhere left to report a broken stderr.
        drop(stderr.write_all(text.as_bytes()));
    }
}
