//! Finding what is wrong. Each code has a file, which holds its thresholds and their reasons.

mod allocator_retains;
mod blocking_in_async;
mod busy_poll;
mod chains;
mod cpu_spike;
pub(super) mod cpu_starved;
mod cpu_throttled;
mod deadlock;
mod describe;
mod descriptors;
mod lock_contended;
mod lock_held;
mod long_poll;
pub(super) mod memory_growth;
mod memory_near_limit;
mod memory_retained;
mod no_waker;
mod peer_silent;
#[cfg(any(feature = "cli", feature = "http"))]
mod task_pileup;
mod thread_queues;
mod wait_graph;
mod waiting_stacks;

use std::collections::HashSet;

pub(crate) use self::memory_growth::of_trend;
use super::own::short_name;
use crate::model::finding::{Code, Facts, Hottest};
use crate::model::order::Order;
use crate::model::profile::Profile;
use crate::model::{Finding, Mode, Observation, OwnCode, Proof, Verdict};

/// No screen has room for more findings with one code.
const MOST_OF_A_CODE: usize = 3;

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
    let cores = profile.at_end.as_ref().and_then(|seen| seen.cores_used).filter(|_| mode == Mode::Wall);
    all.extend(cores.and_then(|cores| cpu_starved::find(profile, cores)));
    add_hottest(&mut all, mode, profile, own);
    all.extend(all_in_samples(mode, profile, own));
    ranked(all)
}

#[inline(never)]
pub(super) fn all_in(seen: &Observation, own: &OwnCode) -> Vec<Finding> {
    let mut all = chains::find(seen, own);
    // A circle cannot open by waiting. Of any other chain, one moment does not tell whether it moves.
    all.retain(|finding| !seen.of_core || is_circle(finding));
    all.extend(no_waker::find(seen, own));
    all.extend(blocking_in_async::find(seen, own));
    all.extend(busy_poll::find(seen, own));
    // A service that calls itself gets no answer because of whatever else is stuck in it.
    let only_follows = |it: &Finding| matches!(&it.facts, Facts::SilentPeer(it) if it.peer.is_itself && it.behind.is_empty());
    if !all.iter().all(only_follows) {
        all.retain(|finding| !only_follows(finding));
    }
    all.extend(seen.descriptors.as_ref().and_then(|open| descriptors::find(open, None)));
    all.extend(of_trend(seen));
    all.extend(memory_near_limit::find(seen));
    all.extend(seen.resident.as_ref().and_then(allocator_retains::find));
    all.extend(cpu_throttled::find(seen));
    all
}

fn is_circle(finding: &Finding) -> bool {
    matches!(finding.facts, Facts::Deadlock(_))
}

/// For a core file, who held what others were waiting for. Any busy service has such chains, so they are no findings.
#[cfg(any(feature = "cli", feature = "http"))]
pub(crate) fn chains_of_core(seen: &Observation, own: &OwnCode) -> Vec<Finding> {
    let chains = if seen.of_core { chains::find(seen, own) } else { Vec::new() };
    chains.into_iter().filter(|chain| !is_circle(chain)).collect()
}

/// The findings that need growth from an `earlier` look.
#[cfg(any(feature = "cli", feature = "http"))]
pub(super) fn all_in_growth(earlier: &Observation, seen: &Observation, own: &OwnCode) -> Vec<Finding> {
    let mut all = task_pileup::find(earlier, seen, own);
    all.extend(
        seen.descriptors.as_ref().and_then(|open| descriptors::find(open, earlier.descriptors.as_ref())),
    );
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
        all.extend(lock_contended::find(&stacks, profile));
        all.extend(blocking_in_async::find_in_profile(&stacks, profile.duration, own));
    }
    all
}

/// Figures alone name no function. A profile of what has run short does.
pub(super) fn add_hottest(findings: &mut [Finding], mode: Mode, profile: &Profile, own: &OwnCode) {
    for finding in findings {
        let hottest = match (mode, &mut finding.facts) {
            (Mode::Cpu | Mode::Itimer, Facts::CpuThrottled(facts)) => &mut facts.hottest,
            (Mode::Cpu, Facts::CpuStarved(facts)) => &mut facts.hottest,
            (Mode::Cpu, Facts::BusyPoll(facts)) => &mut facts.hottest,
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
    // A quota keeps threads from the cores too, and a task that spins is on its worker at every look.
    let is_throttled = all.iter().any(|finding| finding.code() == Code::CpuThrottled);
    let spinning = Vec::from_iter(all.iter().filter_map(|finding| match &finding.facts {
        Facts::BusyPoll(busy) => Some(short_name(&busy.tasks.place.symbol.as_ref()?.function)),
        _ => None,
    }));
    all.retain(|finding| match &finding.facts {
        Facts::CpuStarved(_) => !is_throttled,
        Facts::LongPoll(poll) => {
            let place = poll.place.symbol.iter().map(|symbol| short_name(&symbol.function));
            poll.span.proof != Proof::Task
                || !place.chain(poll.place.caller.clone()).any(|it| spinning.contains(&it))
        }
        _ => true,
    });
    all.order_by_key(Finding::code);
    let mut kept = Vec::new();
    for alike in all.chunk_by(|one, other| one.code_name() == other.code_name()) {
        kept.extend(alike.iter().take(MOST_OF_A_CODE).cloned());
        if let Some(last) = kept.last_mut() {
            last.left_out += alike.len().saturating_sub(MOST_OF_A_CODE);
        }
    }
    kept
}
