//! A snapshot as text, for the terminal and the page. Nothing here is escaped.

use std::time::Duration;

use super::threads_text;
use crate::model::snapshot::{Header, Snapshot};
use crate::model::trend::{MemoryTrend, TrendReading};
use crate::model::{Finding, Observation, OwnCode, text};

/// How much of a state section is shown.
const STATE_BYTES: usize = 300;
/// Descriptors that are alike are worth a line from this many on.
const MANY_DESCRIPTORS: u64 = 100;
/// At most this many of the latest panics get a line.
const PANICS: usize = 3;
/// How many keepers of memory get a line.
const KEEPERS: usize = 5;

/// At most this many chains of waits in a core file get a line.
const CHAINS: usize = 5;

impl Snapshot {
    /// Blocks of lines: what it is, the findings, the figures, the tasks, the threads and the state.
    /// `own` is the snapshot's `own_crates`, unless the reader knows better.
    pub(crate) fn describe(&self, own: &OwnCode, all_frames: bool) -> Vec<Vec<String>> {
        let Self { header, findings, seen, state, errors, .. } = self;
        let host = header.hostname.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        let Header { service, pid, time, trigger, .. } = header;
        let mut blocks =
            vec![vec![format!("snapshot of {service} (pid {pid}{host}) at {time}; trigger: {trigger}")]];
        if let Some(crash) = &header.crash {
            blocks = vec![crash.describe(own, all_frames)];
            blocks[0].insert(1, format!("{service} (pid {pid}{host}) at {time}"));
            blocks.extend(findings.iter().map(Finding::lines));
        } else if findings.is_empty() {
            blocks.push(vec![without_findings(seen, seen.is_partial()).to_owned()]);
        } else {
            blocks.extend(describe_findings(findings));
        }
        blocks.push(chains_of_core(seen, own));
        blocks.push(seen.describe_silent_peers());
        blocks.push(figures(seen).into_iter().chain(panics(seen)).collect());
        let keepers =
            seen.keepers.iter().map(|keepers| keepers.describe_if_large(KEEPERS, seen.resident.as_ref()));
        blocks.extend(keepers.chain(seen.resident.iter().map(|rows| rows.describe(seen.memory.rss_bytes))));
        blocks.extend(seen.tasks.iter().flat_map(|tasks| tasks.describe(own, all_frames)));
        blocks.extend(self.describe_threads(own, all_frames));
        let sections = state.iter().map(|(name, json)| {
            let lines = json.get()[..json.get().floor_char_boundary(8 * STATE_BYTES)].lines();
            format!("state {name}: {}", text::shorten(&String::from_iter(lines.map(str::trim)), STATE_BYTES))
        });
        let missing = errors.iter().map(|(name, why)| format!("state {name} is missing: {why}"));
        blocks.push(missing.chain(sections).collect());
        blocks.retain(|block| !block.is_empty());
        blocks
    }

    pub(crate) fn describe_threads(&self, own: &OwnCode, all_frames: bool) -> Vec<Vec<String>> {
        let Observation { threads, notes, .. } = &self.seen;
        let Some(threads) = threads else {
            return vec![
                ["it has no threads".to_owned()].into_iter().chain(super::sentences(notes.iter())).collect(),
            ];
        };
        threads_text::describe(threads, notes, own, all_frames)
    }
}

/// A block for each finding, or one that says that there is none.
pub(crate) fn describe_findings(findings: &[Finding]) -> Vec<Vec<String>> {
    if findings.is_empty() {
        vec![vec!["no findings".to_owned()]]
    } else {
        findings.iter().map(Finding::lines).collect()
    }
}

/// The verdict where there is no finding. `is_partial` says that something could not be read.
pub(super) fn without_findings(seen: &Observation, is_partial: bool) -> &'static str {
    match (is_partial, seen.of_core) {
        (true, _) => "cannot tell: not all could be read, and the notes say why",
        (false, true) => "no finding that one moment can prove",
        (false, false) => "no findings",
    }
}

/// Nothing, unless the observation is of a core file.
pub(super) fn chains_of_core(seen: &Observation, own: &OwnCode) -> Vec<String> {
    let chains = crate::analyze::findings::chains_of_core(seen, own);
    let heading = "who held what others waited for; a core does not tell for how long:";
    let lines = chains.iter().take(CHAINS).map(|chain| format!("    {}", chain.in_words().summary));
    let more = (chains.len() > CHAINS).then(|| format!("    … and {} more", chains.len() - CHAINS));
    (!chains.is_empty()).then(|| heading.to_owned()).into_iter().chain(lines).chain(more).collect()
}

/// A line each for time, memory and descriptors, as far as they were measured.
pub(super) fn figures(seen: &Observation) -> Vec<String> {
    let Observation { process, memory, .. } = seen;
    let span = |seconds: Option<f64>| Some(text::duration(Duration::try_from_secs_f64(seconds?).ok()?));
    let time = span(process.uptime_seconds).zip(span(process.cpu_seconds));
    let sizes = [
        (memory.rss_bytes, "resident"),
        (memory.live_bytes(), "live in Rust's heap"),
        (memory.swap_bytes.filter(|bytes| *bytes > 0), "swapped out"),
        (memory.peak_rss_bytes, "at the peak"),
        (memory.cgroup.as_ref().and_then(|cgroup| cgroup.limit_bytes), "allowed"),
    ];
    let sizes = Vec::from_iter(
        sizes.iter().filter_map(|(size, what)| Some(format!("{} {what}", text::bytes((*size)?)))),
    );
    let descriptors = seen.descriptors.as_ref().map(|open| {
        let largest = open.groups.first().filter(|group| group.count >= MANY_DESCRIPTORS);
        format!("{open}{}", largest.map(|group| format!("; among them {group}")).unwrap_or_default())
    });
    let lines = [
        time.map(|(up, cpu)| format!("up for {up}, with {cpu} of CPU")),
        (!sizes.is_empty()).then(|| format!("memory: {}", sizes.join(", "))),
        seen.memory_trend.as_ref().and_then(trend),
        descriptors.or(process.open_fds.map(|open| format!("{} descriptors are open", text::count(open)))),
    ];
    lines.into_iter().flatten().collect()
}

/// Four readings that are evenly spread.
fn trend(MemoryTrend { readings, .. }: &MemoryTrend) -> Option<String> {
    let last = readings.len().checked_sub(1).filter(|last| *last >= 3)?;
    let reading = |third: usize| {
        let TrendReading { seconds_ago, private_bytes } = readings[third * last / 3];
        format!(
            "{} {} ago",
            text::bytes(private_bytes),
            text::duration(Duration::from_secs(seconds_ago.max(1)))
        )
    };
    Some(format!("memory without mapped files: {}", [0, 1, 2, 3].map(reading).join(", ")))
}

/// A line for each of the latest panics.
pub(super) fn panics(seen: &Observation) -> impl Iterator<Item = String> {
    seen.panics.iter().take(PANICS).map(|panic| format!("panic: {panic}"))
}
