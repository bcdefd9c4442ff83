//! `lock-held`, `stalled` and `task-died`: a chain of waits ends at a holder that does something else, or at none.

use std::collections::HashSet;
use std::time::Duration;

use super::describe;
use super::wait_graph::{Holder, Node, Queue};
use crate::analyze::activity::Activity;
use crate::layouts::Path;
use crate::layouts::waits::{Meaning, meaning_of};
use crate::model::finding::{Behind, Certainty, Facts, HeldLock, Place};
use crate::model::order::Order;
use crate::model::progress::STUCK_AFTER;
use crate::model::snapshot::Thread;
use crate::model::stuck::Keeper;
use crate::model::tasks::TaskState;
use crate::model::{Finding, Observation, OwnCode, Panic, Primitive, ThreadState, WaitKind};

/// How long a thread must have waited for a lock. A holder that has only lost its core is back well within this time.
pub(super) const LONG: Duration = Duration::from_secs(1);
/// A thread that has waited this long is kept from its work, even if others get the lock meanwhile.
const STARVED: Duration = Duration::from_secs(10);

/// A finding names at most this many holders, and this many waiters.
const NAMED: usize = 3;

/// Whether the queue's waiters are kept from going on, as far as the queue alone tells.
pub(super) fn is_held(queue: &Queue<'_>, seen: &Observation, own: &OwnCode) -> bool {
    match queue.waiters.first() {
        None => queue.resource.kind.is(Primitive::has_workers),
        Some(Node::Thread(thread)) if thread.state == ThreadState::Stopped => false,
        // These holders have a queue only if they stand still, or lead to another queue.
        Some(Node::Thread(_))
            if queue
                .resource
                .kind
                .is(|kind| matches!(kind, Primitive::Socket | Primitive::Rayon | Primitive::Thread)) =>
        {
            true
        }
        // A long queue of senders may move. It does not if the receiver has not run either.
        Some(Node::Thread(_)) if queue.resource.kind == Primitive::BlockingChannel => {
            let has_slept =
                |holder: &Holder<'_>| holder.node.thread().is_some_and(|it| it.may_have_waited(STUCK_AFTER));
            (seen.of_core || queue.waited >= STUCK_AFTER)
                && !queue.holders.is_empty()
                && queue.holders.iter().all(has_slept)
        }
        Some(Node::Thread(thread)) => {
            let is_idle = !thread.lock_has_plain_data && is_pool(seen.threads(), queue, own);
            (seen.of_core || has_waited_long(queue)) && !is_idle && !is_being_filled(queue, seen.threads())
        }
        // The second look has seen that it does not move. That is no fault of the holders if they only lack a
        // worker, take turns at waiting for the next job, or are in a queue that moves.
        Some(Node::Tasks(..)) => {
            let is_blameless = |holder: &Holder<'_>| {
                let is_ready =
                    matches!(holder.node, Node::Tasks(actor, _) if actor.state == TaskState::Ready);
                is_ready || matches!(holder.keeper(), Keeper::UsesWhatIsGuarded | Keeper::InMovingQueue)
            };
            queue.holders.is_empty() || !queue.holders.iter().all(is_blameless)
        }
    }
}

/// Whether the queue is for a `Once`, such as a `LazyLock`'s, whose initializer computes or sleeps and so will finish.
fn is_being_filled(queue: &Queue<'_>, threads: &[Thread]) -> bool {
    let fills = |thread: &Thread| {
        let is_once = |symbol| matches!(meaning_of(&Path::of_symbol(symbol)), Some(Meaning::Once(it)) if queue.resource.kind == it.name);
        let goes_on = thread.is_running() || thread.waits_in.as_deref().is_some_and(describe::is_sleep);
        goes_on && thread.symbols().any(is_once)
    };
    threads.iter().any(fills)
}

/// A lock that changes hands can leave one thread waiting. But then its holder has run lately, and so has the one
/// before, which now waits again.
fn has_waited_long(lock: &Queue<'_>) -> bool {
    let has_waited =
        |node: Node<'_>, least: Duration| node.thread().is_none_or(|thread| thread.waited() >= least);
    let has_stood_still = lock.holders.is_empty()
        || lock.holders.iter().any(|holder| has_waited(holder.node, LONG))
        || lock.waiters.iter().all(|waiter| has_waited(*waiter, STUCK_AFTER));
    lock.waited >= LONG && has_stood_still || lock.waited >= STARVED
}

