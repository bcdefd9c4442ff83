//! Giving captures and threads their names, within the dump's memory budget and a time limit.

use std::collections::BTreeSet;
#[cfg(native)]
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::session::budget;
use crate::analyze;
use crate::collect::Subject;
use crate::model::note::{NamingNote, Reading, Unread, WhyUnread};
use crate::model::profile::Profile;
use crate::model::{Budget, Capture, Counts, Frame, FrameTable, Names};
use crate::probe::exit;
#[cfg(native)]
use crate::symbols::Resolver;
use crate::sys::fork::PerProcess;
use crate::sys::resident;
use crate::sys::sync::{Gate, Lock};

/// How long a profile waits for its symbols, and how long threads do.
const PROFILE_TIMEOUT: Duration = Duration::from_secs(60);
const THREADS_TIMEOUT: Duration = Duration::from_secs(10);

/// How often that wait checks whether the process is exiting, and a few steps are all that is left.
const STEP: Duration = Duration::from_millis(200);

/// A reading that has not run for this long waits for a disk, and not for a core.
#[cfg(native)]
const LONGEST_WITHOUT_A_CORE: Duration = Duration::from_secs(2);

/// One reading of symbols at a time: each takes most of a budget, and one that hangs on a dead
/// disk must not be joined by more.
static READING: PerProcess<Gate> = PerProcess::new();

/// Remembers the names that it has read, so keep one for as long as captures keep coming.
#[derive(Default)]
pub(crate) struct Namer {
    #[cfg(native)]
    resolver: Arc<Lock<Resolver>>,
    subject: Subject,
}

/// A capture with names.
pub(crate) struct Named {
    pub(crate) profile: Profile,
    pub(crate) counts: Counts,
}

impl Named {
    fn new(capture: Capture, names: &Names) -> Self {
        let (profile, counts) = analyze::to_profile(&capture, names);
        Self { profile, counts }
    }
}

impl Namer {
    pub(crate) fn of(subject: &Subject) -> Self {
        Self { subject: subject.clone(), ..Self::default() }
    }

    /// For captures that share one table of modules, so that each file is read once.
    #[cfg(outside)]
    pub(crate) fn profiles(&self, mut captures: Vec<Capture>) -> Vec<Named> {
        let (budget, table) =
            (budget(), captures.last().map(|last| last.frame_table.clone()).unwrap_or_default());
        captures.iter_mut().for_each(|capture| capture.thin(budget.rendered_stacks()));
        let names = self.read(&table, captures.iter().flat_map(Capture::frames), budget, PROFILE_TIMEOUT);
        captures.into_iter().map(|capture| Named::new(capture, &names)).collect()
    }

    /// For pushed windows. See [`Resolver::resting`].
    #[cfg(feature = "pyroscope")]
    pub(crate) fn resting() -> Self {
        Self {
            #[cfg(native)]
            resolver: Arc::new(Lock::new(Resolver::resting())),
            subject: Subject::This,
        }
    }

    /// See [`Resolver::hurried`].
    #[cfg(native)]
    pub(super) fn hurried() -> Self {
        let namer = Self::default();
        *namer.resolver.lock() = Resolver::hurried();
        namer
    }

    pub(crate) fn profile(&self, capture: Capture) -> Named {
        self.profile_and(capture, std::iter::empty()).0
    }

    /// As [`profile`](Self::profile), with names for `more` frames too, so that files are read once.
    pub(crate) fn profile_and(
        &self,
        mut capture: Capture,
        more: impl Iterator<Item = Frame>,
    ) -> (Named, Names) {
        let budget = budget();
        capture.thin(budget.rendered_stacks());
        self.name_all(capture, more, budget)
    }

    /// As [`profile`](Self::profile), for a sum of which no stack may ever be thinned away. Its
    /// own limit on memory has kept it small.
    #[cfg(feature = "http")]
    pub(crate) fn total(&self, capture: Capture) -> Named {
        self.name_all(capture, std::iter::empty(), budget()).0
    }

    fn name_all(
        &self,
        capture: Capture,
        more: impl Iterator<Item = Frame>,
        budget: Budget,
    ) -> (Named, Names) {
        let names = self.read(&capture.frame_table, capture.frames().chain(more), budget, PROFILE_TIMEOUT);
        (Named::new(capture, &names), names)
    }

    /// The names of threads' frames, or of any others that `table` explains.
    pub(crate) fn names(&self, table: &FrameTable, frames: impl Iterator<Item = Frame>) -> Names {
        self.read(table, frames, budget(), THREADS_TIMEOUT)
    }

