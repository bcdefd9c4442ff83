//! `top` and `flamegraph`.

use std::cmp::Reverse;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::arguments::OutputOptions;
use super::files::{self, Export};
use super::{CommandResult, output};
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

/// What `--json` says of any profile.
pub(super) fn describe(profile: &Profile) -> Value {
    let (kind, seconds) =
        (profile.shown_type(), Some(profile.duration.as_secs_f64()).filter(|seconds| *seconds > 0.0));
    json!({ "value": kind.name, "unit": kind.unit, "total": profile.total(), "duration_seconds": seconds, "notes": profile.notes_for_readers() })
}

/// The closing lines of a profile that was just taken.
pub(super) fn hottest(profile: &Profile) -> Vec<String> {
    let lines = profile.hottest();
    let heading = (!lines.is_empty()).then(|| format!("hottest functions, of {}:", summary(profile)));
    heading.into_iter().chain(lines).collect()
}

pub(super) fn top(
    paths: &[PathBuf],
    limit: Option<usize>,
    by_total: bool,
    value: Option<&str>,
    json: bool,
) -> CommandResult {
    let profile = files::load(paths, value)?.profile;
    let mut rows = profile.top();
    if by_total {
        rows.sort_by_key(|row| Reverse(row.total.unsigned_abs()));
    }
    let rest = output::cut(&mut rows, limit, json);
    if json {
        let mut document = describe(&profile);
        document["functions"] =
            rows.iter().map(|row| json!({ "name": row.name, "self": row.own, "total": row.total })).collect();
        return output::json(&document);
    }
    profile.notes_for_readers().iter().for_each(output::note);
    let (kind, all) = (profile.shown_type(), profile.whole());
    output::lines([format!("total: {}", summary(&profile))])?;
    let cells = rows.iter().map(|row| {
        let (own, total) = (row.own, row.total);
        [
            kind.show(own),
            output::percent(own, all),
            kind.show(total),
            output::percent(total, all),
            row.name.to_owned(),
        ]
    });
    output::table([">SELF", ">SELF%", ">TOTAL", ">TOTAL%", "FUNCTION"], cells)?;
    output::lines(rest)
}

pub(super) fn flamegraph(
    paths: &[PathBuf],
    to: &OutputOptions,
    title: Option<String>,
    value: Option<&str>,
    json: bool,
) -> CommandResult {
    let export = Export::or_default(to, json)?;
    let loaded = files::load(paths, value)?;
    let first = paths.first().and_then(|path| path.file_name()).unwrap_or_default().display();
    let more = if paths.len() > 1 { format!(" and {} more", paths.len() - 1) } else { String::new() };
    export.write(&loaded, title.unwrap_or_else(|| format!("{first}{more}")))?;
    let (profile, file) = (&loaded.profile, export.to.path.to_string_lossy());
    if json {
        let mut document = describe(profile);
        document["output"] = file.into();
        return output::json(&document);
    }
    profile.notes_for_readers().iter().for_each(output::note);
    output::lines((!export.to.is_stdout()).then(|| format!("wrote {file}: {}", summary(profile))))
}
