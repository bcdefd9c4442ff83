//! Finding what is wrong. Each code has a file, which holds its thresholds and their reasons.

mod blocking_in_async;
mod cpu_spike;
mod cpu_throttled;
mod deadlock;
mod describe;
mod descriptors;
mod lock_held;
mod long_poll;
mod memory_near_limit;
mod memory_outside_heap;
mod task_pileup;
mod wait_graph;
mod waiting_stacks;

use std::collections::{BTreeSet, HashSet};

use crate::model::finding::{Facts, Hottest};
use crate::model::profile::Profile;
use crate::model::tasks::Tasks;
use crate::model::{Address, Finding, Mode, Observation, OwnCode, Verdict};

/// No screen has room for more findings with one code.
const MOST_OF_A_CODE: usize = 3;
/// So many locks are judged, those with the longest waits.
const MOST_LOCKS: usize = 64;

/// The addresses of the async locks that are waited for.
pub(crate) fn async_locks(tasks: &Tasks) -> BTreeSet<Address> {
    wait_graph::async_waits(tasks).map(|(.., address)| address).take(MOST_LOCKS).collect()
}

pub(crate) fn judge(seen: Observation) -> Verdict {
    Verdict { findings: of_observation(&seen, &seen.own_crates), seen }
}

/// The gravest first.
pub(crate) fn of_observation(seen: &Observation, own: &OwnCode) -> Vec<Finding> {
    ranked(all_in(seen, own))
}

/// The findings in a profile's samples, and in what was seen at its end. The gravest first.
#[inline(never)]
pub(crate) fn of_profile(mode: Mode, profile: &Profile, own: &OwnCode) -> Vec<Finding> {
    let mut all = profile.at_end.as_ref().map(|seen| all_in(seen, own)).unwrap_or_default();
    add_hottest(&mut all, mode, profile, own);
    all.extend(all_in_samples(mode, profile, own));
    ranked(all)
}

#[inline(never)]
pub(super) fn all_in(seen: &Observation, own: &OwnCode) -> Vec<Finding> {
    let locks = wait_graph::locks(seen);
    let (mut all, deadlocked) = deadlock::find(seen, &locks, own);
    let others = locks.iter().filter(|lock| !deadlocked.contains(&lock.address)).take(MOST_LOCKS);
    all.extend(others.filter_map(|lock| lock_held::find(seen.threads(), lock, own)));
    all.extend(blocking_in_async::find(seen.threads(), own));
    all.extend(task_pileup::find(seen, own));
    all.extend(seen.descriptors.as_ref().and_then(descriptors::find));
    all.extend(memory_near_limit::find(&seen.memory));
    all.extend(memory_outside_heap::find(seen));
    all.extend(cpu_throttled::find(seen));
    all
}

pub(super) fn all_in_samples(mode: Mode, profile: &Profile, own: &OwnCode) -> Vec<Finding> {
    let mut all = long_poll::find(profile, own);
    if mode == Mode::Cpu {
        all.extend(cpu_spike::find(profile, own));
    }
    if mode == Mode::Wall && !profile.duration.is_zero() {
        let stacks = waiting_stacks::of(profile);
        let stacks = waiting_stacks::judge(&stacks, own);
        all.extend(lock_held::find_in_profile(&stacks, profile));
        all.extend(blocking_in_async::find_in_profile(&stacks, profile.duration, own));
    }
    all
}

/// Figures alone name no function. A profile of what has run short does.
pub(super) fn add_hottest(findings: &mut [Finding], mode: Mode, profile: &Profile, own: &OwnCode) {
    for finding in findings {
        let hottest = match (mode, &mut finding.facts) {
            (Mode::Cpu | Mode::Itimer, Facts::CpuThrottled(facts)) => &mut facts.hottest,
            (Mode::Heap, Facts::MemoryNearLimit(facts)) => &mut facts.hottest,
            _ => continue,
        };
        *hottest = profile.own_top(own, profile.lead(own), false).rows.first().map(|row| Hottest {
            function: row.label.clone(),
            amount: row.own.unsigned_abs(),
            total: profile.total().unsigned_abs(),
        });
    }
}

/// The gravest first, and only a few with each code. Of two that are the same, the earlier stays.
pub(super) fn ranked(mut all: Vec<Finding>) -> Vec<Finding> {
    let mut seen = HashSet::new();
    all.retain(|finding| seen.insert((finding.code_name().to_owned(), finding.subject.clone())));
    all.sort_by_key(Finding::code);
    let mut kept = Vec::new();
    for alike in all.chunk_by(|one, other| one.code_name() == other.code_name()) {
        kept.extend(alike.iter().take(MOST_OF_A_CODE).cloned());
        if let Some(last) = kept.last_mut() {
            last.left_out += alike.len().saturating_sub(MOST_OF_A_CODE);
        }
    }
    kept
}
