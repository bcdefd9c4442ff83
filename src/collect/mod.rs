//! The sources of raw stacks. Each serves any number of recordings at once.

pub(crate) mod descriptors;
#[cfg(native)]
pub(crate) mod failed_thread;
pub(crate) mod figures;
#[cfg(native)]
pub(crate) mod heap;
pub(crate) mod heap_figures;
#[cfg(feature = "itimer")]
mod itimer;
#[cfg(native)]
pub(crate) mod lock_types;
pub(crate) mod locks;
#[cfg(native)]
pub(crate) mod memory;
#[cfg(native)]
mod native;
#[cfg(native)]
pub(crate) mod panics;
#[cfg(native)]
pub(crate) mod peers;
#[cfg(native)]
mod references;
mod subject;
#[cfg(native)]
pub(crate) mod tasks;
pub(crate) mod threads;

#[cfg(native)]
pub(crate) use native::StillThreads;
#[cfg(outside)]
pub(crate) use native::{core_threads, outside};
pub(crate) use subject::Subject;

use crate::model::Capture;
use crate::model::Mode;
use crate::model::error::{Error, Result};
use crate::model::note::SamplingNote;
use crate::model::order::set_of;
use crate::model::{Actor, Labels, OwnCode, ThreadName, Tid};
use crate::probe::alloc;
use crate::probe::labels::sets::{MAX_KEYS, MAX_SETS, MAX_VALUES};
use crate::sys::thread;

/// How a recording samples.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    /// Samples a second. A sampler runs at the highest rate that any of its recordings asks for.
    pub(crate) frequency: u32,
    /// The recording runs for good, so new threads are looked for less often.
    pub(crate) continuous: bool,
    /// When each sample fell is kept, and long polls are watched for.
    pub(crate) keeps_time: bool,
    /// A process-wide timer may be added for threads too short-lived to get their own.
    pub(crate) process_timer: bool,
    /// Waiting threads that cannot be read may be woken by a signal.
    pub(crate) signal_waiting: bool,
}

/// One sampler's side of a recording.
trait Sampler: Send {
    fn take(&mut self) -> Capture;

    /// Says that the next capture is the last, so nothing is to be carried over from it.
    fn prepare_to_end(&mut self) {}

    /// Sets how much memory the stacks may take from now on.
    fn limit(&mut self, bytes: usize);
}

/// Samples from its start until it is dropped.
pub(crate) struct Recording(Box<dyn Sampler>, Subject);

impl Recording {
    pub(crate) fn start(subject: &Subject, mode: Mode, options: Options) -> Result<Self> {
        check_for(subject, mode)?;
        #[cfg(outside)]
        if let Subject::Other(other) = subject {
            return Ok(Self(Box::new(outside::Attached::start(other, mode, options)?), subject.clone()));
        }
        let sampler: Box<dyn Sampler> = match mode {
            #[cfg(native)]
            Mode::Cpu | Mode::Wall | Mode::Lock => Box::new(native::Subscription::start(mode, options)?),
            #[cfg(native)]
            Mode::Alloc | Mode::Heap => Box::new(heap::HeapSampler::start(mode, options.keeps_time)?),
            #[cfg(feature = "itimer")]
            _ => Box::new(itimer::ItimerSampler::start(mode, options)?),
            #[cfg(not(feature = "itimer"))]
            _ => return Err(no_itimer()),
        };
        Ok(Self(sampler, subject.clone()))
    }

    /// The mode `await`.
    pub(crate) fn of_awaits(subject: &Subject, own: &OwnCode, options: Options) -> Result<Self> {
        check_for(subject, Mode::Await).and_then(|()| subject.check_memory())?;
        #[cfg(native)]
        return tasks::AwaitSampler::start(subject.target(), own.clone(), options, budget())
            .map(|sampler| Self(Box::new(sampler), subject.clone()));
        #[cfg(not(native))]
        {
            let _ = (own, options);
            Err(unsupported("the await mode"))
        }
    }

    /// A recording whose captures each show one moment. `take` makes them.
    pub(crate) fn of_moments(subject: Subject, take: impl FnMut() -> Capture + Send + 'static) -> Self {
        struct Moments<F>(F);
        impl<F: FnMut() -> Capture + Send> Sampler for Moments<F> {
            fn take(&mut self) -> Capture {
                self.0()
            }

            fn limit(&mut self, _: usize) {}
        }
        Self(Box::new(Moments(take)), subject)
    }

