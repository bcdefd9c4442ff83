//! `long-poll`: a task kept its worker for long without yielding.
//!
//! `collect::native::poll_watch` finds the threads that stayed long in one place, and holds the thresholds. Here their
//! stacks tell which of those places were inside the poll of a task.

use std::cmp::Reverse;

use super::describe;
use crate::analyze::activity::in_task;
use crate::layouts::{Names, tokio};
use crate::model::finding::{Certainty, Facts, LongPoll};
use crate::model::order::Order;
use crate::model::profile::Profile;
use crate::model::{Finding, NamedPollSpan, OwnCode, PollSpan, Proof, Symbol};

/// This many lines of the stack are shown as evidence.
const FRAMES: usize = 8;

fn symbols<Rest>(stack: &[(Symbol, Rest)]) -> Vec<&Symbol> {
    stack.iter().map(|(symbol, _)| symbol).collect()
}

pub(super) fn find(profile: &Profile, own: &OwnCode) -> Vec<Finding> {
    let mut polls = Vec::from_iter(profile.polls.iter().filter_map(|span| Some((span, is_certain(span)?))));
    polls.order_by_key(|(span, is_certain)| Reverse((*is_certain, span.duration)));
    // All long polls in one function make one finding, which describes the longest.
    let mut by_function: Vec<(&NamedPollSpan, bool, Vec<&Symbol>, u64)> = Vec::new();
    for (span, is_certain) in polls {
        let stack = symbols(&span.stack);
        let leading = describe::leading(in_task(&stack).unwrap_or(&stack).iter().copied(), own);
        let function = |leading: &[&Symbol]| leading.first().map(|symbol| symbol.function.clone());
        match by_function.iter_mut().find(|(_, _, other, _)| function(other) == function(&leading)) {
            Some((.., count)) => *count += span.count,
            None => by_function.push((span, is_certain, leading, span.count)),
        }
    }
    by_function
        .iter()
        .map(|(span, is_certain, leading, count)| finding(span, *is_certain, leading, *count, own))
        .collect()
}

/// `None` where the span was no poll, or one that is allowed to last.
fn is_certain(span: &NamedPollSpan) -> Option<bool> {
    let is_task = |stack: &[_]| in_task(&symbols(stack)).is_some();
    let is_under = |names: Names| span.stack.iter().any(|(symbol, _)| names.has_symbol(symbol));
    match span.proof {
        // Other runtimes are not known by their frames, but a labelled future's poll is a poll.
        Proof::Poll => (is_task(&span.stack) || is_under(tokio::CURRENT_THREAD) || !is_under(tokio::RUNTIME))
            .then_some(true),
        _ if !is_task(&span.stack) || !is_task(&span.outlier) => None,
        Proof::Span => Some(true),
        // No span is around the loop of a pool's worker.
        Proof::EndlessSpan => Some(is_under(tokio::MULTI_THREAD)),
        Proof::Wait | Proof::Task => Some(false),
    }
}

fn finding(
    span: &NamedPollSpan,
    is_certain: bool,
    leading: &[&Symbol],
    count: u64,
    own: &OwnCode,
) -> Finding {
    let place = describe::place(leading);
    let frames = own.describe(symbols(&span.stack), false).into_iter().take(FRAMES).collect();
    let subject = describe::subject(&place);
    let poll = LongPoll { place, span: PollSpan { count, ..span.map(|_| ()) }, frames };
    Finding::new(Facts::LongPoll(Box::new(poll)), Certainty::certain_if(is_certain), subject)
}
