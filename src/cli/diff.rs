//! `diff`, and its table and graph for profiles.

use std::path::Path;

use serde_json::json;

use super::arguments::DiffArguments;
use super::files::{self, Destination, LoadedProfile};
use super::{CommandResult, output, snapshot_diff, top};
use crate::model::profile::Profile;
use crate::model::{Format, OwnCode};
use crate::render::read::Content;
use crate::render::{About, write_difference};

pub(super) fn diff(asked: &DiffArguments, json: bool) -> CommandResult {
    let (old, new) = match (files::read(&asked.old)?, files::read(&asked.new)?) {
        (Content::Json(_), Content::Json(_)) if !asked.part.is_all() => {
            return Err("two snapshots are compared whole; --label, --from and --to are for profiles".into());
        }
        (Content::Json(old), Content::Json(new)) => return snapshot_diff::diff(asked, [old, new], json),
        (old @ Content::Profile(_), new @ Content::Profile(_)) => (old, new),
        (old, new) => {
            let (one, other, profile) = match old {
                Content::Json(_) => (&asked.old, &asked.new, new),
                Content::Profile(_) => (&asked.new, &asked.old, old),
            };
            // An empty file is neither.
            LoadedProfile::new(profile, other, None)?;
            return Err(format!(
                "{} is a snapshot, but {} is a profile; use two of one kind",
                one.display(),
                other.display()
            )
            .into());
        }
    };
    let keys = Vec::from_iter(asked.part.labels.keys());
    let load = |content, path| {
        LoadedProfile::new(content, path, asked.value.name.as_deref())?.with_labels(&keys, path)
    };
    let mut old = load(old, &asked.old)?.profile;
    let LoadedProfile { profile: mut new, own, .. } = load(new, &asked.new)?;
    if old.shown_type() != new.shown_type() {
        return Err(
            files::different_kinds([(&asked.old, old.shown_type()), (&asked.new, new.shown_type())]).into()
        );
    }
    asked.part.narrow(&mut [&mut old, &mut new])?;
    let [before, after] = [&old, &new].map(|profile| profile.duration.as_secs_f64());
    let mut notes = Vec::new();
    if asked.normalize {
        notes.push(format!(
            "--normalize has scaled the old profile from {} to the new one's total, so changes are changes of share",
            old.shown_type().show(old.total())
        ));
        old.scale_to(new.total());
    } else if before.min(after) > 0.0 && before.max(after) > 1.1 * before.min(after) {
        notes.push("the profiles differ in length; --normalize compares shares".to_owned());
    }
    for (side, profile) in [("old", &old), ("new", &new)] {
        notes.extend(profile.notes_for_readers().iter().map(|note| format!("{side}: {note}")));
    }
    let compared = compare(asked, [&old, &new], &own, &notes, json);
    notes.iter().for_each(output::note);
    compared
}

/// Writes the graph, and prints the table.
fn compare(
    asked: &DiffArguments,
    [old, new]: [&Profile; 2],
    own: &OwnCode,
    notes: &[String],
    json: bool,
) -> CommandResult {
    // The graph comes first, so that `| head` does not lose it.
    let graph = match &asked.output {
        Some(path) => Some(draw(asked, path, [old, new], own, notes, json)?),
        None if json => None,
        None => match draw(asked, Path::new("diff.svg"), [old, new], own, notes, json) {
            Err(super::Failure::Because(cause)) => {
                output::note(format_args!("{cause}; -o names another place for the graph"));
                None
            }
            drawn => Some(drawn?),
        },
    };
    if graph.as_ref().is_some_and(Destination::is_stdout) {
        return Ok(());
    }
    let graph = graph.as_ref().map(|graph| graph.path.to_string_lossy());
    let (mut changes, is_by_keeper) = match new.keeper_changes_from(old) {
        _ if json || asked.frames.all => (new.changes_from(old), false),
        Some(of_keepers) => (of_keepers, true),
        None => (new.own_changes_from(old, own), false),
    };
    let rest = output::cut(&mut changes, asked.rows.limit, json);
    if json {
        let pair = |[old, new]: [i64; 2]| json!({ "old": old, "new": new });
        let functions: Vec<_> =
            changes.iter().map(|change| json!({ "name": change.name, "self": pair(change.own), "total": pair(change.total) })).collect();
        return output::json(
            &json!({ "old": old.totals_as_json(), "new": new.totals_as_json(), "functions": functions, "output": graph }),
        );
    }
    let kind = new.shown_type();
    let signed = |[old, new]: [i64; 2]| kind.show_change(new.saturating_sub(old));
    let scaled = if asked.normalize { " (scaled)" } else { "" };
    output::lines([format!("old: {}{scaled}", top::summary(old)), format!("new: {}", top::summary(new))])?;
    let cells = changes.iter().map(|change| {
        [
            signed(change.own),
            kind.show(change.own[0]),
            kind.show(change.own[1]),
            signed(change.total),
            change.name.clone(),
        ]
    });
    if is_by_keeper {
        let cells = cells.map(|[change, old, new, _, keeper]| [change, old, new, keeper]);
        output::table([">CHANGE", ">OLD", ">NEW", "KEEPER"], cells)?;
    } else {
        output::table([">SELF CHANGE", ">OLD", ">NEW", ">TOTAL CHANGE", "FUNCTION"], cells)?;
    }
    output::lines(rest.into_iter().chain(graph.map(|file| format!("wrote {file}"))))
}

fn draw(
    asked: &DiffArguments,
    path: &Path,
    profiles: [&Profile; 2],
    own: &OwnCode,
    notes: &[String],
    json: bool,
) -> CommandResult<Destination> {
    if files::format_of(path).is_some_and(|format| format != Format::Svg) {
        return Err(format!("a differential flame graph is SVG; end {} in .svg", path.display()).into());
    }
    // Two whole names of dumps are too long for the title.
    let name = |path: &Path| {
        path.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .trim_start_matches("profile-")
            .trim_end_matches(".pb.gz")
            .to_owned()
    };
    let (before, after) = (name(&asked.old), name(&asked.new));
    let destination = Destination::new(path, 0o666, json)?;
    let about = About { title: format!("{before} → {after}"), own: own.clone(), ..About::default() };
    destination.write(|out| write_difference(profiles, &about, notes, out))?;
    Ok(destination)
}
