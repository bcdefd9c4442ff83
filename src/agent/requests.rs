//! Requests that nobody waits for: from signals, rules and heartbeats.
//!
//! Each source is served by one thread at most, and one waiting request at most. So a burst coalesces, the
//! last request of a burst is always served, and a slow dump holds up no other source.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Core;
use crate::agent::logger;
use crate::agent::settings::Action;
use crate::sys::resident;
use crate::sys::sync::Lock;

/// The least time between two requests of one source, so that a flood cannot keep us busy.
const MIN_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct DumpRequest {
    /// What asked, for the log and the dump.
    pub(crate) trigger: String,
    pub(crate) actions: Vec<Action>,
    /// Someone sent a signal, and is looking for the answer.
    pub(crate) by_operator: bool,
}

/// For each source that is being served, the request that waits.
#[derive(Default)]
pub(super) struct Queues(Lock<HashMap<String, Option<DumpRequest>>>);

impl Core {
    pub(crate) fn submit(self: &Arc<Self>, source: &str, request: DumpRequest) {
        if self.queues.0.lock().insert(source.to_owned(), Some(request)).is_some() {
            return;
        }
        let (core, name) = (Arc::clone(self), source.to_owned());
        resident::spawn_on_worker_thread(move || core.serve(&name));
    }

    fn serve(self: &Arc<Self>, source: &str) {
        loop {
            let mut queues = self.queues.0.lock();
            let Some(request) = queues.get_mut(source).and_then(Option::take) else {
                queues.remove(source);
                return;
            };
            drop(queues);
            let began = Instant::now();
            if let Ok(_active) = self.admit() {
                // The panic hook has reported it, and the source must not stay blocked.
                drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.act(&request))));
            }
            self.stopping.wait(began + MIN_INTERVAL);
        }
    }

    /// Every failure is logged where it happens, and stops no later action.
    pub(super) fn act(self: &Arc<Self>, request: &DumpRequest) {
        logger::answering(request.by_operator, || self.run_actions(&request.trigger, &request.actions));
    }

    fn run_actions(self: &Arc<Self>, trigger: &str, actions: &[Action]) {
        let mut state_lines = None;
        for action in actions {
            match *action {
                Action::Snapshot => {
                    state_lines = self
                        .snapshot_here(trigger, self.settings.stacks)
                        .ok()
                        .map(|(_, sections)| sections.log_lines())
                }
                Action::Stall => drop(self.snapshot_here(trigger, true)),
                Action::Log => {
                    // The providers are not made to work twice for one request.
                    let lines = state_lines
                        .take()
                        .unwrap_or_else(|| self.providers.ask(None, self.settings.state).wait().log_lines());
                    lines.into_iter().for_each(logger::info);
                    logger::info(self.memory());
                }
                Action::Memory => logger::info(self.memory()),
                Action::Threads => {
                    let threads = super::logged(trigger, "thread dump", self.threads());
                    threads
                        .iter()
                        .flat_map(|threads| threads.describe(&self.settings.own, false))
                        .for_each(|block| logger::block(&block));
                }
                Action::Tasks => {
                    let footer = super::logged(trigger, "task dump", self.tasks(trigger));
                    let blocks =
                        footer.iter().flat_map(|footer| footer.describe_tasks(&self.settings.own, false));
                    blocks.for_each(|block| logger::block(&block));
                }
                Action::Profile { mode, duration } => {
                    drop(self.profile(
                        mode.unwrap_or(self.settings.mode),
                        duration.unwrap_or(self.settings.duration()),
                        trigger,
                    ));
                }
                Action::Recent => drop(self.recent(trigger)),
            }
        }
    }
}
