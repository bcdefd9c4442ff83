//! `deadlock`: threads or tasks that wait for each other.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::describe;
use super::wait_graph::{Node, Queue, Step};
use crate::model::finding::{Behind, Certainty, Deadlock, Facts, WaitStep};
use crate::model::order::Order;
use crate::model::stuck::Keeper;
use crate::model::{Finding, OwnCode, Primitive};

/// Where holders are only suspected, all threads in a circle must have waited this long. Busy threads that share two
/// locks have the addresses of both.
const SUSPECTED_AFTER: Duration = Duration::from_secs(1);
/// The search for circles starts from at most this many resources.
const MOST_STARTS: usize = 200;

/// Each is the index of a queue, and the step by which its holder waits in the next.
pub(super) type Circle<'a> = Vec<(usize, Step<'a>)>;

/// No two have a queue in common.
pub(super) fn circles<'a>(queues: &[Queue<'a>], is_stuck: &[bool]) -> Vec<Circle<'a>> {
    let counts = |step: &&Step<'a>| match step.waiter {
        // A sender can wait for long in a queue that moves.
        Node::Thread(_) if queues[step.to].resource.kind == Primitive::BlockingChannel => is_stuck[step.to],
        Node::Thread(thread) => queues[step.to].is_exact() || thread.may_have_waited(SUSPECTED_AFTER),
        Node::Tasks(..) => is_stuck[step.to],
    };
    let steps_from = |queue: &Queue<'a>| {
        let steps = Vec::from_iter(queue.steps.iter().filter(counts).copied());
        // Any one place that comes back ends the wait for a pool, and any one receiver that for a channel.
        let all_wait = (0..queue.holders.len()).all(|holder| steps.iter().any(|step| step.holder == holder));
        if all_wait || !queue.resource.kind.is(|kind| kind.is_counted() || kind == Primitive::BlockingChannel)
        {
            steps
        } else {
            Vec::new()
        }
    };
    let (mut steps, mut circles) = (Vec::from_iter(queues.iter().map(steps_from)), Vec::new());
    let starts =
        Vec::from_iter((0..queues.len()).filter(|start| !steps[*start].is_empty()).take(MOST_STARTS));
    for start in starts {
        let Some(circle) = shortest_circle(start, &steps) else { continue };
        circle.iter().for_each(|(queue, _)| steps[*queue].clear());
        // A reply that is awaited beside other things is often a signal to shut down, which nobody is about to send.
        let is_beside_others = |(_, step): &(usize, Step<'_>)| {
            queues[step.to].is_only_a_link()
                && matches!(step.waiter, Node::Tasks(actor, _) if actor.waits.len() > 1)
        };
        let has_real_queue = circle.iter().any(|(queue, _)| !queues[*queue].is_only_a_link());
        circles.extend((has_real_queue || !circle.iter().any(is_beside_others)).then_some(circle));
    }
    circles
}

fn shortest_circle<'a>(start: usize, steps: &[Vec<Step<'a>>]) -> Option<Circle<'a>> {
    let (mut reached_by, mut unread) = (HashMap::new(), VecDeque::from([start]));
    while let Some(from) = unread.pop_front() {
        for step in &steps[from] {
            if step.to == start {
                let before = |(queue, _): &(usize, Step<'a>)| reached_by.get(queue).copied();
                let mut circle = Vec::from_iter(std::iter::successors(Some((from, *step)), before));
                circle.reverse();
                return Some(circle);
            }
            reached_by.entry(step.to).or_insert_with(|| {
                unread.push_back(step.to);
                (from, *step)
            });
        }
    }
    None
}

/// Whether the holders of `queue` are known, and nothing in their own code but `step` can let them go on.
fn is_certain(queue: &Queue<'_>, step: &Step<'_>, own: &OwnCode) -> bool {
    let has_other_way = match (step.waiter, queue.holders[step.holder].hold) {
        (Node::Tasks(actor, Some(wait)), Some(hold)) => {
            let mut others = hold.waits.iter().filter_map(|at| actor.waits.get(*at));
            others.any(|other| {
                other.resource != wait.resource && own.innermost(other.stack.symbols()).is_some()
            })
        }
        _ => false,
    };
    let has_unseen_holders =
        queue.resource.kind.is(Primitive::is_pool) && Some(queue.holding()) < queue.resource.capacity;
    !has_other_way && !has_unseen_holders && queue.are_all_exact()
}

pub(super) fn finding(
    circle: &Circle<'_>,
    queues: &[Queue<'_>],
    behind: Vec<Behind>,
    own: &OwnCode,
) -> Finding {
    // The waiter of each step waits for the holder of the next.
    let pairs = circle.iter().zip(circle.iter().cycle().skip(1));
    let steps = Vec::from_iter(pairs.map(|((_, step), (awaited, next))| {
        let (queue, holder) = (&queues[*awaited], &queues[*awaited].holders[next.holder]);
        let is_unpolled = matches!(holder.keeper(), Keeper::NotPolled | Keeper::GivenButNotPolled);
        WaitStep {
            waiter: step.waiter.party(own),
            lock: (!queue.resource.kind.is(Primitive::is_end)).then(|| queue.lock()),
            other: holder.node.party(own),
            unpolled_in: is_unpolled.then(|| holder.held_in(own)),
        }
    }));
    let mut places = Vec::from_iter(steps.iter().map(|step| describe::subject(&step.waiter.place)));
    places.dedup();
    places.order();
    let others = circle.iter().map(|(_, step)| queues[step.to].waiting().saturating_sub(step.waiter.count()));
    let waited =
        circle.iter().map(|(_, step)| step.waiter.thread().map_or(queues[step.to].waited, |it| it.waited()));
    let facts = Deadlock {
        circle: steps,
        more_waiting: others.fold(0, u64::saturating_add),
        behind,
        waited: waited.min().unwrap_or_default(),
    };
    let certainty =
        Certainty::certain_if(circle.iter().all(|(queue, step)| is_certain(&queues[*queue], step, own)));
    Finding::new(Facts::Deadlock(facts), certainty, places.join(", "))
}
