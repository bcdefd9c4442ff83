//! What changed between two snapshots.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use super::arguments::DiffArguments;
use super::{CommandResult, files, output, tasks};
use crate::model::snapshot::{Snapshot, Thread};
use crate::model::tasks::Tasks;
use crate::model::{OwnCode, Symbol, text};

/// As values, a document takes many times its size.
const MAX_BYTES: usize = 64 << 20;
/// A key is repeated in the path of every change below it.
const MAX_KEY_BYTES: usize = 200;
/// The fields by which the items of two lists are paired, where one tells them all apart.
const IDENTITIES: [&str; 4] = ["tid", "id", "name", "key"];

#[derive(Serialize)]
struct PathChange<'a> {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    old: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    new: Option<&'a Value>,
}

pub(super) fn diff(asked: &DiffArguments, [old, new]: [String; 2], json: bool) -> CommandResult {
    if asked.output.is_some() || asked.normalize || asked.value.name.is_some() {
        return Err("--output, --normalize and --value are for profiles, and these are snapshots".into());
    }
    let is_folded = !json && !asked.frames.all;
    let ((mut old, old_tasks), (mut new, new_tasks)) =
        (parse(old, &asked.old, is_folded)?, parse(new, &asked.new, is_folded)?);
    for (document, tasks) in [&mut old, &mut new].into_iter().zip(tasks::comparable([old_tasks, new_tasks])) {
        tasks.into_iter().for_each(|tasks| document["tasks"] = tasks);
    }
    let mut changes = Vec::new();
    compare(String::new(), Some(&old), Some(&new), &mut changes);
    // The service's own state is what people look for. Of tasks, the groups that grew most come first.
    changes.sort_by_key(|change| {
        let parts = [".time", ".state", ".errors", ".tasks", ".memory", ".process"];
        let count = |value: Option<&Value>| {
            value.and_then(Value::as_i64).filter(|_| change.path.starts_with(".tasks"))
        };
        let shrank_by = count(change.old).zip(count(change.new)).map(|(old, new)| old.saturating_sub(new));
        (parts.iter().position(|start| change.path.starts_with(start)).unwrap_or(usize::MAX), shrank_by)
    });
    let rest = output::cut(&mut changes, asked.rows.limit, json);
    if json {
        return output::json(&serde_json::json!({ "changes": changes }));
    } else if changes.is_empty() {
        return output::lines(["nothing changed"]);
    }
    output::table(["PATH", "OLD", "NEW", ">CHANGE"], changes.iter().map(PathChange::cells))?;
    output::lines(rest)
}

fn parse(text: String, path: &Path, is_folded: bool) -> CommandResult<(Value, Option<(Tasks, OwnCode)>)> {
    let file = path.display();
    if text.len() > MAX_BYTES {
        let limit = text::bytes(MAX_BYTES as u64);
        return Err(format!(
            "{file} is larger than {limit}, the limit for comparing; drop sections with jq 'del(.state.NAME)'"
        )
        .into());
    }
    let mut snapshot = Snapshot::parse(&text).map_err(|why| format!("{file} {why}"))?;
    let own = files::own_code(snapshot.seen.own_crates.clone())?;
    // A stack that has moved is one change, and our own threads are none.
    let (threads, tasks) = (snapshot.seen.threads.take(), snapshot.seen.tasks.take());
    // Every start loads its code somewhere else.
    snapshot.seen.modules.clear();
    let mut document =
        serde_json::to_value(snapshot).map_err(|error| format!("{file} cannot be compared: {error}"))?;
    let flat = |thread| with_flat_stack(thread, Some(&own).filter(|_| is_folded));
    if let Some(threads) = threads {
        document["threads"] = threads.into_iter().filter(|thread| !thread.own).map(flat).collect();
    }
    Ok((document, tasks.map(|tasks| (tasks, own))))
}

/// With `own`, a stack that has own code is only its innermost own function.
fn with_flat_stack(mut thread: Thread, own: Option<&OwnCode>) -> Value {
    let stack = thread.stack.take();
    thread.evidence = Default::default();
    let mut value = serde_json::json!(thread);
    if let Some(stack) = stack {
        let all = || Vec::from_iter(stack.symbols().map(|symbol| &*symbol.function)).join(" < ");
        value["stack"] =
            own.and_then(|own| own.innermost(stack.symbols())).map_or_else(all, Symbol::place).into();
    }
    value
}

/// Paths are spelt as for jq, but for items that are paired by a field.
fn compare<'a>(
    path: String,
    old: Option<&'a Value>,
    new: Option<&'a Value>,
    changes: &mut Vec<PathChange<'a>>,
) {
    match (old, new) {
        _ if old == new => {}
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let is_plain = key.starts_with(char::is_alphabetic)
                    && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                let short = text::shorten(key, MAX_KEY_BYTES);
                let path = if is_plain {
                    format!("{path}.{short}")
                } else {
                    format!("{path}[{}]", Value::from(short))
                };
                compare(path, old.get(key), new.get(key), changes);
            }
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) => {
            match IDENTITIES
                .iter()
                .find_map(|field| Some((field, by_field(old, field)?, by_field(new, field)?)))
            {
                Some((field, old, new)) => {
                    for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                        compare(
                            format!("{path}[{field}={}]", text::shorten(key, MAX_KEY_BYTES)),
                            old.get(key).copied(),
                            new.get(key).copied(),
                            changes,
                        );
                    }
                }
                None => (0..old.len().max(new.len()))
                    .for_each(|at| compare(format!("{path}[{at}]"), old.get(at), new.get(at), changes)),
            }
        }
        _ => changes.push(PathChange { path, old, new }),
    }
}

fn by_field<'a>(items: &'a [Value], field: &str) -> Option<BTreeMap<String, &'a Value>> {
    let keyed: BTreeMap<_, _> =
        items.iter().map(|item| Some((item.get(field)?.to_string(), item))).collect::<Option<_>>()?;
    (keyed.len() == items.len()).then_some(keyed)
}

impl PathChange<'_> {
    fn cells(&self) -> [String; 4] {
        let is_size = self.path.ends_with("_bytes");
        let width = if self.path.ends_with("].stack") { 78 } else { 40 };
        let show = |value: Option<&Value>| match (value, value.and_then(Value::as_u64)) {
            (None, _) => "(none)".to_owned(),
            (_, Some(bytes)) if is_size => text::bytes(bytes),
            (Some(value), _) => text::shorten(&value.to_string(), width).into_owned(),
        };
        let change = || {
            let (old, new) = (self.old?.as_number()?, self.new?.as_number()?);
            Some(match new.as_i128().zip(old.as_i128()).map(|(new, old)| new - old) {
                Some(change) if is_size => {
                    format!(
                        "{}{}",
                        if change < 0 { '-' } else { '+' },
                        text::bytes(change.unsigned_abs().try_into().ok()?)
                    )
                }
                Some(change) => format!("{change:+}"),
                // Fewer digits hide the noise of subtracting.
                None => format!("{:+}", (new.as_f64()? - old.as_f64()?) as f32),
            })
        };
        [self.path.clone(), show(self.old), show(self.new), change().unwrap_or_default()]
    }
}
