//! The verb `tasks`, and how the tasks of two snapshots are compared.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::labels::LabelFilter;
use super::source::Source;
use super::{CommandResult, files, output, show};
use crate::model::OwnCode;
use crate::model::tasks::Tasks;

pub(super) fn tasks(
    source: Box<dyn Source>,
    labels: &LabelFilter,
    all_frames: bool,
    json: bool,
) -> CommandResult {
    let mut verdict = source.tasks()?;
    let own = files::own_code(verdict.seen.own_crates.clone())?;
    labels.narrow_snapshot(&mut verdict.seen);
    if json {
        output::json(&verdict.tasks_as_json())
    } else {
        show::blocks(&verdict.describe_tasks(&own, all_frames))
    }
}

/// How many tasks are at each place. Ids, addresses and times differ between any two snapshots.
pub(super) fn by_place(tasks: &Tasks, own: &OwnCode) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::<String, u64>::new();
    for group in tasks.all() {
        let place = group.own_place(own).unwrap_or_else(|| group.future.clone());
        let awaited = group.awaits.first().and_then(|branch| branch.waits_on.as_ref());
        let doing = awaited.map_or(group.state.name(), |awaited| awaited.kind.name());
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
