//! Adding to the raw report while the failing thread waits.
//!
//! Any step may hang on a lock that will never be free, or meet a corrupt heap. So they go from safe to
//! risky, and each puts a whole report in the place of the one before. No step drops a thread that the raw report has.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::names;
use crate::agent::snapshot::{Document, Limits, Providers};
use crate::agent::{Core, Namer};
use crate::analyze::findings;
use crate::collect::{self, failed_thread};
use crate::model::Address;
use crate::model::crash::{Crash, Recursion};
use crate::model::error::{Context, Result};
use crate::model::note::Missing;
use crate::model::progress::SecondLook;
use crate::model::snapshot::{Header, Thread};
use crate::model::{Note, Observation, Verdict, text};
use crate::probe::crash::{self, RawReport};
use crate::store::Name;
use crate::sys::{self, halt, resident, thread};
use crate::target::CUT;

/// A provider may need a lock that the failing thread holds.
const STATE_TIMEOUT: Duration = Duration::from_secs(1);

/// With less time left than this, the `Namer` may have given up.
const NO_MORE_NAMES: Duration = Duration::from_millis(800);

/// Called on the signal thread, after each ring of the doorbell.
pub(crate) fn finish_if_asked(core: &Arc<Core>) {
    crash::kill_if_overdue();
    if let Some(raw) = crash::take() {
        let core = Arc::clone(core);
        resident::spawn_on_worker_thread(move || {
            // A panic here must not keep the failing thread waiting.
            drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| finish(&core, raw))));
            crash::finish();
        });
    }
}

fn finish(core: &Arc<Core>, raw: &RawReport) -> Option<()> {
    #[derive(Deserialize)]
    struct Found {
        crash: Crash,
    }
    collect::budget().admit_look().ok()?;
    let (name, _) = Name::parse(raw.file_name)?;
    let Found { mut crash } = serde_json::from_str(raw.json).ok()?;
    crash.modules = failed_thread::modules();
    if crash.addresses.last() == Some(&Address(CUT)) {
        walk_again(&mut crash, raw);
    }
    let (crash, notes) = name_in_time(crash, core);
    let lines = crash.describe_briefly(&core.settings.own);
    let report = Report::new(core, name, crash);
    let path = core.store.policy.directory.join(raw.file_name);
    let where_it_is = || format!("for the whole report, run: sigdump show {}", path.display());
    if raw.is_written {
        say(raw, &lines, where_it_is());
    } else {
        let bare = Observation { notes, ..Observation::default() };
        let written = report.write(false, || cut_short(bare, Missing::OtherThreadsOfCrash));
        say(raw, &lines, written.as_ref().map_or_else(ToString::to_string, |()| where_it_is()));
        written.ok()?;
    }
    core.roll(&report.name);

    // With too little memory to look at every thread, the raw report says more. It gets its names later.
    if collect::budget().threads() <= halt::count() + halt::own_threads::list().count() {
        return None;
    }
    let Verdict { findings, seen } = core.observer().threads().ok()?;
    let early = seen.threads.clone();
    report.write(false, || Verdict { findings, ..cut_short(seen, Missing::TasksAndStateOfCrash) }).ok()?;
    let (own, name) = (Arc::clone(core), report.name.clone());
    let recent = core
        .settings
        .recent
        .map(|_| resident::spawn_on_worker_thread(move || own.recent_past().write_for_crash(&name)));
    drop(report.write(true, || {
        let mut seen = core.observer().complete(
            report.figures.clone(),
            core.observer().raw_threads(true),
            SecondLook::Later,
        );
        let is_late = crash::time_left().is_some_and(|left| left < NO_MORE_NAMES);
        let hosts = |threads: &[Thread]| threads.iter().filter(|thread| !thread.own).count();
        let has_lost_some = hosts(seen.threads()) < hosts(early.as_deref().unwrap_or_default());
        seen.threads = early.filter(|_| is_late || has_lost_some).or(seen.threads);
        findings::judge(seen)
    }));
    recent?.join(None)?
}

/// Large debug information may take longer to read than there is, so the functions alone are named first.
fn name_in_time(mut crash: Crash, core: &Core) -> (Crash, Vec<Note>) {
    names::name(&mut crash, &mut [], &core.settings.own, &Namer::hurried());
    let mut fuller = crash.clone();
    let notes = names::name(&mut fuller, &mut [], &core.settings.own, &Namer::default());
    // Whoever completes the report then adds the lines.
    if fuller.named { (fuller, notes) } else { (Crash { named: false, ..crash }, Vec::new()) }
}

/// Keeps the handler's stack unless this one gets further.
fn walk_again(crash: &mut Crash, raw: &RawReport) {
    let (addresses, recursion) = failed_thread::walk(raw.registers);
    if addresses.len() >= crash.addresses.len() || recursion.is_some() {
        crash.addresses = addresses.iter().copied().map(Address).collect();
        let unnamed =
            |(cycle, count): (Range<usize>, u64)| Recursion { count, stack: cycle.clone(), addresses: cycle };
        crash.recursion = recursion.map(unnamed);
    }
}

/// Writes straight to stderr, not through the log, because the host's logger may be what crashed.
fn say(raw: &RawReport, stack: &[String], last: String) {
    let lines = stack.iter().chain([&last]).map(|line| format!("sigdump: {}\n", text::printable(line)));
    let lines: String = lines.collect();
    if let Some(headline) = raw.unsaid {
        let all = format!("{headline}{lines}");
        let writer = thread::spawn_beside_host("log", move || sys::write_stderr(&all));
        writer.ok().and_then(|writer| writer.join(Some(std::time::Instant::now() + STATE_TIMEOUT)));
    }
    crash::say(lines);
}

struct Report<'a> {
    core: &'a Core,
    name: Name,
    header: Header,
    figures: Observation,
}

impl<'a> Report<'a> {
    fn new(core: &'a Core, name: Name, crash: Crash) -> Self {
        let settings = &core.settings;
        let header = Header::new(settings, &crash.signal);
        let header = Header { time: text::time(name.time), crash: Some(crash), ..header };
        Self { core, name, header, figures: core.observer().figures() }
    }

    /// `look` is called while the providers are.
    fn write(&self, with_state: bool, look: impl FnOnce() -> Verdict) -> Result<()> {
        let (store, usual) = (&self.core.store, self.core.settings.state);
        let draft = store.draft(&self.name, "json")?;
        let document = Document::begin(&self.header, &self.figures, store, draft).context(store.writing())?;
        let providers = if with_state { &self.core.providers } else { &Providers::default() };
        let limits = Limits { timeout: usual.timeout.min(STATE_TIMEOUT), ..usual };
        let asked = providers.ask(Some(Arc::clone(&document.disk)), limits);
        let mut verdict = look();
        verdict.seen.own_crates.clone_from(&self.core.settings.own);
        let draft = document.finish(&asked.wait(), verdict);
        draft.and_then(|draft| draft.publish()).map(drop).context(store.writing())
    }
}

/// For a report that a fuller one is to replace.
fn cut_short(mut seen: Observation, missing: Missing) -> Verdict {
    seen.notes.push(missing.into());
    Verdict { findings: Vec::new(), seen }
}
