//! Starting the one dumper of a process, and ending it.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::agent::settings::{Action, Settings};
use crate::agent::triggers::heartbeat::Heartbeats;
use crate::agent::triggers::{self, Stop};
use crate::agent::{Core, logger};
use crate::collect;
use crate::model::error::{Context, Error, Result};
use crate::model::text;
use crate::probe::exit;
use crate::serve;
use crate::sys::fork::PerProcess;
use crate::sys::sync::{Gate, Lock};
use crate::sys::{descriptors::on_private_thread, pace, resident, signal, stderr, thread};

/// How long shutdown waits for dumps and threads, and then for the logger.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const LOG_TIMEOUT: Duration = Duration::from_secs(1);
/// The two timeouts at the process's end. They are shorter, as a supervisor may be waiting.
const EXIT_TIMEOUT: Duration = Duration::from_millis(1700);
const EXIT_LOG_TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Default)]
struct Process {
    /// Held through a start or a shutdown.
    changing: Gate,
    running: Lock<Option<(Arc<Core>, Vec<Stop>)>>,
}

static PROCESS: PerProcess<Process> = PerProcess::new();

fn longest_change() -> Instant {
    Instant::now() + SHUTDOWN_TIMEOUT + LOG_TIMEOUT
}

pub(super) fn start(core: &Arc<Core>, heartbeats: &Heartbeats, warnings: Vec<String>) -> Result<()> {
    let process = PROCESS.get();
    let _pass = process.changing.enter(longest_change()).ok_or(Error::AlreadyStarted)?;
    if process.running.lock().is_some() {
        return Err(Error::AlreadyStarted);
    }
    stderr::remember();
    #[cfg(native)]
    crate::sys::native::loader::stay_loaded();
    #[cfg(native)]
    if core.settings.enabled {
        refuse_under_dlopen()?;
    }
    triggers::signals::catch(&core.settings)?;
    collect::heap_figures::count_our_threads_apart();
    #[cfg(native)]
    crate::sys::native::loader::remember_start();
    pace::IS_ENDING.get_or_init(|| || exit::time_left().is_some());
    pace::hurry(false);
    let mut stops: Vec<Stop> = Vec::new();
    if core.settings.enabled {
        let heartbeats = heartbeats.clone();
        stops.push(Box::new(move |deadline| heartbeats.stop(deadline)));
        if let Err(error) = start_parts(core, warnings, &mut stops) {
            end(core, stops);
            return Err(error);
        }
    } else {
        // Even this line must not block or kill the host, so it is left out where there is no thread.
        if logger::start().is_ok() {
            logger::info("sigdump is turned off (SIGDUMP_ENABLED); its signals are ignored");
            logger::stop(Instant::now() + EXIT_LOG_TIMEOUT);
        }
    }
    *process.running.lock() = Some((Arc::clone(core), stops));
    Ok(())
}

/// Starting waits for new threads, and these cannot run until a `dlopen` on the calling thread has returned.
#[cfg(native)]
fn refuse_under_dlopen() -> Result<()> {
    if crate::sys::native::loader::own_library().is_some() && collect::locks::holds_loaders_lock() {
        let why = "sigdump cannot start in a constructor that dlopen runs, as no new thread can run until dlopen returns; \
                   start it from a function that is called afterwards, or from a new thread";
        return Err(Error::Unsupported(why.to_owned()));
    }
    Ok(())
}

fn start_parts(core: &Arc<Core>, warnings: Vec<String>, stops: &mut Vec<Stop>) -> Result<()> {
    logger::start().and_then(|()| resident::start()).context("start a thread")?;
    warnings.into_iter().for_each(logger::warn);
    if let Err(error) = on_private_thread(|| core.store.probe().and_then(|()| core.store.roll(None))) {
        logger::warn(format_args!("{error}; it is tried again at each dump"));
    }
    if let Err(error) = on_private_thread(|| collect::heap::start(core.settings.alloc_interval)) {
        logger::warn(format_args!("allocations are not sampled: {error}"));
    }
    stops.extend(triggers::watch::start(core)?);
    #[cfg(native)]
    stops.extend(triggers::stalls::start(core)?);
    let of_jvm = on_private_thread(|| pace::without_rest(triggers::jvm::signals));
    stops.push(triggers::signals::start(core, &of_jvm, wind_down));
    exit::hold(exit_patience(core) + EXIT_LOG_TIMEOUT);
    stops.extend(triggers::panic::start(core));
    // Before `record`, which would take `SIGABRT`.
    #[cfg(native)]
    stops.extend(crate::agent::crash::start(core));
    stops.extend(serve::control::start(core)?);
    stops.extend(serve::record::start(core)?);
    #[cfg(feature = "http")]
    stops.extend(serve::http::start(core)?);
    #[cfg(feature = "pyroscope")]
    stops.extend(serve::push::start(core)?);
    announce(&core.settings, &of_jvm);
    thread::ration(true);
    Ok(())
}

