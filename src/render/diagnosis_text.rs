//! A diagnosis on one screen, the likeliest answer first. Nothing here is escaped.

use super::snapshot_text::{chains_of_core, figures, panics, without_findings};
use crate::analyze::diagnosis::{Diagnosis, Grown, Growth, TaskWait};
use crate::analyze::own::short_name;
use crate::model::finding::{Code, Facts};
use crate::model::keepers::NOTABLE_BYTES;
use crate::model::profile::Profile;
use crate::model::snapshot::Header;
use crate::model::{Finding, Observation, OwnCode, text};

/// How many findings and how many functions of a profile have a line. The screen is small.
const FINDINGS: usize = 5;
const FUNCTIONS: usize = 3;
/// A wait that takes less of one thread's time is left out.
const LEAST_THREADS: f64 = 0.05;
/// Every machine makes threads wait a little for a core.
const STARVED_THREADS: f64 = 0.5;

impl TaskWait {
    fn in_words(&self) -> String {
        let kind = self.kind.as_ref().map(|kind| format!(", for a {}", short_name(kind.name())));
        let awaited = self.peer.as_ref().map(|peer| format!(", for {peer}")).or(kind).unwrap_or_default();
        let (count, what) =
            self.unchanged.map_or((self.stood_still, "stood still"), |count| (count, "seem to stand still"));
        let still = match count {
            0 => String::new(),
            count if count == self.tasks => format!("; all {what}"),
            count => format!("; {} {what}", text::count(count)),
        };
        format!(
            "{:>9} {:7}  {}{awaited}{still}",
            text::count(self.tasks),
            if self.tasks == 1 { "task" } else { "tasks" },
            self.place
        )
    }
}

/// Nothing, if less than a twentieth of a task was waiting on average.
fn time_in_awaits(awaits: &Profile, own: &OwnCode) -> Vec<String> {
    let tasks = awaits.on_average(awaits.total());
    let heading = format!("where requests spend their time waiting, {tasks:.1} of them on average:");
    [heading].into_iter().chain(awaits.hottest(own, FUNCTIONS)).filter(|_| tasks >= LEAST_THREADS).collect()
}

