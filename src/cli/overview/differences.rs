//! Which process of a service differs from the rest, by the latest snapshot of each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::dumps::{Process, StoredDump};
use super::{Recurring, processes_of};
use crate::cli::{files, show, tasks};
use crate::model::snapshot::Snapshot;
use crate::model::text;

/// At most this many processes are described, each in the number of lines given next.
const PROCESSES: usize = 3;
const LINES: usize = 8;

#[derive(Serialize)]
pub(super) struct Differing<'a> {
    process: &'a Process,
    /// How many other processes its service has.
    others: usize,
    /// The most telling first.
    differences: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unit {
    /// A snapshot without such a place or keeper has none there.
    TasksAtPlace,
    KeptBytes,
    Count,
    Bytes,
    Millicores,
    Seconds,
}

impl Unit {
    /// A figure must be twice the next, and more by this much, which requests that come and go do not explain.
    fn least(self) -> u64 {
        match self {
            Self::TasksAtPlace => 5,
            Self::Count => 20,
            Self::KeptBytes | Self::Bytes => 16 << 20,
            Self::Millicores => 200,
            Self::Seconds => 600,
        }
    }

    fn show(self, value: u64) -> String {
        match self {
            Self::TasksAtPlace | Self::Count => text::count(value),
            Self::KeptBytes | Self::Bytes => text::bytes(value),
            Self::Millicores => format!("{:.2}", value as f64 / 1e3),
            Self::Seconds => text::duration(Duration::from_secs(value)),
        }
    }
}

/// What one snapshot is compared by.
struct Figures {
    values: BTreeMap<(Unit, String), u64>,
    /// The units of which a missing figure is zero.
    complete: Vec<Unit>,
    build_id: Option<String>,
}

impl Figures {
    fn of(Snapshot { seen, .. }: Snapshot) -> Self {
        let (process, own) = (&seen.process, files::own_code(seen.own_crates.clone()).unwrap_or_default());
        let cores =
            process.cpu_seconds.zip(process.uptime_seconds).map(|(cpu, up)| (1e3 * cpu / up.max(1.0)) as u64);
        let plain = [
            (Unit::Bytes, "resident memory", seen.memory.rss_bytes),
            (Unit::Count, "threads", process.threads),
            (Unit::Count, "open descriptors", process.open_fds),
            (
                Unit::Count,
                "tasks",
                seen.tasks.as_ref().filter(|tasks| tasks.complete).map(|tasks| tasks.total),
            ),
            (Unit::Millicores, "cores used since its start", cores),
            (Unit::Seconds, "time since its start", process.uptime_seconds.map(|seconds| seconds as u64)),
        ];
        let mut values = BTreeMap::from_iter(
            plain.into_iter().filter_map(|(unit, name, it)| Some(((unit, name.to_owned()), it?))),
        );
        let places = seen.tasks.iter().flat_map(|all| tasks::by_place(all, &own));
        values
            .extend(places.map(|(place, count)| ((Unit::TasksAtPlace, format!("tasks in {place}")), count)));
        let keepers = seen.keepers.iter().flat_map(|keepers| &keepers.largest);
        values.extend(
            keepers
                .map(|it| ((Unit::KeptBytes, format!("memory kept by {}", it.field.name)), it.field.bytes)),
        );
        let complete = [
            seen.tasks.as_ref().is_some_and(|tasks| tasks.complete).then_some(Unit::TasksAtPlace),
            // A process with little memory has no keepers in its snapshot.
            seen.keepers.as_ref().is_none_or(|keepers| keepers.complete).then_some(Unit::KeptBytes),
        ];
        let program = seen.modules.iter().find(|module| module.executable && !module.build_id.is_empty());
        Self {
            values,
            complete: complete.into_iter().flatten().collect(),
            build_id: program.map(|it| it.build_id.clone()),
        }
    }

    fn get(&self, key: &(Unit, String)) -> Option<u64> {
        self.values.get(key).copied().or(self.complete.contains(&key.0).then_some(0))
    }
}

/// For each service, the latest snapshot of each of its processes.
fn latest(dumps: &[StoredDump]) -> BTreeMap<&str, BTreeMap<&Process, &StoredDump>> {
    let mut services = BTreeMap::<_, BTreeMap<_, _>>::new();
    for dump in dumps.iter().filter(|dump| !dump.is_profile) {
        services.entry(&*dump.process.service).or_default().insert(&dump.process, dump);
    }
    services.retain(|_, processes| processes.len() > 1);
    services
}

