//! `lock-held`: threads or tasks wait for a lock that is not let go.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::wait_graph::{Lock, Party};
use super::waiting_stacks::WaitingStack;
use super::{Facts, words};
use crate::analyze::activity::Activity;
use crate::model::profile::Profile;
use crate::model::snapshot::Thread;
use crate::model::tasks::{TaskState, kind};
use crate::model::{Finding, OwnCode, code, text};

/// A holder that has only lost its core is back well within this time.
const LONG: Duration = Duration::from_secs(1);
/// Enough where the holder is seen to sleep or to wait for I/O.
const LONG_BEHIND_IO: Duration = Duration::from_millis(100);
const SLOW_IO: Duration = Duration::from_millis(20);
/// So many tasks in one queue are a finding even while it moves.
const LONG_QUEUE: u64 = 100;

/// Only a summary that names a holder has these words, and so a finding that was read back is told by them.
const WHILE_IT: &str = " while it ";

const THREAD_ADVICE: &str = "drop the guard before slow work: copy out what is needed, then do the I/O";
const TASK_ADVICE: &str = "drop the guard before the await, or put a timeout on what is awaited";

pub(super) fn find(facts: Facts<'_>, lock: &Lock<'_>, own: &OwnCode) -> Option<Finding> {
    let is_held =
        if lock.is_async() { is_async_lock_held(lock) } else { is_held(lock) && !is_pool(facts, lock, own) };
    is_held.then(|| describe(facts, lock, own))
}

fn is_held(lock: &Lock<'_>) -> bool {
    let is_in_io = |holder: &Party<'_>| match holder {
        Party::Thread(thread) => {
            // A thread that waits for a client is idle, and only a guess makes it a holder.
            let is_io = |call: &String| call != "futex" && (lock.is_exact || !call.starts_with("accept"));
            thread.waited() >= SLOW_IO && thread.waits_in.as_ref().is_some_and(is_io)
        }
        Party::Tasks(group, _) => group.state == TaskState::Waiting,
    };
    lock.waited >= LONG
        || lock.waited >= LONG_BEHIND_IO && !lock.holders.is_empty() && lock.holders.iter().all(is_in_io)
}

fn is_async_lock_held(lock: &Lock<'_>) -> bool {
    let is_stuck = !lock.waited.is_zero();
    if lock.kind == kind::SEMAPHORE {
        // To wait for a permit is what a limit on concurrency is for, unless none can ever come back.
        let never_ends = |holder: &Party<'_>| {
            matches!(holder, Party::Tasks(group, _) if !group.awaits.is_empty() && group.awaits.iter().all(|branch| {
                branch.waits_on.as_ref().is_some_and(|awaited| awaited.kind.contains("Pending"))
            }))
        };
        return is_stuck && !lock.holders.is_empty() && lock.holders.iter().all(never_ends);
    }
    let awaits =
        |holder: &Party<'_>| matches!(holder, Party::Tasks(group, _) if group.state == TaskState::Waiting);
    is_stuck || lock.waiting() >= LONG_QUEUE && lock.holders.iter().any(awaits)
}

/// The idle workers of many pools queue for a mutex, under which one of them waits for the next job
/// or connection. That one may also have just been woken, and be on its way out of the channel or the lock.
fn is_pool(facts: Facts<'_>, lock: &Lock<'_>, own: &OwnCode) -> bool {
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
    let others = facts.threads.iter().filter(|thread| thread.lock.is_none());
    others.filter(|thread| seen.insert(thread.stack.as_ref().map(|stack| stack.0.as_ptr()))).any(|thread| {
        let accepts = thread.waits_in.as_ref().is_some_and(|call| call.starts_with("accept"));
        activity(thread).is_some_and(|(its_site, _, is_in_channel, is_in_lock)| {
            its_site == site && (accepts || is_in_channel || is_in_lock)
        })
    })
}

