//! `top` and `flamegraph`.

use std::cmp::Reverse;

use serde_json::json;

use super::arguments::{FlamegraphArguments, TopArguments};
use super::files::{self, Export, LoadedProfile};
use super::{CommandResult, output};
use crate::analyze::own::hot::Lead;
use crate::model::profile::Profile;
use crate::model::text;

/// `2.97s cpu in 3s`.
pub(super) fn summary(profile: &Profile) -> String {
    let kind = profile.shown_type();
    let span = Some(profile.duration)
        .filter(|span| !span.is_zero())
        .map(|span| format!(" in {}", text::duration(span)));
    format!("{} {}{}", kind.show(profile.total()), kind.name, span.unwrap_or_default())
}

/// The closing lines of a profile that was just taken.
pub(super) fn hottest(loaded: &LoadedProfile) -> Vec<String> {
    let of_functions =
        || if loaded.profile.samples.is_empty() { Vec::new() } else { hottest_of(loaded, 5, false) };
    loaded.profile.describe_keepers().unwrap_or_else(of_functions)
}

pub(super) fn hottest_of(
    LoadedProfile { profile, own, .. }: &LoadedProfile,
    most: usize,
    all_frames: bool,
) -> Vec<String> {
    let lines = profile.hottest_among(own, if all_frames { Lead::All } else { profile.lead(own) }, most);
    [format!("hottest functions, of {}:", summary(profile))].into_iter().chain(lines).collect()
}

pub(super) fn top(asked: &TopArguments, json: bool) -> CommandResult {
    let keys = Vec::from_iter(asked.by.iter().map(String::as_str).chain(asked.selection.part.labels.keys()));
    let mut loaded = files::load(&asked.files, asked.value.name.as_deref(), &keys)?;
    asked.selection.narrow(&mut loaded.profile)?;
    if !asked.by.is_empty() {
        return super::labels::top_by(&loaded.profile, &asked.by, asked.rows.limit, json);
    }
    let (LoadedProfile { profile, own, .. }, by_line) = (&mut loaded, asked.selection.lines);
    let (mut rows, outside): (Vec<(String, i64, i64)>, _);
    if json || asked.frames.all {
        if by_line {
            profile.split_lines();
        }
        rows = profile.top().iter().map(|row| (row.name.to_owned(), row.own, row.total)).collect();
        outside = None;
    } else {
        let top = profile.own_top(own, profile.lead(own), by_line);
        outside = top.rest().map(|(value, label)| (format!("{label}; --all-frames shows it"), value, value));
        rows = top.rows.into_iter().map(|row| (row.label, row.own, row.total)).collect();
    }
    if asked.total {
        rows.sort_by_key(|(_, _, total)| Reverse(total.unsigned_abs()));
    }
    let rest = output::cut(&mut rows, asked.rows.limit, json);
    if json {
        let mut document = profile.totals_as_json();
        document["functions"] = rows
            .iter()
            .map(|(name, own, total)| json!({ "name": name, "self": own, "total": total }))
            .collect();
        return output::json(&document);
    }
    let (kind, all) = (profile.shown_type(), profile.whole());
    // Callers that take nothing themselves come after what is spent outside the user's code.
    let callers = rows.iter().position(|(_, own, _)| *own == 0 && !asked.total).unwrap_or(rows.len());
    rows.splice(callers..callers, outside);
    let cells = rows.into_iter().map(|(name, own, total)| {
        [kind.show(own), output::percent(own, all), kind.show(total), output::percent(total, all), name]
    });
    print_table(profile, [">SELF", ">SELF%", ">TOTAL", ">TOTAL%", "FUNCTION"], cells, rest)
}

/// The total, the table, the line about `rest` rows, and last the notes: another tool's file may have dozens.
pub(super) fn print_table<const N: usize>(
    profile: &Profile,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    rest: Option<String>,
) -> CommandResult {
    let printed = output::lines([format!("total: {}", summary(profile))])
        .and_then(|()| output::table(headings, rows))
        .and_then(|()| output::lines(rest));
    profile.notes_for_readers().iter().for_each(output::note);
    printed
}

pub(super) fn flamegraph(asked: &FlamegraphArguments, json: bool) -> CommandResult {
    let (export, paths) = (Export::or_default(&asked.output, json)?, &asked.files);
    let keys = Vec::from_iter(asked.selection.part.labels.keys());
    let mut loaded = files::load(paths, asked.value.name.as_deref(), &keys)?;
    asked.selection.narrow(&mut loaded.profile)?;
    if asked.selection.lines {
        loaded.profile.split_lines();
    }
    let first = paths.first().and_then(|path| path.file_name()).unwrap_or_default().display();
    let more = if paths.len() > 1 { format!(" and {} more", paths.len() - 1) } else { String::new() };
    export.write(&loaded, asked.title.clone().unwrap_or_else(|| format!("{first}{more}")))?;
    let (profile, file) = (&loaded.profile, export.to.path.to_string_lossy());
    if json {
        let mut document = profile.totals_as_json();
        document["output"] = file.into();
        return output::json(&document);
    }
    profile.notes_for_readers().iter().for_each(output::note);
    output::lines((!export.to.is_stdout()).then(|| format!("wrote {file}: {}", summary(profile))))
}
