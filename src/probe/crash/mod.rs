//! Reporting a crash, and then dying as the process would have.
//!
//! | Step | File | Needs |
//! |---|---|---|
//! | Earlier handlers get the signal. Only one that nobody handles goes on | `handler` | |
//! | One thread becomes the *owner* of the crash | `ending` | |
//! | It halts the host's other threads, and takes every signal | `halting`, `last_runs` | |
//! | It writes the raw report, on a stack that was set aside | `fault`, `cause`, `raw`, `file` | No heap, no lock |
//! | It writes the report again, with the halted threads | `raw_threads` | No heap, no lock |
//! | It rings the doorbell and sleeps, while `agent::crash` adds names and the rest | Here, `progress` | A sound heap and free locks, so it has a deadline |
//! | It sends itself the same signal again, and returns to where it failed | `ending` | |
//!
//! Where the cgroup has no room for halting, the owner writes the first raw report and dies at once.
//!
//! Only the owner touches what was [`Prepared`]. [`disarm`] takes the pointer away first, and frees it
//! only if there is no owner then; an owner claims first, and reads the pointer afterwards.

mod buffer;
mod cause;
mod ending;
mod fault;
mod file;
mod halting;
mod handler;
pub(crate) mod last_runs;
pub(crate) mod panics;
mod progress;
mod raw;
mod raw_threads;
mod signal_facts;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::Duration;
use std::{io, ptr};

pub(crate) use ending::{kill_if_overdue, owner, time_left, wait_for_the_end};
pub(crate) use file::Destination;
pub(crate) use progress::expect_a_wait;
pub(crate) use raw::KnownParts;
pub(crate) use raw_threads::state_of;
#[cfg(outside)]
pub(crate) use signal_facts::SignalFacts;

use super::fatal_signals;
use crate::model::ThreadName;
use crate::model::crash::LoadedModule;
use crate::sys::cgroup::MemoryGauge;
use crate::sys::native::all_registers::AllRegisters;
use crate::sys::native::memory::Pages;
use crate::sys::{doorbell, halt, resident, write_stderr};
use fault::Fault;
use progress::Progress;
use raw::Written;

/// Untouched pages cost nothing.
const STACK_BYTES: usize = 256 << 10;

static PREPARED: AtomicPtr<Prepared> = AtomicPtr::new(ptr::null_mut());

/// What the owner and the thread that finishes the report tell each other.
static RAW: OnceLock<RawReport> = OnceLock::new();
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
static LINES: OnceLock<String> = OnceLock::new();
static IS_FINISHED: AtomicBool = AtomicBool::new(false);

struct Prepared {
    stack: Pages,
    text: Pages,
    /// For the table of halted threads.
    table: Option<Pages>,
    writer: raw::Writer,
    memory: MemoryGauge,
}

/// What the handler has written, or has tried to.
pub(crate) struct RawReport {
    pub(crate) json: &'static str,
    pub(crate) file_name: &'static str,
    pub(crate) is_written: bool,
    pub(crate) registers: AllRegisters,
    thread: ThreadName,
    /// The first line for stderr, if the failing thread is one of ours that has no stderr.
    pub(crate) unsaid: Option<&'static str>,
}

/// Makes ready for a crash.
pub(crate) fn arm(place: Destination, known: KnownParts, modules: Vec<LoadedModule>) -> io::Result<()> {
    let writer = raw::Writer::new(place, known, modules)?;
    let prepared = Prepared {
        stack: Pages::new(STACK_BYTES)?,
        text: writer.make_room()?,
        table: Some(halt::reserve()?),
        writer,
        memory: MemoryGauge::new(),
    };
    // What is there was made for the parent of a `fork`, and is left alone like all else of its.
    PREPARED.store(Box::into_raw(Box::new(prepared)), SeqCst);
    handler::install(&handler::SIGNALS);
    Ok(())
}

/// Has an `abort` halt the host and wait for `sigdump record`, whether or not crashes are reported.
pub(super) fn catch_abort() {
    handler::install(&[libc::SIGABRT]);
}

/// From now on a crash is not reported. The handlers stay, since the host's may be chained to them.
pub(crate) fn disarm() {
    let prepared = PREPARED.swap(ptr::null_mut(), SeqCst);
    if !prepared.is_null() && !ending::has_owner() {
        // SAFETY: it came from `Box::into_raw`, and an owner that comes from now on finds null.
        drop(unsafe { Box::from_raw(prepared) });
    }
}

