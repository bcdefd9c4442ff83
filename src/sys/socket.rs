//! The socket calls that std lacks.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use crate::sys::check;

/// Who is at the other end, in the numbers of our own namespaces. A pid that we cannot see is 0.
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
pub(crate) fn wait(
    fds: impl IntoIterator<Item = RawFd>,
    events: libc::c_short,
    timeout: Option<Duration>,
) -> io::Result<()> {
    let mut fds: Vec<_> = fds.into_iter().map(|fd| libc::pollfd { fd, events, revents: 0 }).collect();
    let millis = timeout.map_or(-1, |timeout| (timeout.as_millis() + 1).try_into().unwrap_or(i32::MAX));
    // SAFETY: the call reads and writes `fds.len()` entries of `fds`.
    match check(unsafe { libc::poll(fds.as_mut_ptr(), fds.len() as libc::nfds_t, millis) }) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(()),
    }
}

/// Refuses new clients, and wakes the thread that waits for them.
pub(crate) fn stop_listening(listener: &UnixListener) {
    // SAFETY: touches no memory. It fails only if the host has closed our descriptor.
    unsafe { libc::shutdown(listener.as_raw_fd(), libc::SHUT_RDWR) };
}
