//! Following each stuck wait to its end. That end is the finding, and all that waits behind it is its evidence.

use std::cmp::Reverse;

use super::wait_graph::{self, Queue};
use super::{deadlock, lock_held, peer_silent};
use crate::model::finding::Behind;
use crate::model::order::{Order, map_of};
use crate::model::{Finding, Observation, OwnCode, Primitive};

/// The most ends of chains that are judged. The ends with the longest waits are taken.
const MOST_ENDS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    /// The chain ends in the circle that has this index.
    Circle(usize),
    /// The chain ends at the queue that has this index.
    At(usize),
}

pub(super) fn find(seen: &Observation, own: &OwnCode) -> Vec<Finding> {
    let queues = wait_graph::queues(seen, own);
    let is_stuck = stuck_ones(&queues, seen, own);
    let circles = deadlock::circles(&queues, &is_stuck);
    let mut ends = vec![None; queues.len()];
    for (number, circle) in circles.iter().enumerate() {
        circle.iter().for_each(|(queue, _)| ends[*queue] = Some(End::Circle(number)));
    }
    let next = Vec::from_iter((0..queues.len()).map(|index| next_of(index, &queues, &is_stuck)));
    // For each end, the queues that lead to it, each with its distance.
    let mut behind = map_of((0..circles.len()).map(|number| (End::Circle(number), Vec::new())));
    for start in (0..queues.len()).filter(|start| is_stuck[*start] && ends[*start].is_none()) {
        let mut way = vec![start];
        while let Some(further) =
            next[way[way.len() - 1]].filter(|it| ends[*it].is_none() && !way.contains(it))
        {
            way.push(further);
        }
        let last = way[way.len() - 1];
        // A circle that may yet open by itself ends where its lowest queue is, whoever follows it.
        let of_open_circle =
            next[last].and_then(|again| way.iter().skip_while(|it| **it != again).min().copied());
        let end =
            next[last].and_then(|further| ends[further]).unwrap_or(End::At(of_open_circle.unwrap_or(last)));
        behind.entry(end).or_default().extend((End::At(start) != end).then_some((way.len(), start)));
    }
    let mut behind = Vec::from_iter(behind);
    behind.order_by_cached_key(|(end, others)| match *end {
        End::Circle(_) => None,
        End::At(index) => {
            let waiting = others
                .iter()
                .map(|(_, other)| queues[*other].waiting())
                .fold(queues[index].waiting(), u64::saturating_add);
            Some(Reverse((queues[index].waited, waiting)))
        }
    });
    let finding = |(end, mut others): (End, Vec<(usize, usize)>)| {
        others.order();
        let leads_here = |to: usize| End::At(to) == end || others.iter().any(|(_, other)| *other == to);
        let backlog = queues.iter().find(|queue| {
            let has_messages = queue.resource.kind.is(Primitive::is_queue)
                && queue.resource.length > Some(peer_silent::FEW_CALLERS);
            has_messages && queue.waiters.is_empty() && queue.steps.iter().any(|step| leads_here(step.to))
        });
        let others = Vec::from_iter(others.iter().map(|(distance, other)| (*distance, &queues[*other])));
        match end {
            End::Circle(number) => {
                Some(deadlock::finding(&circles[number], &queues, describe(&others, own), own))
            }
            End::At(index) if queues[index].resource.peer.is_some() => {
                peer_silent::find(&queues[index], &others, backlog, own)
            }
            End::At(index) => lock_held::find(&queues[index], describe(&others, own), seen, own),
        }
    };
    behind.into_iter().filter_map(finding).take(MOST_ENDS).collect()
}

/// The queues in which the user's code waits, the longest first. Each queue comes with its distance from the cause.
pub(super) fn describe(queues: &[(usize, &Queue<'_>)], own: &OwnCode) -> Vec<Behind> {
    let is_of_interest = |(_, queue): &&(usize, &Queue<'_>)| {
        !queue.is_only_a_link() || queue.waiters.iter().any(|waiter| waiter.is_in_own_code(own))
    };
    let described =
        queues.iter().filter(is_of_interest).filter_map(|(distance, queue)| queue.behind(*distance, own));
    let mut behind = Vec::from_iter(described);
    behind.order_by_key(|queue| Reverse(queue.count));
    behind
}

/// For each queue, whether its waiters are kept from going on.
fn stuck_ones(queues: &[Queue<'_>], seen: &Observation, own: &OwnCode) -> Vec<bool> {
    let mut is_stuck = Vec::from_iter(queues.iter().map(|queue| lock_held::is_held(queue, seen, own)));
    // A link is stuck only if it leads to something that is, or round in a circle.
    let leads_nowhere = |queue: &Queue<'_>, is_stuck: &[bool]| {
        queue.is_only_a_link()
            && !queue.steps.iter().any(|step| is_stuck[step.to])
            && lock_held::died(queue, seen).is_none()
    };
    while let Some(index) =
        (0..queues.len()).find(|index| is_stuck[*index] && leads_nowhere(&queues[*index], &is_stuck))
    {
        is_stuck[index] = false;
    }
    is_stuck
}

/// The queue that this one waits for, unless the chain ends here.
fn next_of(index: usize, queues: &[Queue<'_>], is_stuck: &[bool]) -> Option<usize> {
    let queue = &queues[index];
    let steps = Vec::from_iter(queue.steps.iter().filter(|step| is_stuck[step.to] && step.to != index));
    // Any one place that comes back ends a wait for a pool, so what most of its holders do is what counts.
    let goes_on = |holder: &usize| steps.iter().any(|step| step.holder == *holder);
    let going_on = (0..queue.holders.len()).filter(goes_on).map(|holder| queue.holders[holder].node.count());
    if queue.resource.kind.is(Primitive::is_counted)
        && going_on.fold(0, u64::saturating_add) <= queue.holding() / 2
    {
        return None;
    }
    let is_direct = |to: usize| queues[to].resource.peer.is_some() || !queues[to].is_only_a_link();
    steps.iter().map(|step| step.to).min_by_key(|to| !is_direct(*to))
}
