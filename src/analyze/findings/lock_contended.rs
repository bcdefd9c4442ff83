//! `lock-held` in a `wall` profile.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::describe;
use super::lock_held::{LONG, subject};
use super::waiting_stacks::WaitingStack;
use crate::layouts::waits;
use crate::model::finding::{Certainty, Facts, LockContended};
use crate::model::profile::Profile;
use crate::model::{Finding, Primitive};

/// Waits that are each too short for a snapshot to mind, but never end as a whole: nearly always some
/// thread waits for a lock in a function, and most of the time another sleeps or does I/O in it.
pub(super) fn find(stacks: &[WaitingStack<'_>], profile: &Profile) -> Vec<Finding> {
    let duration = profile.duration;
    let mut by_function: BTreeMap<_, (Duration, &WaitingStack<'_>)> = BTreeMap::new();
    for stack in stacks {
        let (Some(kind), Some(site)) = (stack.activity.lock, stack.activity.site()) else { continue };
        if waits::is_once(kind) {
            continue;
        }
        by_function.entry((kind, &site.function)).or_insert((Duration::ZERO, stack)).0 += stack.time;
    }
    let finding =
        |((kind, function), (waited, waiter)): ((Primitive, &String), (Duration, &WaitingStack<'_>))| {
            let time_in = |wanted: &dyn Fn(&&WaitingStack<'_>) -> bool| -> Duration {
                stacks.iter().filter(wanted).map(|stack| stack.time).sum()
            };
            // See `is_pool` in `lock_held`.
            let takes_turns = |stack: &&WaitingStack<'_>| {
                let is_here = stack.activity.site().is_some_and(|site| site.function == *function);
                is_here
                    && (stack.activity.is_in_channel
                        || stack.activity.awaits_datagram
                        || stack.call.contains("accept"))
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

/// The total time that threads ran in a function, plus the time that the threads which use it were ready to run.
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
