//! What changed between two snapshots.

mod changes;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use self::changes::{Changes, MAX_KEPT, PathChange};
use super::arguments::DiffArguments;
use super::{CommandResult, files, output, tasks};
use crate::model::snapshot::{Snapshot, Thread};
use crate::model::tasks::Tasks;
use crate::model::{OwnCode, Symbol, text};

/// A comparison takes a few times the size of its files.
const MAX_BYTES: usize = 64 << 20;
/// The order of the changes. The service's own state is what people look for.
const FIRST_FIELDS: [&str; 7] = ["time", "state", "errors", "tasks", "keepers", "memory", "process"];

/// The JSON of each of a snapshot's fields.
type Document = BTreeMap<String, Box<RawValue>>;

pub(super) fn diff(asked: &DiffArguments, [old, new]: [String; 2], json: bool) -> CommandResult {
    if asked.output.is_some() || asked.normalize || asked.value.name.is_some() {
        return Err("--output, --normalize and --value are for profiles, and these are snapshots".into());
    }
    let is_folded = !json && !asked.frames.all;
    let ((mut old, old_tasks), (mut new, new_tasks)) =
        (parse(old, &asked.old, is_folded)?, parse(new, &asked.new, is_folded)?);
    for (document, tasks) in [&mut old, &mut new].into_iter().zip(tasks::comparable([old_tasks, new_tasks])) {
        if let Some(tasks) = tasks {
            document.insert("tasks".to_owned(), to_raw_value(&tasks)?);
        }
    }
    let Changes { kept: mut changes, not_kept, .. } = compare(&old, &new);
    let all = changes.len() + not_kept;
    let rest = output::cut(&mut changes, asked.rows.limit, json);
    if rest.is_none() && not_kept > 0 {
        let [all, most] = [all, MAX_KEPT].map(|count| text::count(count as u64));
        return Err(format!(
            "the snapshots differ in {all} places, and at most {most} can be listed; ask for fewer with -n"
        )
        .into());
    }
    let rest = rest.map(|line| match not_kept {
        0 => line,
        _ => format!("… and {} more", text::count((all - changes.len()) as u64)),
    });
    if json {
        return output::json(&serde_json::json!({ "changes": changes }));
    } else if changes.is_empty() {
        return output::lines(["nothing changed"]);
    }
    output::table(["PATH", "OLD", "NEW", ">CHANGE"], changes.iter().map(PathChange::cells))?;
    output::lines(rest)
}

fn compare<'a>(old: &'a Document, new: &'a Document) -> Changes<'a> {
    let mut fields = Vec::from_iter(BTreeSet::from_iter(old.keys().chain(new.keys())));
    fields.sort_by_key(|field| FIRST_FIELDS.iter().position(|first| first == field).unwrap_or(usize::MAX));
    let mut changes = Changes::default();
    for field in fields {
        let start = changes.kept.len();
        changes.compare_field(field, old.get(field).map(AsRef::as_ref), new.get(field).map(AsRef::as_ref));
        if field == "tasks" {
            // The groups that grew most come first.
            let count = |value: Option<&RawValue>| value?.get().parse::<i64>().ok();
            changes.kept[start..]
                .sort_by_key(|change| Some(count(change.old)?.saturating_sub(count(change.new)?)));
        }
    }
    changes
}

fn parse(text: String, path: &Path, is_folded: bool) -> CommandResult<(Document, Option<(Tasks, OwnCode)>)> {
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
    let keepers = snapshot.seen.keepers.take();
    // Every start loads its code somewhere else.
    snapshot.seen.modules.clear();
    drop(text);
    let state = to_raw_value(&std::mem::take(&mut snapshot.state))?;
    let mut document: Document = serde_json::from_str(&serde_json::to_string(&snapshot)?)?;
    document.insert("state".to_owned(), state);
    if let Some(keepers) = keepers {
        document.insert("keepers".to_owned(), to_raw_value(&super::memory::comparable(&keepers))?);
    }
    // Against a file that lacks these, each figure still gets a row of its own.
    for figures in ["memory", "process"] {
        document.entry(figures.to_owned()).or_insert(RawValue::from_string("{}".to_owned())?);
    }
    let flat = |thread| with_flat_stack(thread, Some(&own).filter(|_| is_folded));
    if let Some(threads) = threads {
        let threads = Vec::from_iter(threads.into_iter().filter(|thread| !thread.own).map(flat));
        document.insert("threads".to_owned(), to_raw_value(&threads)?);
    }
    Ok((document, tasks.map(|tasks| (tasks, own))))
}

/// The thread as JSON for comparing. With `own`, a stack that has the user's code is reduced to the user's innermost
/// function.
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

/// The start of a value, without the spaces and line ends between its parts.
fn abridged(value: &RawValue, width: usize) -> String {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let is_kept = |c: &char| {
        is_in_string ^= *c == '"' && !is_escaped;
        is_escaped = *c == '\\' && !is_escaped;
        is_in_string || !c.is_ascii_whitespace()
    };
    text::shorten(&String::from_iter(value.get().chars().filter(is_kept).take(width + 1)), width).into_owned()
}

impl PathChange<'_> {
    fn cells(&self) -> [String; 4] {
        let is_size = self.path.ends_with("_bytes");
        let width = if self.path.ends_with("].stack") { 78 } else { 40 };
        let show = |value: Option<&RawValue>| match (value, value.and_then(|value| value.get().parse().ok()))
        {
            (None, _) => "(none)".to_owned(),
            (_, Some(bytes)) if is_size => text::bytes(bytes),
            (Some(value), _) => abridged(value, width),
        };
        let change = || {
            let (old, new) = (self.old?.get(), self.new?.get());
            let whole = |number: &str| number.parse::<i128>().ok();
            Some(match whole(new).zip(whole(old)).and_then(|(new, old)| new.checked_sub(old)) {
                Some(change) if is_size => {
                    format!(
                        "{}{}",
                        if change < 0 { '-' } else { '+' },
                        text::bytes(change.unsigned_abs().try_into().ok()?)
                    )
                }
                Some(change) => format!("{change:+}"),
                // Fewer digits hide the noise of subtracting.
                None => format!("{:+}", (new.parse::<f64>().ok()? - old.parse::<f64>().ok()?) as f32),
            })
        };
        [self.path.clone(), show(self.old), show(self.new), change().unwrap_or_default()]
    }
}
