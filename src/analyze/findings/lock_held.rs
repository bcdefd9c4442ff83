//! `lock-held`: threads or tasks wait for a lock that is not let go.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::describe;
use super::wait_graph::{LockQueue, Node};
use super::waiting_stacks::WaitingStack;
use crate::analyze::activity::Activity;
use crate::model::finding::{Certainty, Facts, HeldLock, LockContended, Place};
use crate::model::profile::Profile;
use crate::model::snapshot::Thread;
use crate::model::tasks::TaskState;
use crate::model::{Finding, OwnCode, Primitive, WaitKind};

/// A holder that has only lost its core is back well within this time.
const LONG: Duration = Duration::from_secs(1);
/// Enough where the holder is seen to sleep or to wait for I/O.
const LONG_BEHIND_IO: Duration = Duration::from_millis(100);
const SLOW_IO: Duration = Duration::from_millis(20);
/// So many tasks in one queue are a finding even while it moves.
const LONG_QUEUE: u64 = 100;

/// A finding keeps so many holders, and so many waiters.
const NAMED: usize = 3;

pub(super) fn find(threads: &[Thread], lock: &LockQueue<'_>, own: &OwnCode) -> Option<Finding> {
    let is_held = if lock.is_async() {
        is_async_lock_held(lock)
    } else {
        is_held(lock) && !is_pool(threads, lock, own)
    };
    is_held.then(|| finding(threads, lock, own))
}

fn is_held(lock: &LockQueue<'_>) -> bool {
    let is_in_io = |holder: &Node<'_>| match holder {
        Node::Thread(thread) => {
            // A thread that waits for a client is idle, and only a guess makes it a holder.
            let is_io = |call: &String| call != "futex" && (lock.is_exact || !call.starts_with("accept"));
            thread.waited() >= SLOW_IO && thread.waits_in.as_ref().is_some_and(is_io)
        }
        Node::Tasks(group, _) => group.state == TaskState::Waiting,
    };
    lock.waited >= LONG
        || lock.waited >= LONG_BEHIND_IO && !lock.holders.is_empty() && lock.holders.iter().all(is_in_io)
}

fn is_async_lock_held(lock: &LockQueue<'_>) -> bool {
    let is_stuck = !lock.waited.is_zero();
    if *lock.kind == Primitive::Semaphore {
        // To wait for a permit is what a limit on concurrency is for, unless none can ever come back.
        let never_ends = |holder: &Node<'_>| {
            matches!(holder, Node::Tasks(group, _) if !group.awaits.is_empty() && group.awaits.iter().all(|branch| {
                branch.waits_on.as_ref().is_some_and(|awaited| awaited.kind.name().contains("Pending"))
            }))
        };
        return is_stuck && !lock.holders.is_empty() && lock.holders.iter().all(never_ends);
    }
    let awaits =
        |holder: &Node<'_>| matches!(holder, Node::Tasks(group, _) if group.state == TaskState::Waiting);
    is_stuck || lock.waiting() >= LONG_QUEUE && lock.holders.iter().any(awaits)
}

