//! The page, and the text that it shows of threads, tasks and snapshots.

use std::collections::BTreeMap;

use http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::reply::{HttpReply, HttpResult, Refusal};
use super::route::RouteCall;
use super::{dumps, summaries};
use crate::model::snapshot::{ProcessFigures, Snapshot};
use crate::model::{Finding, Kind, Observation, text};
use crate::render::html::keepers::KeepersGraph;

/// A snapshot is read for the page unless it is past both of these.
const MAX_BYTES: u64 = 8 << 20;
const MAX_THREADS: u64 = 500;

/// The scripts are one module, in this order. Each begins by saying what it does.
pub(super) const HTML: &str = concat!(
    include_str!("page.html"),
    "<style>\n",
    include_str!("../../../render/html/base.css"),
    include_str!("page.css"),
    "</style>\n<script type=\"module\">\n",
    include_str!("../../../render/html/text.js"),
    include_str!("service.js"),
    include_str!("findings.js"),
    include_str!("history.js"),
    include_str!("orders.js"),
    include_str!("state.js"),
    include_str!("memory.js"),
    include_str!("viewer.js"),
    include_str!("main.js"),
    "</script>\n",
);

/// Both forms at once, so that the page's switch shows the same moment.
fn reading(
    findings: &[Finding],
    seen: &Observation,
    describe: &dyn Fn(bool) -> Vec<Vec<String>>,
) -> HttpResult {
    // The page shows findings in a list of their own.
    let of_findings = Vec::from_iter(findings.iter().map(Finding::lines));
    let lines = |all_frames| {
        let mut blocks = describe(all_frames);
        blocks.retain(|block| !of_findings.contains(block));
        Vec::from_iter(blocks.join(&String::new()).iter().map(|line| text::printable(line).into_owned()))
    };
    let keepers = KeepersGraph::of(seen);
    HttpReply::json(
        &json!({ "findings": findings, "keepers": keepers, "folded": lines(false), "all": lines(true) }),
    )
}

pub(super) fn threads(call: &RouteCall<'_>) -> HttpResult {
    let (threads, own) = (call.shared.core.observer().threads()?, &call.shared.core.settings.own);
    reading(&threads.findings, &threads.seen, &|all_frames| threads.describe_threads(own, all_frames))
}

pub(super) fn tasks(call: &RouteCall<'_>) -> HttpResult {
    let (tasks, own) = (call.shared.core.observer().tasks()?, &call.shared.core.settings.own);
    reading(&tasks.findings, &tasks.seen, &|all_frames| tasks.describe_tasks(own, all_frames))
}

/// The state is passed over, as it may be large. The page takes it from the file itself.
pub(super) fn snapshot(call: &RouteCall<'_>) -> HttpResult {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Outline {
        process: ProcessFigures,
        findings: Vec<Finding>,
        errors: BTreeMap<String, String>,
    }
    let (Outline { process, findings, errors }, length) = part_of_snapshot(call)?;
    if length > MAX_BYTES && process.threads.is_none_or(|threads| threads > MAX_THREADS) {
        let message = "reading so many threads would take much of the service's memory; download the file, and \
                       use `sigdump show`";
        return Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, message));
    }
    let (header, seen) = (part_of_snapshot(call)?.0, part_of_snapshot(call)?.0);
    let snapshot =
        Snapshot { header, seen, findings, errors, state: BTreeMap::new(), added: BTreeMap::new() };
    reading(&snapshot.findings, &snapshot.seen, &|all_frames| {
        snapshot.describe(&snapshot.seen.own_crates, all_frames)
    })
}

/// The fields that `T` has, and the file's length. The other fields take no memory.
fn part_of_snapshot<T: DeserializeOwned>(call: &RouteCall<'_>) -> HttpResult<(T, u64)> {
    let damaged = |error| Refusal::bad(format!("{} cannot be read as a snapshot: {error}", call.name));
    let (file, length) = dumps::stored_file(call, Kind::Snapshot)?;
    Ok((serde_json::from_reader(summaries::buffered(&file)).map_err(damaged)?, length))
}
