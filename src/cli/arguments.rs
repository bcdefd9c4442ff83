//! The command line, and its help.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueHint};

use super::labels::LabelFilter;

use super::time_range::TimeRange;
use crate::agent::settings::parse;
use crate::model::{Format, Mode};

/// Take profiles and snapshots of any running process, read them, or record a whole run.
#[derive(Parser)]
#[command(
    name = "sigdump",
    version,
    after_help = "Examples:
  sigdump ps                           Find the services
  sigdump diagnose scheduler           What is wrong with it?
  sigdump profile scheduler -d 10s     Where does its CPU time go?
  sigdump threads 4242                 Where is it stuck?
  sigdump record -- cargo run          Profile a run, into flamegraph.svg"
)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub(super) verb: Verb,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    pub(super) json: bool,
}

#[derive(Subcommand)]
pub(super) enum Verb {
    /// List the processes that run the library
    #[command(after_help = "Examples:\n  sigdump ps\n  sigdump ps --json | jq '.[].pid'")]
    Ps,
    /// Watch a service for about ten seconds, or read its core file, and say what is wrong with it
    #[command(
        after_help = "Examples:\n  sigdump diagnose 4242\n  sigdump diagnose scheduler -o stall.html\n  sigdump diagnose core.4242 --debug target/release/shop\n  sigdump diagnose scheduler --json | jq .findings"
    )]
    Diagnose {
        #[command(flatten)]
        service: ServiceArgument,
        /// Also store it in this .json or .html file, which `show` reads
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Exit with status 3 if there is a finding
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        reading: ReadingOptions,
    },
    /// Print a stored dump: its findings, then your own code. Of many, print each finding once, and which replica differs
    #[command(
        after_help = "Examples:\n  sigdump show snapshot.json\n  sigdump show profile.pb.gz\n  sigdump show /var/log/shop/dumps\n  sigdump show shop-*/snapshot-*.json"
    )]
    Show {
        /// Any file of a dump, or - for stdin; or several files and directories
        #[arg(required = true, value_name = "FILE|DIR")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        part: Part,
        #[command(flatten)]
        frames: FramesOption,
    },
    /// Write a snapshot of a service's state, and print its path
    #[command(
        after_help = "Examples:\n  sigdump snapshot 4242\n  sigdump snapshot scheduler -o - | jq .state"
    )]
    Snapshot {
        #[command(flatten)]
        service: ServiceArgument,
        /// Also copy it to this file, or to stdout for -. A name that ends in .html gives a page
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        reading: ReadingOptions,
    },
    /// Print every thread's stack
    #[command(
        after_help = "Examples:\n  sigdump threads scheduler | less\n  sigdump threads --all-frames snapshot.json"
    )]
    Threads {
        #[command(flatten)]
        source: ServiceOrFile,
        #[command(flatten)]
        labels: LabelFilter,
        #[command(flatten)]
        frames: FramesOption,
        #[command(flatten)]
        reading: ReadingOptions,
    },
    /// Print where every tokio task waits
    #[command(
        after_help = "Examples:\n  sigdump tasks scheduler | less\n  sigdump tasks --all-frames snapshot.json"
    )]
    Tasks {
        #[command(flatten)]
        source: ServiceOrFile,
        #[command(flatten)]
        labels: LabelFilter,
        #[command(flatten)]
        frames: FramesOption,
        #[command(flatten)]
        reading: ReadingOptions,
    },
    /// Print which fields keep the memory, what is resident, and the figures
    #[command(after_help = "Examples:\n  sigdump memory 4242\n  sigdump memory 4242 --json | jq .rss_bytes")]
    Memory {
        #[command(flatten)]
        service: ServiceArgument,
        #[command(flatten)]
        reading: ReadingOptions,
    },
    /// Take a profile; Ctrl-C ends it early
    #[command(
        after_help = "Examples:\n  sigdump profile 4242\n  sigdump profile scheduler --mode wall --duration 10s -o wall.svg"
    )]
    Profile {
        #[command(flatten)]
        service: ServiceArgument,
        /// What to measure [default: the service's, normally cpu]
        #[arg(short, long, ignore_case = true, value_parser = modes(&Mode::ALL))]
        mode: Option<Mode>,
        /// How long, such as 10s or 2m [default: the service's, normally 30s]
        #[arg(short, long, value_parser = |text: &str| parse::duration(parse::bare(text)))]
        duration: Option<Duration>,
        #[command(flatten)]
        output: OutputOptions,
        #[command(flatten)]
        reading: ReadingOptions,
    },
    /// Write the recent past, which SIGDUMP_RECENT keeps, as a profile
    #[command(after_help = "Examples:\n  sigdump recent scheduler -o spike.html")]
    Recent {
        #[command(flatten)]
        service: ServiceArgument,
        #[command(flatten)]
        output: OutputOptions,
        #[command(flatten)]
        debug: DebugOption,
    },
    /// List the dumps in a directory, the newest first
    #[command(
        after_help = "Examples:\n  sigdump list\n  sigdump list /var/log/scheduler/dumps\n  sigdump list scheduler"
    )]
    List {
        /// A directory, or a running service or its pid [default: SIGDUMP_DIR, or the library's default]
        #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
        place: Option<PathBuf>,
    },
    /// Print the hottest functions of a profile
    #[command(
        after_help = "Examples:\n  sigdump top profile.pb.gz\n  sigdump top --total -n 50 stacks.folded\n  sigdump top --focus checkout --lines profile.pb.gz\n  sigdump top --by tenant --label route=/pay --from 14:03:20 --to 14:03:22 profile.pb.gz"
    )]
    Top(TopArguments),
    /// Merge profiles into one flame graph, or into any other format [default output: flamegraph.svg]
    #[command(
        after_help = "Examples:\n  sigdump flamegraph profile.pb.gz -o cpu.svg\n  sigdump flamegraph host-*.pb.gz -o fleet.html"
    )]
    Flamegraph(FlamegraphArguments),
    /// Compare two profiles, or two snapshots
    #[command(
        after_help = "Examples:\n  sigdump diff before.pb.gz after.pb.gz -o change.svg\n  sigdump diff monday.json tuesday.json"
    )]
    Diff(DiffArguments),
    /// Give names and lines to a stripped service's dump [default output: beside it, as NAME.symbolized.*]
    #[command(
        after_help = "Examples:\n  sigdump symbolize profile.pb.gz --debug shop.debug\n  sigdump symbolize crash.json --debug target/release -o named.json"
    )]
    Symbolize(SymbolizeArguments),
    /// Replace a program's debug information with the small part that sigdump reads; use it in place of strip
    #[command(
        after_help = "Examples:\n  sigdump pack target/release/shop    # after CARGO_PROFILE_RELEASE_DEBUG=true cargo build --release\n  sigdump pack target/release/shop -o /out/shop"
    )]
    Pack {
        /// A program or shared library, built with debug = true
        #[arg(value_hint = ValueHint::FilePath)]
        program: PathBuf,
        /// Write this file, and leave the program as it is
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Run a command, and profile all its processes [default output: flamegraph.svg]
    #[command(
        after_help = "Examples:\n  sigdump record -- cargo run --release\n  sigdump record --mode wall -o run.html -- ./start-workers.sh"
    )]
    Record {
        /// What to measure
        #[arg(short, long, ignore_case = true, default_value = "cpu",
              value_parser = modes(&[Mode::Cpu, Mode::Wall, Mode::Lock, Mode::Alloc, Mode::Itimer]))]
        mode: Mode,
        #[command(flatten)]
        output: OutputOptions,
        #[command(flatten)]
        debug: DebugOption,
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(sigdump completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(super) struct ReadingOptions {
    /// Read the process from outside, even if it has the library
    #[arg(long)]
    pub(super) outside: bool,
    #[command(flatten)]
    pub(super) debug: DebugOption,
}

#[derive(Args)]
pub(super) struct DebugOption {
    /// The same build from before it was stripped, its debug file, or a directory to search; may be repeated
    /// [default: the servers in DEBUGINFOD_URLS]
    #[arg(long = "debug", value_name = "FILE_OR_DIR")]
    pub(super) places: Vec<PathBuf>,
}

#[derive(Args)]
pub(super) struct ServiceArgument {
    /// A pid, the name of a service or process that runs once, or a core file
    #[arg(value_name = "PID|CORE")]
    pub(super) pid_or_name: String,
}

#[derive(Args)]
pub(super) struct ServiceOrFile {
    /// A pid, the name of a service or process that runs once, a core file, or a snapshot's file
    #[arg(value_name = "PID|FILE", value_hint = ValueHint::FilePath)]
    pub(super) service_or_file: String,
}

#[derive(Args)]
pub(super) struct OutputOptions {
    /// Write to this .svg, .html, .pb.gz or .folded file, or to stdout for -
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    pub(super) path: Option<PathBuf>,
    /// The format, whatever the file's name says
    #[arg(short, long, ignore_case = true, value_parser = formats())]
    pub(super) format: Option<Format>,
}

#[derive(Args)]
pub(super) struct RowLimit {
    /// How many rows; 0 for all [default: 25, or all with --json]
    #[arg(short = 'n', long, value_name = "ROWS")]
    pub(super) limit: Option<usize>,
}

#[derive(Args)]
pub(super) struct ValueOption {
    /// Which of a profile's values to use, such as samples or alloc_objects
    #[arg(long = "value", value_name = "NAME")]
    pub(super) name: Option<String>,
}

#[derive(Args)]
pub(super) struct FramesOption {
    /// Show the frames of std and of dependencies too, which are otherwise folded
    #[arg(long = "all-frames")]
    pub(super) all: bool,
}

/// Whose samples are looked at, and of which time.
#[derive(Args)]
pub(super) struct Part {
    #[command(flatten)]
    pub(super) labels: LabelFilter,
    #[command(flatten)]
    pub(super) time: TimeRange,
}

/// Which part of a profile is looked at.
#[derive(Args)]
pub(super) struct Selection {
    #[command(flatten)]
    pub(super) part: Part,
    /// Keep only the stacks with a function or file that contains this text; may be repeated
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub(super) focus: Vec<String>,
    /// Take out the functions whose name or file contains this text, and charge their callers; may be repeated
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub(super) hide: Vec<String>,
    /// Tell the lines of a function apart
    #[arg(long)]
    pub(super) lines: bool,
}

#[derive(Args)]
pub(super) struct TopArguments {
    /// pprof or folded stacks, or - for stdin; several are merged
    #[arg(required = true, value_name = "FILE")]
    pub(super) files: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) rows: RowLimit,
    /// Sort by the total, which includes what a function calls
    #[arg(long)]
    pub(super) total: bool,
    /// A row for each value of this label, in place of each function; several with commas between them
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    pub(super) by: Vec<String>,
    #[command(flatten)]
    pub(super) value: ValueOption,
    #[command(flatten)]
    pub(super) selection: Selection,
    #[command(flatten)]
    pub(super) frames: FramesOption,
}

