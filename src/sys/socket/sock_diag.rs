//! Asking the kernel about TCP sockets, as `ss` does: <https://man7.org/linux/man-pages/man7/sock_diag.7.html>.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, netlink};

/// The type of a request, and of each entry of its answer.
pub(super) const BY_FAMILY: u16 = 20;
pub(super) const LISTEN: u8 = 10;

/// `inet_diag_req_v2`.
pub(super) struct Request<'a> {
    pub(super) family: libc::c_int,
    /// A bit for each further kind of attribute that is wanted, and one for each state.
    pub(super) extensions: u8,
    pub(super) states: u32,
    /// The `inet_diag_sockid` of one socket. Without it, all are listed.
    pub(super) socket: Option<&'a [u8]>,
}

impl Request<'_> {
    /// Returns the socket to read the answer from. The kernel has its first part ready by then.
    pub(super) fn send(&self) -> io::Result<OwnedFd> {
        let flags = libc::NLM_F_REQUEST | if self.socket.is_some() { 0 } else { libc::NLM_F_DUMP };
        let message = [
            // `nlmsghdr`: the length, type and flags; no sequence number or port.
            &72_u32.to_ne_bytes()[..],
            &BY_FAMILY.to_ne_bytes(),
            &(flags as u16).to_ne_bytes(),
            &[0; 8],
            &[self.family as u8, libc::IPPROTO_TCP as u8, self.extensions, 0],
            &self.states.to_ne_bytes(),
            self.socket.unwrap_or(&[0; 48]),
        ];
        let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
        let socket = rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
        rustix::net::send(&socket, &message.concat(), SendFlags::DONTWAIT)?;
        Ok(socket)
    }
}