/// The one that differs most comes first.
pub(super) fn of<'a>(dumps: &'a [StoredDump], recurring: &[Recurring<'a>]) -> Vec<Differing<'a>> {
    let mut all = Vec::new();
    for processes in latest(dumps).into_values() {
        let read = |(process, dump): (&&'a Process, &&StoredDump)| {
            Some((*process, Figures::of(show::read_snapshot(&dump.path).ok()?)))
        };
        let figures = Vec::from_iter(processes.iter().filter_map(read));
        let mut found = BTreeMap::<&Process, Vec<String>>::new();
        for it in recurring {
            if let [only] = processes_of(it.dumps.iter().copied())[..]
                && processes.contains_key(only)
            {
                let what =
                    it.finding.map_or("crashed".to_owned(), |finding| format!("had {}", finding.code_name()));
                found.entry(only).or_default().push(format!("only it has {what}"));
            }
        }
        for (process, line) in other_build(&figures).into_iter().chain(outliers(&figures)) {
            found.entry(process).or_default().push(line);
        }
        all.extend(found.into_iter().map(|(process, mut differences)| {
            differences.dedup();
            Differing { process, others: processes.len() - 1, differences }
        }));
    }
    all.sort_by_key(|it| Reverse(it.differences.len()));
    all
}

/// The one process, among at least three, that runs another build than all the rest.
fn other_build<'a>(figures: &[(&'a Process, Figures)]) -> Option<(&'a Process, String)> {
    let mut by_build = BTreeMap::<_, Vec<_>>::new();
    figures.iter().for_each(|(process, it)| {
        it.build_id.iter().for_each(|id| by_build.entry(id).or_default().push(*process))
    });
    let mut builds = Vec::from_iter(by_build);
    builds.sort_by_key(|(_, processes)| processes.len());
    let [(id, only), (_, rest)] = &builds[..] else { return None };
    (only.len() == 1 && rest.len() > 1).then(|| (only[0], format!("it runs another build, with the id {id}")))
}

/// For each figure, the process that is far above all others, and among at least three the one that is far below.
fn outliers<'a>(figures: &[(&'a Process, Figures)]) -> Vec<(&'a Process, String)> {
    let mut all = Vec::new();
    for key @ (unit, name) in BTreeSet::from_iter(figures.iter().flat_map(|(_, it)| it.values.keys())) {
        let mut values =
            Vec::from_iter(figures.iter().filter_map(|(process, it)| Some((it.get(key)?, *process))));
        values.sort_unstable();
        let is_far = |low: u64, high: u64| high >= low.saturating_mul(2).saturating_add(unit.least());
        let line = |value: u64, others: &[(u64, &Process)]| {
            let (least, most) = (unit.show(others[0].0), unit.show(others[others.len() - 1].0));
            let range = if least == most { least } else { format!("{least} to {most}") };
            format!("{name}: {}, against {range}", unit.show(value))
        };
        if let [others @ .., (highest, process)] = &values[..]
            && others.last().is_some_and(|(next, _)| is_far(*next, *highest))
        {
            all.push((*process, line(*highest, others)));
        }
        if let [(lowest, process), others @ ..] = &values[..]
            && others.len() > 1
            && is_far(*lowest, others[0].0)
        {
            all.push((*process, line(*lowest, others)));
        }
    }
    all
}

/// Nothing, unless a service has snapshots of several processes.
pub(super) fn describe(all: &[Differing<'_>], dumps: &[StoredDump]) -> Vec<Vec<String>> {
    if all.is_empty() {
        return Vec::from_iter(
            (!latest(dumps).is_empty())
                .then(|| vec!["no process stands out by its latest snapshot".to_owned()]),
        );
    }
    let block = |Differing { process, others, differences }: &Differing<'_>| {
        let rest = if *others == 1 {
            "the other one".to_owned()
        } else {
            format!("the other {}", text::count(*others as u64))
        };
        let lines = differences.iter().take(LINES).map(|line| format!("    {line}"));
        let more = (differences.len() > LINES)
            .then(|| format!("    … and {} more; --json has them", differences.len() - LINES));
        [format!("{process} differs from {rest}:")].into_iter().chain(lines).chain(more).collect()
    };
    let more = (all.len() > PROCESSES)
        .then(|| vec![format!("{} more differ in less; --json has them", all.len() - PROCESSES)]);
    all.iter().take(PROCESSES).map(block).chain(more).collect()
}
