//! `show` for many dumps, of one night or of many replicas: each finding once, and then which process differs.

mod differences;
mod dumps;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::json;

use self::dumps::{Process, StoredDump};
use super::{CommandResult, output, show};
use crate::model::finding::Code;
use crate::model::{Finding, text};

/// At most this many processes are named for one finding.
const NAMED: usize = 4;

/// A finding or a crash, with the dumps that have it, the oldest first.
struct Recurring<'a> {
    /// The finding as the latest dump has it. `None` for a crash.
    finding: Option<&'a Finding>,
    headline: String,
    dumps: Vec<&'a StoredDump>,
}

pub(super) fn show(places: &[PathBuf], json: bool) -> CommandResult {
    let dumps = dumps::read_all(places)?;
    let (all, processes) = (recurring(&dumps), processes_of(dumps.iter()));
    let differences = differences::of(&dumps, &all);
    if json {
        let entry = |it: &Recurring<'_>| {
            json!({
                "finding": it.finding, "headline": it.headline, "dumps": it.dumps.len(), "from": it.dumps[0].time,
                "to": it.last().time, "processes": processes_of(it.dumps.iter().copied()), "first_file": it.dumps[0].path.to_string_lossy(),
            })
        };
        let findings = Vec::from_iter(all.iter().map(entry));
        return output::json(
            &json!({ "dumps": dumps.len(), "processes": processes, "findings": findings, "differences": differences }),
        );
    }
    let of = if processes.len() == 1 {
        processes[0].to_string()
    } else {
        format!("{} processes", text::count(processes.len() as u64))
    };
    let mut blocks = vec![vec![format!(
        "{} of {of}, {}",
        text::counted(dumps.len() as u64, "dump"),
        span(&Vec::from_iter(&dumps))
    )]];
    blocks.extend(all.iter().map(|it| it.lines(processes.len())));
    blocks.extend(all.is_empty().then(|| vec!["none of them has a finding".to_owned()]));
    blocks.extend(differences::describe(&differences, &dumps));
    blocks.extend(about_profiles(&dumps));
    show::blocks(&blocks)
}

/// Steadily hot code is no finding, so without these lines a profile that shows it would go unnoticed.
fn about_profiles(dumps: &[StoredDump]) -> Option<Vec<String>> {
    let profiles = Vec::from_iter(dumps.iter().filter(|dump| dump.is_profile));
    let latest = profiles.last()?.path.display();
    let count = text::counted(profiles.len() as u64, "profile");
    Some(vec![
        format!("{count}, {}; `sigdump show FILE` lists the top functions of one", span(&profiles)),
        format!("    the latest: {latest}"),
    ])
}

/// Crashes come first, and then the gravest findings.
fn recurring(dumps: &[StoredDump]) -> Vec<Recurring<'_>> {
    let mut all = BTreeMap::<(Option<Code>, &str, &str, &str), Recurring<'_>>::new();
    for dump in dumps {
        let crash =
            dump.crash.iter().map(|summary| ((None, "", &**summary), None, format!("crashed: {summary}")));
        let findings = dump
            .findings
            .iter()
            .map(|it| ((Some(it.code()), it.code_name(), &*it.subject), Some(it), it.headline()));
        for ((code, name, subject), finding, headline) in crash.chain(findings) {
            let key = (code, name, subject, &*dump.process.service);
            let known =
                all.entry(key).or_insert(Recurring { finding, headline: String::new(), dumps: Vec::new() });
            (known.finding, known.headline) = (finding, headline);
            known.dumps.extend(known.dumps.last().is_none_or(|last| last.path != dump.path).then_some(dump));
        }
    }
    all.into_values().collect()
}

fn processes_of<'a>(dumps: impl Iterator<Item = &'a StoredDump>) -> Vec<&'a Process> {
    std::collections::BTreeSet::from_iter(dumps.map(|dump| &dump.process)).into_iter().collect()
}

/// `dumps` has the oldest first.
fn span(dumps: &[&StoredDump]) -> String {
    match dumps {
        [first, .., last] if first.time != last.time => format!("from {} to {}", first.time, last.time),
        _ => format!("at {}", dumps.first().map_or("", |dump| &dump.time)),
    }
}

impl Recurring<'_> {
    fn last(&self) -> &StoredDump {
        self.dumps[self.dumps.len() - 1]
    }

    /// `all` is the number of processes of which there are dumps.
    fn lines(&self, all: usize) -> Vec<String> {
        let processes = processes_of(self.dumps.iter().copied());
        let mut names = Vec::from_iter(processes.iter().take(NAMED).map(ToString::to_string));
        names.extend((processes.len() > NAMED).then(|| format!("and {} more", processes.len() - NAMED)));
        let place =
            (all > 1).then(|| format!("    in {} of {all} processes: {}", processes.len(), names.join(", ")));
        let when =
            format!("    in {}, {}", text::counted(self.dumps.len() as u64, "dump"), span(&self.dumps));
        let first = format!("    the first: {}", self.dumps[0].path.display());
        [self.headline.clone()].into_iter().chain(place).chain([when, first]).collect()
    }
}
