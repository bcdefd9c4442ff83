//! Closing a window at each interval, and turning it into requests.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use super::queue::{Queue, Upload};
use super::request::Requests;
use super::split;
use crate::agent::logger;
use crate::agent::settings::Settings;
use crate::collect;
use crate::collect::{Options, Recording};
use crate::model::Mode;
use crate::model::capture::Samples;
use crate::serve::thread_names::ThreadNames;
use crate::symbols::Resolver;
use crate::sys::sync::Latch;
use crate::sys::thread;

/// How many different notes are ever logged.
const MAX_NOTES: usize = 32;

pub(super) struct Collector {
    /// A mode without a recording is tried again at each interval.
    recordings: Vec<(Mode, Option<Recording>)>,
    options: Options,
    interval: Duration,
    requests: Requests,
    /// `None` where threads are not told apart.
    thread_names: Option<ThreadNames>,
    /// The notes that were logged, without their figures.
    noted: HashSet<String>,
}

impl Collector {
    /// Begins the first window. `None` if this program can record in none of the modes.
    pub(super) fn start(settings: &Settings, requests: Requests) -> Option<Self> {
        let options = Options { continuous: true, ..settings.sampling };
        let begin = |&mode: &Mode| {
            let refused = |error: &_| logger::warn(format_args!("pyroscope: {mode} is not pushed: {error}"));
            collect::check(mode).inspect_err(refused).ok()?;
            let recording = Recording::start(mode, options).inspect_err(|error| {
                logger::warn(format_args!(
                    "pyroscope: {mode} is not pushed for now: {error}; it is tried again at each interval"
                ));
            });
            Some((mode, recording.ok()))
        };
        let recordings: Vec<_> = settings.push.modes.iter().filter_map(begin).collect();
        (!recordings.is_empty()).then(|| Self {
            recordings,
            options,
            interval: settings.push.interval,
            requests,
            thread_names: settings.push.thread_label.then(ThreadNames::default),
            noted: HashSet::new(),
        })
    }

    pub(super) fn modes(&self) -> String {
        Vec::from_iter(self.recordings.iter().map(|(mode, _)| mode.name())).join(", ")
    }

    /// Returns once `stopping` is set and the last window is queued.
    pub(super) fn run(mut self, stopping: &Latch, queue: &Queue) {
        // It lives as long as the thread, so that each file's symbols are parsed once.
        let mut resolver = Resolver::new();
        let mut due = Instant::now() + self.interval;
        loop {
            let is_last = stopping.wait(due);
            let now = Instant::now();
            // All are taken before any is named, so that the modes' windows are the same.
            let running = self.recordings.iter_mut().filter_map(|(_, recording)| recording.as_mut());
            let windows: Vec<Samples> = running.map(Recording::take).collect();
            if is_last {
                self.recordings.clear();
            }
            self.start_missing();
            for samples in windows {
                if let Err(error) = self.enqueue(&samples, &mut resolver, queue) {
                    self.note(&format!("a {} window cannot be encoded: {error}", samples.mode));
                }
            }
            if is_last {
                return;
            }
            // Queued requests outlive the large buffers that they were made in, and split up their space.
            thread::give_memory_back();
            // After a pause, one long window has covered all that was missed.
            due = Some(due + self.interval).filter(|due| *due > now).unwrap_or(now + self.interval);
        }
    }

    fn start_missing(&mut self) {
        for (mode, recording) in self.recordings.iter_mut().filter(|(_, recording)| recording.is_none()) {
            *recording = Recording::start(*mode, self.options).ok();
            if recording.is_some() {
                logger::info(format_args!("pyroscope: {mode} is pushed from now on"));
            }
        }
    }

    fn enqueue(&mut self, samples: &Samples, resolver: &mut Resolver, queue: &Queue) -> io::Result<()> {
        let names = resolver.resolve(samples.frames());
        samples.notes.iter().chain(&names.notes).for_each(|note| self.note(note));
        let (mut profile, _) = samples.to_profile_with(names);
        for sample in &mut profile.samples {
            let named = self.thread_names.as_mut().zip(sample.thread.take());
            sample.thread = named.map(|(names, name)| names.admit(name));
        }
        split::encode(samples.mode, profile, &mut |pprof| {
            queue.add(Upload::new(self.requests.body(samples.mode, pprof)?, samples.started));
            Ok(())
        })
    }

    /// A profile's notes travel as its comments, but a reader of graphs does not see those.
    fn note(&mut self, note: &str) {
        if self.noted.len() < MAX_NOTES && self.noted.insert(note.replace(|c: char| !c.is_alphabetic(), "")) {
            logger::warn(format_args!("pyroscope: {note}"));
        }
    }
}