/// The idle workers of many pools queue for a mutex, under which one of them waits for the next job
/// or connection. That one may also have just been woken, and be on its way out of the channel or the lock.
fn is_pool(threads: &[Thread], lock: &Queue<'_>, own: &OwnCode) -> bool {
    let activity = |thread: &'_ Thread| {
        thread.stack.as_ref().map(|stack| Activity::of(stack.symbols(), own)).map(|activity| {
            let site = activity.site().map(|site| site.function.clone());
            (
                site,
                activity.in_task.is_some(),
                activity.is_in_channel || activity.awaits_datagram,
                activity.lock.is_some(),
            )
        })
    };
    let Some((site, false, ..)) = lock.waiters.first().and_then(|waiter| activity(waiter.thread()?)) else {
        return false;
    };
    let mut seen = HashSet::new();
    let others = threads.iter().filter(|thread| thread.lock.is_none());
    others.filter(|thread| seen.insert(thread.stack.as_ref().map(|stack| stack.0.as_ptr()))).any(|thread| {
        let accepts = thread.waits_in.as_ref().is_some_and(|call| call.starts_with("accept"));
        activity(thread).is_some_and(|(its_site, _, is_in_channel, is_in_lock)| {
            its_site == site && (accepts || is_in_channel || is_in_lock)
        })
    })
}

/// For a channel or replies that no task serves any more, the panic that has ended the one that did.
pub(super) fn died<'a>(queue: &Queue<'_>, seen: &'a Observation) -> Option<&'a Panic> {
    let resource = &queue.resource;
    let is_served_by_a_task = resource.kind.is(Primitive::is_queue) || resource.kind.is(Primitive::is_reply);
    (is_served_by_a_task && queue.holders.is_empty() && resource.kept_in.is_some()).then_some(())?;
    let groups = || seen.tasks.iter().flat_map(|tasks| &tasks.groups);
    let is_gone =
        |panic: &&Panic| panic.task.as_ref().is_some_and(|task| groups().all(|group| group.future != *task));
    let used_it = seen.panics.iter().find(|panic| Some(&panic.location) == resource.used_at_panic.as_ref());
    used_it.or_else(|| seen.panics.iter().find(is_gone))
}

pub(super) fn find(
    queue: &Queue<'_>,
    behind: Vec<Behind>,
    seen: &Observation,
    own: &OwnCode,
) -> Option<Finding> {
    let panic = died(queue, seen);
    (panic.is_some() || !queue.is_only_a_link()).then_some(())?;
    let is_anyones = queue.holders.is_empty();
    let could_hold = |thread: &&Thread| {
        let in_own_code = || thread.stack.as_ref().and_then(|stack| own.innermost(stack.symbols())).is_some();
        is_anyones
            && queue.resource.kept_in.is_none()
            && thread.lock.is_none()
            && thread.waits_in.as_deref() != Some("futex")
            && own.idle_in(thread.symbols()).is_none()
            && in_own_code()
    };
    // A holder that waits for the same resource only follows from the others.
    let mut holders = Vec::from_iter(queue.holders.iter().enumerate());
    holders.order_by_key(|(index, _)| queue.steps.iter().any(|step| step.holder == *index));
    let first = holders.first().map(|(_, holder)| *holder);
    let place_of = |panic: &Panic| {
        describe::place(&describe::leading(panic.stack.iter().flat_map(|it| it.symbols()), own))
    };
    // The guard of `lock().unwrap().retain(…)` is no variable, and the thread that has it may have come back for more.
    let depth = |waiter: &&Node<'_>| waiter.leading(own).len();
    let deepest =
        queue.waiters.iter().filter(|waiter| is_anyones && waiter.thread().is_some()).max_by_key(depth);
    let facts = HeldLock {
        deepest_waiter: deepest
            .filter(|it| Some(depth(it)) > queue.waiters.iter().map(|it| depth(&it)).min())
            .map(|it| it.place(own)),
        lock: queue.lock(),
        holders: holders.iter().take(NAMED).map(|(_, holder)| holder.node.party(own)).collect(),
        held_in: first.map(|holder| holder.held_in(own)).unwrap_or_default(),
        keeper: first.map_or(Keeper::Polled, Holder::keeper),
        holding: queue.holding(),
        owner: queue.waiters.iter().find_map(|waiter| waiter.thread()?.lock.as_ref()?.owner),
        waiters: queue.waiters.iter().take(NAMED).map(|waiter| waiter.party(own)).collect(),
        waiting: queue.waiting(),
        is_async: queue.is_async(),
        waited: queue.waited,
        bystanders: seen
            .threads()
            .iter()
            .filter(could_hold)
            .map(|thread| Node::Thread(thread).party(own))
            .collect(),
        is_search_complete: seen.tasks.as_ref().is_some_and(|tasks| tasks.complete && tasks.stuck.complete),
        died: panic.map(|panic| (panic.clone(), place_of(panic))),
        behind,
    };
    let subject =
        subject(&queue.resource.kind, facts.waiters.first().map_or(&facts.held_in, |waiter| &waiter.place));
    let is_in_the_way = queue.resource.kind != Primitive::Rayon || facts.waiting > 1;
    let certainty = Certainty::certain_if(queue.is_exact() && is_in_the_way || facts.owner.is_some());
    Some(Finding::new(Facts::HeldLock(Box::new(facts)), certainty, subject))
}

pub(super) fn subject(kind: &WaitKind, place: &Place) -> String {
    format!("{kind} in {}", describe::subject(place))
}
