//! `peer-silent`: tasks or threads wait for a peer or a child that sends nothing, or takes nothing.

use std::time::Duration;

use super::wait_graph::Queue;
use super::{chains, describe};
use crate::model::finding::{Certainty, Facts, SilentPeer};
use crate::model::{Finding, OwnCode, Primitive};

/// A long poll looks just like a call that hangs. A healthy service may have this many, with nobody waiting behind
/// them.
pub(super) const FEW_CALLERS: u64 = 5;

/// `others` lead to the peer's `queue`, each with its distance, the nearest first. `backlog` is a channel that does so too, in which only
/// messages wait.
pub(super) fn find(
    queue: &Queue<'_>,
    others: &[(usize, &Queue<'_>)],
    backlog: Option<&Queue<'_>>,
    own: &OwnCode,
) -> Option<Finding> {
    let peer = queue.resource.peer.clone()?;
    let (links, stuck): (Vec<_>, Vec<_>) =
        others.iter().copied().partition(|(_, other)| other.is_only_a_link());
    let links = links.into_iter().map(|(_, link)| link);
    let for_answers = [queue].into_iter().chain(links).filter(|it| !it.resource.kind.is(Primitive::is_end));
    let waiters = Vec::from_iter(for_answers.flat_map(|it| it.waiters.iter().copied()));
    let in_own_code = Vec::from_iter(waiters.iter().filter(|waiter| waiter.is_in_own_code(own)));
    let callers = in_own_code.iter().map(|caller| caller.count()).fold(0, u64::saturating_add);
    let behind = chains::describe(&stuck, own);
    // A client may pause a download, but a server that the service has called must read.
    // A child that is blocked on its output takes nothing because of whoever should read that.
    let is_blocked = peer.child.is_some_and(|child| child.blocked_on.is_some());
    let must_answer = peer.is_called && !is_blocked && (peer.takes_nothing || peer.is_amid_message);
    let is_seen = !behind.is_empty() || callers > FEW_CALLERS || must_answer;
    (is_seen || backlog.is_some() || peer.is_left_unread()).then_some(())?;
    let caller = in_own_code.first().copied().or(waiters.first())?.party(own);
    let silent = Duration::try_from_secs_f64(peer.silent_seconds).unwrap_or_default();
    // Each call starts a child of its own.
    let whom = if peer.child.is_some() { "a child" } else { &peer.address };
    let subject = format!("{whom} in {}", describe::subject(&caller.place));
    // Which variables a thread really has is not known, and messages may wait for a long poll to end.
    let is_known = is_seen || peer.is_left_unread() && !caller.is_thread();
    let certainty = Certainty::certain_if(is_known && stuck.iter().all(|(_, queue)| queue.is_exact()));
    let (backlog, waited) = (backlog.map(Queue::lock), silent.max(queue.waited));
    let facts = SilentPeer { peer, caller, callers: callers.max(1), behind, backlog, waited };
    Some(Finding::new(Facts::SilentPeer(Box::new(facts)), certainty, subject))
}
