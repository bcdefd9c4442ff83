//! Calling the host's state providers, any of which may block, fail or panic.
//!
//! Providers run side by side on threads of ours, which also serialize their values, since that
//! can block too. A thread that misses the deadline is left behind. Its provider is not called
//! again until that call returns, so each provider holds one thread at most.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{BufWriter, Write};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::pipeline::Pipeline;
use super::spool::{Disk, Progress, Spool};
use crate::model::{Budget, text};
use crate::probe::exit;
use crate::render::any_json;
use crate::sys::sync::{Gate, Lock, Watched};
use crate::sys::{descriptors, fork, thread};

/// Threads are added in steps of this many, for as long as providers are still to be called.
const THREADS_AT_A_TIME: usize = 8;
const STEP: Duration = Duration::from_millis(10);
/// A value that is being written gets another timeout for each of these that it has added.
const PROGRESS_BYTES: u64 = 1 << 20;
const MAX_EXTENSIONS: u32 = 15;
/// How much of a section the log shows.
const LOGGED_BYTES: usize = 4096;
const MEMORY_IS_SHORT: &str = "not called: memory is short; raise the limit";

thread_local! {
    static CALLS_PROVIDERS: Cell<bool> = const { Cell::new(false) };
}

/// Whether the caller is running inside a provider.
pub(crate) fn on_provider_thread() -> bool {
    CALLS_PROVIDERS.get()
}

type Call = Box<dyn FnMut(&mut Pipeline) -> Result<(), Failure> + Send>;

/// Why a provider has no section. The host's own words can quote its state, so they are as private as that.
enum Failure {
    Returned(String),
    Unserializable(String),
    Panicked(String),
    /// A failure that sigdump describes itself, such as a timeout.
    Other(String),
}

impl Failure {
    fn in_full(&self) -> String {
        match self {
            Self::Returned(why) | Self::Unserializable(why) | Self::Other(why) => why.clone(),
            Self::Panicked(message) => format!("panicked: {message}"),
        }
    }

    fn without_the_hosts_words(&self) -> &str {
        match self {
            Self::Returned(_) => "it returned an error, which the snapshot has",
            Self::Unserializable(_) => "it cannot be written as JSON; the snapshot says why",
            Self::Panicked(_) => "it panicked; the snapshot has the message",
            Self::Other(why) => why,
        }
    }
}

fn shortened(why: impl Display) -> String {
    text::shorten(&why.to_string(), LOGGED_BYTES).into_owned()
}

pub(crate) struct Provider {
    name: String,
    /// `None` only while the provider is dropped.
    call: Lock<Option<Call>>,
    gate: Gate,
    called_at: Lock<Option<Instant>>,
}

impl Provider {
    pub(crate) fn new<T: Serialize, E: Display>(
        name: String,
        mut provide: impl FnMut() -> Result<T, E> + Send + 'static,
    ) -> Self {
        let call = move |pipeline: &mut Pipeline| {
            let value =
                thread::run_host_code(&mut provide).map_err(|error| Failure::Returned(shortened(error)))?;
            let mut out = BufWriter::with_capacity(64 << 10, pipeline);
            any_json::write_json(&value, &mut out).map_err(|error| match error.is_io() {
                true => Failure::Other(shortened(error)),
                false => Failure::Unserializable(shortened(error)),
            })?;
            out.flush().map_err(|error| Failure::Other(shortened(error)))
        };
        Self {
            name,
            call: Lock::new(Some(Box::new(call))),
            gate: Gate::default(),
            called_at: Lock::default(),
        }
    }

    fn run(&self, spool: Spool, timeout: Duration, deadline: Instant) -> Result<Spool, Failure> {
        // Another snapshot may be calling it just now, and gets until its own deadline.
        let earlier = *self.called_at.lock();
        let Some(_pass) = self.gate.enter(earlier.map_or(deadline, |at| deadline.min(at + timeout))) else {
            let ago = text::duration(earlier.map_or(timeout, |at| at.elapsed()));
            return Err(Failure::Other(format!("timed out: still blocked in a call that began {ago} ago")));
        };
        *self.called_at.lock() = Some(Instant::now());
        let mut pipeline = Pipeline::new(spool);
        let call = || match self.call.lock().as_mut().filter(|_| !exit::is_under_way()) {
            Some(call) => thread::on_deep_stack(|| call(&mut pipeline)),
            None => Err(Failure::Other("not called: the process is exiting".to_owned())),
        };
        let outcome = fork::hold_off(|| catch_unwind(AssertUnwindSafe(call)));
        *self.called_at.lock() = None;
        let spool =
            pipeline.finish().ok_or_else(|| Failure::Other("writing the section failed".to_owned()))?;
        match outcome {
            Ok(Err(error)) if !spool.cut => Err(error),
            Ok(_) => Ok(spool),
            Err(panic) => Err(Failure::Panicked(shortened(text::panic_message(&*panic)))),
        }
    }
}

