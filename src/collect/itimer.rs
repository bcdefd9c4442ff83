//! CPU samples by the `pprof` crate.
//!
//! That crate has one profiler for the process and no way to drain it. Whenever a recording starts or takes
//! its samples, what the profiler has counted since the last time goes to all recordings. It runs on while the
//! stacks are named, and is started afresh only when it must be, since the host's work meanwhile has no samples.
//! Its totals are wrong at high rates, so they are scaled to the process's CPU clock.
//! Its handler uses a pipe on the host's threads, so it is only ever called with the host's descriptors.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use pprof::{ProfilerGuard, ProfilerGuardBuilder};

use super::{Options, Sampler, heap_figures};
use crate::model::error::{Context, Error, Result};
use crate::model::note::SamplingNote;
use crate::model::{Capture, Event, EventKind, Labels, ThreadName, Weight};
use crate::model::{Frame, Mode, Symbol};
use crate::sys::descriptors::on_itimer_thread;
use crate::sys::fork::PerProcess;
use crate::sys::sync::Lock;
use crate::sys::{process, signal};

const TABLE_BUCKETS: u64 = 4096;
const ENTRIES_PER_BUCKET: u64 = 4;
/// The profiler is started afresh once it has this many stacks. A copy of each is kept, at 4 KiB.
const MOST_STACKS: usize = 256;

static PROFILER: PerProcess<Lock<Profiler>> = PerProcess::new();

#[derive(Default)]
struct Profiler {
    running: Option<Running>,
    recordings: HashMap<u64, (u32, Capture)>,
    last_id: u64,
}

struct Running {
    guard: ProfilerGuard<'static>,
    frequency: u32,
    /// The profiler's counts when it was last read, and the CPU clock at that time.
    counted: Option<pprof::UnresolvedReport>,
    clock: Duration,
}

pub(super) struct ItimerSampler {
    id: u64,
    mode: Mode,
    since: Instant,
    cpu_since: Duration,
}

/// The crate counts samples in a static table, which it never frees. See `collector.rs` of pprof 0.15.
fn table_bytes() -> u64 {
    // The type of an entry's key is private, and can only be inferred.
    fn key_bytes<Key>(_: fn(&pprof::UnresolvedReport) -> &HashMap<Key, isize>) -> usize {
        size_of::<Key>()
    }
    TABLE_BUCKETS * ENTRIES_PER_BUCKET * (key_bytes(|report| &report.data) + size_of::<isize>()) as u64
}

fn cpu_time() -> Duration {
    process::cpu_time().unwrap_or_default()
}

impl Profiler {
    /// Starts the profiler, unless it runs at the frequency that the recordings need.
    fn start(&mut self) -> Result<()> {
        let frequency = self.recordings.values().map(|(frequency, _)| *frequency).max();
        self.running.take_if(|running| Some(running.frequency) != frequency);
        let Some(frequency) = frequency.filter(|_| self.running.is_none()) else { return Ok(()) };
        let taken = |why: &dyn std::fmt::Display| {
            Error::Failed(format!(
                "the itimer mode cannot start ({why}); use the cpu mode, which leaves SIGPROF alone"
            ))
        };
        if signal::action(libc::SIGPROF)
            .is_ok_and(|action| ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction))
        {
            return Err(taken(&"another profiler in this process handles SIGPROF"));
        }
        let builder = ProfilerGuardBuilder::default().frequency(frequency as i32);
        // pprof's unwinder crashes on a thread that is itself unwinding. The longer list that the crate advises would
        // drop most samples.
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        let builder = builder.blocklist(&["libgcc", "libunwind"]);
        let guard = builder.build().map_err(|error| taken(&error))?;
        self.running = Some(Running { guard, frequency, counted: None, clock: cpu_time() });
        Ok(())
    }

    /// Hands the new samples to the recordings.
    fn share_samples(&mut self) {
        let Some(running) = &mut self.running else { return };
        let (report, now) = (running.guard.report().build_unresolved(), cpu_time());
        let used = now.saturating_sub(std::mem::replace(&mut running.clock, now));
        let report = match report {
            Ok(report) => report,
            Err(error) => {
                self.running = None;
                return self.note(SamplingNote::ItimerLostSamples { cause: error.to_string() });
            }
        };
        let before = running.counted.take().map(|counted| counted.data).unwrap_or_default();
        let counts = report.data.iter().map(|(stack, seen)| (stack, seen - before.get(stack).unwrap_or(&0)));
        let stacks = Vec::from_iter(counts.filter(|(_, seen)| *seen > 0));
        let is_afresh = report.data.len() > MOST_STACKS;
        if is_afresh {
            self.running = None;
            self.restart();
        }
        let each = used.as_nanos() as f64 / stacks.iter().map(|(_, seen)| seen).sum::<isize>().max(1) as f64;
        for (stack, seen) in stacks {
            let stack = pprof::Frames::from(stack.clone());
            let symbol = |symbol: &pprof::Symbol| Symbol {
                function: symbol.name(),
                file: symbol.filename.as_ref().map(|file| file.to_string_lossy().into_owned()),
                line: symbol.lineno,
            };
            let symbols: Vec<Symbol> = stack.frames.iter().flatten().map(symbol).collect();
            let in_handler =
                symbols.iter().rposition(|symbol| crate::layouts::pprof::TAKES_STACK.has_symbol(symbol));
            let cut = (stack.frames.len() >= pprof::MAX_DEPTH - 4).then_some(Frame::TRUNCATED);
            let symbols = &symbols[in_handler.map_or(0, |at| at + 1)..];
            let end = cut.or(symbols.is_empty().then_some(Frame::UNKNOWN));
            let name = ThreadName::new(stack.thread_name.as_bytes());
            let weight =
                Weight { seen: seen as u64, count: seen as f64, amount: (seen as f64 * each) as u64 };
            for (_, capture) in self.recordings.values_mut() {
                let frames = symbols.iter().map(|symbol| capture.frame_table.add_named(symbol.clone()));
                let event = Event::anonymous(
                    SystemTime::now(),
                    EventKind::Running,
                    frames.chain(end).collect(),
                    weight,
                );
                capture.add(&Event {
                    actor: super::actor(None, name),
                    labels: Labels::of_thread(name),
                    ..event
                });
            }
        }
        if let Some(running) = self.running.as_mut().filter(|_| !is_afresh) {
            running.counted = Some(report);
        }
    }

    fn restart(&mut self) {
        if let Err(error) = self.start() {
            self.note(SamplingNote::ItimerStopped { cause: error.to_string() });
        }
    }

    fn note(&mut self, note: SamplingNote) {
        self.recordings.values_mut().for_each(|(_, samples)| _ = samples.notes.insert(note.clone().into()));
    }
}