/// Tells an operator with only a shell all that they need.
fn announce(settings: &Settings, of_jvm: &[c_int]) {
    let pid = std::process::id();
    logger::info(format_args!(
        "{} (pid {pid}) writes dumps to {}",
        settings.service,
        settings.store.directory.display()
    ));
    for (number, actions) in settings.signals.iter().filter(|(_, actions)| !actions.is_empty()) {
        if of_jvm.contains(number) {
            let instead = match *number {
                libc::SIGUSR2 => "run `sigdump snapshot`, or start the service with _JAVA_SR_SIGNUM=40",
                _ => "bind its actions to another signal",
            };
            logger::warn(format_args!(
                "do not send {}: this program has or can load a JVM, which uses that signal and can die of it; {instead}",
                signal::name(*number)
            ));
            continue;
        }
        let effect = |action: &Action| match *action {
            Action::Snapshot | Action::Stall | Action::SnapshotIfStuck => "writes a snapshot".to_owned(),
            Action::Log => "logs the state and the memory figures".to_owned(),
            Action::Memory => "logs the memory figures".to_owned(),
            Action::Threads => "logs every thread's stack".to_owned(),
            Action::Tasks => "logs where every async task waits".to_owned(),
            Action::Recent => "writes a profile of the recent past".to_owned(),
            Action::Profile { mode, duration } => {
                let (mode, duration) =
                    (mode.unwrap_or(settings.mode), duration.unwrap_or(settings.duration()));
                match collect::check(mode) {
                    Err(error) => format!("would write a profile, but {error}"),
                    Ok(()) if mode.is_immediate() => format!("writes a {mode} profile"),
                    Ok(()) => format!("writes a {} {mode} profile", text::duration(duration)),
                }
            }
        };
        let effects: Vec<String> = actions.iter().map(effect).collect();
        logger::info(format_args!("kill -{} {pid} {}", signal::for_kill(*number), effects.join(", then ")));
    }
}

/// Ends `core`, if it is the running dumper.
pub(super) fn shutdown(core: &Arc<Core>) {
    let process = PROCESS.get();
    let _pass = process.changing.enter(longest_change());
    let running = process.running.lock().take_if(|(running, _)| Arc::ptr_eq(running, core));
    if let Some((core, stops)) = running {
        end(&core, stops);
    }
}

fn end(core: &Core, stops: Vec<Stop>) {
    let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
    stop_parts(core, stops, SHUTDOWN_TIMEOUT);
    core.settings.on_dump.wait(deadline);
    core.release();
    collect::heap::stop();
    resident::stop(deadline);
    thread::ration(false);
    logger::stop(Instant::now() + LOG_TIMEOUT);
    exit::release();
}

fn stop_parts(core: &Core, stops: Vec<Stop>, timeout: Duration) {
    let deadline = Instant::now() + timeout;
    pace::hurry(true);
    core.begin_shutdown();
    stops.into_iter().for_each(|stop| stop(deadline));
    if !core.wait_for_dumps(deadline) {
        logger::warn(format_args!("shutting down with a dump unfinished after {}", text::duration(timeout)));
    }
}

/// Under `sigdump record`, the profile is what the process was run for.
fn exit_patience(core: &Core) -> Duration {
    if core.settings.control.record.is_some() { SHUTDOWN_TIMEOUT } else { EXIT_TIMEOUT }
}

/// Saves what is unsaved, and frees nothing: the exiting thread may hold the allocator's lock.
fn wind_down(core: &Arc<Core>) {
    pace::hurry(true);
    core.begin_shutdown();
    if core.is_dumping() || core.settings.push.url.is_some() || core.settings.control.record.is_some() {
        let running = PROCESS.get().running.lock().as_mut().map(|(_, stops)| std::mem::take(stops));
        stop_parts(core, running.unwrap_or_default(), exit_patience(core));
    }
    logger::flush(Instant::now() + EXIT_LOG_TIMEOUT);
}