/// The closure's destructors are the host's code too.
impl Drop for Provider {
    fn drop(&mut self) {
        let call = ManuallyDrop::new(self.call.lock().take());
        let destroy = move || drop(ManuallyDrop::into_inner(call));
        if exit::is_under_way() {
            // What they need may have been destroyed.
        } else if descriptors::is_private() {
            // Without a thread, the closure is leaked.
            drop(thread::spawn_beside_host("state", destroy));
        } else {
            destroy();
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) timeout: Duration,
    pub(crate) bytes: u64,
}

/// The host's state providers, in the order in which they were added.
#[derive(Default)]
pub(crate) struct Providers(Lock<Vec<Arc<Provider>>>);

impl Providers {
    /// Takes the place of a provider of the same name.
    pub(crate) fn add(&self, provider: Provider) {
        let mut providers = self.0.lock();
        match providers.iter_mut().find(|known| known.name == provider.name) {
            Some(known) => {
                let old = std::mem::replace(known, Arc::new(provider));
                // The host's closure may do anything when it is dropped.
                drop((providers, old));
            }
            None => providers.push(Arc::new(provider)),
        }
    }

    pub(crate) fn remove(&self, name: &str) -> bool {
        let removed: Vec<_> = self.0.lock().extract_if(.., |provider| provider.name == name).collect();
        !removed.is_empty()
    }

    pub(crate) fn clear(&self) {
        let removed = std::mem::take(&mut *self.0.lock());
        drop(removed);
    }

    /// Begins to call them all. Without a disk, only the start of each section is kept.
    pub(crate) fn ask(&self, disk: Option<Arc<Disk>>, limits: Limits) -> Asked {
        let jobs: Vec<_> =
            self.0.lock().iter().map(|provider| (Arc::clone(provider), Arc::default())).collect();
        let answers =
            Watched::new(Answers { sections: jobs.iter().map(|_| None).collect(), missing: jobs.len() });
        let budget = if jobs.is_empty() { Budget::of(None) } else { crate::collect::budget() };
        let deadline = Instant::now() + limits.timeout;
        #[cfg(native)]
        if !jobs.is_empty() {
            crate::probe::crash::expect_a_wait(limits.timeout);
        }
        let (next, kept_bytes) = Default::default();
        let mut asked = Asked {
            round: Arc::new(Round { jobs, next, kept_bytes, budget, answers, disk, limits, deadline }),
            threads: 0,
            trouble: None,
        };
        asked.add_threads();
        asked
    }
}

/// One snapshot's calls.
struct Round {
    jobs: Vec<(Arc<Provider>, Arc<Progress>)>,
    next: AtomicUsize,
    /// What the finished sections hold in memory.
    kept_bytes: AtomicUsize,
    budget: Budget,
    answers: Watched<Answers>,
    disk: Option<Arc<Disk>>,
    limits: Limits,
    deadline: Instant,
}

struct Answers {
    sections: Vec<Option<Result<Spool, Failure>>>,
    missing: usize,
}

impl Round {
    fn work(&self) {
        CALLS_PROVIDERS.set(true);
        loop {
            let index = self.next.fetch_add(1, Relaxed);
            let Some((provider, progress)) = self.jobs.get(index) else { return };
            let spool =
                Spool::new(&provider.name, self.disk.clone(), self.limits.bytes, Arc::clone(progress));
            let section = if self.kept_bytes.load(Relaxed) < self.budget.sections() {
                provider.run(spool, self.limits.timeout, self.deadline)
            } else {
                Err(Failure::Other(MEMORY_IS_SHORT.to_owned()))
            };
            self.kept_bytes.fetch_add(section.as_ref().map_or(0, |spool| spool.head.capacity()), Relaxed);
            self.answers.update(|answers| {
                if let Some(place) = answers.sections.get_mut(index) {
                    *place = Some(section);
                    answers.missing -= 1;
                }
            });
        }
    }

    fn uncalled(&self) -> usize {
        self.jobs.len().saturating_sub(self.next.load(Relaxed))
    }

