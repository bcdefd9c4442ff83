//! The socket calls that std lacks.
#![allow(unsafe_code)]

#[cfg(any(native, feature = "http"))]
mod sock_diag;
#[cfg(native)]
pub(crate) mod tcp_info;
#[cfg(feature = "http")]
pub(crate) mod tcp_owner;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

pub(crate) use rustix::event::PollFlags;
use rustix::event::{PollFd, Timespec, poll};

use crate::sys::check;

/// Who is at the other end, in the numbers of our own namespaces. A pid that we cannot see is 0.
///
/// Not by `rustix`, whose type for a pid must never be 0.
pub(crate) fn peer(stream: &UnixStream) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the descriptor is open, and the call writes at most `length` bytes to `peer`.
    check(unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    })?;
    Ok(peer)
}

/// Sleeps until one of `fds` has one of `events` or is broken, a signal arrives, or the time is up.
pub(crate) fn wait<'a>(
    fds: impl IntoIterator<Item = BorrowedFd<'a>>,
    events: PollFlags,
    timeout: Option<Duration>,
) -> io::Result<()> {
    let mut fds = Vec::from_iter(fds.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, events)));
    match poll(&mut fds, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Refuses new clients, and wakes the thread that waits for them.
pub(crate) fn stop_listening(listener: &UnixListener) {
    // This fails only if the host has closed our descriptor.
    _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
}
