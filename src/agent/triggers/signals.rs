//! Turning signals into requests, on the signal thread.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Stop, jvm};
use crate::agent::settings::{Action, Settings};
use crate::agent::{Core, DumpRequest, logger};
use crate::collect;
use crate::model::error::{Context, Result};
use crate::probe::{dump_signals, exit};
use crate::sys::{resident, signal};

/// How long a signal that ends the process waits for its dump, beyond the length of a profile.
const LAST_DUMP_TIMEOUT: Duration = Duration::from_secs(5);

/// Writes what can still be saved of a process that is about to end.
pub(crate) type WindDown = fn(&Arc<Core>);

/// Whether only the rule `stalled` listens for the signal. It then takes nothing from the host's own handling of it.
fn is_for_stalls(number: c_int, settings: &Settings) -> bool {
    number == libc::SIGTERM && settings.stall_rule().is_some() && !settings.signals.contains_key(&number)
}

fn bound(settings: &Settings) -> BTreeMap<c_int, DumpRequest> {
    let for_stalls = (libc::SIGTERM, vec![Action::SnapshotIfStuck]);
    let for_stalls = is_for_stalls(libc::SIGTERM, settings).then_some((&for_stalls.0, &for_stalls.1));
    let bound = settings
        .signals
        .iter()
        .chain(for_stalls)
        .filter(|(number, actions)| !actions.is_empty() && !jvm::has_taken(**number));
    bound
        .map(|(number, actions)| {
            (
                *number,
                DumpRequest { trigger: signal::name(*number), actions: actions.clone(), by_operator: true },
            )
        })
        .collect()
}

/// From now on the signals that have actions are not fatal, unless they ask the process to end.
pub(crate) fn catch(settings: &Settings) -> Result<()> {
    bound(settings).iter().filter(|(number, _)| !is_for_stalls(**number, settings)).try_for_each(
        |(number, request)| dump_signals::catch(*number).context(format_args!("catch {}", request.trigger)),
    )
}

/// Nobody has asked for this signal to be taken, so that is done only once the host has had time to install its own
/// handler, and only if that handler then works as before. Returns whether the signal is caught.
#[cfg(native)]
pub(super) fn catch_for_stalls(settings: &Settings) -> bool {
    let number = libc::SIGTERM;
    !is_for_stalls(number, settings)
        || !jvm::has_taken(number)
            && dump_signals::can_be_shared(number)
            && dump_signals::catch(number).is_ok()
}

/// The signal thread also hears of the process's exit. A JVM that is created later is expected to
/// take the signals `of_jvm`, which are served until then.
pub(crate) fn start(core: &Arc<Core>, of_jvm: &[c_int], wind_down: WindDown) -> Stop {
    let (core, bound) = (Arc::clone(core), bound(&core.settings));
    let numbers = Vec::from_iter(bound.keys().copied());
    numbers.iter().for_each(|number| dump_signals::listen(*number, true));
    let mut unreported =
        Vec::from_iter(numbers.iter().copied().filter(|it| !is_for_stalls(*it, &core.settings)));
    resident::take_signals(unreported.clone());
    unreported.retain(|number| !of_jvm.contains(number));
    let mut is_exiting = false;
    resident::listen(Some(Box::new(move || {
        #[cfg(native)]
        crate::agent::crash::finish_if_asked(&core);
        for number in unreported.extract_if(.., |number| dump_signals::was_replaced(*number)) {
            logger::warn(format_args!(
                "other code has installed a handler for {}, which makes no dump unless it calls the one before it; \
                 install that handler before starting sigdump, or use signal-hook",
                signal::name(number)
            ));
        }
        for (&number, request) in bound.iter().filter(|(number, _)| dump_signals::take(**number)) {
            if dump_signals::is_ending() && dump_signals::ends_process(number) {
                dump_and_die(&core, number, request.clone(), wind_down);
            } else {
                core.submit(&request.trigger, request.clone());
            }
        }
        if exit::is_under_way() && !dump_signals::is_ending() && !std::mem::replace(&mut is_exiting, true) {
            let core = Arc::clone(&core);
            resident::spawn_on_worker_thread(move || (wind_down(&core), exit::release()));
        }
        collect::heap::refresh_if_asked();
    })));
    Box::new(move |_| {
        numbers.iter().for_each(|number| dump_signals::listen(*number, false));
        resident::listen(None);
    })
}

fn dump_and_die(core: &Arc<Core>, number: c_int, request: DumpRequest, wind_down: WindDown) {
    let (core, own) = (Arc::clone(core), Arc::clone(core));
    let starts_profile = request.actions.iter().any(|action| matches!(action, Action::Profile { .. }));
    let dump = resident::spawn_on_worker_thread(move || own.act(&request));
    resident::spawn_on_worker_thread(move || {
        dump.join(Some(Instant::now() + core.settings.state.timeout + LAST_DUMP_TIMEOUT));
        if let Some(run) = core.running_profile().filter(|_| starts_profile) {
            run.is_done_by(Some(Instant::now() + run.remaining() + LAST_DUMP_TIMEOUT));
        }
        core.settings.on_dump.wait(Instant::now() + LAST_DUMP_TIMEOUT);
        wind_down(&core);
        dump_signals::die_of(number);
    });
}

/// Whether other code has taken over a signal that has actions.
pub(crate) fn is_lost(number: c_int) -> bool {
    dump_signals::was_replaced(number)
}
