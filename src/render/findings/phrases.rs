//! The phrases that findings share.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde_json::{Map, Value};

use crate::analyze::own::{short_file, short_name};
use crate::model::finding::{Behind, Doing, Lock, Party, Place, StoredPlace, Who};
use crate::model::stuck::Resource;
use crate::model::{Panic, Primitive, text};

/// `shop::charge at src/pay.rs:4`.
impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.symbol {
            Some(symbol) => f.write_str(&symbol.place()),
            None => f.write_str("a C or nameless function"),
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

/// `the std::sync::Mutex at 0x55d0`, `App.pool (deadpool, 8 of 8 in use)`.
impl Display for Lock {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Resource { kind, address, name, length, capacity, .. } = &self.resource;
        let figures = match (length.map(text::count), capacity.map(text::count)) {
            (_, Some(all)) if kind.is(Primitive::is_pool) => Some(format!("{all} of {all} in use")),
            (Some(length), Some(all)) => Some(format!("{length} queued, of at most {all}")),
            (length, _) => length.map(|length| format!("{length} queued")),
        };
        if let Some(name) = name {
            return write!(
                f,
                "{name} ({kind}{})",
                figures.map(|figures| format!(", {figures}")).unwrap_or_default()
            );
        }
        match address {
            Some(address) => write!(f, "the {} at {address}", self.noun())?,
            None if kind.is(Primitive::is_end) => write!(f, "the end of a {kind}")?,
            None if self.is_reply() => f.write_str("a reply")?,
            None => write!(f, "the {}", self.noun())?,
        }
        figures.iter().try_for_each(|figures| write!(f, " ({figures})"))
    }
}

/// `mailer panicked at src/mail.rs:9:5, 34s ago`.
impl Display for Panic {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.task, &self.thread) {
            (Some(task), _) => write!(f, "a task of {}", short_name(task))?,
            (_, thread) => write!(f, "the thread {}", thread.as_deref().unwrap_or("?"))?,
        }
        write!(f, " panicked at {}, {}", short_file(&self.location), self.ago())?;
        if self.count > 1 {
            write!(f, "; that line has panicked {} times", text::count(self.count))
        } else {
            Ok(())
        }
    }
}

impl Panic {
    pub(super) fn ago(&self) -> String {
        format!("{} ago", text::duration(Duration::from_secs(self.seconds_ago as u64)))
    }
}

/// `60 tasks wait in shop::order at src/api.rs:35 for App.pool (…), which 8 hold in shop::refund at src/api.rs:42`.
impl Display for Behind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (who, place) = (wait(self.count, self.first.noun()), &self.first.place);
        write!(f, "{who} in {place} for {}{}", self.lock, self.held_by())
    }
}

impl Behind {
    /// `, which 8 hold in shop::refund at src/api.rs:42`, or nothing if no holder is seen.
    pub(super) fn held_by(&self) -> String {
        let which = self.lock.which();
        match (self.holders, self.lock.has_known_holders) {
            (0, _) => String::new(),
            _ if self.lock.is_reply() || self.lock.resource.kind.is(Primitive::is_end) => {
                format!(" from {}", self.held_in)
            }
            (1, _) => format!(", {which} {} {}", self.held_in, self.lock.holds()),
            (count, true) => format!(", {which} {} hold in {}", text::count(count), self.held_in),
            (count, false) => format!(", {which} {} may hold in {}", text::count(count), self.held_in),
        }
    }
}

/// `1 task waits`, `3 threads wait`.
pub(super) fn wait(count: u64, noun: &str) -> String {
    format!("{} wait{}", text::counted(count, noun), if count == 1 { "s" } else { "" })
}

impl Lock {
    /// A channel without an address stands for the answers that come through it.
    pub(super) fn is_reply(&self) -> bool {
        let Resource { kind, address, .. } = &self.resource;
        kind.is(Primitive::is_reply)
            || kind.is(Primitive::is_queue) && address.is_none() && *kind != Primitive::BlockingChannel
    }

    fn noun(&self) -> String {
        match &self.resource.kind {
            kind if kind.is(Primitive::has_workers) => format!("pool of {kind}"),
            kind if kind.is(Primitive::is_queue) => format!("{kind} channel"),
            kind if kind == &Primitive::Deadpool || kind == &Primitive::Bb8 => format!("{kind} pool"),
            kind => kind.to_string(),
        }
    }

    /// `a tokio::sync::Mutex (App.ledger)`.
    pub(super) fn one(&self) -> String {
        let name = self.resource.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        if self.is_reply() { "a reply".to_owned() } else { format!("a {}{name}", self.noun()) }
    }

    /// What a holder has of it.
    pub(super) fn held_part(&self) -> String {
        match &self.resource.kind {
            kind if kind.is(Primitive::has_workers) => format!("a thread of the pool of {kind}"),
            kind if kind == &Primitive::Semaphore => format!("a permit of {}", self.one()),
            kind if kind.is(Primitive::is_pool) => format!("an object of {}", self.one()),
            _ if self.is_reply() => "the sender of a reply".to_owned(),
            kind if kind.is(Primitive::is_queue) => format!("the receiver of {}", self.one()),
            _ => self.one(),
        }
    }

    /// Begins a clause about its holder. What is held of a channel is its receiver.
    pub(super) fn which(&self) -> &'static str {
        if self.resource.kind.is(Primitive::is_queue) { "whose receiver" } else { "which" }
    }

    pub(super) fn holds(&self) -> &'static str {
        if self.has_known_holders { "holds" } else { "may hold" }
    }
}

impl Who {
    /// `worker (4121)`, or `task 41` for each task that has an id.
    pub(super) fn names(&self) -> Vec<String> {
        match self {
            Self::Thread { tid, name } => vec![format!("{} ({tid})", name.as_deref().unwrap_or("thread"))],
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
