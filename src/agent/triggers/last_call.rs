//! How `SIGTERM` asks the watch for stalls to look once more, and how that watch is woken.

use std::time::{Duration, Instant};

use crate::sys::sync::{Latch, Watched};

/// How often the caller checks whether the process is exiting by itself.
const STEP: Duration = Duration::from_millis(20);
/// A look takes 2 s if something stands still, and 5 s if the watch has just begun another.
const TIMEOUT: Duration = Duration::from_secs(7);

#[derive(Default)]
pub(crate) struct LastCall(Watched<State>);

#[derive(Default)]
struct State {
    /// The trigger of the call that is to be answered.
    asked: Option<String>,
    is_watching: bool,
}

impl LastCall {
    /// Returns once the watch has looked, and has written a snapshot if something is stuck.
    pub(crate) fn ask(&self, trigger: &str, stopping: &Latch) {
        self.0.update(|state| state.asked = state.is_watching.then(|| trigger.to_owned()));
        let deadline = Instant::now() + TIMEOUT;
        let is_answered =
            |state: &State| state.asked.is_none() || !state.is_watching || Instant::now() > deadline;
        while !is_answered(&self.0.wait(Some(Instant::now() + STEP), is_answered)) && !stopping.is_set() {}
    }
}

#[cfg(native)]
impl LastCall {
    pub(super) fn set_watching(&self, is_watching: bool) {
        self.0.update(|state| state.is_watching = is_watching);
    }

    pub(super) fn asked(&self) -> Option<String> {
        self.0.lock().asked.clone()
    }

    pub(super) fn answer(&self) {
        self.0.update(|state| state.asked = None);
    }

    /// Returns early at a call, or when the watch is to end.
    pub(super) fn sleep_until(&self, deadline: Instant) {
        drop(self.0.wait(Some(deadline), |state| state.asked.is_some() || !state.is_watching));
    }
}
