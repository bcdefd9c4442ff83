//! A thread for each request, up to a limit for each kind of work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use super::SharedState;
use super::exchange::Exchange;
use super::reply::{Dialect, HttpResult, Refusal, ReplyBody};
use crate::model::{Budget, text};
use crate::sys::sync::Watched;
use crate::sys::{descriptors, process, thread};

/// How many requests of one kind may run at once. Slow work of one kind thus shuts out no other.
#[derive(Clone, Copy)]
pub(super) struct Quota {
    what: &'static str,
    limit: usize,
}

impl Quota {
    pub(super) const QUICK: Self = Self { what: "requests", limit: 16 };
    /// Each calls into the host or reads symbols.
    pub(super) const DUMP: Self = Self { what: "dumps", limit: 4 };
    /// Each samples for about ten seconds.
    #[cfg(target_os = "linux")]
    pub(super) const DIAGNOSIS: Self = Self { what: "diagnoses", limit: 2 };
    pub(super) const DOWNLOAD: Self = Self { what: "downloads", limit: 8 };
    /// Three scrapers that each ask for five profiles at once.
    pub(super) const SCRAPE: Self = Self { what: "scrapes", limit: 16 };
}

#[derive(Default)]
pub(super) struct Workers(Watched<Vec<(Quota, Arc<Exchange>)>>);

impl Workers {
    /// Ends every wait. The dumper admits nothing new by now.
    pub(super) fn interrupt(&self) {
        self.0.lock().iter().for_each(|(_, exchange)| exchange.interrupt());
    }

    pub(super) fn wait(&self, deadline: Instant) {
        drop(self.0.wait(Some(deadline), Vec::is_empty));
    }

    fn release(&self, exchange: &Arc<Exchange>) {
        self.0.update(|busy| busy.retain(|(_, other)| !Arc::ptr_eq(other, exchange)));
    }
}

impl SharedState {
    /// Has a thread answer `exchange` with what `work` returns, or refuses at once.
    pub(super) fn serve(
        self: Arc<Self>,
        (quota, dialect): (Quota, Dialect),
        exchange: &Arc<Exchange>,
        work: impl FnOnce(&Self, &Exchange) -> HttpResult + Send + 'static,
    ) -> HttpResult<()> {
        // Threads that come and go in a row take memory that the kernel frees only later.
        let room = Budget::of(process::memory_headroom()).admit_look();
        room.map_err(|error| Refusal::overloaded(error.to_string()))?;
        let mut busy = self.workers.0.lock();
        // Under the lock, so that a shutdown either is seen here or interrupts this request.
        self.core.check_running()?;
        if busy.iter().filter(|(other, _)| other.what == quota.what).count() >= quota.limit {
            let Quota { what, limit } = quota;
            return Err(Refusal::overloaded(format!(
                "{limit} {what} are under way, which is the limit; try again"
            )));
        }
        busy.push((quota, Arc::clone(exchange)));
        drop(busy);
        let (shared, own) = (Arc::clone(&self), Arc::clone(exchange));
        let answer = move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&shared, &own))).unwrap_or_else(|panic| {
                Err(Refusal::internal(format!("panicked: {}", text::panic_message(&*panic))))
            });
            let reply = outcome.unwrap_or_else(|refusal| refusal.into_reply(dialect));
            // The place is free before the client can ask again, unless there is a file to send.
            if let ReplyBody::Whole(_) = reply.0.body() {
                shared.workers.release(&own);
            }
            own.respond(reply);
            shared.workers.release(&own);
        };
        // Answering wakes the server's task, and a host's server has wakers that use the host's descriptors.
        let spawned = match descriptors::is_private() {
            true => thread::spawn("serve", answer),
            false => thread::spawn_beside_host("serve", answer),
        };
        spawned.map(drop).map_err(|error| {
            self.workers.release(exchange);
            Refusal::overloaded(format!("cannot start a thread: {error}"))
        })
    }
}
