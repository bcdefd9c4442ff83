//! What the host's descriptors lead to.
//!
//! `/proc/self/fd` is the main thread's table, so it is the host's whichever thread reads it.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::proc_cache::Lease;
use super::process::{Process, read_text};
use super::{pace, read_clock};

/// A sample tries at most this many descriptor numbers for each one that it expects to be in use.
const MOST_TRIES: u64 = 4;

pub(crate) struct OpenFiles {
    directory: File,
    process: Process,
    lease: Lease,
}

impl OpenFiles {
    /// For looking at about `count` descriptors.
    pub(crate) fn open(process: Process, count: u64) -> io::Result<Self> {
        let lease = Lease::for_names(process, count);
        Ok(Self { directory: File::open(lease.descriptors(process))?, process, lease })
    }

    /// The numbers to look at, and how many of the `open` descriptors each stands for.
    ///
    /// A listing makes the kernel allocate for each entry. So if more than `most` are open, evenly spaced
    /// numbers are given, whether or not they are in use.
    pub(crate) fn numbers(&self, open: u64, most: u64) -> io::Result<(Vec<u32>, u64)> {
        if open <= most {
            let entries = fs::read_dir(self.lease.descriptors(self.process))?.inspect(|_| pace::rest());
            return Ok((
                entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect(),
                1,
            ));
        }
        let size = table_size(self.process).ok_or(io::ErrorKind::InvalidData)?;
        // Descriptors often come in pairs, of which an even step would see one half.
        let step = open.max(u64::from(size) / MOST_TRIES).div_ceil(most.max(1)) | 1;
        Ok(((0..size).step_by(step as usize).collect(), step))
    }

    /// A path, or words such as `socket:[1234]`. The file itself is not touched, so a dead disk cannot block this.
    pub(crate) fn link(&self, number: u32) -> Option<String> {
        let link = rustix::fs::readlinkat(&self.directory, number.to_string(), Vec::new()).ok()?;
        Some(link.to_string_lossy().into_owned())
    }
}

/// One more than the highest number that a descriptor of the process can have just now.
fn table_size(process: Process) -> Option<u32> {
    let status = read_text(process.file("status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("FDSize:")?.trim().parse().ok())
}

/// For kernels that count descriptors only by listing them: an estimate from a sample, unless there is
/// room for the listing.
pub(super) fn estimated_count(process: Process, has_room_for: fn(u64) -> bool) -> Option<u64> {
    const SAMPLE: u64 = 128;
    let size = u64::from(table_size(process)?);
    if has_room_for(size) {
        return None;
    }
    let files = OpenFiles::open(process, 0).ok()?;
    let (numbers, step) = files.numbers(size, SAMPLE).ok()?;
    Some(numbers.into_iter().filter_map(|number| files.link(number)).count() as u64 * step)
}

pub(crate) enum Socket {
    Unix {
        path: Option<String>,
    },
    Udp {
        port: u16,
        peer: SocketAddr,
    },
    /// The state is the kernel's number for it.
    Tcp {
        port: u16,
        peer: SocketAddr,
        state: u8,
    },
}

/// The sockets that have these inodes, and whether the search was done within `most` CPU time. The kernel's tables
/// cover the whole network namespace, so they are read only as far as needed.
pub(crate) fn sockets(
    process: Process,
    inodes: &HashSet<u64>,
    most: Duration,
) -> (HashMap<u64, Socket>, bool) {
    let spent = || read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default();
    let (deadline, mut lines) = (spent() + most, 0_u64);
    let (mut found, mut line, mut has_read) = (HashMap::new(), Vec::new(), false);
    for table in ["unix", "tcp", "tcp6", "udp", "udp6"] {
        let Ok(mut file) = File::open(process.file(format_args!("net/{table}"))).map(BufReader::new) else {
            continue;
        };
        has_read = true;
        while found.len() < inodes.len() && file.read_until(b'\n', &mut line).is_ok_and(|bytes| bytes > 0) {
            lines += 1;
            pace::rest();
            if lines.is_multiple_of(256) && spent() > deadline {
                return (found, false);
            }
            found.extend(parse(table, &String::from_utf8_lossy(&line), inodes));
            line.clear();
        }
    }
    (found, has_read)
}

/// Parses one line of a table. `procfs-core` is not used, as it holds a whole table in memory.
fn parse(table: &str, line: &str, wanted: &HashSet<u64>) -> Option<(u64, Socket)> {
    let inode = |field: Option<&str>| field?.parse().ok().filter(|inode| wanted.contains(inode));
    let mut fields = line.split_ascii_whitespace();
    if table == "unix" {
        let inode = inode(fields.nth(6))?;
        let path = Some(Vec::from_iter(fields).join(" ")).filter(|path| !path.is_empty());
        return Some((inode, Socket::Unix { path }));
    }
    let (local, peer, state) = (fields.nth(1)?, fields.next()?, fields.next()?);
    let inode = inode(fields.nth(5))?;
    let (port, peer) = (address(local)?.port(), address(peer)?);
    if table.starts_with("udp") {
        return Some((inode, Socket::Udp { port, peer }));
    }
    Some((inode, Socket::Tcp { port, peer, state: u8::from_str_radix(state, 16).ok()? }))
}

/// The address is printed as words of 32 bits, each in the machine's byte order.
fn address(field: &str) -> Option<SocketAddr> {
    let (host, port) = field.split_once(':')?;
    let mut bytes = [0; 16];
    for (at, word) in bytes.chunks_mut(4).take(host.len() / 8).enumerate() {
        word.copy_from_slice(&u32::from_str_radix(host.get(8 * at..8 * at + 8)?, 16).ok()?.to_ne_bytes());
    }
    let host = if host.len() == 8 { IpAddr::from(*bytes.first_chunk::<4>()?) } else { IpAddr::from(bytes) };
    Some(SocketAddr::new(host.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn a_count_is_estimated_only_if_a_listing_would_not_fit() {
        let file = tempfile::tempfile().unwrap();
        let copies = Vec::from_iter((0..200).map(|_| file.try_clone().unwrap()));
        assert_eq!(estimated_count(Process::THIS, |_| true), None);
        // Other tests have descriptors too.
        assert!(estimated_count(Process::THIS, |_| false).unwrap() > copies.len() as u64 * 3 / 4);
    }

    #[test]
    fn addresses_of_both_families_are_read() {
        for (field, expected) in [
            ("0700000A:1538", "10.0.0.7:5432"),
            ("00000000000000000000000001000000:0050", "[::1]:80"),
            ("0000000000000000FFFF00000700000A:0050", "10.0.0.7:80"),
        ] {
            assert_eq!(address(field).unwrap().to_string(), expected);
        }
    }
}
