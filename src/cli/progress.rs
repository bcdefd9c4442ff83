//! What the terminal shows while a profile samples, and ending it early by Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::source::Progress;
use super::{CommandResult, output, signals};
use crate::model::text;
use crate::wire::control::Profiling;

pub(super) struct TerminalProgress {
    /// The service and its pid.
    process: String,
    asked: Option<Duration>,
    /// The bar draws on stderr, and only if that is a terminal.
    bar: ProgressBar,
    began: Instant,
    length: Duration,
    is_interrupted: Arc<AtomicBool>,
    stopped: Option<Instant>,
}

impl TerminalProgress {
    pub(super) fn new(process: String, asked: Option<Duration>) -> CommandResult<Self> {
        let is_interrupted = Arc::new(AtomicBool::new(false));
        for signal in [libc::SIGINT, libc::SIGTERM].into_iter().filter(|signal| !signals::is_ignored(*signal))
        {
            signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
        }
        let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{wide_bar} {msg:9}")?);
        Ok(Self {
            process,
            asked,
            bar,
            began: Instant::now(),
            length: Duration::ZERO,
            is_interrupted,
            stopped: None,
        })
    }
}

impl Progress for TerminalProgress {
    fn started(&mut self, run: &Profiling) {
        (self.began, self.length) =
            (Instant::now(), Duration::from_millis((run.remaining_seconds * 1e3) as u64));
        if !self.length.is_zero() {
            let asked = text::duration(
                self.asked.unwrap_or(Duration::from_secs(run.remaining_seconds.ceil() as u64)),
            );
            output::say(format_args!(
                "{} profile of {} for {asked}; Ctrl-C ends it early",
                run.mode, self.process
            ));
        }
        self.bar.set_length(self.length.as_millis() as u64);
    }

    fn should_stop(&mut self) -> bool {
        let is_interrupted = self.is_interrupted.swap(false, SeqCst);
        // `timeout` sends its signal twice at once. A second signal that comes later is a person who wants out.
        if is_interrupted && self.stopped.get_or_insert_with(Instant::now).elapsed() > Duration::from_secs(1)
        {
            signals::die_of(libc::SIGINT);
        }
        let left = self.length.checked_sub(self.began.elapsed()).filter(|_| self.stopped.is_none());
        self.bar.set_position(self.began.elapsed().as_millis() as u64);
        self.bar
            .set_message(left.map_or("writing".to_owned(), |left| format!("{}s left", left.as_secs() + 1)));
        is_interrupted
    }
}

impl Drop for TerminalProgress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
