//! The boxes in the picture of a stall, from the cause down to the waiters behind it.

use super::chains::{count_of, no_holder};
use crate::model::finding::{
    Behind, ChainStep, Deadlock, HeldLock, Lock, Party, Place, SilentPeer, WaitStep,
};
use crate::model::order::set_of;
use crate::model::{Primitive, text};

/// How many of the queues behind a cause get a box of their own.
const QUEUES: usize = 6;
/// How many parties of a circle get a box of their own.
const IN_CIRCLE: usize = 6;

fn step(level: usize, who: String, what: String, place: Option<&Place>) -> ChainStep {
    let place = place.filter(|place| place.symbol.is_some()).map(Place::to_string).unwrap_or_default();
    ChainStep { level, who, what, place }
}

fn waits_for(count: u64, what: impl std::fmt::Display) -> String {
    format!("{} for {what}", if count == 1 { "waits" } else { "wait" })
}

fn waiters(level: usize, count: u64, first: &Party, what: String) -> ChainStep {
    step(level, text::counted(count, first.noun()), what, Some(&first.place))
}

/// `holds`, or for several parties `hold`.
fn holds(lock: &Lock, count: u64) -> &'static str {
    if count > 1 && lock.has_known_holders { "hold" } else { lock.holds() }
}

/// The longest queues, the nearest first, from the level `first_level` on.
fn queues(behind: &[Behind], first_level: usize) -> Vec<ChainStep> {
    let (drawn, rest) = behind.split_at(behind.len().min(QUEUES));
    let distances = set_of(drawn.iter().map(|queue| queue.distance));
    let mut steps = Vec::new();
    for (level, distance) in (first_level..).zip(&distances) {
        for queue in drawn.iter().filter(|queue| queue.distance == *distance) {
            let what = waits_for(queue.count, format_args!("{}{}", queue.lock, queue.held_by()));
            steps.push(waiters(level, queue.count, &queue.first, what));
        }
    }
    if !rest.is_empty() {
        let (count, level) = (count_of(rest), first_level + distances.len() - 1);
        let what = waits_for(count, text::counted(rest.len() as u64, "further thing"));
        steps.push(step(level, format!("{} more", text::count(count)), what, None));
    }
    steps
}

pub(super) fn of_deadlock(Deadlock { circle, more_waiting, behind, .. }: &Deadlock) -> Vec<ChainStep> {
    let in_circle = |WaitStep { waiter, lock, other, .. }: &WaitStep| {
        let what = match lock {
            Some(lock) if lock.is_reply() => format!("a reply from {}", other.name()),
            Some(lock) if waiter.who == other.who => {
                let (they, themselves) =
                    if waiter.count() > 1 { ("they", "themselves") } else { ("it", "itself") };
                format!("{lock}, {} {they} {} {themselves}", lock.which(), holds(lock, waiter.count()))
            }
            Some(lock) => format!("{lock}, {} {} {}", lock.which(), other.name(), holds(lock, other.count())),
            None => other.name(),
        };
        step(0, waiter.name(), waits_for(waiter.count(), what), Some(&waiter.place))
    };
    let mut steps = Vec::from_iter(circle.iter().take(IN_CIRCLE).map(in_circle));
    if let Some(left_out @ 1..) = circle.len().checked_sub(IN_CIRCLE) {
        steps.push(step(0, format!("{left_out} more"), "in the circle".to_owned(), None));
    }
    if *more_waiting > 0 {
        let who = format!("{} more", text::count(*more_waiting));
        steps.push(step(1, who, waits_for(*more_waiting, "the same"), None));
    }
    steps.extend(queues(behind, 1 + usize::from(*more_waiting > 0)));
    steps
}

pub(super) fn of_held_lock(facts: &HeldLock) -> Vec<ChainStep> {
    let HeldLock { lock, waiting, .. } = facts;
    let cause = match (&facts.died, facts.holders.first()) {
        (Some((panic, at)), _) => {
            let what = format!("panicked {}, and may have been all that served {}", panic.ago(), lock.one());
            step(0, "a task or thread".to_owned(), what, Some(at))
        }
        (_, Some(holder)) => {
            let each = if holder.count() > 1 { "each " } else { "" };
            let holds = if lock.resource.kind.is(Primitive::has_workers) { "is" } else { lock.holds() };
            let what = format!("{each}{holds} {}, and {}", lock.held_part(), holder.doing);
            step(0, holder.name(), what, Some(&holder.place))
        }
        (_, None) => step(0, "no holder is seen".to_owned(), format!("({})", no_holder(facts)), None),
    };
    let direct = facts.waiters.first().map(|first| waiters(1, *waiting, first, waits_for(*waiting, lock)));
    let behind = queues(&facts.behind, 1 + usize::from(direct.is_some()));
    [cause].into_iter().chain(direct).chain(behind).collect()
}

pub(super) fn of_silent_peer(
    SilentPeer { peer, caller, callers, behind, .. }: &SilentPeer,
) -> Vec<ChainStep> {
    let what = match peer {
        _ if peer.child.is_some_and(|child| child.blocked_on.is_some()) => "is blocked on a full pipe",
        _ if peer.takes_nothing => "reads nothing",
        _ => "sends nothing",
    };
    let cause = step(0, peer.name(), what.to_owned(), None);
    [cause, waiters(1, *callers, caller, waits_for(*callers, "it"))]
        .into_iter()
        .chain(queues(behind, 2))
        .collect()
}
