//! The phrases that findings share.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde_json::{Map, Value};

use crate::analyze::own::short_name;
use crate::model::finding::{Doing, Lock, Party, Place, StoredPlace, Who};
use crate::model::text;

/// `shop::charge at src/pay.rs:4`.
impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.symbol {
            Some(symbol) => f.write_str(&symbol.place()),
            None => f.write_str("a function without a name"),
        }
    }
}

impl Place {
    pub(super) fn with_caller(&self) -> String {
        self.caller.as_ref().map_or_else(|| self.to_string(), |caller| format!("{self} (called by {caller})"))
    }
}

/// `sleeps`, `awaits a socket`.
impl Display for Doing {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Runs => f.write_str("runs"),
            Self::Sleeps => f.write_str("sleeps"),
            Self::WaitsForLock(kind) => write!(f, "waits for a {kind}"),
            Self::WaitsForThread => f.write_str("waits for another thread"),
            Self::WaitsIn(call) => write!(f, "waits in {call}"),
            Self::WaitsInKernel => f.write_str("waits in the kernel"),
            Self::WaitsForWorker => f.write_str("waits for a free worker"),
            Self::Awaits(Some(kind)) => write!(f, "awaits a {}", short_name(kind.name())),
            Self::Awaits(None) => f.write_str("awaits"),
        }
    }
}

/// `the std::sync::Mutex at 0x55d0`.
impl Display for Lock {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "the {}", self.kind)?;
        self.address.iter().try_for_each(|address| write!(f, " at {address}"))
    }
}

impl Lock {
    pub(super) fn holds(&self) -> &'static str {
        if self.has_known_holders { "holds" } else { "may hold" }
    }
}

impl Who {
    /// `worker (4121)`, or `task 41` for each task that has an id.
    pub(super) fn names(&self) -> Vec<String> {
        match self {
            Self::Thread { tid, name } => vec![format!("{} ({tid})", name.as_deref().unwrap_or("?"))],
            Self::Tasks { ids, future, .. } if ids.is_empty() => vec![short_name(future)],
            Self::Tasks { ids, .. } => ids.iter().map(|id| format!("task {id}")).collect(),
        }
    }
}

impl Party {
    pub(super) fn name(&self) -> String {
        some_of(self.who.names(), self.count())
    }

    pub(super) fn noun(&self) -> &'static str {
        if self.is_thread() { "thread" } else { "task" }
    }
}

/// `a, b, c and 5 more`, of `total` in all.
pub(super) fn some_of(names: impl IntoIterator<Item = String>, total: u64) -> String {
    let names = Vec::from_iter(names.into_iter().take(3));
    match total.saturating_sub(names.len() as u64) {
        0 => names.join(", "),
        more => format!("{} and {} more", names.join(", "), text::count(more)),
    }
}

/// `lead` and then ` for 2.5s`, or nothing for a time that is unknown or too short to matter.
pub(super) fn lasting(lead: &str, time: Duration) -> String {
    match time.as_millis() {
        0 => String::new(),
        millis => format!("{lead} for {}", text::duration(Duration::from_millis(millis as u64))),
    }
}

pub(super) fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// For JSON: each place that has a name, with what happens there.
pub(super) fn places<'a>(all: impl IntoIterator<Item = (&'a str, &'a Place)>) -> Vec<StoredPlace> {
    all.into_iter().filter_map(|(role, place)| Some(StoredPlace::new(role, place.symbol.as_ref()?))).collect()
}

/// For JSON: each figure that was measured.
pub(super) fn figures(all: &[(&str, Value)]) -> Map<String, Value> {
    let measured = all.iter().filter(|(_, value)| !value.is_null());
    measured.map(|(name, value)| ((*name).to_owned(), value.clone())).collect()
}

/// To the millisecond. Zero stands for a time that is not known.
pub(super) fn seconds(time: Duration) -> Value {
    (!time.is_zero()).then(|| time.as_millis() as f64 / 1e3).into()
}
