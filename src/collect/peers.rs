//! The connections on which nothing has come, or nothing could be sent.

use std::net::SocketAddr;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::descriptors::socket_inode;
use crate::sys::open_files::OpenFiles;
use crate::sys::pace;
use crate::sys::process::Process;
use crate::sys::socket::tcp_info::{self, Connection};

/// For the kernel's list of sockets, which can be very long.
const MOST_CPU_TIME: Duration = Duration::from_millis(500);

pub(super) struct Silent {
    pub(super) peer: SocketAddr,
    /// The service has made the connection.
    pub(super) is_called: bool,
    /// The service has called itself. Until its descriptors are known, this only says that the peer is on this host.
    pub(super) is_itself: bool,
    /// The service has called it and sent something, and nothing has come for the whole time.
    pub(super) says_nothing: bool,
    /// Bytes are queued, and none could be sent for the whole time.
    pub(super) takes_nothing: bool,
    /// It has sent after it last received, and has been quiet for the whole time since.
    pub(super) has_sent_last: bool,
    /// The kernel counts in ticks, and cannot tell the order of a question and an answer within one.
    pub(super) may_have_sent_last: bool,
    /// For how long it has neither sent nor received.
    pub(super) quiet: Duration,
    pub(super) queued_bytes: u64,
}

/// The process's connections that have been silent for `least`, by descriptor. An idle connection is silent too, so
/// unless `is_wanted_anyway`, there are none if no peer surely owes an answer.
///
/// There are also none where netlink is forbidden, or the process is in another network namespace.
pub(super) fn silent(of: Process, least: Duration, is_wanted_anyway: bool) -> HashMap<u64, Silent> {
    if pace::is_hurried() {
        return HashMap::default();
    }
    let most = super::budget().descriptors();
    let (mut listened_on, mut listeners) = (HashSet::default(), HashMap::default());
    let (mut by_inode, mut is_any_due) = (HashMap::default(), false);
    // The kernel lists the listeners of a family before its connections.
    let listed = tcp_info::list(MOST_CPU_TIME, &mut |connection| {
        if connection.is_listening {
            listened_on.insert(connection.port);
            listeners.insert(connection.inode, connection.port);
        } else if let Some((silent, is_due)) =
            judge(&connection, !listened_on.contains(&connection.port), least)
            && by_inode.len() < most
        {
            is_any_due |= is_due;
            by_inode.insert(connection.inode, (silent, is_due));
        }
    });
    // What was listed before an error is true all the same.
    drop(listed);
    if by_inode.is_empty() || !is_any_due && !is_wanted_anyway {
        return HashMap::default();
    }
    let (mut own, mut own_ports) = (Vec::new(), HashSet::default());
    for (number, inode) in sockets_of(of, most as u64).unwrap_or_default() {
        own_ports.extend(listeners.get(&inode).copied());
        own.extend(by_inode.remove(&inode).map(|(silent, is_due)| (number, silent, is_due)));
    }
    let is_wanted = is_wanted_anyway || own.iter().any(|(.., is_due)| *is_due);
    let with_caller = |(number, silent, _): (u64, Silent, bool)| {
        (number, Silent { is_itself: silent.is_itself && own_ports.contains(&silent.peer.port()), ..silent })
    };
    own.into_iter().filter(|_| is_wanted).map(with_caller).collect()
}

/// The descriptor and the inode of each socket, among `most` descriptors.
fn sockets_of(process: Process, most: u64) -> Option<Vec<(u64, u64)>> {
    let open = process.open_fds()?;
    let files = OpenFiles::open(process, open.min(most)).ok()?;
    let numbers = files.numbers(open, most).ok()?.0.into_iter().inspect(|_| pace::rest());
    Some(numbers.filter_map(|number| Some((number.into(), socket_inode(&files.link(number)?)?))).collect())
}

/// With whether the peer surely owes something.
fn judge(connection: &Connection, is_called: bool, least: Duration) -> Option<(Silent, bool)> {
    let Connection { peer, queued_bytes, unread_bytes, since_received, has_received, .. } = *connection;
    let since_sent = connection.since_sent?;
    let says_nothing = is_called && since_received >= least && unread_bytes == 0;
    let takes_nothing = queued_bytes > 0 && since_sent >= least;
    let has_sent_last = since_sent >= least && (since_sent < since_received || !has_received);
    let (may_have_sent_last, is_due) =
        (since_sent <= since_received, takes_nothing || says_nothing && has_sent_last);
    let quiet = if takes_nothing { since_sent } else { since_sent.min(since_received) };
    let silent = Silent {
        peer,
        is_called,
        is_itself: connection.is_local,
        says_nothing,
        takes_nothing,
        has_sent_last,
        may_have_sent_last,
        quiet,
        queued_bytes,
    };
    (says_nothing || takes_nothing).then_some((silent, is_due))
}