    fn is_done_by(&self, deadline: Instant) -> bool {
        self.answers.wait(Some(deadline), |answers| answers.missing == 0).missing == 0
    }
}

pub(crate) struct Asked {
    round: Arc<Round>,
    /// How many threads were started.
    threads: usize,
    /// Why no more threads could be started.
    trouble: Option<String>,
}

impl Asked {
    fn add_threads(&mut self) {
        for _ in 0..self.round.uncalled().min(THREADS_AT_A_TIME) {
            if self.threads >= self.round.budget.providers() {
                self.trouble = Some(MEMORY_IS_SHORT.to_owned());
                return;
            }
            let round = Arc::clone(&self.round);
            if let Err(error) = thread::spawn_beside_host("state", move || round.work()) {
                self.trouble = Some(format!("not called: cannot start a thread: {error}"));
                return;
            }
            self.threads += 1;
        }
    }

    pub(crate) fn wait(mut self) -> Sections {
        let round = Arc::clone(&self.round);
        let can_be_called = round.budget.providers() > 0;
        while can_be_called
            && round.uncalled() > 0
            && !round.is_done_by(Instant::now() + STEP)
            && Instant::now() < round.deadline
        {
            self.add_threads();
        }
        let written =
            || round.jobs.iter().map(|(_, progress)| progress.bytes.load(Relaxed)).collect::<Vec<u64>>();
        let (mut deadline, mut before) = (round.deadline, vec![0; round.jobs.len()]);
        for _ in 0..=MAX_EXTENSIONS {
            if !can_be_called || round.is_done_by(deadline) {
                break;
            }
            let (now, answers) = (written(), round.answers.lock());
            if !(0..now.len())
                .any(|job| answers.sections[job].is_none() && now[job] >= before[job] + PROGRESS_BYTES)
            {
                break;
            }
            (deadline, before) = (Instant::now() + round.limits.timeout, now);
        }
        let called = round.next.swap(round.jobs.len(), Relaxed);
        let answers = std::mem::take(&mut round.answers.lock().sections);
        let timed_out = format!("timed out after {}", text::duration(round.limits.timeout));
        let mut sections = Vec::new();
        for (index, ((provider, progress), answer)) in round.jobs.iter().zip(answers).enumerate() {
            progress.given_up.store(true, Relaxed);
            let why = self.trouble.as_ref().filter(|_| index >= called).unwrap_or(&timed_out);
            sections
                .push((provider.name.clone(), answer.unwrap_or_else(|| Err(Failure::Other(why.clone())))));
        }
        Sections(sections)
    }
}

/// Each provider's name, and its JSON or its error.
pub(crate) struct Sections(Vec<(String, Result<Spool, Failure>)>);

impl Sections {
    pub(super) fn whole(&self) -> impl Iterator<Item = (&str, &Spool)> {
        self.0.iter().filter_map(|(name, section)| Some((name.as_str(), section.as_ref().ok()?)))
    }

    fn failures(&self) -> impl Iterator<Item = (&str, &Failure)> {
        self.0.iter().filter_map(|(name, section)| Some((name.as_str(), section.as_ref().err()?)))
    }

    /// Why sections are missing, in words that are fit for a log.
    pub(crate) fn errors(&self) -> impl Iterator<Item = (&str, &str)> {
        self.failures().map(|(name, failure)| (name, failure.without_the_hosts_words()))
    }

    /// Each failed section with its error, including the provider's own message. This is only for the file.
    pub(super) fn errors_in_full(&self) -> impl Iterator<Item = (String, String)> {
        self.failures().map(|(name, failure)| (name.to_owned(), failure.in_full()))
    }

    /// A line for each section, of bounded length.
    pub(crate) fn log_lines(&self) -> Vec<String> {
        let line = |(name, section): &(String, Result<Spool, Failure>)| match section {
            Err(failure) => format!("state {name} failed: {}", failure.in_full()),
            Ok(spool) if spool.head.len() <= LOGGED_BYTES => {
                format!("state {name}: {}", String::from_utf8_lossy(&spool.head))
            }
            Ok(spool) => {
                let size = if spool.cut {
                    format!("over {}", text::bytes(spool.head.len() as u64))
                } else {
                    text::bytes(spool.length())
                };
                format!(
                    "state {name}: {}… (cut short; {size} in all)",
                    String::from_utf8_lossy(&spool.head[..LOGGED_BYTES])
                )
            }
        };
        self.0.iter().map(line).collect()
    }
}
