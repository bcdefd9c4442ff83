//! The `sigdump` command. Results go to stdout; progress, warnings and errors go to stderr.

mod arguments;
mod client;
#[cfg_attr(not(native), path = "debug_files/unsupported.rs")]
mod debug_files;
mod diagnose;
mod diff;
mod files;
mod labels;
mod listing;
mod memory;
mod output;
mod overview;
#[cfg(native)]
mod pack;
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
use self::debug_files::DebugFiles;
use self::source::Way;

/// The exit status of `diagnose --check`. 1 is for a failure, and 2 for a wrong command line.
const HAS_FINDING: u8 = 3;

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

    match run(verb, json) {
        Ok(code) => code,
        Err(failure) => ExitCode::from(u8::from(!report(Err(failure)))),
    }
}

fn run(verb: Verb, json: bool) -> CommandResult<ExitCode> {
    let outcome = match verb {
        Verb::Ps => listing::ps(json),
        Verb::Snapshot { service, output, reading } => {
            requests::snapshot(&service.pid_or_name, &Way::of(&reading)?, output.as_deref(), json)
        }
        Verb::Diagnose { service, output, check, reading } => {
            let is_faulty =
                diagnose::diagnose(&service.pid_or_name, &Way::of(&reading)?, output.as_deref(), json)?;
            return Ok(if check && is_faulty { ExitCode::from(HAS_FINDING) } else { ExitCode::SUCCESS });
        }
        Verb::Show { files, part, frames } => match &files[..] {
            [file] if !file.is_dir() => show::show(file, &part, frames.all, json),
            _ if !part.is_all() => Err("labels and times choose a part of one dump; name one file".into()),
            _ => overview::show(&files, json),
        },
        Verb::Threads { source, labels, frames, reading } => {
            let way = Way::of(&reading)?;
            requests::threads(source::open(&source.service_or_file, &way)?, &labels, frames.all, json)
        }
        Verb::Tasks { source, labels, frames, reading } => {
            let way = Way::of(&reading)?;
            tasks::tasks(source::open(&source.service_or_file, &way)?, &labels, frames.all, json)
        }
        Verb::Memory { service, reading } => memory::memory(&service.pid_or_name, &Way::of(&reading)?, json),
        Verb::Profile { service, mode, duration, output, reading } => {
            requests::profile(&service.pid_or_name, &Way::of(&reading)?, mode, duration, &output, json)
        }
        Verb::Recent { service, output, debug } => {
            requests::recent(&service.pid_or_name, &DebugFiles::new(&debug.places)?, &output, json)
        }
        Verb::List { place } => listing::list(place, json),
        Verb::Top(asked) => top::top(&asked, json),
        Verb::Flamegraph(asked) => top::flamegraph(&asked, json),
        #[cfg(native)]
        Verb::Symbolize(asked) => symbolize::symbolize(&asked, json),
        #[cfg(native)]
        Verb::Pack { program, output } => pack::pack(&program, output.as_deref(), json),
        #[cfg(not(native))]
        Verb::Symbolize(_) | Verb::Pack { .. } => {
            Err("this verb runs only on Linux, on x86_64 or aarch64; a container will do".into())
        }
        Verb::Diff(diff) => diff::diff(&diff, json),
        Verb::Record { mode, output, debug, command } => {
            return record::record(mode, &output, &DebugFiles::new(&debug.places)?, &command, json);
        }
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "sigdump", &mut script);
            output::stdout(|out| out.write_all(&script))
        }
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Says what failed. Returns whether nothing did.
fn report(outcome: CommandResult) -> bool {
    let Err(Failure::Because(cause)) = outcome else { return true };
    output::say(format_args!("sigdump: {cause}"));
    false
}
