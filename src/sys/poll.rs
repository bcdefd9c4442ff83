//! Waiting for several descriptors at once.

use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use super::check;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Interest {
    Read,
    Write,
}

/// Sleeps until some of `wanted` are ready or broken, and returns them. Returns none if a signal arrives or the time is
/// up.
pub(crate) fn wait(
    wanted: &[(RawFd, Interest)],
    timeout: Option<Duration>,
) -> io::Result<Vec<(RawFd, Interest)>> {
    let entry = |&(fd, interest): &(RawFd, Interest)| {
        let events = if interest == Interest::Read { libc::POLLIN } else { libc::POLLOUT };
        libc::pollfd { fd, events, revents: 0 }
    };
    let mut entries = Vec::from_iter(wanted.iter().map(entry));
    let millis =
        timeout.map_or(-1, |span| span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX));
    // SAFETY: the call reads and writes `entries.len()` items of `entries`, and changes no descriptor.
    match check(unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, millis) }) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(wanted
            .iter()
            .zip(entries)
            .filter(|(_, entry)| entry.revents != 0)
            .map(|(it, _)| *it)
            .collect()),
    }
}