#[derive(Args)]
pub(super) struct FlamegraphArguments {
    /// pprof or folded stacks, or - for stdin
    #[arg(required = true, value_name = "FILE")]
    pub(super) files: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) output: OutputOptions,
    /// The graph's title [default: the files]
    #[arg(long)]
    pub(super) title: Option<String>,
    #[command(flatten)]
    pub(super) value: ValueOption,
    #[command(flatten)]
    pub(super) selection: Selection,
}

#[derive(Args)]
pub(super) struct DiffArguments {
    /// The earlier profile or snapshot
    pub(super) old: PathBuf,
    /// The later one
    pub(super) new: PathBuf,
    /// Where the differential flame graph of two profiles goes [default: diff.svg, or none with --json]
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,
    /// Scale the old profile to the new one's total, to compare shares
    #[arg(long)]
    pub(super) normalize: bool,
    #[command(flatten)]
    pub(super) part: Part,
    #[command(flatten)]
    pub(super) rows: RowLimit,
    #[command(flatten)]
    pub(super) value: ValueOption,
    #[command(flatten)]
    pub(super) frames: FramesOption,
}

#[derive(Args)]
#[command(mut_arg("path", |path| path.help("Write only this file, or to stdout for -. A profile's ends in .svg, .html, .pb.gz or .folded")))]
pub(super) struct SymbolizeArguments {
    /// A profile, a snapshot or a crash report, or - for stdin. It is left as it is
    pub(super) dump: PathBuf,
    #[command(flatten)]
    pub(super) debug: DebugOption,
    #[command(flatten)]
    pub(super) output: OutputOptions,
    #[command(flatten)]
    pub(super) frames: FramesOption,
}

fn modes(modes: &[Mode]) -> impl TypedValueParser<Value = Mode> + use<> {
    PossibleValuesParser::new(modes.iter().map(|mode| mode.name())).try_map(|name| name.parse::<Mode>())
}

fn formats() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::ALL.map(Format::name))
        .try_map(|name| parse::choice(&name, &Format::ALL, Format::name))
}
