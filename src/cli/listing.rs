//! `ps` and `list`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::{CommandResult, client, files, output, source};
use crate::agent::settings::Settings;
use crate::model::{Dump, Finding, text};
use crate::store::{self, Name, Outline};
use crate::wire::control::{Entry, Hello};

/// A rule's trigger has its figures too, which `--json` gives whole.
const TRIGGER_BYTES: usize = 32;

pub(super) fn ps(json: bool) -> CommandResult {
    let found: Vec<_> = client::discover()?
        .into_iter()
        .map(|(process, client)| (process, client.map(|client| client.hello).map_err(|why| why.to_string())))
        .collect();
    let hidden = client::hidden_services(None).inspect(|hidden| output::note(hidden));
    if json {
        let entries = found.iter().map(|(process, hello)| match hello {
            Ok(hello) => json!({
                "pid": process.pid, "service": hello.service, "directory": hello.directory,
                "doing": doing(hello), "profiling": hello.profiling, "warnings": hello.warnings,
            }),
            Err(why) => json!({ "pid": process.pid, "process": process.name, "error": why }),
        });
        return output::json(&Value::from_iter(entries));
    } else if found.is_empty() {
        if hidden.is_none() {
            output::say("no process here runs sigdump");
        }
        return Ok(());
    }
    let rows = found.iter().map(|(process, hello)| match hello {
        Ok(hello) => [hello.service.clone(), process.pid.to_string(), hello.directory.clone(), doing(hello)],
        Err(why) => [format!("({})", process.name), process.pid.to_string(), "?".to_owned(), why.clone()],
    });
    output::table(["SERVICE", ">PID", "DIRECTORY", "DOING"], rows)?;
    for (process, hello) in &found {
        hello
            .iter()
            .flat_map(|hello| &hello.warnings)
            .for_each(|warning| output::note(format_args!("pid {}: {warning}", process.pid)));
    }
    Ok(())
}

fn doing(hello: &Hello) -> String {
    let profiling = hello.profiling.as_ref().map(|run| match run.remaining_seconds.ceil() as u64 {
        0 => format!("writing a {} profile", run.mode),
        left => format!("profiling {}, {} left", run.mode, text::duration(Duration::from_secs(left))),
    });
    let all: Vec<String> = profiling.into_iter().chain(hello.activities.iter().cloned()).collect();
    if all.is_empty() { "idle".to_owned() } else { all.join("; ") }
}

/// Crash reports that have no names yet get them first.
fn list_with_names(directory: &Path) -> std::io::Result<Vec<Dump>> {
    let dumps = store::list(directory, None)?;
    #[cfg(native)]
    {
        let reports =
            dumps.iter().filter(|dump| dump.kind == crate::Kind::Crash).flat_map(|dump| dump.files.first());
        if reports.filter_map(|report| crate::agent::crash::name_file(report)).count() > 0 {
            return store::list(directory, None);
        }
    }
    Ok(dumps)
}

pub(super) fn list(place: Option<PathBuf>, json: bool) -> CommandResult {
    let is_named = place.is_some();
    let directory = place.unwrap_or_else(|| {
        let mut settings = Settings::default();
        // Only an empty value is refused, and that means unset.
        drop(settings.set("DIR", &std::env::var_os("SIGDUMP_DIR").unwrap_or_default()));
        settings.store.directory
    });
    let service = directory.to_str().filter(|name| is_named && !name.contains('/') && !directory.is_dir());
    let others = if service.is_none() { saved_by_hand(&directory) } else { Vec::new() };
    let (entries, directory): (Vec<Entry>, String) = match service {
        Some(service) => {
            let library = source::library(service)
                .inspect_err(|_| output::note(format_args!("{service} is no directory")))?;
            let directory = library.hello.directory.clone();
            (library.history()?, directory)
        }
        None => match list_with_names(&directory) {
            Err(error) if is_named || error.kind() != ErrorKind::NotFound => {
                return Err(format!("cannot read {}: {error}", directory.display()).into());
            }
            dumps => {
                let entries =
                    dumps.unwrap_or_default().into_iter().map(|dump| Entry::from(&dump.with_findings()));
                (entries.collect(), directory.display().to_string())
            }
        },
    };
    let listed = match entries.is_empty() {
        _ if json => output::json(&entries),
        true if others.is_empty() => {
            output::say(format_args!("no dumps in {directory}; `sigdump ps` shows each service's directory"));
            Ok(())
        }
        true => Ok(()),
        false => print_history(entries, &directory),
    };
    if !others.is_empty() {
        output::say(format_args!(
            "in {directory}, but in no service's history; `sigdump show FILE` reads them:"
        ));
        others.iter().for_each(|name| output::say(format_args!("    {name}")));
    }
    listed
}

/// The snapshots and profiles whose names a service did not choose, such as files saved with `-o`.
fn saved_by_hand(directory: &Path) -> Vec<String> {
    let is_dump = |name: &String| match Path::new(name).extension().and_then(|ending| ending.to_str()) {
        Some("json") => {
            Outline::read(&directory.join(name)).is_ok_and(|it| it.format > 0 && it.mode.is_none())
        }
        Some("txt") => false,
        _ => files::format_of(name.as_ref()).is_some(),
    };
    let found =
        std::fs::read_dir(directory).into_iter().flatten().flatten().filter(|file| file.path().is_file());
    let names = found.filter_map(|file| file.file_name().into_string().ok());
    let mut names = Vec::from_iter(
        names.filter(|name| !name.starts_with('.') && Name::parse(name).is_none()).filter(is_dump),
    );
    names.sort();
    names
}

fn print_history(entries: Vec<Entry>, directory: &str) -> CommandResult {
    output::say(format_args!("{} in {directory}", text::counted(entries.len() as u64, "dump")));
    let rows = entries.into_iter().map(|entry| {
        let status = format!("{:?}", entry.status).to_uppercase();
        let file = entry.files.first().and_then(|file| file.rsplit('/').next()).unwrap_or("-").to_owned();
        let (mode, size) = (entry.mode.unwrap_or_else(|| "-".to_owned()), text::bytes(entry.size_bytes));
        let mut codes = Vec::from_iter(entry.findings.iter().map(Finding::code_name));
        codes.dedup();
        let findings = if codes.is_empty() { "-".to_owned() } else { codes.join(",") };
        let trigger = text::shorten(entry.trigger.as_deref().unwrap_or("-"), TRIGGER_BYTES).into_owned();
        [
            entry.started,
            entry.kind,
            mode,
            status,
            size,
            trigger,
            findings,
            file,
            entry.message.unwrap_or_default(),
        ]
    });
    output::table(["TIME", "KIND", "MODE", "STATUS", ">SIZE", "TRIGGER", "FINDINGS", "FILE", "MESSAGE"], rows)
}
