//! The verb `diagnose`. `agent` takes the data, `analyze` judges it, and `render` has the text.

use serde_json::{Value, json};

use super::source::{self, Need, Way, Work};
use super::{CommandResult, Failure, files, output, top};
use crate::analyze::diagnosis::Watch;

use crate::model::profile::Profile;

pub(super) fn diagnose(service: &str, way: &Way, json: bool) -> CommandResult {
    let running = source::running(service, Need::of(Work::Look, way))?;
    let (name, service, pid) = (running.name(), running.hello().service.clone(), running.process().pid);
    output::say(format_args!("watching {name} for about ten seconds"));
    let mut watch = Watch::default();
    let watched = running.diagnose(&mut |part| watch.add(part));
    let Some(own) = watch.own_crates().cloned() else { return watched };
    // A service that has just died leaves what was seen of it before.
    if let Err(Failure::Because(cause)) = watched {
        watch.cut_short(cause);
    }

    let own = files::own_code(own)?;
    let (mut diagnosis, mut said) = (watch.diagnose(&own), std::collections::HashSet::new());
    // A profile's notes arrive as text, so they do not equal the same notes of a look.
    diagnosis.notes.retain(|note| said.insert(note.to_string()));
    if !json {
        output::lines(diagnosis.describe(&name, &own))?;
        diagnosis.notes.iter().for_each(output::note);
        return Ok(());
    }
    let table = |profile: &Option<Profile>| {
        profile.as_ref().map_or(Value::Null, |profile| top::describe_own(profile, &own))
    };
    output::json(&json!({
        "service": service, "pid": pid, "duration_seconds": diagnosis.span.as_secs_f64(),
        "findings": diagnosis.findings, "growth": diagnosis.growth,
        "cores": diagnosis.cores, "ready_threads": diagnosis.ready_threads,
        "cpu": table(&diagnosis.cpu), "waits": table(&diagnosis.waits), "heap": table(&diagnosis.heap),
        "task_waits": diagnosis.task_waits, "silent_peers": diagnosis.latest.silent_peers, "panics": diagnosis.latest.panics,
        "memory": diagnosis.latest.memory, "keepers": diagnosis.latest.keepers, "resident": diagnosis.latest.resident,
        "descriptors": diagnosis.latest.descriptors, "notes": diagnosis.notes,
    }))
}