/// The report that is to be finished, once.
pub(crate) fn take() -> Option<&'static RawReport> {
    RAW.get().filter(|_| time_left().is_some() && !IS_TAKEN.swap(true, SeqCst))
}

/// The name of the thread that reports the crash.
pub(crate) fn name_of_owner() -> Option<ThreadName> {
    RAW.get().map(|raw| raw.thread)
}

/// Has the failing thread write `lines` to stderr, so that one which blocks holds up nothing else.
pub(crate) fn say(lines: String) {
    drop(LINES.set(lines));
}

/// Lets the process die.
pub(crate) fn finish() {
    IS_FINISHED.store(true, SeqCst);
}

/// Reports the signal if it is fatal, and returns whether it is. Unless that `is_certain`, it is
/// only fatal inside `abort`. Runs in the signal handler, on the owner.
fn report(fault: &Fault, is_certain: bool) -> bool {
    // SAFETY: the pointer is null or from `Box::into_raw`. It is not freed while there is an owner,
    // and only the owner comes here.
    let Some(Prepared { stack, text, table, writer, memory }) = (unsafe { PREPARED.load(SeqCst).as_mut() })
    else {
        if is_certain && fatal_signals::has_unsent_samples() {
            begin_the_end(None);
            halt::send();
            wait_for_recording();
        }
        return is_certain;
    };
    stack.run_on(move || {
        // A walk reads the heap and the modules' files, so it too can fail or get stuck. It comes first only if it must.
        let mut is_in_abort = || {
            let stack = writer.walk(fault);
            writer.is_inside(&stack, libc::abort as *const ())
        };
        if !is_certain && !is_in_abort() {
            return false;
        }
        let halts = halting::has_room(memory);
        halt::allow(halts);
        begin_the_end(table.take());
        if halts {
            if fault.seems_sent_from_outside() && !is_in_abort() {
                last_runs::read();
            }
            halt::send();
        }

        let mut stack = writer.walk(fault);
        // Another handler, such as std's for a stack overflow, may have answered a fault with this signal.
        let first = handler::first_fault(fault, |function| writer.is_inside(&stack, function));
        if let Some(first) = first {
            stack = writer.walk(first);
        }
        let written = writer.write(first.unwrap_or(fault), fault.signal(), &stack, text.bytes_mut());
        if !halts {
            // The host's threads still run, so nothing more may hold up the end.
            wait_for_names(written, false);
            return true;
        }
        writer.add_threads(&written.report, &stack, halting::wait_for_all());
        wait_for_names(written, writer.is_in_its_process() && !resident::is_signal_thread());
        wait_for_recording();
        true
    })
}

/// From now on the process ends in time, and only by its fatal signal. Runs in the signal handler.
fn begin_the_end(table: Option<Pages>) {
    halt::begin(table);
    halting::take_all_signals();
    ending::start_clock();
}

/// Has our threads finish the report, if there are any that `can_finish`, and writes the lines for stderr.
/// Runs in the signal handler.
fn wait_for_names(Written { report, headline, plain_lines }: Written, can_finish: bool) {
    let is_asked = can_finish && RAW.set(report).is_ok();
    if is_asked {
        doorbell::ring();
    }
    write_stderr(headline);
    let (mut is_said, mut progress) = (false, Progress::default());
    while is_asked && time_left() != Some(Duration::ZERO) {
        let is_finished = IS_FINISHED.load(SeqCst);
        if let Some(lines) = LINES.get().filter(|_| !is_said) {
            write_stderr(lines);
            is_said = true;
        }
        if is_finished {
            break;
        } else if progress.has_stopped() {
            write_stderr(
                "sigdump: the report ends here: it waits for a lock that a halted thread may hold\n",
            );
            break;
        }
        ending::nap();
    }
    if !is_said {
        write_stderr(plain_lines);
    }
}

/// Lets `sigdump record` have its last samples. Runs in the signal handler.
fn wait_for_recording() {
    while fatal_signals::is_still_sending() && time_left() != Some(Duration::ZERO) {
        ending::nap();
    }
}