    /// What was sampled since the start or the last call, with no gap between two calls.
    /// For `heap`, what is live now.
    pub(crate) fn take(&mut self) -> Capture {
        let mut capture = self.0.take();
        #[cfg(native)]
        {
            capture.frame_table.modules = self.1.target().frame_table().modules;
        }
        capture.notes.extend(note_of_other(&capture));
        capture
    }

    pub(crate) fn prepare_to_end(&mut self) {
        self.0.prepare_to_end();
    }

    pub(crate) fn limit(&mut self, bytes: usize) {
        self.0.limit(bytes);
    }
}

/// What a step of a dump may take just now. It reads files, so it belongs on a private thread.
pub(crate) fn budget() -> crate::model::Budget {
    crate::model::Budget::of(crate::sys::process::memory_headroom())
}

/// As [`check`], for any process.
pub(crate) fn check_for(subject: &Subject, mode: Mode) -> Result<()> {
    match mode {
        Mode::Tasks | Mode::Retained => check(mode),
        _ if subject.is_core() => subject.running_process().map(drop),
        Mode::Alloc | Mode::Heap | Mode::Itimer if !subject.is_this() => Err(Error::Unsupported(format!(
            "the {mode} mode needs the library in the process; from outside there are cpu, wall, lock, await, tasks and retained"
        ))),
        _ => check(mode),
    }
}

/// Whether this build, platform and program can record in `mode`.
pub(crate) fn check(mode: Mode) -> Result<()> {
    match mode {
        Mode::Cpu if cfg!(native) => Ok(()),
        Mode::Itimer if cfg!(all(native, target_env = "musl")) => Err(Error::Unsupported(
            "the itimer mode gets no stacks on musl, which has no unwind tables; use the mode cpu".to_owned(),
        )),
        Mode::Cpu | Mode::Itimer if cfg!(feature = "itimer") => Ok(()),
        Mode::Cpu | Mode::Itimer => Err(no_itimer()),
        _ if !cfg!(native) => Err(unsupported(&format!("the {mode} mode"))),
        Mode::Wall | Mode::Lock | Mode::Await | Mode::Tasks | Mode::Retained => Ok(()),
        Mode::Alloc | Mode::Heap if alloc::live_bytes().is_some() => Ok(()),
        Mode::Alloc | Mode::Heap => Err(Error::Unsupported(format!(
            "the {mode} mode needs sigdump's allocator; add this line to the program: \
             #[global_allocator] static ALLOC: sigdump::Allocator = sigdump::Allocator::system();"
        ))),
    }
}

/// Says which keys have met the limits on labels.
fn note_of_other(capture: &Capture) -> Option<crate::model::Note> {
    let labels = capture.labels().iter().flat_map(Labels::iter);
    let others = labels.filter(|label| *label.value == *Labels::OTHER && *label.key != *Labels::THREAD);
    let keys = set_of(others.map(|label| &*label.key));
    (!keys.is_empty()).then(|| {
        let keys = keys.into_iter().map(str::to_owned).collect();
        SamplingNote::LabelLimits { keys, max_keys: MAX_KEYS, max_values: MAX_VALUES, max_sets: MAX_SETS }
            .into()
    })
}

/// A thread of this process, known by its name too, as it may be gone by now.
fn actor(tid: Option<Tid>, name: ThreadName) -> Actor {
    if name.bytes().is_some_and(thread::is_our_name) {
        Actor::Sigdump
    } else {
        tid.map_or(Actor::Unknown, Actor::Thread)
    }
}

fn no_itimer() -> Error {
    Error::Unsupported("this mode needs sigdump's feature `itimer`, which is off in this build".to_owned())
}

fn unsupported(what: &str) -> Error {
    Error::Unsupported(format!("{what} is unsupported on this platform; it needs Linux on x86-64 or aarch64"))
}

/// Without our unwinder, allocations are only counted.
#[cfg(not(native))]
pub(crate) mod heap {
    pub(crate) fn start(_: u64) -> std::io::Result<()> {
        Ok(())
    }

    pub(crate) fn stop() {}

    pub(crate) fn refresh_if_asked() {}
}
