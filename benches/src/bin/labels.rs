//! What labels add to a poll, a closure and a span, in nanoseconds.

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use serde_json::json;
use sigdump::{Labelled, with_labels};
use sigdump_benches::{median, seconds};
use tracing::{Dispatch, dispatcher, info_span};
use tracing_subscriber::prelude::*;

const ROUNDS: u32 = 100_000;

fn each(mut work: impl FnMut()) -> f64 {
    seconds(|| (0..ROUNDS).for_each(|_| work())) / f64::from(ROUNDS) * 1e9
}

/// The two are measured by turns, so that noise meets both.
fn added(mut bare: impl FnMut() -> f64, mut labelled: impl FnMut() -> f64) -> f64 {
    median((0..41).map(|_| labelled() - bare()))
}

fn polls(mut future: Pin<&mut dyn Future<Output = ()>>) -> f64 {
    let mut context = Context::from_waker(Waker::noop());
    each(|| _ = black_box(black_box(future.as_mut()).poll(&mut context)))
}

fn main() {
    let waiting = || poll_fn(|_| black_box(Poll::Pending));
    let labels = || black_box([("tenant", "acme")]);
    let poll = || added(|| polls(pin!(waiting())), || polls(pin!(waiting().labelled(labels()))));
    let registry = tracing_subscriber::registry;
    let (bare, ours) =
        (Dispatch::new(registry()), Dispatch::new(registry().with(sigdump::span_labels(["tenant"]))));
    let spans = |work: fn() -> f64| {
        added(|| dispatcher::with_default(&bare, work), || dispatcher::with_default(&ours, work))
    };
    let figures = json!({
        "poll": poll(),
        "nested_poll": with_labels([("job", "outer")], poll),
        "closure": each(|| with_labels(labels(), || black_box(()))),
        "enter": spans(|| {
            let span = info_span!("request", tenant = "acme");
            each(|| drop(span.enter()))
        }),
        "new_span": spans(|| each(|| drop(info_span!("request", tenant = "acme")))),
    });
    println!("{figures}");
}
