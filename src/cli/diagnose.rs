//! The verb `diagnose`. `agent` takes the data, `analyze` judges it, and `render` has the text.

use std::path::Path;

use super::files::{self, Destination};
use super::source::{self, Need, Way, Work};
use super::{CommandResult, Failure, output};
use crate::analyze::diagnosis::Watch;
use crate::model::Format;

const TRIGGER: &str = "diagnose";

/// Returns whether there is a finding or a crash.
pub(super) fn diagnose(service: &str, way: &Way, output: Option<&Path>, json: bool) -> CommandResult<bool> {
    let copy = output.map(|path| destination(path, json)).transpose()?;
    let running = source::running(service, Need::of(Work::Look, way))?;
    if !running.is_core() {
        output::say(format_args!("watching {} for about ten seconds", running.name()));
    }
    let (header, mut watch) = (running.header(TRIGGER), Watch::default());
    let watched = running.diagnose(&mut |part| watch.add(part));
    let Some(own) = watch.own_crates().cloned() else { return watched.map(|()| false) };
    // A service that has just died leaves what was seen of it before.
    if let Err(Failure::Because(cause)) = watched {
        watch.cut_short(cause);
    }
    let own = files::own_code(own)?;
    let (mut diagnosis, mut said) = (watch.diagnose(&own), std::collections::HashSet::new());
    // A profile's notes arrive as text, so they do not equal the same notes of a look.
    diagnosis.notes.retain(|note| said.insert(note.to_string()));
    let is_faulty = !diagnosis.findings.is_empty() || header.crash.is_some();
    let printed = match json {
        true => output::json(&diagnosis.to_json(&header, &own)),
        false if copy.as_ref().is_some_and(|(to, _)| to.is_stdout()) => Ok(()),
        false => output::lines(diagnosis.describe(&header, &own))
            .map(|()| diagnosis.notes.iter().for_each(output::note)),
    };
    if let Some((to, is_page)) = copy {
        let stored = diagnosis.to_snapshot(header, &own);
        to.write(|out| if is_page { stored.write_page(&own, out) } else { stored.write(out) })?;
        if !to.is_stdout() {
            output::say(format_args!("wrote {}", to.path.display()));
        }
    }
    match printed {
        Err(Failure::ClosedPipe) | Ok(()) => Ok(is_faulty),
        Err(failure) => Err(failure),
    }
}

/// Where the diagnosis goes, and whether it is to be a page. Fails now if the file cannot be written, rather than after
/// the watch.
fn destination(path: &Path, json: bool) -> CommandResult<(Destination, bool)> {
    let is_page = files::format_of(path) == Some(Format::Html);
    if !is_page && path.extension().is_some_and(|ending| !ending.eq_ignore_ascii_case("json")) {
        return Err(
            format!("{} names no form of a diagnosis; end it in .json or .html", path.display()).into()
        );
    }
    Ok((Destination::new(path, 0o600, json)?, is_page))
}
