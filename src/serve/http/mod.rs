//! The HTTP routes and the built-in server.
//!
//! A server, ours or the host's, only checks a request and passes bytes. Every handler is plain
//! blocking code on a thread of ours, and an [`exchange`] joins the two.

mod access;
mod connection;
mod dumps;
mod exchange;
mod metrics;
mod page;
mod pprof;
mod reply;
mod route;
mod server;
mod service;
mod summaries;
mod timer;
mod totals;
mod workers;

use std::sync::Arc;

pub use exchange::HttpBody;
pub use service::HttpRoutes;

use crate::agent::triggers::Stop;
use crate::agent::{Core, logger};
use crate::model::error::Result;
use crate::sys::fork::PerProcess;
use crate::sys::sync::Lock;

/// The trigger of dumps that are asked for here.
const TRIGGER: &str = "http";

/// What all the routes of one dumper share, wherever they are mounted.
struct SharedState {
    core: Arc<Core>,
    workers: workers::Workers,
    totals: Arc<totals::ScrapeTotals>,
    summaries: summaries::Summaries,
}

static SHARED: PerProcess<Lock<Option<Arc<SharedState>>>> = PerProcess::new();

impl SharedState {
    fn of(core: &Arc<Core>) -> Result<Arc<Self>> {
        core.check_running()?;
        let shared = SHARED.get().lock().clone().filter(|shared| Arc::ptr_eq(&shared.core, core));
        shared.ok_or(crate::model::Error::NotRunning("it was shut down"))
    }
}

/// Without an address this starts no thread; routes can still be mounted.
pub(crate) fn start(core: &Arc<Core>) -> Result<Option<Stop>> {
    let totals = totals::ScrapeTotals::new(&core.settings, totals::IDLE);
    let shared = Arc::new(SharedState {
        core: Arc::clone(core),
        workers: workers::Workers::default(),
        totals,
        summaries: summaries::Summaries::default(),
    });
    *SHARED.get().lock() = Some(Arc::clone(&shared));
    // A port that is taken must not keep the service from starting.
    let server = core.settings.http.address.and_then(|address| {
        let failed = |error| logger::error(format_args!("{error}; the service goes on without that server"));
        server::start(core, address).map_err(failed).ok()
    });
    Ok(Some(Box::new(move |deadline| {
        *SHARED.get().lock() = None;
        shared.workers.interrupt();
        server.into_iter().for_each(|stop| stop(deadline));
        shared.totals.stop(deadline);
        shared.workers.wait(deadline);
    })))
}
