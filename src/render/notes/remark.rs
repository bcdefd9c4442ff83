//! What one profile came to.

use std::fmt::{self, Display, Formatter};

use crate::model::note::Remark;
use crate::model::text::{bytes, duration};

impl Display for Remark {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Idle { cpu, duration: length } => write!(
                f,
                "the process was idle: it used {} of CPU in {}; the wall mode shows where it waits",
                duration(cpu),
                duration(length)
            ),
            Self::NoSamples { cpu } => {
                write!(f, "no samples arrived in {} of CPU time; do the threads block SIGURG?", duration(cpu))
            }
            Self::NoLockWait => {
                f.write_str("no thread was seen waiting for a lock; the tasks mode shows waits for async locks")
            }
            Self::NoTask => f.write_str("no task was seen"),
            Self::NoAwait => f.write_str("no task was seen to wait in the middle of its work; the tasks mode shows idle ones too"),
            Self::NothingKept => f.write_str("no memory was reached"),
            Self::TooShort => f.write_str("too short for a sample"),
            Self::NoAllocation { interval_bytes } => {
                write!(f, "no allocation was sampled; one is for every {}", bytes(interval_bytes))
            }
            Self::NothingRecorded { duration: length } => write!(
                f,
                "nothing was sampled in {}: the run was too short or idle for this mode",
                duration(length)
            ),
            Self::Unsampled { percent } => {
                write!(f, "{percent}% of the whole recording is [unsampled]: it was spent, but no sample shows where")
            }
            Self::SomeUnsampled => f.write_str("[unsampled] is time that was spent, but no sample shows where"),
            Self::SigdumpsWork { percent } => {
                write!(f, "{percent}% of the whole recording is sigdump's own work, on the threads called sigdump-…")
            }
            Self::Overflow { permille } => {
                let percent = f64::from(permille) / 10.0;
                write!(f, "{percent:.1}% of the whole recording is [overflow]: the table of stacks was full")
            }
            Self::WaitsWithoutSymbols => f.write_str(
                "without symbols a wait for a lock cannot be told from an idle one, so both are under \
                 [unknown wait: no symbols]; keep the symbols of the program or library shown there, as \
                 strip = \"debuginfo\" does, or if it has a build id, run `sigdump symbolize` on this profile",
            ),
            Self::WaitsOnUnknownFutex => f.write_str(
                "waits on a futex that is neither a known lock nor a known idle wait are under [unknown wait]",
            ),
        }
    }
}
