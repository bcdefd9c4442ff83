//! Connecting to a control socket.

use std::io;
use std::os::unix::net::UnixStream;

/// Connects to an abstract name, and fails rather than waits if its queue is full. `network` is a
/// process whose network namespace has the name.
///
/// Returns the listener's pid too, which is 0 if it is outside our pid namespace.
#[cfg(target_os = "linux")]
pub(super) fn connect(name: &str, network: Option<i32>) -> io::Result<(UnixStream, i32)> {
    use std::os::fd::AsFd;

    use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};
    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

    let open = || -> io::Result<_> {
        if let Some(pid) = network {
            let namespace = std::fs::File::open(crate::sys::living_thread::path(pid, "ns/net"))?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        }
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        Ok(socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?)
    };
    let socket = match network {
        None => open()?,
        // Only this short-lived thread moves. The socket stays in the namespace that it was made in.
        Some(_) => std::thread::scope(|scope| scope.spawn(open).join())
            .map_err(|_| io::Error::other("a thread panicked"))??,
    };
    rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false)?;
    let pid = crate::sys::socket::peer(&stream)?.pid;
    Ok((stream, pid))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn connect(_: &str, _: Option<i32>) -> io::Result<(UnixStream, i32)> {
    Err(io::ErrorKind::Unsupported.into())
}
