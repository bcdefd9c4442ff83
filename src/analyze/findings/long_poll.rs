//! `long-poll`: a task kept its worker for long without yielding.
//!
//! `collect::native::stays` finds the threads that stayed long in one place, and holds the
//! thresholds. Here their stacks tell which of those places were inside the poll of a task.

use std::cmp::Reverse;
use std::time::Duration;

use super::words;
use crate::analyze::activity::{in_task, is_in_tokio};
use crate::model::profile::Profile;
use crate::model::{Finding, Labels, OwnCode, PollSpan, Proof, Symbol, code, text};

type Stay = PollSpan<Vec<Symbol>>;

const ADVICE: &str =
    "move the work into tokio::task::spawn_blocking, or cut it into steps with an await between them";

pub(super) fn find(profile: &Profile, own: &OwnCode) -> Vec<Finding> {
    let mut polls = Vec::from_iter(profile.stays.iter().filter_map(|stay| Some((stay, is_certain(stay)?))));
    polls.sort_by_key(|(stay, is_certain)| Reverse((*is_certain, stay.duration)));
    // Those in one function are one finding, which tells of the longest.
    let mut by_function: Vec<(&Stay, bool, Vec<&Symbol>, u64)> = Vec::new();
    for (stay, is_certain) in polls {
        let stack = Vec::from_iter(&stay.stack);
        let leading = words::leading(in_task(&stack).unwrap_or(&stack).iter().copied(), own);
        let function = |leading: &[&Symbol]| leading.first().map(|symbol| symbol.function.clone());
        match by_function.iter_mut().find(|(_, _, other, _)| function(other) == function(&leading)) {
            Some((.., count)) => *count += stay.count,
            None => by_function.push((stay, is_certain, leading, stay.count)),
        }
    }
    by_function
        .iter()
        .map(|(stay, is_certain, leading, count)| describe(stay, *is_certain, leading, *count, own))
        .collect()
}

/// `None` where the stay was no poll, or one that is allowed to last.
fn is_certain(stay: &Stay) -> Option<bool> {
    let is_task = |stack: &[Symbol]| in_task(&Vec::from_iter(stack)).is_some();
    let is_under = |module: &str| stay.stack.iter().any(|symbol| is_in_tokio(symbol, module));
    match stay.proof {
        // Other runtimes are not known by their frames, but a labelled future's poll is a poll.
        Proof::Poll => {
            (is_task(&stay.stack) || is_under("runtime::scheduler::current_thread") || !is_under("runtime"))
                .then_some(true)
        }
        _ if !is_task(&stay.stack) || !is_task(&stay.outlier) => None,
        Proof::Span => Some(true),
        // No span is around the loop of a pool's worker.
        Proof::EndlessSpan => Some(is_under("runtime::scheduler::multi_thread")),
        Proof::Wait | Proof::Task => Some(false),
    }
}

fn describe(stay: &Stay, is_certain: bool, leading: &[&Symbol], count: u64, own: &OwnCode) -> Finding {
    // It is rounded down to the last digit shown, since it is told as a least length.
    let millis = stay.duration.as_millis() as u64;
    let length = text::duration(Duration::from_millis(if millis < 1000 { millis } else { millis / 10 * 10 }));
    let (kept, doing) = (
        if is_certain { "kept" } else { "may have kept" },
        if stay.is_waiting { "waiting" } else { "computing" },
    );
    let so_far = if stay.is_over { "" } else { ", and had not ended" };
    let thread = stay.labels.thread().map_or("?", |name| name);
    let mut evidence = vec![format!(
        "it was {doing} on {thread} ({}) from {} UTC{so_far}",
        stay.tid,
        text::clock(stay.start)
    )];
    let labels: Labels = stay.labels.iter().filter(|label| *label.key != *Labels::THREAD).cloned().collect();
    evidence.extend(labels.iter().next().map(|_| format!("its labels were {labels}")));
    evidence.extend((count > 1).then(|| format!("this is the longest of {} such polls", text::count(count))));
    if stay.proof == Proof::Task {
        evidence.push(
            "the same task ran at every look; labels or spans would tell whether it yielded in between"
                .to_owned(),
        );
    } else if leading.first().is_none_or(|symbol| symbol.line.is_none()) {
        evidence.push(
            "without debug information, a poll that is inside block_in_place looks the same".to_owned(),
        );
    }
    evidence.extend(own.describe(&stay.stack, false).into_iter().take(8));
    Finding {
        code: code::LONG_POLL.into(),
        summary: format!(
            "{} {kept} a worker for at least {length} without yielding",
            words::place_and_caller(leading)
        ),
        evidence,
        advice: ADVICE.to_owned(),
        subject: words::place(leading),
    }
}