/// The idle workers of many pools queue for a mutex, under which one of them waits for the next job
/// or connection. That one may also have just been woken, and be on its way out of the channel or the lock.
fn is_pool(threads: &[Thread], lock: &LockQueue<'_>, own: &OwnCode) -> bool {
    let activity = |thread: &'_ Thread| {
        thread.stack.as_ref().map(|stack| Activity::of(stack.symbols(), own)).map(|activity| {
            let site = activity.site().map(|site| site.function.clone());
            (site, activity.in_task.is_some(), activity.is_in_channel, activity.lock.is_some())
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

fn finding(threads: &[Thread], lock: &LockQueue<'_>, own: &OwnCode) -> Finding {
    let parties = |nodes: &[Node<'_>]| Vec::from_iter(nodes.iter().take(NAMED).map(|node| node.party(own)));
    let is_anyones = lock.holders.is_empty() && !lock.is_async();
    let could_hold = |thread: &&Thread| {
        let in_own_code = || thread.stack.as_ref().and_then(|stack| own.innermost(stack.symbols())).is_some();
        is_anyones && thread.lock.is_none() && thread.waits_in.as_deref() != Some("futex") && in_own_code()
    };
    let facts = HeldLock {
        lock: lock.lock(),
        holders: parties(&lock.holders),
        held_in: lock.holders.first().map(|holder| held_in(*holder, lock, own)).unwrap_or_default(),
        owner: lock.waiters.iter().find_map(|waiter| waiter.thread()?.lock.as_ref()?.owner),
        waiters: parties(&lock.waiters),
        waiting: lock.waiting(),
        is_async: lock.is_async(),
        waited: lock.waited,
        bystanders: threads.iter().filter(could_hold).map(|thread| Node::Thread(thread).party(own)).collect(),
    };
    let subject = subject(lock.kind, &facts.waiters[0].place);
    let certainty = Certainty::certain_if(lock.is_exact || facts.owner.is_some());
    Finding::new(Facts::HeldLock(Box::new(facts)), certainty, subject)
}

fn subject(kind: &WaitKind, place: &Place) -> String {
    format!("{kind} in {}", describe::subject(place))
}

/// A task is known to have its guard in one function, which need not be its innermost.
fn held_in(holder: Node<'_>, lock: &LockQueue<'_>, own: &OwnCode) -> Place {
    let Node::Tasks(group, _) = holder else { return holder.place(own) };
    let guard = group.holds.iter().find(|guard| guard.address == lock.address);
    let function = guard.and_then(|guard| guard.function.as_ref());
    let frame = holder.leading(own).into_iter().find(|symbol| Some(&symbol.function) == function);
    Place { symbol: frame.cloned().or_else(|| holder.place(own).symbol), caller: None }
}

/// Waits that are each too short for a snapshot to mind, but never end as a whole: nearly always some
/// thread waits for a lock in a function, and most of the time another sleeps or does I/O in it.
pub(super) fn find_in_profile(stacks: &[WaitingStack<'_>], profile: &Profile) -> Vec<Finding> {
    let duration = profile.duration;
    let mut by_function: BTreeMap<_, (Duration, &WaitingStack<'_>)> = BTreeMap::new();
    for stack in stacks {
        let (Some(kind), Some(site)) = (stack.activity.lock, stack.activity.site()) else { continue };
        by_function.entry((kind, &site.function)).or_insert((Duration::ZERO, stack)).0 += stack.time;
    }
    let finding =
        |((kind, function), (waited, waiter)): ((Primitive, &String), (Duration, &WaitingStack<'_>))| {
            let time_in = |wanted: &dyn Fn(&&WaitingStack<'_>) -> bool| -> Duration {
                stacks.iter().filter(wanted).map(|stack| stack.time).sum()
            };
            // See `is_pool`.
            let takes_turns = |stack: &&WaitingStack<'_>| {
                let is_here = stack.activity.site().is_some_and(|site| site.function == *function);
                is_here && (stack.activity.is_in_channel || stack.call.contains("accept"))
            };
            (time_in(&takes_turns) < duration / 10).then_some(())?;
            let is_in_io = |stack: &&WaitingStack<'_>| {
                let activity = &stack.activity;
                activity.lock.is_none()
                    && !activity.is_idle
                    && activity.leading.iter().any(|symbol| symbol.function == *function)
            };
            let held = time_in(&is_in_io);
            let holder = stacks
                .iter()
                .find(is_in_io)
                .filter(|_| waited >= duration.mul_f64(0.8).max(LONG / 2) && held >= duration / 2)?;
            // Only one can hold a mutex, so where several sleep at once, they sleep outside it.
            (held <= duration.mul_f64(1.2) || !kind.is_mutex()).then_some(())?;
            // Where threads are short of cores, a holder that has lost its own explains the waits.
            (running_in(profile, function) < duration / 2).then_some(())?;
            let facts = LockContended {
                kind: kind.into(),
                held_in: describe::place(&holder.activity.leading),
                holder_does: holder.doing(),
                held,
                waited_in: describe::place(&waiter.activity.leading),
                waited,
                profiled: duration,
            };
            let subject = subject(&facts.kind, &facts.waited_in);
            Some(Finding::new(Facts::LockContended(Box::new(facts)), Certainty::Inferred, subject))
        };
    by_function.into_iter().filter_map(finding).collect()
}

/// For how long threads ran in a function, and those that come there were ready to run, all added up.
fn running_in(profile: &Profile, function: &str) -> Duration {
    let names = |sample| profile.functions_of(sample).map(|at| profile.functions[at].name.as_str());
    let is_inside = |sample| names(sample).any(|name| name == function);
    let inside = profile.samples.iter().filter(|sample| is_inside(sample));
    let visitors = HashSet::<_>::from_iter(inside.map(|sample| sample.labels.thread()));
    let is_ready =
        |sample| names(sample).next() == Some("[ready]") && visitors.contains(&sample.labels.thread());
    let running = profile.samples.iter().filter(|sample| names(sample).next_back() == Some("[running]"));
    let wanted = running.filter(|sample| is_inside(sample) || is_ready(sample));
    Duration::from_nanos(wanted.map(|sample| sample.values[profile.shown].unsigned_abs()).sum())
}
