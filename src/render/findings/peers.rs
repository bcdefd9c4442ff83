//! The words of `peer-silent`.

use super::chains::{and_behind, count_of, for_at_least, lines_of};
use super::phrases::{figures, places, seconds, wait};
use crate::model::finding::{SilentPeer, StoredFinding};
use crate::model::stuck::{Peer, Stream};
use crate::model::text;

impl Peer {
    /// `10.0.0.9:443`, `the child pg_dump (4121)`.
    pub(crate) fn name(&self) -> String {
        format!("{}{}", if self.child.is_some() { "the child " } else { "" }, self.address)
    }
}

pub(super) fn silent_peer(
    SilentPeer { peer, caller, callers, behind, backlog, waited }: &SilentPeer,
) -> StoredFinding {
    let name = peer.name();
    let blocked_on = peer.child.and_then(|child| child.blocked_on);
    let blocked = blocked_on.map(|stream| {
        let stream = if stream == Stream::Stdout { "stdout" } else { "stderr" };
        format!(", which is blocked on the full pipe of its {stream}")
    });
    let what = match peer {
        Peer { takes_nothing: true, .. } => "has not been able to send to",
        Peer { is_amid_message: true, .. } => "has waited for the rest of an answer from",
        _ => "has had no answer from",
    };
    let backlog = backlog.as_ref().map(|channel| format!("meanwhile, nothing is taken from {channel}"));
    let advice = match () {
        () if blocked.is_some() => {
            "read both of the child's outputs while you write to it or wait for it, or do not pipe them"
        }
        () if peer.takes_nothing => "see why the peer does not read; put a timeout on the write",
        () => "see what the peer is doing; put a timeout on the call",
    };
    let queued = (peer.queued_bytes > 0).then(|| format!(", with {} queued", text::bytes(peer.queued_bytes)));
    let (who, direction) =
        (wait(*callers, caller.noun()), if peer.takes_nothing { "write to" } else { "read from" });
    let waiting = match peer.child {
        Some(_) if peer.is_left_unread() => {
            format!("{who} for it, and nothing is seen to read that pipe meanwhile")
        }
        Some(_) if blocked.is_some() => format!("{who} for it"),
        Some(_) => format!("{who} for it, and none of its threads has run meanwhile"),
        None => {
            let connections = text::counted(peer.connections, "connection");
            format!("{who} to {direction} {name}, on {connections}{}", queued.unwrap_or_default())
        }
    };
    let (place, since) = (caller.place.with_caller(), for_at_least("", *waited));
    let stuck = and_behind(count_of(behind).saturating_add(callers.saturating_sub(1)), "it");
    let held = behind.iter().take(1).map(|queue| ("holds", &queue.held_in));
    StoredFinding {
        summary: match blocked {
            Some(blocked) => format!("{place} has waited{since} for {name}{blocked}{stuck}"),
            None => format!("{place} {what} {name}{since}{stuck}"),
        },
        evidence: lines_of(behind).chain(backlog).chain([waiting]).collect(),
        advice: format!(
            "{advice}{}",
            if behind.is_empty() { "" } else { ", and hold nothing that others need meanwhile" }
        ),
        places: places([("waits", &caller.place)].into_iter().chain(held)),
        figures: figures(&[
            ("callers", (*callers).into()),
            ("behind", count_of(behind).into()),
            ("connections", peer.child.is_none().then_some(peer.connections).into()),
            ("queued_bytes", peer.child.is_none().then_some(peer.queued_bytes).into()),
            ("waited_seconds", seconds(*waited)),
        ]),
        ..StoredFinding::default()
    }
}
