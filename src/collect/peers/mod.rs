//! The peers from which nothing has come, or to which nothing could be sent: TCP connections and child processes.

mod children;
mod connections;

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;

use crate::model::order::Order;
use crate::model::progress::STUCK_AFTER;
use crate::model::snapshot::Thread;
use crate::model::stuck::{Peer, Silence};
use crate::model::{Access, CallFor};
use crate::sys::open_files::OpenFiles;
use crate::sys::pace;
use crate::sys::process::Process;
use crate::target::Live;

/// No more are listed where it is not known who waits for them.
const MOST_LISTED: usize = 32;

/// The other end of one descriptor.
#[derive(Clone)]
pub(super) struct Silent {
    pub(super) peer: Peer,
    /// The service has called it, and nothing has come for the whole time.
    pub(super) says_nothing: bool,
    /// Nothing could be sent to it for the whole time.
    pub(super) takes_nothing: bool,
    /// The service has sent after it last received. A child that is blocked on one of its pipes counts too.
    pub(super) has_sent_last: bool,
    /// The kernel counts in ticks, and cannot tell the order of a question and an answer within one.
    pub(super) may_have_sent_last: bool,
    /// The descriptor is the pipe that the child is blocked on.
    pub(super) is_full_pipe: bool,
}

impl Silent {
    /// Whether it surely owes something. An idle connection is silent too.
    fn is_due(&self) -> bool {
        self.takes_nothing || self.says_nothing && self.has_sent_last
    }

    /// The peer, if it keeps this wait from ending. `is_needed` says that others wait for the waiter.
    pub(super) fn keeping(&self, to: Access, is_needed: bool) -> Option<Peer> {
        let is_write = to == Access::Write;
        let owes_an_answer = self.says_nothing && (self.has_sent_last || is_needed);
        if is_write { self.takes_nothing } else { owes_an_answer }
            .then(|| Peer { takes_nothing: is_write, ..self.peer.clone() })
    }
}

#[derive(Default)]
pub(super) struct Peers {
    pub(super) by_descriptor: HashMap<u64, Silent>,
    /// The children, by the pid that the service knows them by.
    by_pid: HashMap<i32, Silent>,
}

/// The peers that have been silent for `least`. If no peer surely owes an answer, none is listed, unless `is_wanted_anyway`.
///
/// Connections are not known where netlink is forbidden, or the process is in another network namespace.
pub(super) fn silent(target: &dyn Live, least: Duration, is_wanted_anyway: bool) -> Peers {
    if pace::is_hurried() {
        return Peers::default();
    }
    let (of, most) = (target.process(), super::budget().descriptors());
    let (connections, children) = (connections::list(least, most), children::list(target, least, most));
    let may_be_wanted = if is_wanted_anyway { !connections.is_empty() } else { connections.is_any_due() };
    if !may_be_wanted && children.is_empty() {
        return Peers::default();
    }
    let links = links_of(of, most as u64).unwrap_or_default();
    let mut peers = children::at_descriptors(&children, &links, of);
    peers.by_descriptor.extend(connections.at_descriptors(&links));
    let mut all = peers.by_descriptor.values().chain(peers.by_pid.values());
    if is_wanted_anyway || all.any(Silent::is_due) { peers } else { Peers::default() }
}

/// All that are silent, whoever may wait for them. Those that owe something come first.
pub(crate) fn list(target: &dyn Live) -> Vec<Silence> {
    let Peers { by_descriptor, by_pid } = silent(target, STUCK_AFTER, true);
    let connections = by_descriptor.into_values().filter(|silent| silent.peer.child.is_none());
    let mut alike: BTreeMap<_, Silence> = BTreeMap::new();
    for silent in connections.chain(by_pid.into_values()) {
        let (is_due, peer) = (silent.is_due(), Peer { takes_nothing: silent.takes_nothing, ..silent.peer });
        let key = (peer.address.clone(), peer.takes_nothing, is_due);
        alike.entry(key).and_modify(|all| all.peer.add(&peer)).or_insert(Silence { peer, is_due });
    }
    let mut all = Vec::from_iter(alike.into_values());
    all.order_by_key(|silence| std::cmp::Reverse((silence.is_due, silence.peer.connections)));
    all.truncate(MOST_LISTED);
    all
}

/// The descriptors on which an answer may have been due for `least`, each with its peer's address.
pub(crate) fn unanswered(target: &dyn Live, least: Duration) -> HashMap<u64, String> {
    let all = silent(target, least, true).by_descriptor.into_iter();
    all.filter(|(_, it)| it.is_due() || it.may_have_sent_last)
        .map(|(number, it)| (number, it.peer.address))
        .collect()
}

/// Gives each thread that has waited long for a socket, a pipe or a child the peer that keeps it waiting.
pub(crate) fn add_to_threads(target: &dyn Live, threads: &mut [Thread]) {
    let mut waiting = Vec::from_iter(threads.iter_mut().filter(|thread| {
        let is_for_a_peer =
            matches!(thread.evidence.call_for, Some(CallFor::Descriptor(3.., _) | CallFor::Child(_)));
        is_for_a_peer && thread.waited() >= STUCK_AFTER
    }));
    let peers = if waiting.is_empty() { Peers::default() } else { silent(target, STUCK_AFTER, true) };
    for thread in &mut waiting {
        let (silent, to) = match thread.evidence.call_for {
            Some(CallFor::Descriptor(number, to)) => (peers.by_descriptor.get(&number), to),
            Some(CallFor::Child(pid)) => (peers.by_pid.get(&pid), Access::Read),
            _ => continue,
        };
        thread.peer = silent.and_then(|silent| silent.keeping(to, thread.is_holder())).map(Box::new);
    }
}

/// The descriptors that are not plain files, each with what it links to. At most `most` are looked at.
fn links_of(process: Process, most: u64) -> Option<Vec<(u32, String)>> {
    let open = process.open_fds()?;
    let files = OpenFiles::open(process, open.min(most)).ok()?;
    let numbers = files.numbers(open, most).ok()?.0.into_iter().inspect(|_| pace::rest());
    let links = numbers.filter_map(|number| Some((number, files.link(number)?)));
    Some(links.filter(|(_, link)| !link.starts_with('/')).collect())
}
