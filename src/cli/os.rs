//! The system calls of the command that std lacks.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use crate::sys::check;

/// Connects to an abstract name, and fails rather than waits if its queue is full. Returns the
/// listener's pid too. `network` is a process whose network namespace has the name.
#[cfg(target_os = "linux")]
pub(super) fn connect(name: &str, network: Option<i32>) -> io::Result<(UnixStream, i32)> {
    use std::os::fd::{AsRawFd, FromRawFd};

    let open = || {
        if let Some(pid) = network {
            let namespace = std::fs::File::open(format!("/proc/{pid}/ns/net"))?;
            // SAFETY: touches no memory, and moves only this short-lived thread.
            check(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) })?;
        }
        let kind = libc::SOCK_STREAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        // SAFETY: a descriptor that the call returns is new, and nothing else owns it.
        unsafe { check(libc::socket(libc::AF_UNIX, kind, 0)).map(|fd| UnixStream::from_raw_fd(fd)) }
    };
    let stream = match network {
        None => open()?,
        Some(_) => std::thread::scope(|scope| scope.spawn(open).join())
            .map_err(|_| io::Error::other("a thread panicked"))??,
    };
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
    let copied =
        address.sun_path[1..].iter_mut().zip(name.bytes()).map(|(place, byte)| *place = byte as _).count();
    let length = std::mem::offset_of!(libc::sockaddr_un, sun_path) + 1 + copied;
    // SAFETY: the descriptor is open, and `length` is within `address`.
    check(unsafe { libc::connect(stream.as_raw_fd(), (&raw const address).cast(), length as _) })?;
    stream.set_nonblocking(false)?;
    let pid = crate::sys::socket::peer(&stream)?.pid;
    Ok((stream, pid))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn connect(_: &str, _: Option<i32>) -> io::Result<(UnixStream, i32)> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Makes what `command` leaves behind our children, and has `command` end if we are killed.
pub(super) fn adopt(command: &mut Command) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    // SAFETY: neither call touches memory, and `prctl` is safe between `fork` and `exec`.
    unsafe {
        check(libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong))?;
        std::os::unix::process::CommandExt::pre_exec(command, || {
            check(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong)).map(drop)
        });
    }
    let _ = command;
    Ok(())
}

/// A child that has ended, if one has.
pub(super) fn reap() -> Option<(i32, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the call writes only to `status`.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (pid, ExitStatus::from_raw(status)))
}

/// Signals one process. One that has just ended needs no signal.
pub(super) fn kill(pid: i32, signal: c_int) {
    if pid > 0 {
        // SAFETY: touches no memory.
        unsafe { libc::kill(pid, signal) };
    }
}

pub(super) fn is_ignored(signal: c_int) -> bool {
    crate::sys::signal::action(signal).is_ok_and(|action| action.sa_sigaction == libc::SIG_IGN)
}

/// Ends this process by `signal`, without a core file that would replace the command's.
pub(super) fn die_of(signal: c_int) {
    // SAFETY: the first call only reads its argument, and the others touch no memory.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
