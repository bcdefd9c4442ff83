//! Handing each finished dump to the host's callback, which may be slow, block or panic.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use super::logger;
use crate::model::Dump;
use crate::probe::exit;
use crate::sys::sync::Watched;
use crate::sys::thread;

/// The most dumps that wait for the callback. With more, the history would have deleted the first of them anyway.
const MOST_WAITING: usize = 64;

type Callback = Box<dyn FnMut(&Dump) + Send>;

#[derive(Default)]
pub(crate) struct DumpListener(Watched<State>);

#[derive(Default)]
struct State {
    /// The host's callback. `None` while a thread has taken it to work through the waiting dumps.
    callback: Option<Callback>,
    is_lent: bool,
    waiting: VecDeque<Dump>,
    is_cleared: bool,
}

impl DumpListener {
    pub(crate) fn new(callback: Callback) -> Self {
        Self(Watched::new(State { callback: Some(callback), ..State::default() }))
    }

    /// Returns at once.
    pub(super) fn tell(self: &Arc<Self>, dump: &Dump) {
        let mut state = self.0.lock();
        if state.waiting.len() >= MOST_WAITING {
            return logger::warn(format_args!(
                "on_dump misses a dump, as it has not returned for the last {MOST_WAITING}"
            ));
        } else if state.is_lent || state.callback.is_some() {
            state.waiting.push_back(dump.clone());
        }
        if state.callback.is_some() && !std::mem::replace(&mut state.is_lent, true) {
            drop(state);
            let listener = Arc::clone(self);
            if let Err(error) = thread::spawn_beside_host("on-dump", move || listener.call_for_all()) {
                self.0.update(|state| state.is_lent = false);
                logger::warn(format_args!(
                    "on_dump is called only with the next dump: cannot start a thread: {error}"
                ));
            }
        }
    }

    fn call_for_all(&self) {
        let mut callback = self.0.lock().callback.take();
        let next = |callback: &mut Option<Callback>| {
            self.0.update(|state| {
                // At an exit, what the callback needs may have been destroyed.
                let dump = state.waiting.pop_front().filter(|_| !exit::is_under_way());
                if dump.is_none() {
                    (state.callback, state.is_lent) = (callback.take_if(|_| !state.is_cleared), false);
                }
                dump
            })
        };
        while let Some((dump, call)) = next(&mut callback).zip(callback.as_mut()) {
            let call = || thread::on_deep_stack(|| thread::run_host_code(|| call(&dump)));
            if catch_unwind(AssertUnwindSafe(call)).is_err() {
                logger::warn("on_dump has panicked; it is called again with the next dump");
            }
        }
    }

    /// Waits until the callback has had every dump.
    pub(crate) fn wait(&self, deadline: Instant) {
        drop(self.0.wait(Some(deadline), |state| !state.is_lent));
    }

    /// To be called on a thread of the host's, as the callback's destructors are its code too.
    pub(super) fn clear(&self) {
        let callback = self.0.update(|state| {
            state.is_cleared = true;
            state.callback.take()
        });
        drop(callback);
    }
}
