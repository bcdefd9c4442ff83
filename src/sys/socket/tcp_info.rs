//! When data last came and went on each TCP connection of our network namespace.
//!
//! See `struct tcp_info` in `linux/tcp.h`.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rustix::net::RecvFlags;

use super::sock_diag::{BY_FAMILY, LISTEN, Request};
use crate::sys::{pace, read_clock};

const INET_DIAG_INFO: u16 = 2;
const ESTABLISHED: u8 = 1;
/// The sizes of `nlmsghdr`, and of `inet_diag_msg`, which follows it.
const HEADER_BYTES: usize = 16;
const MESSAGE_BYTES: usize = 72;

pub(crate) struct Connection {
    pub(crate) inode: u64,
    pub(crate) is_listening: bool,
    pub(crate) port: u16,
    pub(crate) peer: SocketAddr,
    /// Both ends have the same address.
    pub(crate) is_local: bool,
    /// What was written and is not yet acknowledged.
    pub(crate) queued_bytes: u64,
    /// What has come and is not yet read.
    pub(crate) unread_bytes: u64,
    /// `None` if it has never sent data.
    pub(crate) since_sent: Option<Duration>,
    /// Since the connection was made, if nothing has come yet.
    pub(crate) since_received: Duration,
    pub(crate) has_received: bool,
}

/// Calls `each` for the sockets that listen or are connected, until `most` CPU time is spent.
pub(crate) fn list(most: Duration, each: &mut dyn FnMut(Connection)) -> io::Result<()> {
    let spent = || read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default();
    let (limit, mut buffer) = (spent() + most, vec![0; 32 << 10]);
    let (extensions, states) = (1 << (INET_DIAG_INFO - 1), 1 << ESTABLISHED | 1 << LISTEN);
    for family in [libc::AF_INET, libc::AF_INET6] {
        let socket = Request { family, extensions, states, socket: None }.send()?;
        // The kernel makes each part of the answer during the call that reads the one before.
        'parts: loop {
            pace::rest();
            let (length, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::DONTWAIT)?;
            let mut rest = &buffer[..length];
            if spent() > limit || rest.is_empty() {
                return Err(io::ErrorKind::TimedOut.into());
            }
            while let Some(length) = field(rest, 0).map(u32::from_ne_bytes).map(|length| length as usize) {
                if field(rest, 4) != Some(BY_FAMILY.to_ne_bytes()) || length < HEADER_BYTES {
                    break 'parts;
                }
                rest.get(HEADER_BYTES..length).and_then(parse).into_iter().for_each(&mut *each);
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
    Ok(())
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn parse(message: &[u8]) -> Option<Connection> {
    let mut attributes = message.get(MESSAGE_BYTES..)?;
    while u16::from_ne_bytes(field(attributes, 2)?) != INET_DIAG_INFO {
        attributes = attributes
            .get(usize::from(u16::from_ne_bytes(field(attributes, 0)?)).max(4).next_multiple_of(4)..)?;
    }
    let (info, [family, state]) = (attributes.get(4..)?, field(message, 0)?);
    let number = |bytes: &[u8], at: usize| field(bytes, at).map(u32::from_ne_bytes).map(u64::from);
    let host = match i32::from(family) {
        libc::AF_INET => IpAddr::from(field::<4>(message, 24)?),
        _ => IpAddr::from(field::<16>(message, 24)?).to_canonical(),
    };
    let (segments_received, segments_sent) = (number(info, 152)?, number(info, 156)?);
    Some(Connection {
        inode: number(message, 68)?,
        is_listening: state == LISTEN,
        port: u16::from_be_bytes(field(message, 4)?),
        peer: SocketAddr::new(host, u16::from_be_bytes(field(message, 6)?)),
        is_local: message.get(8..24) == message.get(24..40),
        unread_bytes: number(message, 56)?,
        queued_bytes: number(message, 60)?,
        since_sent: number(info, 44).filter(|_| segments_sent > 0).map(Duration::from_millis),
        since_received: Duration::from_millis(number(info, 52)?),
        has_received: segments_received > 0,
    })
}
