//! Saying what is wrong. Each finding has a file, which holds its thresholds and their reasons.

mod blocking_in_async;
mod cpu_spike;
mod cpu_throttled;
mod deadlock;
mod descriptors;
mod lock_held;
mod long_poll;
mod memory_near_limit;
mod memory_outside_heap;
mod task_pileup;
mod wait_graph;
mod waiting_stacks;
mod words;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

#[cfg(feature = "cli")]
pub(crate) use lock_held::lacks_holder;

use crate::model::profile::Profile;
use crate::model::snapshot::{Footer, Header, MemoryFigures, ProcessFigures, Thread, Throttling};
use crate::model::tasks::Tasks;
use crate::model::{Descriptors, Finding, Mode, OwnCode, code, parse_address};

/// No screen has room for more of one code.
const MOST_OF_A_CODE: usize = 3;
/// So many locks are judged, those with the longest waits.
const MOST_LOCKS: usize = 64;

/// What was seen of the process at one moment. Any part may be missing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Facts<'a> {
    pub(crate) process: Option<&'a ProcessFigures>,
    pub(crate) memory: Option<&'a MemoryFigures>,
    pub(crate) descriptors: Option<&'a Descriptors>,
    pub(crate) threads: &'a [Thread],
    pub(crate) tasks: Option<&'a Tasks>,
    /// Those of the [`async_locks`] that were seen to stand still.
    pub(crate) stuck: Option<&'a BTreeSet<u64>>,
    /// An earlier reading, and how much earlier it was.
    pub(crate) throttling_before: Option<(Throttling, Duration)>,
}

impl<'a> Facts<'a> {
    pub(crate) fn of(header: &'a Header, footer: &'a Footer) -> Self {
        Self {
            process: Some(&header.process),
            memory: Some(&header.memory),
            descriptors: footer.descriptors.as_ref(),
            threads: footer.threads.as_deref().unwrap_or_default(),
            tasks: footer.tasks.as_ref(),
            ..Self::default()
        }
    }
}

/// The addresses of the async locks that are waited for.
pub(crate) fn async_locks(tasks: &Tasks) -> BTreeSet<u64> {
    wait_graph::async_waits(tasks)
        .filter_map(|(.., address)| parse_address(address))
        .take(MOST_LOCKS)
        .collect()
}

/// The findings in one moment.
#[inline(never)]
pub(crate) fn of_moment(facts: Facts<'_>, own: &OwnCode) -> Vec<Finding> {
    let locks = wait_graph::locks(facts);
    let (mut all, deadlocked) = deadlock::find(facts, &locks, own);
    let others = locks.iter().filter(|lock| !deadlocked.contains(lock.address)).take(MOST_LOCKS);
    all.extend(others.filter_map(|lock| lock_held::find(facts, lock, own)));
    all.extend(blocking_in_async::find(facts.threads, own));
    all.extend(task_pileup::find(facts, own));
    all.extend(facts.descriptors.and_then(descriptors::find));
    all.extend(facts.memory.and_then(memory_near_limit::find));
    all.extend(memory_outside_heap::find(facts));
    all.extend(cpu_throttled::find(facts));
    ranked(all)
}

/// The findings in a profile's samples.
#[inline(never)]
pub(crate) fn of_profile(mode: Mode, profile: &Profile, own: &OwnCode) -> Vec<Finding> {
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
    ranked(all)
}

/// Figures alone name no function. A profile of what has run short does.
pub(crate) fn add_hottest(findings: &mut [Finding], mode: Mode, profile: &Profile, own: &OwnCode) {
    let (code, what) = match mode {
        Mode::Cpu | Mode::Itimer => (code::CPU_THROTTLED, "the CPU time"),
        Mode::Heap => (code::MEMORY_NEAR_LIMIT, "the heap"),
        _ => return,
    };
    for finding in findings.iter_mut().filter(|finding| finding.code == code) {
        if let Some(row) = profile.own_top(own, profile.lead(own), false).rows.first() {
            let share = words::percent(row.own.unsigned_abs(), profile.total().unsigned_abs());
            finding.summary += &format!("; {share} of {what} goes to {}", row.label);
        }
    }
}

/// Undoes [`add_hottest`].
#[cfg(feature = "cli")]
pub(crate) fn remove_hottest(findings: &mut [Finding]) {
    for Finding { summary, .. } in findings {
        let end = ["% of the CPU time goes to ", "% of the heap goes to "]
            .iter()
            .find_map(|words| summary.find(words));
        summary.truncate(end.and_then(|end| summary[..end].rfind("; ")).unwrap_or(summary.len()));
    }
}

/// The findings of any number of dumps, the gravest first. Of two that are alike, the earlier stays.
pub(crate) fn ranked(findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
    let mut seen = HashSet::new();
    let mut all = Vec::from_iter(findings);
    all.retain(|finding| seen.insert((finding.code.clone(), finding.subject.clone())));
    all.sort_by_key(|finding| code::IN_ORDER.iter().take_while(|code| **code != finding.code).count());
    let mut kept = Vec::new();
    for alike in all.chunk_by(|one, other| one.code == other.code) {
        kept.extend(alike.iter().take(MOST_OF_A_CODE).cloned());
        if let Some(last) = kept.last_mut().filter(|_| alike.len() > MOST_OF_A_CODE) {
            last.evidence.push(format!("{} more of this kind are left out", alike.len() - MOST_OF_A_CODE));
        }
    }
    kept
}
