//! The verb `tasks`, and how the tasks of two snapshots are compared.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::client::GreetedService;
use super::{CommandResult, files, output, show};
use crate::model::OwnCode;
use crate::model::tasks::Tasks;
use crate::wire::control::{Reply, Request};

pub(super) fn tasks(
    source: &str,
    labels: &super::labels::LabelFilter,
    all_frames: bool,
    json: bool,
) -> CommandResult {
    let (mut footer, own) = match show::as_file(source) {
        Some(file) => {
            let (snapshot, own) = show::read_snapshot(file)?;
            let notes = String::from_iter(snapshot.footer.notes.iter().map(|note| format!("; {note}")));
            let without = |_| {
                format!("{} has no tasks, which only a service that uses tokio has{notes}", file.display())
            };
            (snapshot.footer.with_tasks_only().map_err(without)?, own)
        }
        None => {
            let mut connection = GreetedService::connect(source)?.connection;
            let Reply::Tasks(footer) = connection.ask(&Request::Tasks {})? else {
                return connection.unexpected();
            };
            let own = files::own_code(footer.own_crates.clone())?;
            (*footer, own)
        }
    };
    labels.narrow_snapshot(&mut footer);
    if json {
        return output::json(&json!({ "findings": footer.findings, "tasks": footer.tasks }));
    }
    show::blocks(&footer.describe_tasks(&own, all_frames))
}

/// How many tasks are at each place. Ids, addresses and times differ between any two snapshots.
fn by_place(tasks: &Tasks, own: &OwnCode) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::<String, u64>::new();
    for group in tasks.all() {
        let place = group.own_place(own).unwrap_or_else(|| group.future.clone());
        let awaited = group.awaits.first().and_then(|branch| branch.waits_on.as_ref());
        let doing = awaited.map_or(group.state.name(), |awaited| &awaited.kind);
        let count = counts.entry(format!("{place}, {doing}")).or_default();
        *count = count.saturating_add(group.count);
    }
    counts
}

/// The tasks of two snapshots, as values to compare. A place that one lacks has no tasks there.
pub(super) fn comparable(both: [Option<(Tasks, OwnCode)>; 2]) -> [Option<Value>; 2] {
    let counted = both.map(|tasks| tasks.map(|(tasks, own)| (by_place(&tasks, &own), tasks)));
    let places = || counted.iter().flatten().flat_map(|(counts, _)| counts.keys());
    counted.each_ref().map(|counted| {
        let (counts, tasks) = counted.as_ref()?;
        let groups =
            BTreeMap::from_iter(places().map(|place| (place, counts.get(place).copied().unwrap_or(0))));
        Some(json!({ "total": tasks.total, "complete": tasks.complete, "groups": groups }))
    })
}
