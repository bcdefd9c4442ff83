//! The `sigdump` command. Results go to stdout; progress, warnings and errors go to stderr.

mod arguments;
mod ask;
mod client;
mod diff;
mod files;
mod listing;
mod os;
mod output;
mod processes;
mod record;
mod snapshots;
mod top;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::arguments::{Arguments, Command};

/// Why the command ends before its work is done.
enum Failure {
    /// The cause and the fix.
    Because(String),
    /// Whoever read our output has seen enough.
    ClosedPipe,
}

type Outcome<T = ()> = Result<T, Failure>;

impl<T: std::fmt::Display> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self::Because(cause.to_string())
    }
}

/// Runs the command with the arguments of this process.
pub fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    let outcome = match command {
        Command::Ps => listing::ps(json),
        Command::Snapshot { target, output } => ask::snapshot(&target.process, output.as_deref(), json),
        Command::Threads(target) => ask::threads(&target.process, json),
        Command::Memory(target) => ask::memory(&target.process, json),
        Command::Profile { target, mode, duration, output } => {
            ask::profile(&target.process, mode, duration, &output, json)
        }
        Command::Recent { target, output } => ask::recent(&target.process, &output, json),
        Command::List { place } => listing::list(place, json),
        Command::Top { files, rows, total, value } => {
            top::top(&files, rows.limit, total, value.name.as_deref(), json)
        }
        Command::Flamegraph { files, output, title, value } => {
            top::flamegraph(&files, &output, title, value.name.as_deref(), json)
        }
        Command::Diff(diff) => diff::diff(&diff, json),
        Command::Record { mode, output, command } => match record::record(mode, &output, &command, json) {
            Ok(code) => return code,
            Err(failure) => Err(failure),
        },
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "sigdump", &mut script);
            output::stdout(|out| out.write_all(&script))
        }
    };
    if report(outcome) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Says what failed. Returns whether nothing did.
fn report(outcome: Outcome) -> bool {
    let Err(Failure::Because(cause)) = outcome else { return true };
    output::say(format_args!("sigdump: {cause}"));
    false
}