    /// The function at each address, as the process is loaded now; `module+0x…` if it has no symbol.
    #[cfg(feature = "http")]
    pub(crate) fn functions_at(&self, addresses: &[u64]) -> Vec<Option<String>> {
        #[cfg(native)]
        {
            let target = self.subject.target();
            let code = target.code();
            let now = crate::target::Interval::new(&code, &code);
            let frames = || addresses.iter().map(|address| now.frame(*address));
            let names = self.names(&target.frame_table(), frames());
            frames()
                .map(|frame| names.module(frame).and(Some(names.symbols(frame).pop()?.function)))
                .collect()
        }
        #[cfg(not(native))]
        vec![None; addresses.len()]
    }

    /// Past `timeout` the frames are left as modules and offsets, with a note.
    #[cfg(native)]
    fn read(
        &self,
        table: &FrameTable,
        frames: impl Iterator<Item = Frame>,
        budget: Budget,
        timeout: Duration,
    ) -> Names {
        // Collecting would hold every repeat at once.
        let mut distinct = BTreeSet::new();
        frames.for_each(|frame| _ = distinct.insert(frame));
        if distinct.is_empty() {
            return Names::without_symbols(table);
        }
        let (resolver, own_table, target) =
            (Arc::clone(&self.resolver), table.clone(), self.subject.target());
        let resolved = read_files(Reading::Symbols, timeout, move || {
            resolver.lock().resolve(&*target, &own_table, &distinct, budget)
        });
        resolved.unwrap_or_else(|why| {
            let mut names = Names::without_symbols(table);
            names.notes.insert(NamingNote::Unread(why).into());
            names
        })
    }

    /// Only our own samplers make frames that are addresses.
    #[cfg(not(native))]
    fn read(&self, table: &FrameTable, _: impl Iterator<Item = Frame>, _: Budget, _: Duration) -> Names {
        Names::without_symbols(table)
    }
}

/// Runs a reading of the program's files on another thread, and gives up on it after `timeout`. That is made
/// longer by a CPU quota, and for a reading that goes on but gets little of a core.
#[cfg(native)]
pub(super) fn read_files<T: Send + 'static>(
    what: Reading,
    timeout: Duration,
    read: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Unread> {
    if what != Reading::Symbols && !budget().has_room_for_tasks() {
        return Err(Unread { what, why: WhyUnread::ShortOfMemory });
    }
    let latest = Instant::now() + timeout * crate::sys::time_limit::MOST_STRETCH;
    let timeout = crate::sys::descriptors::on_private_thread(|| crate::sys::pace::stretched(timeout));
    let mut deadline = Instant::now() + timeout;
    let too_slow = Unread { what, why: WhyUnread::TimedOut(timeout) };
    let (has_begun, reader) = std::sync::mpsc::channel();
    // A crash or an exit is held back for only a few seconds.
    let reading = resident::spawn_on_reader_thread(exit::time_left().is_some(), move || {
        let _pass = READING.get().enter(deadline).filter(|_| Instant::now() < deadline)?;
        _ = has_begun.send(ReaderClock::of_this_thread());
        Some(read())
    });
    let mut clock = None;
    loop {
        clock = clock.or_else(|| reader.try_recv().ok().flatten());
        if clock.as_mut().is_some_and(|clock| clock.goes_on_within(timeout)) {
            deadline = deadline.max(latest.min(Instant::now() + LONGEST_WITHOUT_A_CORE));
        }
        if reading.is_done_by(Instant::now() + STEP) {
            return reading.join(None).ok_or(Unread { what, why: WhyUnread::Failed })?.ok_or(too_slow);
        } else if Instant::now() >= deadline {
            return Err(too_slow);
        } else if exit::time_left().is_some_and(|left| left < 4 * STEP) {
            return Err(Unread { what, why: WhyUnread::Exited });
        }
    }
}

/// The CPU clock of the thread that does a reading.
#[cfg(native)]
struct ReaderClock {
    tid: crate::model::Tid,
    at_start: Duration,
    last_seen: Duration,
}

#[cfg(native)]
impl ReaderClock {
    fn of_this_thread() -> Option<Self> {
        let tid = crate::sys::thread::current_id()?;
        let at_start = crate::sys::native::task::cpu_time(tid)?;
        Some(Self { tid, at_start, last_seen: at_start })
    }

    /// Whether it has run since the last call, and has not yet had `limit` of CPU time.
    fn goes_on_within(&mut self, limit: Duration) -> bool {
        let now = crate::sys::native::task::cpu_time(self.tid).unwrap_or(self.last_seen);
        std::mem::replace(&mut self.last_seen, now) != now && now.saturating_sub(self.at_start) < limit
    }
}