fn describe(facts: Facts<'_>, lock: &Lock<'_>, own: &OwnCode) -> Finding {
    let (first, kind) = (lock.waiters[0], lock.kind);
    let waiters = words::counted_doing(lock.waiting(), first.noun(), "wait");
    let longest = match (lock.is_async(), words::lasting(lock.waited)) {
        (_, lasting) if lasting.is_empty() => lasting,
        (true, lasting) => format!(", and the queue did not move{lasting}"),
        (false, lasting) if lock.waiting() == 1 => format!(", so far{lasting}"),
        (false, lasting) => format!(", the first so far{lasting}"),
    };
    let place = first.place(own);
    let holds = if lock.is_exact { "holds" } else { "may hold" };
    let summary = match lock.holders.first() {
        Some(holder) => format!(
            "{} {holds} a {kind}{WHILE_IT}{}; {waiters} for it in {place}{longest}",
            holder_place(*holder, lock, own),
            holder.doing()
        ),
        None => format!("{waiters} for a {kind} in {place}{longest}; {}", no_holder(lock)),
    };
    let holder = |holder: &Party<'_>| {
        let lasting = holder.thread().map(|thread| words::lasting(thread.waited())).unwrap_or_default();
        format!(
            "{} {holds} {}, and {} in {}{lasting}",
            holder.name(),
            lock.name(),
            holder.doing(),
            holder.place(own)
        )
    };
    let mut evidence = Vec::from_iter(lock.holders.iter().take(3).map(holder));
    let names = words::some_of(lock.waiters.iter().flat_map(|waiter| waiter.names()), lock.waiting());
    evidence.push(format!("waiting for {}: {names}", lock.name()));
    if lock.holders.is_empty() && !lock.is_async() {
        evidence.extend(busy_threads(facts, own));
    }
    let is_by_task = lock.is_async() || lock.holders.iter().any(|holder| holder.thread().is_none());
    Finding {
        code: code::LOCK_HELD.into(),
        summary,
        evidence,
        advice: if is_by_task { TASK_ADVICE } else { THREAD_ADVICE }.to_owned(),
        subject: subject(kind, &place),
    }
}

/// Whether it is a finding of this code that tells only who waits.
#[cfg(feature = "cli")]
pub(crate) fn lacks_holder(finding: &Finding) -> bool {
    finding.code == code::LOCK_HELD && !finding.summary.contains(WHILE_IT)
}

fn subject(kind: &str, place: &str) -> String {
    format!("{kind} in {place}")
}

/// A task is known to have its guard in one function, which need not be its innermost.
fn holder_place(holder: Party<'_>, lock: &Lock<'_>, own: &OwnCode) -> String {
    let leading = holder.leading(own);
    let Party::Tasks(group, _) = holder else { return words::place_and_caller(&leading) };
    let guard = group.holds.iter().find(|guard| guard.address.as_deref() == Some(lock.address));
    let frame = guard
        .and_then(|guard| leading.iter().find(|symbol| guard.function.as_ref() == Some(&symbol.function)));
    frame.map_or_else(|| holder.place(own), |symbol| symbol.place())
}

fn no_holder(lock: &Lock<'_>) -> String {
    match lock.waiters.iter().find_map(|waiter| waiter.thread()?.lock.as_ref()?.owner) {
        Some(owner) => format!("its owner, thread {owner}, has ended or is in another process"),
        None if lock.is_async() => {
            "no task is seen to hold it, so a thread or a struct may have its guard".to_owned()
        }
        None => "no other thread shows a sign of holding it, so a waiter or a task may".to_owned(),
    }
}

/// The threads that could hold a lock without any sign of it.
fn busy_threads(facts: Facts<'_>, own: &OwnCode) -> Option<String> {
    let busy = facts
        .threads
        .iter()
        .filter(|thread| thread.lock.is_none() && thread.waits_in.as_deref() != Some("futex"));
    let places = busy.filter_map(|thread| {
        Some(format!(
            "{} in {}",
            words::thread(thread),
            own.innermost(thread.stack.as_ref()?.symbols())?.place()
        ))
    });
    let places = Vec::from_iter(places);
    let total = places.len() as u64;
    (total > 0).then(|| format!("in own code meanwhile: {}", words::some_of(places, total)))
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
    let finding = |((kind, function), (waited, waiter)): ((&str, &String), (Duration, &WaitingStack<'_>))| {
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
        (held <= duration.mul_f64(1.2) || !kind.ends_with("utex")).then_some(())?;
        // Where threads are short of cores, a holder that has lost its own explains the waits.
        (running_in(profile, function) < duration / 2).then_some(())?;
        let place = words::place(&waiter.activity.leading);
        Some(Finding {
            code: code::LOCK_HELD.into(),
            summary: format!(
                "{} may hold a {kind} while it {}; threads waited {} for it in {place}, in a profile of {}",
                words::place_and_caller(&holder.activity.leading),
                holder.doing(),
                text::duration(waited),
                text::duration(duration)
            ),
            evidence: vec![format!(
                "other threads slept or waited for I/O in that function{}",
                words::lasting(held)
            )],
            advice: THREAD_ADVICE.to_owned(),
            subject: subject(kind, &place),
        })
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
