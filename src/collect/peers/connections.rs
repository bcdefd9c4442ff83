//! The TCP connections on which nothing has come, or nothing could be sent.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::Silent;
use crate::collect::descriptors::socket_inode;
use crate::model::snapshot::seconds;
use crate::model::stuck::Peer;
use crate::sys::socket::tcp_info::{self, Connection};

/// For the kernel's list of sockets, which can be very long.
const MOST_CPU_TIME: Duration = Duration::from_millis(500);

/// The connections of the whole network namespace, by inode.
#[derive(Default)]
pub(super) struct Connections {
    /// Each with the peer's port, if the peer is on this host.
    silent: HashMap<u64, (Silent, Option<u16>)>,
    /// The port of each socket that listens.
    listeners: HashMap<u64, u16>,
}

/// The first `most` that have been silent for `least`.
pub(super) fn list(least: Duration, most: usize) -> Connections {
    let (mut all, mut listened_on) = (Connections::default(), HashSet::default());
    // The kernel lists the listeners of a family before its connections.
    let listed = tcp_info::list(MOST_CPU_TIME, &mut |connection| {
        if connection.is_listening {
            listened_on.insert(connection.port);
            all.listeners.insert(connection.inode, connection.port);
        } else if let Some(silent) = judge(&connection, !listened_on.contains(&connection.port), least)
            && all.silent.len() < most
        {
            all.silent
                .insert(connection.inode, (silent, connection.is_local.then(|| connection.peer.port())));
        }
    });
    // What was listed before an error is true all the same.
    drop(listed);
    all
}

impl Connections {
    pub(super) fn is_empty(&self) -> bool {
        self.silent.is_empty()
    }

    pub(super) fn is_any_due(&self) -> bool {
        self.silent.values().any(|(silent, _)| silent.is_due())
    }

    /// The silent connections of one process, by descriptor. `links` has what each of its descriptors points to.
    pub(super) fn at_descriptors(mut self, links: &[(u32, String)]) -> Vec<(u64, Silent)> {
        let sockets = || links.iter().filter_map(|(number, link)| Some((*number, socket_inode(link)?)));
        let own_ports =
            HashSet::from_iter(sockets().filter_map(|(_, inode)| self.listeners.get(&inode).copied()));
        let own = |(number, inode): (u32, u64)| {
            let (mut silent, local_port) = self.silent.remove(&inode)?;
            silent.peer.is_itself = local_port.is_some_and(|port| own_ports.contains(&port));
            Some((number.into(), silent))
        };
        sockets().filter_map(own).collect()
    }
}

fn judge(connection: &Connection, is_called: bool, least: Duration) -> Option<Silent> {
    let Connection { peer, queued_bytes, unread_bytes, since_received, has_received, .. } = *connection;
    let since_sent = connection.since_sent?;
    let says_nothing = is_called && since_received >= least && unread_bytes == 0;
    let takes_nothing = queued_bytes > 0 && since_sent >= least;
    (says_nothing || takes_nothing).then_some(())?;
    let peer = Peer {
        // Each connection of a client comes from another port.
        address: if is_called { peer.to_string() } else { peer.ip().to_string() },
        connections: 1,
        is_called,
        silent_seconds: seconds(if takes_nothing { since_sent } else { since_sent.min(since_received) }),
        queued_bytes,
        ..Peer::default()
    };
    Some(Silent {
        peer,
        says_nothing,
        takes_nothing,
        has_sent_last: since_sent >= least && (since_sent < since_received || !has_received),
        may_have_sent_last: since_sent <= since_received,
        is_full_pipe: false,
    })
}
