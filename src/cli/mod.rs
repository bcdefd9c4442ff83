//! The `sigdump` command. Results go to stdout; progress, warnings and errors go to stderr.

mod arguments;
mod client;
mod diagnose;
mod diff;
mod files;
mod labels;
mod listing;
mod memory;
mod output;
mod processes;
mod progress;
mod record;
mod requests;
mod selection;
mod show;
mod signals;
mod snapshot_diff;
mod socket;
mod source;
#[cfg(native)]
mod symbolize;
mod tasks;
mod time_range;
mod top;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::arguments::{Arguments, Verb};

/// Why the command ends before its work is done.
enum Failure {
    /// The cause and the fix.
    Because(String),
    /// Whoever read our output has seen enough.
    ClosedPipe,
}

type CommandResult<T = ()> = Result<T, Failure>;

impl<T: std::fmt::Display> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self::Because(cause.to_string())
    }
}

/// Runs the command with the arguments of this process.
pub fn main() -> ExitCode {
    let Arguments { verb, json } = Arguments::parse();

    let outcome = match verb {
        Verb::Ps => listing::ps(json),
        Verb::Snapshot { service, output, outside } => {
            requests::snapshot(&service.pid_or_name, outside.outside, output.as_deref(), json)
        }
        Verb::Diagnose { service, outside } => {
            diagnose::diagnose(&service.pid_or_name, outside.outside, json)
        }
        Verb::Show { file, part, frames } => show::show(&file, &part, frames.all, json),
        Verb::Threads { source, labels, frames, outside } => {
            source::open(&source.service_or_file, outside.outside)
                .and_then(|source| requests::threads(source, &labels, frames.all, json))
        }
        Verb::Tasks { source, labels, frames, outside } => {
            source::open(&source.service_or_file, outside.outside)
                .and_then(|source| tasks::tasks(source, &labels, frames.all, json))
        }
        Verb::Memory { service, outside } => memory::memory(&service.pid_or_name, outside.outside, json),
        Verb::Profile { service, mode, duration, output, outside } => {
            requests::profile(&service.pid_or_name, outside.outside, mode, duration, &output, json)
        }
        Verb::Recent { service, output } => requests::recent(&service.pid_or_name, &output, json),
        Verb::List { place } => listing::list(place, json),
        Verb::Top(asked) => top::top(&asked, json),
        Verb::Flamegraph(asked) => top::flamegraph(&asked, json),
        #[cfg(native)]
        Verb::Symbolize(asked) => symbolize::symbolize(&asked, json),
        #[cfg(not(native))]
        Verb::Symbolize(_) => {
            Err("symbolize runs only on Linux, on x86_64 or aarch64; a container will do".into())
        }
        Verb::Diff(diff) => diff::diff(&diff, json),
        Verb::Record { mode, output, command } => match record::record(mode, &output, &command, json) {
            Ok(code) => return code,
            Err(failure) => Err(failure),
        },
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "sigdump", &mut script);
            output::stdout(|out| out.write_all(&script))
        }
    };

    if report(outcome) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Says what failed. Returns whether nothing did.
fn report(outcome: CommandResult) -> bool {
    let Err(Failure::Because(cause)) = outcome else { return true };
    output::say(format_args!("sigdump: {cause}"));
    false
}
