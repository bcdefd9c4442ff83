//! The user who owns the other end of a TCP connection on this machine.
//!
//! TCP has no `SO_PEERCRED`, so the client's socket is looked up in the kernel's tables. `sock_diag`
//! finds it in one step: <https://man7.org/linux/man-pages/man7/sock_diag.7.html>. Where netlink is
//! forbidden, as by systemd's `RestrictAddressFamilies`, the tables in `/proc` are searched.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use rustix::net::RecvFlags;

use super::sock_diag::{BY_FAMILY, LISTEN, Request};
use crate::sys::{process, read_clock};

/// The CPU time that a search of `/proc` may take for one connection.
const SEARCH_LIMIT: Duration = Duration::from_millis(250);

/// The loopback interface has this index in every network namespace.
const LOOPBACK: u32 = 1;

/// What the kernel has about a socket.
struct Entry {
    uid: u32,
    /// 0 once its process has closed it. The uid then reads as root's, whoever had it.
    inode: u64,
}

/// The uid, in the numbers of our own user namespace. An error says why it cannot be known.
pub(crate) fn of_client(stream: &TcpStream) -> io::Result<u32> {
    let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let (client, server) = (plain(stream.peer_addr()?), plain(stream.local_addr()?));
    let entry = ask_kernel(client, server).or_else(|_| search_proc(client, server))?;
    // After a reset, somebody else's socket could have taken the client's port. This call then fails.
    stream.peer_addr()?;
    if entry.inode == 0 { Err(io::Error::other("the client has closed its socket")) } else { Ok(entry.uid) }
}

fn ask_kernel(client: SocketAddr, server: SocketAddr) -> io::Result<Entry> {
    let padded = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let family = if client.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    // `inet_diag_sockid`, which ends with `INET_DIAG_NOCOOKIE`.
    let id = [
        &client.port().to_be_bytes()[..],
        &server.port().to_be_bytes(),
        &padded(client),
        &padded(server),
        &LOOPBACK.to_ne_bytes(),
        &[0xff; 8],
    ];
    let socket = Request { family, extensions: 0, states: u32::MAX, socket: Some(&id.concat()) }.send()?;
    // This holds `nlmsghdr` and `inet_diag_msg`.
    let mut reply = [0; 88];
    let (length, _) = rustix::net::recv(&socket, &mut reply, RecvFlags::DONTWAIT)?;
    let [_, _, _, _, type_0, type_1, _, _, _, _, _, _, _, _, _, _, _, state, ..] = reply;
    let [.., uid_0, uid_1, uid_2, uid_3, inode_0, inode_1, inode_2, inode_3] = reply;
    let is_entry = length == reply.len() && u16::from_ne_bytes([type_0, type_1]) == BY_FAMILY;
    // Without such a connection, the kernel gives any socket that listens on the client's port.
    if !is_entry || state == LISTEN {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(Entry {
        uid: u32::from_ne_bytes([uid_0, uid_1, uid_2, uid_3]),
        inode: u32::from_ne_bytes([inode_0, inode_1, inode_2, inode_3]).into(),
    })
}

/// The columns are described in <https://docs.kernel.org/networking/proc_net_tcp.html>.
fn search_proc(client: SocketAddr, server: SocketAddr) -> io::Result<Entry> {
    let spent = || read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(Duration::MAX);
    let limit = spent().saturating_add(SEARCH_LIMIT);
    // An IPv6 socket can connect to an IPv4 address, as Java's do.
    for (table, is_v6) in [("net/tcp", false), ("net/tcp6", true)] {
        if client.is_ipv6() && !is_v6 {
            continue;
        }
        let wanted = format!(": {} {} ", as_in_proc(client, is_v6), as_in_proc(server, is_v6));
        for (number, line) in BufReader::new(File::open(process::own(table))?).lines().enumerate() {
            if let Some((_, rest)) = line?.split_once(&wanted) {
                let mut fields = rest.split_ascii_whitespace();
                let mut entry =
                    || Some(Entry { uid: fields.nth(4)?.parse().ok()?, inode: fields.nth(1)?.parse().ok()? });
                return entry().ok_or_else(|| io::ErrorKind::InvalidData.into());
            } else if number.is_multiple_of(64) && spent() >= limit {
                return Err(io::Error::other("there are too many sockets to search without netlink"));
            }
        }
    }
    Err(io::Error::other("the client's socket is not in this network namespace"))
}

/// An address is printed as words of 32 bits, each in the machine's byte order.
fn as_in_proc(address: SocketAddr, is_v6: bool) -> String {
    let bytes = match address.ip() {
        IpAddr::V4(ip) if is_v6 => ip.to_ipv6_mapped().octets().to_vec(),
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words = bytes.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
    format!("{}:{:04X}", String::from_iter(words), address.port())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn both_ways_find_the_owner_until_the_client_closes_its_socket() {
        for client_host in ["127.0.0.1", "::ffff:127.0.0.1"] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let server = listener.local_addr().unwrap();
            let client = TcpStream::connect((client_host, server.port())).unwrap();
            let (stream, address) = listener.accept().unwrap();
            let inode = rustix::fs::fstat(&client).unwrap().st_ino;
            for entry in [ask_kernel(address, server).unwrap(), search_proc(address, server).unwrap()] {
                assert_eq!((entry.uid, entry.inode), (crate::sys::uid(), inode));
            }
            // A listener is no client.
            assert!(ask_kernel(server, "127.0.0.1:1".parse().unwrap()).is_err());
            drop(client);
            // A child that another test is starting may have a copy of the socket for a moment.
            let refusal = (0..1000).find_map(|_| {
                std::thread::sleep(Duration::from_millis(10));
                of_client(&stream).err()
            });
            assert_eq!(refusal.unwrap().to_string(), "the client has closed its socket");
        }
    }
}
