//! Requests that nobody waits for: from signals, rules and heartbeats.
//!
//! Each source is served by one thread at most, and one waiting request at most. So a burst coalesces, the
//! last request of a burst is always served, and a slow dump holds up no other source.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Core, WithoutDisk};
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

pub(super) fn submit(core: &Arc<Core>, source: &str, request: DumpRequest) {
    if core.queues.0.lock().insert(source.to_owned(), Some(request)).is_some() {
        return;
    }
    let (core, name) = (Arc::clone(core), source.to_owned());
    resident::spawn_on_worker_thread(move || serve(&core, &name));
}

fn serve(core: &Arc<Core>, source: &str) {
    loop {
        let mut queues = core.queues.0.lock();
        let Some(request) = queues.get_mut(source).and_then(Option::take) else {
            queues.remove(source);
            return;
        };
        drop(queues);
        let began = Instant::now();
        if let Ok(_active) = core.admit() {
            // The panic hook has reported it, and the source must not stay blocked.
            drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| core.act(&request))));
        }
        core.stopping.wait(began + MIN_INTERVAL);
    }
}

/// Every failure is logged where it happens, and stops no later action.
pub(super) fn run_actions(core: &Arc<Core>, DumpRequest { trigger, actions, .. }: &DumpRequest) {
    let (settings, observer, mut state_lines) = (&core.settings, core.observer(), None);
    let log_blocks = |blocks: Vec<Vec<String>>| blocks.iter().for_each(|block| logger::block(block));
    for action in actions {
        match *action {
            Action::Snapshot => {
                let taken = core.snapshots().take_here(trigger, settings.stacks);
                state_lines = taken.ok().map(|(_, sections)| sections.log_lines());
            }
            Action::Stall => drop(core.snapshots().take_here(trigger, true)),
            Action::SnapshotIfStuck => core.last_call.ask(trigger, &core.stopping),
            Action::Log => {
                // The providers are not made to work twice for one request.
                let ask = || core.providers.ask(None, settings.state).wait().log_lines();
                state_lines.take().unwrap_or_else(ask).into_iter().for_each(logger::info);
                logger::info(observer.memory());
            }
            Action::Memory => logger::info(observer.memory()),
            Action::Threads => {
                let threads = super::logged(trigger, "thread dump", observer.threads());
                threads.iter().for_each(|threads| log_blocks(threads.describe_threads(&settings.own, false)));
            }
            Action::Tasks => {
                let tasks = super::logged(trigger, "task dump", observer.tasks());
                tasks.iter().for_each(|tasks| log_blocks(tasks.describe_tasks(&settings.own, false)));
            }
            Action::Profile { mode, duration } => {
                let (mode, duration) =
                    (mode.unwrap_or(settings.mode), duration.unwrap_or(settings.duration()));
                drop(core.profiler().start(mode, duration, trigger, WithoutDisk::Log));
            }
            Action::Recent => drop(core.recent_past().write_on_worker_thread(trigger)),
        }
    }
}
