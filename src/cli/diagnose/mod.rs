//! `diagnose`: taking the data is in `observe`, judging it in `analyze`, and the text in `render`.

mod observe;

use serde_json::{Value, json};

use super::{CommandResult, files, output, top};
use crate::model::profile::Profile;

pub(super) fn diagnose(service: &str, json: bool) -> CommandResult {
    let observation = observe::service(service)?;
    let own = files::own_code(observation.first.footer.own_crates.clone())?;
    let diagnosis = observation.diagnose(&own);
    if !json {
        output::lines(diagnosis.describe(&own))?;
        diagnosis.notes.iter().for_each(output::note);
        return Ok(());
    }
    let table = |profile: &Option<Profile>| {
        profile.as_ref().map_or(Value::Null, |profile| top::describe_own(profile, &own))
    };
    let (header, footer) = (&diagnosis.latest.header, &diagnosis.latest.footer);
    output::json(&json!({
        "service": header.service, "pid": header.pid, "duration_seconds": diagnosis.span.as_secs_f64(),
        "findings": diagnosis.findings, "growth": diagnosis.growth, "cores": diagnosis.cores, "ready_threads": diagnosis.ready_threads,

        "cpu": table(&diagnosis.cpu), "waits": table(&diagnosis.waits), "heap": table(&diagnosis.heap),
        "memory": header.memory, "descriptors": footer.descriptors, "notes": diagnosis.notes,
    }))
}
