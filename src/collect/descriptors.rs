//! The host's open descriptors, by kind, path and peer.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use crate::model::descriptors::{
    DescriptorGroup, DescriptorKind as Kind, DescriptorState as State, Descriptors,
};
use crate::sys::open_files::{self, OpenFiles, Socket};
use crate::sys::pace;
use crate::sys::process::Process;

/// With more descriptors than this, or than the budget allows, only a sample of them is looked at.
const MOST_LOOKED_AT: u64 = 32 << 10;
const MOST_GROUPS: usize = 20;
/// This many different files of one directory form one group, unless a single file is open that often.
const MANY: u64 = 8;
/// For the kernel's tables of sockets, which can be very long.
const MOST_CPU_TIME: Duration = Duration::from_secs(2);

/// How many there are of each group, whose own `count` is 0.
type Counts = HashMap<DescriptorGroup, u64>;

pub(crate) fn read(of: Process) -> Option<Descriptors> {
    read_at_most(of, MOST_LOOKED_AT.min(super::budget().descriptors() as u64))
}

#[inline(never)]
fn read_at_most(of: Process, most: u64) -> Option<Descriptors> {
    let open = of.open_fds()?;
    let files = OpenFiles::open(of, open.min(most)).ok()?;
    let (numbers, step) = files.numbers(open, most).ok()?;
    let (mut counts, mut sockets) = (Counts::new(), Vec::new());
    for number in numbers {
        pace::rest();
        let Some(link) = files.link(number) else { continue };
        match socket_inode(&link) {
            Some(inode) => sockets.push((number, inode)),
            None => *counts.entry(group_of_link(link)).or_default() += step,
        }
    }
    let inodes = sockets.iter().map(|(_, inode)| *inode).collect();
    let (known, is_complete) = open_files::sockets(of, &inodes, MOST_CPU_TIME);
    let listened_on = HashSet::from_iter(known.values().filter_map(|socket| match socket {
        Socket::Tcp { port, state, .. } if State::of_tcp(*state) == State::Listening => Some(*port),
        _ => None,
    }));
    for (number, inode) in sockets {
        pace::rest();
        let group = match known.get(&inode) {
            Some(socket) => group_of_socket(socket, &listened_on),
            None if !is_complete => of_kind(Kind::Socket),
            None if files.link(number).as_deref().and_then(socket_inode) == Some(inode) => {
                DescriptorGroup { state: Some(State::Unconnected), ..of_kind(Kind::Socket) }
            }
            // The descriptor was closed meanwhile.
            None => continue,
        };
        *counts.entry(group).or_default() += step;
    }
    let (mut kinds, mut states) = (BTreeMap::new(), BTreeMap::new());
    for (group, count) in &counts {
        *kinds.entry(group.kind.clone()).or_default() += count;
        group.state.iter().for_each(|state| *states.entry(state.clone()).or_default() += count);
    }
    let sampled = (step > 1).then(|| counts.values().sum::<u64>() / step);
    Some(Descriptors {
        open,
        limit: of.descriptor_limit(),
        sampled,
        kinds,
        states,
        groups: largest(counts, step),
    })
}

pub(super) fn socket_inode(link: &str) -> Option<u64> {
    link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

fn of_kind(kind: Kind) -> DescriptorGroup {
    DescriptorGroup { kind, ..DescriptorGroup::default() }
}

/// The link is a path, `pipe:[1234]`, `anon_inode:[eventfd]` or `anon_inode:inotify`.
fn group_of_link(link: String) -> DescriptorGroup {
    if let Some(path) = link.strip_suffix(" (deleted)") {
        DescriptorGroup { path: Some(path.to_owned()), state: Some(State::Deleted), ..of_kind(Kind::File) }
    } else if let Some((kind, rest)) = link.split_once(':').filter(|_| !link.starts_with('/')) {
        let kind = if kind == "anon_inode" { rest.trim_matches(['[', ']']) } else { kind };
        of_kind(kind.to_owned().into())
    } else {
        DescriptorGroup { path: Some(link), ..of_kind(Kind::File) }
    }
}

fn group_of_socket(socket: &Socket, listened_on: &HashSet<u16>) -> DescriptorGroup {
    match *socket {
        Socket::Unix { ref path } => DescriptorGroup { path: path.clone(), ..of_kind(Kind::Unix) },
        Socket::Udp { peer, .. } if peer.port() != 0 => {
            DescriptorGroup { peer: Some(peer.to_string()), ..of_kind(Kind::Udp) }
        }
        Socket::Udp { port, .. } => DescriptorGroup { port: Some(port), ..of_kind(Kind::Udp) },
        Socket::Tcp { port, peer, state } => {
            let (port, peer) = match listened_on.contains(&port) {
                true => (Some(port), (peer.port() != 0).then(|| peer.ip().to_string())),
                false => (None, Some(peer.to_string())),
            };
            DescriptorGroup { port, peer, state: Some(State::of_tcp(state)), ..of_kind(Kind::Tcp) }
        }
    }
}

/// The largest groups, after many small ones that differ only in their file's name, their client
/// or their UDP port have been made one.
fn largest(counts: Counts, step: u64) -> Vec<DescriptorGroup> {
    let mut alike: HashMap<DescriptorGroup, Vec<DescriptorGroup>> = HashMap::new();
    for (group, count) in counts {
        let mut wider = group.clone();
        if count < MANY * step {
            let directory = group.path.as_deref().and_then(|path| path.rsplit_once('/'));
            wider.path = directory.map(|(directory, _)| format!("{directory}/*"));
            wider.peer.take_if(|_| group.port.is_some());
            wider.port.take_if(|_| group.kind == Kind::Udp);
        }
        alike.entry(wider).or_default().push(DescriptorGroup { count, ..group });
    }
    let mut groups = Vec::new();
    for (wider, members) in alike {
        match members.len() as u64 {
            ..MANY => groups.extend(members),
            _ => groups.push(DescriptorGroup { count: members.iter().map(|one| one.count).sum(), ..wider }),
        }
    }
    groups.sort_unstable();
    groups.into_iter().rev().take(MOST_GROUPS).collect()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn too_many_are_estimated_from_a_sample() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let copies = Vec::from_iter((0..600).map(|_| file.reopen().unwrap()));
        let seen = read_at_most(Process::THIS, 200).unwrap();
        assert!(seen.sampled.unwrap() <= 250, "{seen:?}");
        assert_eq!(seen.groups[0].path.as_deref(), file.path().to_str());
        assert!(seen.groups[0].count.abs_diff(copies.len() as u64) < 100, "{seen:?}");
    }
}
