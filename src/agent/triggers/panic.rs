//! A snapshot when a thread of the host panics, and no harm when a provider does.
//!
//! The hook runs before unwinding or aborting, so the panicking thread's stack is still whole.

use std::panic::{self, PanicHookInfo};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use super::Stop;
use super::limiter::Limiter;
use crate::agent::snapshot;
use crate::agent::{Core, logger};
use crate::model::{text, trigger};
use crate::sys::fork::PerProcess;
use crate::sys::sync::Lock;
use crate::sys::{descriptors, thread};

/// The panicking thread waits this long beyond the providers' timeout: it may hold their locks.
const TIMEOUT: Duration = Duration::from_secs(3);
const COOLDOWN: Duration = Duration::from_secs(60);
const PER_HOUR: usize = 3;

type Watching = Option<(Arc<Core>, Limiter)>;

static WATCHING: PerProcess<Lock<Watching>> = PerProcess::new();

/// Puts our hook in front of the host's. It is never taken out again, as the host may have put its
/// own on top.
fn install_hook() {
    static HOOK: Once = Once::new();
    // The hook cannot be changed during a panic.
    if std::thread::panicking() {
        return;
    }
    HOOK.call_once(|| {
        let hosts = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            #[cfg(native)]
            crate::agent::crash::note_panic(info);
            // The host's hook may end the process, and this panic is to cost only one section.
            if snapshot::on_provider_thread() && cfg!(panic = "unwind") {
                // The message can quote the state, and goes into the snapshot alone.
                return logger::warn(format_args!("a state provider panicked{}", place(info)));
            }
            // The host's hook would write to the wrong descriptors here.
            if descriptors::is_private() {
                return logger::error(format_args!(
                    "a bug in sigdump: it {}",
                    info.to_string().replace('\n', " ")
                ));
            }
            #[cfg(native)]
            crate::collect::panics::remember(info.location().map(ToString::to_string).unwrap_or_default());
            on_panic(info);
            thread::run_host_code(|| hosts(info));
        }));
    });
}

pub(crate) fn start(core: &Arc<Core>) -> Option<Stop> {
    install_hook();
    if !core.settings.on_panic {
        return None;
    }
    *WATCHING.get().lock() = Some((Arc::clone(core), Limiter::new(COOLDOWN, PER_HOUR)));
    Some(Box::new(|_| *WATCHING.get().lock() = None))
}

fn place(info: &PanicHookInfo<'_>) -> String {
    info.location().map(|location| format!(" at {location}")).unwrap_or_default()
}

fn on_panic(info: &PanicHookInfo<'_>) {
    // One of our own threads must not wait for a snapshot, since our threads are the ones that take it.
    if thread::current_is_ours() {
        return;
    }
    let now = Instant::now();
    let core = WATCHING
        .get()
        .lock()
        .as_mut()
        .and_then(|(core, limiter)| limiter.allows(now).then(|| Arc::clone(core)));
    let Some(core) = core else { return };
    let by = thread::current_id().map(|tid| format!(" in thread {tid}")).unwrap_or_default();
    let message = text::shorten(text::panic_message(info.payload()), 500);
    let trigger = trigger::of_panic(&format!("{by}{}", place(info)), &message);
    // A failure is logged, and the panic goes on either way.
    drop(core.snapshots().take_on_worker_thread(&trigger, Some(now + core.settings.state.timeout + TIMEOUT)));
    logger::flush(Instant::now() + Duration::from_millis(200));
}
