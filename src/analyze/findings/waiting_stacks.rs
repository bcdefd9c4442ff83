//! The stacks in which threads waited, from a `wall` profile.

use std::collections::HashMap;
use std::time::Duration;

use super::describe;
use crate::analyze::activity::Activity;
use crate::layouts::{glibc, path};
use crate::model::finding::Doing;
use crate::model::order::Order;
use crate::model::profile::{Line, Profile};
use crate::model::{OwnCode, Symbol};

/// Only the stacks with the most time can add up to a finding.
const MOST_STACKS: usize = 500;

pub(super) struct WaitingStack<'a> {
    pub(super) activity: Activity<'a>,
    /// The innermost function that has a name.
    pub(super) call: String,
    /// Summed over the threads.
    pub(super) time: Duration,
}

impl WaitingStack<'_> {
    pub(super) fn doing(&self) -> Doing {
        match self.activity.lock {
            Some(kind) => Doing::WaitsForLock(kind.into()),
            None if describe::is_sleep(&self.call) => Doing::Sleeps,
            None if self.activity.is_idle => Doing::WaitsForThread,
            None => Doing::WaitsIn(self.call.clone()),
        }
    }
}

/// Each stack's functions and time, the most time first.
pub(super) fn of(profile: &Profile) -> Vec<(Vec<Symbol>, Duration)> {
    let mut times: HashMap<&[u32], u64> = HashMap::new();
    for sample in &profile.samples {
        let name = |function: Option<usize>| function.map_or("", |at| profile.functions[at].name.as_str());
        let (leaf, root) = (profile.functions_of(sample).next(), profile.functions_of(sample).next_back());
        if name(root) == "[waiting]" && !name(leaf).starts_with('[') {
            *times.entry(&sample.stack).or_default() += sample.values[profile.shown].unsigned_abs();
        }
    }
    let mut times = Vec::from_iter(times);
    times.order_by_key(|&(stack, time)| (std::cmp::Reverse(time), stack));
    let symbol = |line: &Line| {
        let function = &profile.functions[line.function as usize];
        let file = Some(function.file.clone()).filter(|file| !file.is_empty());
        Symbol { function: function.name.clone(), file, line: Some(line.line).filter(|line| *line > 0) }
    };
    let spelt_out = |(stack, time): (&[u32], u64)| {
        let lines = stack.iter().flat_map(|location| &profile.locations[*location as usize].lines);
        (lines.map(symbol).collect(), Duration::from_nanos(time))
    };
    times.into_iter().take(MOST_STACKS).map(spelt_out).collect()
}

pub(super) fn judge<'a>(stacks: &'a [(Vec<Symbol>, Duration)], own: &OwnCode) -> Vec<WaitingStack<'a>> {
    let judged = |(symbols, time): &'a (Vec<Symbol>, Duration)| {
        // The C library's own helpers lie inside the function that is named after the call.
        let is_telling =
            |symbol: &&Symbol| symbol.unnamed_module().is_none() && !glibc::ENTERS_KERNEL.has_symbol(symbol);
        let call = symbols.iter().find(is_telling).map(|symbol| path::plain(&symbol.function));
        WaitingStack {
            activity: Activity::of(symbols.iter(), own),
            call: call.unwrap_or_default(),
            time: *time,
        }
    };
    stacks.iter().map(judged).collect()
}
