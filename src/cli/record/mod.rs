//! `record`: a prefix for any command. Its own lines go to stderr, since stdout is the command's.

mod receiver;
mod supervise;
mod unlinked;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};

use serde_json::json;

use self::receiver::{ReceivedSlices, SliceReceiver};
use self::supervise::Supervisor;
use self::unlinked::Unlinked;
use super::arguments::OutputOptions;
use super::debug_files::DebugFiles;
use super::files::{Export, LoadedProfile};
use super::{CommandResult, output, signals, top};
use crate::model::{Mode, text};

pub(super) fn record(
    mode: Mode,
    to: &OutputOptions,
    debug: &DebugFiles,
    words: &[OsString],
    json: bool,
) -> CommandResult<ExitCode> {
    let export = Export::or_default(to, json)?;
    let (program, arguments) = words.split_first().ok_or("no command was given")?;
    let receiver =
        SliceReceiver::start().map_err(|error| format!("cannot open a socket for the samples: {error}"))?;
    let mut command = Command::new(program);
    command.args(arguments).env("SIGDUMP_RECORD", receiver.variable(mode));
    let mut supervisor = Supervisor::new(&mut command)?;
    let mut unlinked = Unlinked::prepare(mode, receiver.linked());
    let status = match command.spawn() {
        Ok(child) => {
            unlinked = unlinked.start();
            supervisor.wait(child)
        }
        Err(error) => {
            output::say(format_args!("sigdump: cannot run {}: {error}", program.display()));
            // These are the exit codes that a shell uses.
            return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    supervisor.end_the_rest(status.signal().is_some());
    let mut received = receiver.finish();
    unlinked.add_to(&mut received);
    let is_written = super::report(write(received, mode, (&export, debug), &title(words), json));
    if let Some(signal) = status.signal() {
        signals::die_of(signal);
    }
    Ok(match status.code().or(status.signal().map(|signal| 128 + signal)) {
        Some(0) if !is_written => ExitCode::FAILURE,
        code => ExitCode::from(code.unwrap_or(1) as u8),
    })
}

/// The command as one would type it.
fn title(words: &[OsString]) -> String {
    let word = |word: &OsString| match word.to_string_lossy() {
        word if word.is_empty() || word.contains(char::is_whitespace) => format!("'{word}'"),
        word => word.into_owned(),
    };
    text::shorten(&words.iter().map(word).collect::<Vec<_>>().join(" "), 300).into_owned()
}

fn write(
    received: ReceivedSlices,
    mode: Mode,
    (export, debug): (&Export, &DebugFiles),
    title: &str,
    json: bool,
) -> CommandResult {
    let (counts, processes, problems) =
        (received.counts, received.processes.len(), received.problems.clone());
    let Some(profile) = received.into_profile() else {
        problems.iter().for_each(output::note);
        if !problems.is_empty() {
            return Err("no process could be recorded, so no graph was written".into());
        }
        if json {
            super::report(output::json(&json!({ "output": null, "processes": 0 })));
        }
        return Err(
            "no process called the library, which this mode needs, so no graph was written. Depend on the crate sigdump, and \
                    begin main with `sigdump::init()?;`. If it is there, check that it succeeded, that \
                    SIGDUMP_ENABLED is not false, and that sudo or env -i does not drop SIGDUMP_RECORD"
                .into(),
        );
    };
    if counts.taken == 0 {
        profile.notes.iter().for_each(output::note);
        if json {
            super::report(output::json(&json!({ "output": null, "processes": processes, "samples": 0 })));
        }
        return Err(
            "there are no samples, so no graph was written; record a longer run, or try --mode wall".into()
        );
    }
    let kind = profile.shown_type();
    let facts = [
        ("mode", mode.to_string()),
        (kind.name.as_str(), kind.show(profile.total())),
        ("duration", text::duration(profile.duration)),
        ("samples", counts.to_string()),
        ("processes", processes.to_string()),
    ];
    let own = super::files::own_code(Default::default())?;
    let mut loaded =
        LoadedProfile { facts: facts.map(|(name, value)| (name.to_owned(), value)).into(), profile, own };
    debug.add_names(&mut loaded);
    export.write(&loaded, title.to_owned())?;
    let (profile, file) = (&loaded.profile, export.to.path.to_string_lossy());
    if json {
        return output::json(
            &json!({ "output": file, "processes": processes, "samples": counts.taken, "profile": profile.totals_as_json() }),
        );
    }
    profile.notes.iter().for_each(output::note);
    top::hottest(&loaded).iter().for_each(output::say);
    output::say(format_args!(
        "wrote {file}: {processes} process{}, {counts}",
        if processes == 1 { "" } else { "es" }
    ));
    Ok(())
}
