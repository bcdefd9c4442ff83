//! How a recording fell short of what was asked.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use crate::model::Labels;
use crate::model::note::{EarlyEnd, SamplingNote};
use crate::model::text::{bytes, count, counted, duration};

const OTHER: &str = Labels::OTHER;

fn hertz(period: &Duration) -> f64 {
    period.as_secs_f64().recip()
}

impl Display for SamplingNote {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::EndedEarly { why, after, asked } => {
                let why = match why {
                    EarlyEnd::Stopped => "stopped early",
                    EarlyEnd::Shutdown => "cut short by shutdown",
                };
                write!(f, "{why} after {} of {}", duration(*after), duration(*asked))
            }
            Self::ProcessEnded { after } => write!(f, "the process exited or called exec after {}", duration(*after)),
            Self::Thinned => f.write_str("rare stacks were thinned out to bound memory; small shares are rough"),

            Self::LabelsTooFine => write!(f, "labels split the stacks too finely for the memory, so some are {OTHER}"),
            Self::LabelLimits { keys, max_keys, max_values, max_sets } => write!(
                f,
                "some values of {} are {OTHER}: a process keeps {max_keys} keys, {} values of each, and {} \
                 combinations",
                keys.join(" and "),
                count(*max_values as u64),
                count(*max_sets as u64)
            ),
            Self::TooManyExportedValues { key, limit } if key == Labels::THREAD => {
                write!(f, "past {limit} thread names, new ones are labelled {OTHER}")
            }
            Self::TooManyExportedValues { key, limit } => {
                write!(f, "past {limit} values of {key}, new ones are labelled {OTHER}")
            }
            Self::TooManyExportedCombinations { limit } => {
                write!(f, "past {limit} combinations of labels, new ones are labelled {OTHER}")
            }

            Self::RateLowered { asked, period } => write!(
                f,
                "the rate was lowered from {:.0} to {:.1} Hz to keep the cost near 1% of a core",
                hertz(asked),
                hertz(period)
            ),
            Self::PeriodicWorkUnsampled { no_events } => write!(
                f,
                "work in step with the kernel's tick is [unsampled], as its threads could not be signalled safely \
                 between ticks; perf events would place it, but {no_events}"
            ),
            Self::WokenBySignal => f.write_str("waiting threads were woken by a signal to be read (SIGDUMP_SIGNAL_WAITING)"),
            Self::NoHandler { cause } => write!(f, "the sampling signal's handler cannot be installed: {cause}"),
            Self::NewThreadsUnlisted { cause } => write!(f, "new threads cannot be listed: {cause}"),
            Self::ShortThreadsMissed => f.write_str("short-lived threads cannot be sampled, as they block SIGURG"),
            Self::NoTimer { cause } => write!(f, "some threads have no timer of their own ({cause})"),
            Self::LocksSinceFirstScrape { sampled, idle_limit } => write!(
                f,
                "locks have been sampled for {}: from the first scrape on, until none comes for {}; \
                 add ?seconds=30 to sample now",
                duration(*sampled),
                duration(*idle_limit)
            ),
            Self::ItimerLostSamples { cause } => write!(f, "the pprof crate lost its samples: {cause}"),
            Self::ItimerStopped { cause } | Self::RecordingFailed { cause } => f.write_str(cause),
            Self::ItimerBesideTimers => f.write_str(
                "a cpu or wall recording ran beside this one, so some samples are charged to idle threads; \
                 use the cpu mode",
            ),

            Self::LiveTableFull => f.write_str("the table of live blocks was full; raise SIGDUMP_ALLOC_INTERVAL"),
            Self::HeapNotShown { missing_bytes, live_bytes } => write!(
                f,
                "{} of the {} that are live are not shown: they were allocated before sigdump started, or on \
                 its own threads",
                bytes(*missing_bytes),
                bytes(*live_bytes)
            ),

            Self::KernelUnsampled => f.write_str(
                "time in the kernel is [unsampled], as an ordinary user's perf events do not see it; root's do",
            ),
            Self::ThreadsLeftOut { count } => write!(
                f,
                "{} had used the least CPU and were not sampled, for lack of descriptors",
                counted(*count, "thread")
            ),
            Self::Paused { no_events } => write!(
                f,
                "running threads were paused by ptrace for each sample, as there are no perf events: {no_events}"
            ),
            Self::NotPaused { cause } => write!(f, "some running threads could not be sampled: {cause}"),
            Self::RateMissed { asked, period } => write!(
                f,
                "the rate was {:.1} Hz in place of {:.0}, as the threads are many or the host is busy",
                hertz(period),
                hertz(asked)
            ),
            Self::NoThread { cause } => write!(f, "samples are missing: cannot start a thread: {cause}"),
            Self::ShortProcessesUnsampled { percent, period } => write!(
                f,
                "{percent}% of the whole recording is [unsampled]: a process or thread that uses under {period:.0?} of CPU \
                 gets no sample"
            ),
            Self::ProgramLeftOut { name, cause } => write!(f, "{name} was left out: {cause}"),
        }
    }
}