impl Diagnosis {
    pub(crate) fn describe(&self, header: &Header, own: &OwnCode) -> Vec<String> {
        let mut lines = vec![self.title(header)];
        lines.extend(header.crash.iter().flat_map(|crash| crash.describe(own, false)));
        lines.extend(self.findings.iter().take(FINDINGS).map(Finding::headline));
        match self.findings.len() {
            // What grows is then the answer, and must not stand under an all-clear.
            0 if !self.growth.is_empty() => {}
            0 if header.crash.is_some() => {}
            0 => lines.push(without_findings(&self.latest, self.is_partial).to_owned()),
            1..=FINDINGS => {}
            count => lines.push(format!("… and {} more findings; --json has them", count - FINDINGS)),
        }
        lines.extend(chains_of_core(&self.latest, own));
        let growth = self.growth.iter().filter(|growth| !self.has_said(growth));
        lines.extend(growth.map(|growth| format!("growing: {}", growth.in_words().1)));
        // A task that has died may be what the others wait for.
        lines.extend(panics(&self.latest));
        lines.extend(self.latest.describe_silent_peers());
        // What is stuck takes all the time, and has been told of.
        let is_stuck = self.findings.iter().any(|finding| finding.stuck_for().is_some());
        lines.extend(self.awaits.iter().filter(|_| !is_stuck).flat_map(|awaits| time_in_awaits(awaits, own)));
        lines.extend((!self.task_waits.is_empty()).then(|| "where tasks wait:".to_owned()));
        lines.extend(self.task_waits.iter().take(FUNCTIONS + 1).map(TaskWait::in_words));
        let more =
            self.task_waits.iter().skip(FUNCTIONS + 1).map(|wait| wait.tasks).fold(0, u64::saturating_add);
        lines.extend(
            (more > 0)
                .then(|| format!("    … and {}; `sigdump tasks` has all", text::counted(more, "more task"))),
        );
        if let Some(cpu) = &self.cpu {
            lines.push(format!("hottest code, of {} cpu:", cpu.shown_type().show(cpu.total())));
            lines.extend(cpu.hottest(own, FUNCTIONS));
        }
        let is_a_finding = self.findings.iter().any(|finding| finding.code() == Code::CpuStarved);
        let starved = self.ready_threads.filter(|threads| *threads >= STARVED_THREADS && !is_a_finding);
        lines
            .extend(starved.map(|threads| {
                format!("on average, {threads:.1} threads were ready to run but had no core")
            }));
        // Offsets tell less than the addresses that threads share.
        let waits = if self.is_stripped { Vec::new() } else { self.waits(own) };
        lines.extend(
            self.is_stripped.then(|| self.latest.describe_sleepers(self.span / 2)).into_iter().flatten(),
        );
        lines.extend((!waits.is_empty()).then(|| "where threads wait, on average:".to_owned()));
        lines.extend(waits);
        let Observation { keepers, resident, .. } = &self.latest;
        lines.extend(
            keepers.iter().flat_map(|keepers| keepers.describe_if_large(FUNCTIONS, resident.as_ref())),
        );
        let has_keepers = keepers.as_ref().is_some_and(|keepers| keepers.bytes > 0);
        let rows = resident
            .iter()
            .filter(|_| !has_keepers && self.latest.memory.private_bytes() >= Some(NOTABLE_BYTES));
        lines.extend(
            rows.flat_map(|rows| rows.describe(self.latest.memory.rss_bytes).into_iter().take(1 + FUNCTIONS)),
        );
        if let Some(heap) = &self.heap {
            let total = heap.shown_type().show(heap.total());
            lines.push(format!("who allocated the heap, by samples that stand for about {total}:"));
            lines.extend(heap.hottest(own, FUNCTIONS));
        }
        lines.extend(figures(&self.latest));
        // The gravest finding is often the cause of the others.
        if let Some(gravest) = self.findings.first() {
            lines.extend([String::new(), format!("about {}:", gravest.code_name())]);
            lines.extend(gravest.lines().into_iter().skip(1));
        }
        lines
    }

    /// Whether a finding has already told of this growth.
    fn has_said(&self, growth: &Growth) -> bool {
        self.findings.iter().any(|finding| match (&growth.of, &finding.facts) {
            (Grown::Kept(keeper), Facts::MemoryRetained(facts)) => {
                facts.gain.is_some() && finding.subject == keeper.subject
            }
            (Grown::Memory, Facts::MemoryRetained(facts)) => facts.gain.is_some(),
            (Grown::Memory | Grown::OutsideHeap, Facts::MemoryWithoutKeeper(_)) => true,
            _ => false,
        })
    }

    fn title(&self, Header { service, pid, time, .. }: &Header) -> String {
        let figures = [
            self.cores.map(|cores| format!("{cores:.2} cores")),
            self.latest.memory.rss_bytes.map(text::bytes),
            self.latest
                .process
                .threads
                .or(self.latest.threads.as_ref().map(|all| all.len() as u64))
                .map(|count| text::counted(count, "thread")),
            self.latest.tasks.as_ref().map(|tasks| {
                format!(
                    "{}{}",
                    if tasks.complete { "" } else { "at least " },
                    text::counted(tasks.total, "task")
                )
            }),
        ];
        let figures = Vec::from_iter(figures.into_iter().flatten()).join(", ");
        match self.latest.of_core {
            true => format!("{service} (pid {pid}), in a core file of {time}: {figures}"),
            false => format!("{service} (pid {pid}), watched for {:.0}s: {figures}", self.span.as_secs_f64()),
        }
    }

    fn waits(&self, own: &OwnCode) -> Vec<String> {
        let Some(waits) = &self.waits else { return Vec::new() };
        let top = waits.own_top(own, waits.lead(own), false);
        let rows = top.rows.iter().take(FUNCTIONS + 1).map(|row| (row.own, row.label.clone()));
        let rows = rows.chain(top.rest()).map(|(value, label)| (waits.on_average(value), label));
        let rows = rows.filter(|(threads, _)| *threads >= LEAST_THREADS);
        rows.map(|(threads, label)| format!("{threads:9.1} threads  {label}")).collect()
    }
}
