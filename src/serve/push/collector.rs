//! Closing a window at each interval, and turning it into requests.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use super::labels::plain_name;
use super::queue::{Upload, UploadQueue};
use super::request::RequestEncoder;
use super::split;
use crate::agent::logger;
use crate::agent::settings::Settings;
use crate::agent::{Core, Named, Namer, Pace, Session};

use crate::model::Capture;
use crate::model::Mode;
use crate::serve::exported_labels::ExportedLabels;

/// How many different notes are ever logged.
const MAX_NOTES: usize = 32;
const PACE: Pace = Pace::Continuous(u32::MAX);

pub(super) struct WindowCollector {
    /// A mode without a recording is tried again at each interval.
    recordings: Vec<(Mode, Option<Session>)>,

    interval: Duration,
    requests: RequestEncoder,
    labels: ExportedLabels,
    /// The notes that were logged, without their figures.
    noted: HashSet<String>,
}

impl WindowCollector {
    /// Begins the first window. `None` if this program can record in none of the modes.
    pub(super) fn start(settings: &Settings, requests: RequestEncoder) -> Option<Self> {
        let begin = |&mode: &Mode| {
            let refused = |error: &_| logger::warn(format_args!("pyroscope: {mode} is not pushed: {error}"));
            Session::check(mode).inspect_err(refused).ok()?;
            let recording = Session::start(settings, mode, PACE).inspect_err(|error| {
                logger::warn(format_args!(
                    "pyroscope: {mode} is not pushed for now: {error}; it is tried again at each interval"
                ));
            });
            Some((mode, recording.ok()))
        };
        let recordings: Vec<_> = settings.push.modes.iter().filter_map(begin).collect();
        (!recordings.is_empty()).then(|| Self {
            recordings,
            interval: settings.push.interval,
            requests,
            labels: ExportedLabels::new(&settings.export_labels, settings.push.thread_label, plain_name),
            noted: HashSet::new(),
        })
    }

    pub(super) fn modes(&self) -> String {
        Vec::from_iter(self.recordings.iter().map(|(mode, _)| mode.name())).join(", ")
    }

    /// Returns once shutdown has begun and the last window is queued.
    pub(super) fn run(mut self, core: &Core, queue: &UploadQueue) {
        let namer = Namer::resting();
        let mut due = Instant::now() + self.interval;
        loop {
            let is_last = core.stopping.wait(due);
            let now = Instant::now();
            // All are taken before any is named, so that the modes' windows are the same.
            let windows: Vec<Capture> = match is_last {
                true => self
                    .recordings
                    .drain(..)
                    .filter_map(|(_, session)| session)
                    .map(Session::finish)
                    .collect(),
                false => self
                    .recordings
                    .iter_mut()
                    .filter_map(|(_, session)| session.as_mut())
                    .map(Session::take)
                    .collect(),
            };
            self.start_missing(&core.settings);
            for capture in windows {
                let mode = capture.mode;
                if let Err(error) = self.enqueue(capture, &namer, queue) {
                    self.warn_once(&format!("a {mode} window cannot be encoded: {error}"));
                }
            }
            if is_last {
                return;
            }
            // After a pause, one long window has covered all that was missed.
            due = Some(due + self.interval).filter(|due| *due > now).unwrap_or(now + self.interval);
        }
    }

    fn start_missing(&mut self, settings: &Settings) {
        for (mode, recording) in self.recordings.iter_mut().filter(|(_, recording)| recording.is_none()) {
            *recording = Session::start(settings, *mode, PACE).ok();
            if recording.is_some() {
                logger::info(format_args!("pyroscope: {mode} is pushed from now on"));
            }
        }
    }

    fn enqueue(&mut self, capture: Capture, namer: &Namer, queue: &UploadQueue) -> io::Result<()> {
        let (mode, started) = (capture.mode, capture.started);
        let Named { profile, .. } = namer.profile(self.labels.bound(capture));
        // The notes travel as the profile's comments, but a reader of graphs does not see comments.
        profile
            .notes
            .iter()
            .filter(|note| !note.is_remark())
            .for_each(|note| self.warn_once(&note.to_string()));
        split::encode(mode, profile, &mut |pprof| {
            queue.add(Upload::new(self.requests.body(mode, pprof)?, started));
            Ok(())
        })
    }

    /// Lines that differ only in their figures count as one.
    fn warn_once(&mut self, line: &str) {
        if self.noted.len() < MAX_NOTES && self.noted.insert(line.replace(|c: char| !c.is_alphabetic(), "")) {
            logger::warn(format_args!("pyroscope: {line}"));
        }
    }
}
