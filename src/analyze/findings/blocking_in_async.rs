//! `blocking-in-async`: a runtime's worker sleeps, does blocking I/O or waits for a lock inside a task.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::describe;
use super::waiting_stacks::WaitingStack;
use crate::analyze::activity;
use crate::layouts::{Path, glibc, tokio};
use crate::model::finding::{Blocking, Certainty, Facts};
use crate::model::order::Order;
use crate::model::snapshot::Thread;
use crate::model::tasks::TaskState;
use crate::model::{Finding, Observation, OwnCode, Symbol};

/// Any task may wait a moment for a log line to be written, or a page to be read.
const LONG_IO: Duration = Duration::from_millis(50);
/// The same limit for a wait on a lock. It is longer, since the holder of a lock, such as the allocator's, may lose its
/// core.
const LONG_FUTEX: Duration = Duration::from_millis(500);

pub(super) fn find(seen: &Observation, own: &OwnCode) -> Vec<Finding> {
    // The future of a `block_on` may block for as long as no task needs its thread.
    let runs_tasks = |thread: &&Thread| thread.symbols().any(|symbol| tokio::SCHEDULER.has_symbol(symbol));
    let is_only_worker = || seen.threads().iter().filter(runs_tasks).count() == 1;
    let (threads, groups) = (seen.threads(), || seen.tasks.iter().flat_map(|tasks| &tasks.groups));
    let mut timers =
        groups().flat_map(|group| &group.awaits).filter_map(|branch| branch.waits_on.as_ref()?.ends_in_ms);
    let is_overdue = timers.any(|ends_in_ms| ends_in_ms < -(LONG_FUTEX.as_millis() as i64));
    let starves_tasks =
        is_overdue || groups().any(|group| group.state == TaskState::Ready) && is_only_worker();
    // The signal that asks for a dump goes to the main thread, which has then not waited at all.
    let holds_up_tasks =
        |thread: &Thread| activity::in_main_future(&Vec::from_iter(thread.symbols())).is_some();
    let is_blocked = |thread: &&Thread| match thread.waits_in.as_deref() {
        Some(_) if is_overdue && holds_up_tasks(thread) => true,
        Some("futex") => thread.waited() >= LONG_FUTEX,
        Some(call) => describe::is_sleep(call) || thread.waited() >= LONG_IO,
        None => false,
    };
    let mut by_stack: HashMap<_, Vec<&Thread>> = HashMap::new();
    for thread in threads.iter().filter(is_blocked) {
        by_stack.entry(thread.stack.as_ref().map(|stack| stack.0.as_ptr())).or_default().push(thread);
    }
    // Workers that wait for a lock come last, as they may only follow from the others.
    let mut by_place: BTreeMap<_, (Vec<&Symbol>, Vec<&Thread>)> = BTreeMap::new();
    for workers in by_stack.into_values() {
        let stack = Vec::from_iter(workers[0].stack.iter().flat_map(|stack| stack.symbols()));
        let in_main = || activity::in_main_future(&stack).filter(|_| starves_tasks);
        let Some(inside) = activity::in_task(&stack).or_else(in_main) else { continue };
        let leading = describe::leading(inside.iter().copied(), own);
        let key = (workers[0].lock.is_some(), leading.first().map(|symbol| symbol.place()));
        by_place.entry(key).or_insert((leading, Vec::new())).1.extend(workers);
    }
    let finding = |(leading, mut workers): (Vec<&Symbol>, Vec<&Thread>)| {
        workers.order_by_key(|worker| (std::cmp::Reverse(worker.waited()), worker.tid));
        finding_of(Blocking {
            place: describe::place(&leading),
            doing: describe::doing(workers[0]),
            blocked: workers[0].waited(),
            workers: workers.into_iter().map(describe::who).collect(),
            profiled: None,
        })
    };
    by_place.into_values().map(finding).collect()
}

/// Blocking calls that are each too short for a snapshot to catch.
pub(super) fn find_in_profile(
    stacks: &[WaitingStack<'_>],
    duration: Duration,
    own: &OwnCode,
) -> Vec<Finding> {
    let mut by_place: BTreeMap<_, (Duration, &WaitingStack<'_>, Vec<&Symbol>)> = BTreeMap::new();
    for stack in stacks {
        let Some(inside) = &stack.activity.in_task else { continue };
        let leading = describe::leading(inside.iter().copied(), own);
        let is_futex = stack.activity.lock.is_some()
            || stack.call == "syscall" && !stack.activity.is_idle
            || glibc::INNER_LOCK.has(&Path::of(&stack.call));
        let key = (is_futex, leading.first().map(|symbol| symbol.place()));
        by_place.entry(key).or_insert((Duration::ZERO, stack, leading)).0 += stack.time;
    }
    // A tenth of one worker's time; but on a crowded host any lock can cost that much.
    let least = |is_futex: bool| {
        if is_futex { duration.mul_f64(0.8).max(LONG_FUTEX) } else { (duration / 10).max(2 * LONG_IO) }
    };
    let mut long =
        Vec::from_iter(by_place.into_iter().filter(|((is_futex, _), (time, ..))| *time >= least(*is_futex)));
    long.order_by_key(|((is_futex, _), (time, ..))| (*is_futex, std::cmp::Reverse(*time)));
    let finding = |(_, (time, stack, leading)): (_, (Duration, &WaitingStack<'_>, Vec<&Symbol>))| {
        let (place, doing) = (describe::place(&leading), stack.doing());
        finding_of(Blocking { place, doing, workers: Vec::new(), blocked: time, profiled: Some(duration) })
    };
    long.into_iter().map(finding).collect()
}

fn finding_of(facts: Blocking) -> Finding {
    // Without debug information, a `block_in_place` that was inlined cannot be seen.
    let has_line = facts.place.symbol.as_ref().is_some_and(|symbol| symbol.line.is_some());
    let subject = describe::subject(&facts.place);
    Finding::new(Facts::Blocking(Box::new(facts)), Certainty::certain_if(has_line), subject)
}
