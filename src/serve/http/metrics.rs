//! `/metrics`, in Prometheus's text format. A scrape reads a few figures, and starts no dump.
//!
//! See <https://prometheus.io/docs/instrumenting/exposition_formats/>.

use std::time::{Duration, UNIX_EPOCH};

use super::reply::{HttpReply, HttpResult};
use super::route::RouteCall;
use crate::analyze::findings;
use crate::model::finding::{CODES, Code};
use crate::model::{Kind, Observation};

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";
/// A dump's finding counts for this long, which is several scrapes and an alert's usual `for`.
const FINDING_LASTS: Duration = Duration::from_secs(300);
const KINDS: [(Kind, &str); 3] =
    [(Kind::Snapshot, "snapshot"), (Kind::Profile, "profile"), (Kind::Crash, "crash")];

pub(super) fn scrape(call: &RouteCall<'_>) -> HttpResult {
    let core = &call.shared.core;
    let (lately, memory) = (core.vitals.read(), core.observer().cheap_memory());
    let of_figures =
        findings::judge(Observation { memory: memory.clone(), ..Observation::default() }).findings;
    let is_found = |code: Code| {
        lately.stalls.contains(&code)
            || lately.found.get(&code).is_some_and(|at| at.elapsed() < FINDING_LASTS)
            || of_figures.iter().any(|finding| finding.code() == code)
    };
    let mut text = String::new();
    // Each value comes with its labels, none of which needs escaping.
    let mut add = |name: &str, kind: &str, help: &str, values: Vec<(String, f64)>| {
        if !values.is_empty() {
            text += &format!("# HELP sigdump_{name} {help}\n# TYPE sigdump_{name} {kind}\n");
            text.extend(values.iter().map(|(labels, value)| format!("sigdump_{name}{labels} {value}\n")));
        }
    };
    let one = |value: Option<f64>| Vec::from_iter(value.map(|value| (String::new(), value)));
    let by_code = CODES.map(|(code, name)| (format!("{{code=\"{name}\"}}"), u8::from(is_found(code)).into()));
    add(
        "finding",
        "gauge",
        "1 while a stall with this code lasts, and for 5 minutes after a dump had it.",
        by_code.into(),
    );
    let stalled = lately.stalled_since.map_or(0.0, |since| since.elapsed().as_secs() as f64);
    let stalled = core.settings.stall_rule().map(|_| stalled);
    add(
        "stalled_seconds",
        "gauge",
        "How long the present stall has lasted, or 0. Only with the rule stalled.",
        one(stalled),
    );
    let by_kind = KINDS.map(|(kind, name)| (format!("{{kind=\"{name}\"}}"), lately.dumps.get(&kind)));
    let counts =
        by_kind.iter().map(|(labels, dumps)| (labels.clone(), dumps.map_or(0.0, |(count, _)| *count as f64)));
    add("dumps_total", "counter", "Dumps written. A crash counts in the run after it.", counts.collect());
    let times = by_kind.iter().filter_map(|(labels, dumps)| {
        Some((labels.clone(), dumps.as_ref()?.1.duration_since(UNIX_EPOCH).ok()?.as_secs() as f64))
    });
    add("last_dump_timestamp_seconds", "gauge", "When the last dump was asked for.", times.collect());
    let sizes = [
        ("resident_bytes", "Resident memory.", memory.rss_bytes),
        (
            "heap_live_bytes",
            "What is live in Rust's heap. Only with sigdump's allocator.",
            memory.live_bytes(),
        ),
        (
            "memory_limit_bytes",
            "The memory limit of the cgroup.",
            memory.cgroup.as_ref().and_then(|it| it.limit_bytes),
        ),
    ];
    sizes
        .into_iter()
        .for_each(|(name, help, bytes)| add(name, "gauge", help, one(bytes.map(|bytes| bytes as f64))));
    Ok(HttpReply::whole(TEXT_FORMAT, text))
}
