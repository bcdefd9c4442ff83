//! The thread that turns signals into requests. It sleeps until one arrives.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::Arc;

use super::Stop;
use crate::agent::settings::Settings;
use crate::agent::{Core, Request, logger};
use crate::collect;
use crate::model::error::{Context, Result};
use crate::probe::exit;
use crate::sys::signal::{self, Listener};
use crate::sys::thread;

fn bound(settings: &Settings) -> HashMap<c_int, Request> {
    let bound = settings.signals.iter().filter(|(_, actions)| !actions.is_empty());
    bound
        .map(|(number, actions)| {
            (*number, Request { trigger: signal::name(*number), actions: actions.clone() })
        })
        .collect()
}

/// From now on, the signals that have actions are never fatal.
pub(crate) fn catch(settings: &Settings) -> Result<()> {
    bound(settings).iter().try_for_each(|(number, request)| {
        signal::catch(*number).context(format_args!("catch {}", request.trigger))
    })
}

/// The thread also calls `on_exit`, once the process is exiting.
pub(crate) fn start(core: &Arc<Core>, on_exit: fn(&Arc<Core>)) -> Result<Stop> {
    let listener = Listener::new().context("make a socket for the signal handlers")?;
    let core = Arc::clone(core);
    let worker = thread::spawn("signal", move || {
        let bound = bound(&core.settings);
        signal::unblock(bound.keys().copied());
        let mut unreported: Vec<c_int> = bound.keys().copied().collect();
        while !core.stopping.is_set() {
            for number in unreported.extract_if(.., |number| signal::was_replaced(*number)) {
                logger::warn(format_args!(
                    "other code has installed a handler for {}, which makes no dump unless it calls the one before it; \
                     install that handler before starting sigdump, or use signal-hook",
                    signal::name(number)
                ));
            }
            match listener.wait(&bound) {
                Ok(requests) => {
                    requests.into_iter().for_each(|request| core.submit(&request.trigger, request.clone()))
                }
                Err(error) => {
                    logger::error(format_args!(
                        "signals are ignored from now on, as their socket failed: {error}"
                    ));
                    return exit::release();
                }
            }
            if exit::is_under_way() {
                return on_exit(&core);
            }
            collect::heap::refresh_if_asked();
        }
    });
    let worker = worker.context("start a thread")?;
    Ok(Box::new(move |deadline| {
        signal::wake();
        // At exit, it is that very thread that shuts down.
        if !exit::is_under_way() {
            worker.join(Some(deadline));
        }
    }))
}