impl ItimerSampler {
    pub(super) fn start(mode: Mode, options: Options) -> Result<Self> {
        // The crate makes a new table before it frees the last, and parses the program's debug information.
        let program = std::fs::metadata(process::own("exe")).map_or(0, |file| file.len());
        super::budget().admit_itimer(2 * table_bytes() - heap_figures::kept_bytes() + program)?;
        let started =
            on_itimer_thread(|| Self::subscribe(mode, options)).context("start the itimer mode")??;
        heap_figures::keep_for_good(table_bytes(), TABLE_BUCKETS);
        Ok(started)
    }

    fn subscribe(mode: Mode, options: Options) -> Result<Self> {
        let mut profiler = PROFILER.get().lock();
        profiler.share_samples();
        profiler.last_id += 1;
        let id = profiler.last_id;
        let capture = Capture::new(mode, 1_000_000_000 / u64::from(options.frequency), SystemTime::now());
        profiler.recordings.insert(id, (options.frequency, capture));
        profiler.start().inspect_err(|_| drop(profiler.recordings.remove(&id)))?;
        // The first start is slow, and the recording is dated from its end.
        profiler.recordings.entry(id).and_modify(|(_, capture)| capture.started = SystemTime::now());
        Ok(Self { id, mode, since: Instant::now(), cpu_since: cpu_time() })
    }
}

impl Sampler for ItimerSampler {
    fn limit(&mut self, bytes: usize) {
        if let Some((_, capture)) = PROFILER.get().lock().recordings.get_mut(&self.id) {
            capture.max_bytes = bytes;
        }
    }

    fn take(&mut self) -> Capture {
        let mode = self.mode;
        on_itimer_thread(|| self.read_out()).unwrap_or_else(|_| Capture::new(mode, 1, SystemTime::now()))
    }
}

impl ItimerSampler {
    fn read_out(&mut self) -> Capture {
        let mut profiler = PROFILER.get().lock();
        let (now, time, cpu) = (Instant::now(), SystemTime::now(), cpu_time());
        profiler.share_samples();
        profiler.restart();
        let duration = now - std::mem::replace(&mut self.since, now);
        let recording = profiler.recordings.get_mut(&self.id);
        let mut samples = recording.map_or_else(
            || Capture::new(self.mode, 1, SystemTime::now()),
            |(_, samples)| samples.restart(duration, time),
        );
        samples.match_cpu_clock(cpu.saturating_sub(std::mem::replace(&mut self.cpu_since, cpu)));
        // Our own handler blocks SIGPROF, so one that falls due with it goes to another thread.
        #[cfg(native)]
        if super::native::has_cpu_timers() {
            samples.notes.insert(SamplingNote::ItimerBesideTimers.into());
        }
        samples
    }
}

impl Drop for ItimerSampler {
    fn drop(&mut self) {
        // This fails only after shutdown, and then the profiler is left running.
        drop(on_itimer_thread(|| {
            let mut profiler = PROFILER.get().lock();
            profiler.recordings.remove(&self.id);
            if profiler.recordings.is_empty() {
                profiler.running = None;
                // This cache is where the crate keeps all the debug information that it has parsed.
                backtrace::clear_symbol_cache();
                drop(profiler);
                // The crate has just replaced its table. A snapshot that follows at once would take the
                // freed one for memory that the host has leaked.
                #[cfg(native)]
                crate::sys::native::leftovers::give_back();
            }
        }));
    }
}
