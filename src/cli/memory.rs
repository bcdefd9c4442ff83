//! The verb `memory`, and how the keepers of two snapshots are compared.

use serde_json::{Map, Value, json};

use super::source::{self, Need, Way, Work};
use super::{CommandResult, output};
use crate::model::keepers::Keepers;
use crate::model::snapshot::MemoryFigures;
use crate::model::{MemoryReport, text};

const KEEPERS: usize = 10;

pub(super) fn memory(service: &str, way: &Way, json: bool) -> CommandResult {
    let report = source::running(service, Need::of(Work::Memory, way))?.memory()?;
    if json {
        return output::json(&report);
    }
    let MemoryReport { figures, keepers, resident } = report;
    let largest = keepers.as_ref().and_then(|keepers| keepers.describe(KEEPERS, resident.as_ref()));
    for block in largest.into_iter().chain(resident.as_ref().map(|rows| rows.describe(figures.rss_bytes))) {
        output::lines(block.into_iter().chain([String::new()]))?;
    }
    // A core file has none.
    if figures != MemoryFigures::default() {
        output::table(["FIGURE", ">VALUE"], rows(&figures)?)?;
    }
    keepers.iter().flat_map(|keepers| &keepers.notes).for_each(output::note);
    Ok(())
}

fn rows(figures: &MemoryFigures) -> CommandResult<Vec<[String; 2]>> {
    let memory: Map<String, Value> = serde_json::from_value(json!(figures))?;
    let row = |group: &str, name: &str, value: &Value| {
        let (number, size) = (value.as_u64()?, name.strip_suffix("_bytes"));
        Some([
            format!("{group}{}", size.unwrap_or(name)),
            if size.is_some() { text::bytes(number) } else { text::count(number) },
        ])
    };
    let mut rows: Vec<_> = memory.iter().filter_map(|(name, value)| row("", name, value)).collect();
    rows.sort_by_key(|[name, _]| (name != "rss", name != "peak_rss"));
    for (group, figures) in &memory {
        let figures = figures.as_object().into_iter().flatten();
        rows.extend(figures.filter_map(|(name, value)| row(&format!("{group}."), name, value)));
    }
    Ok(rows)
}

/// The keepers by their subjects, as their order and their roots differ between any two snapshots.
pub(super) fn comparable(keepers: &Keepers) -> Value {
    let figures = |keeper: &crate::model::keepers::MemoryKeeper| {
        (keeper.subject.clone(), json!({ "kept_bytes": keeper.field.bytes, "items": keeper.field.items }))
    };
    Value::Object(keepers.largest.iter().map(figures).collect())
}
