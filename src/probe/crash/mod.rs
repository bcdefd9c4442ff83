//! Reporting a crash, and then dying as the process would have.
//!
//! | Step | File | Needs |
//! |---|---|---|
//! | Earlier handlers get the signal. Only one that nobody handles goes on | `handler` | |
//! | One thread becomes the *owner* of the crash. Others that fail sleep until the end | `ending` | |
//! | It writes the raw report, on a stack that was set aside | `fault`, `cause`, `raw`, `file` | No heap, no lock |
//! | It rings the doorbell and sleeps, while `agent::crash` adds names and the rest | Here | Luck, so it has a deadline |
//! | It sends itself the same signal again, and returns to where it failed | `ending` | |
//!
//! Only the owner touches what was [`Prepared`]. [`disarm`] takes the pointer away first, and frees it
//! only if there is no owner then; an owner claims first, and reads the pointer afterwards.

mod buffer;
mod cause;
mod ending;
mod fault;
mod file;
mod handler;
pub(crate) mod panics;
mod raw;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::Duration;
use std::{io, ptr};

pub(crate) use ending::{failures, time_left, wait_for_the_end};
pub(crate) use file::Destination;

use super::fatal_signals;
use crate::model::crash::LoadedModule;
use crate::sys::native::Registers;
use crate::sys::native::memory::Pages;
use crate::sys::{doorbell, resident, write_stderr};
use fault::Fault;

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
    writer: raw::Writer,
}

/// What the handler has written, or has tried to.
pub(crate) struct RawReport {
    pub(crate) json: &'static str,
    pub(crate) file_name: &'static str,
    pub(crate) is_written: bool,
    pub(crate) registers: Registers,
    /// The first line for stderr, if the failing thread is one of ours that has no stderr.
    pub(crate) unsaid: Option<&'static str>,
}

/// Makes ready for a crash. `head` and `tail` are the report's fields that are known already.
pub(crate) fn arm(
    place: Destination,
    head: String,
    tail: String,
    modules: Vec<LoadedModule>,
) -> io::Result<()> {
    let prepared =
        Prepared { stack: Pages::new(STACK_BYTES)?, writer: raw::Writer::new(place, head, tail, modules)? };
    // What is there was made for the parent of a `fork`, and is left alone like all else of its.
    PREPARED.store(Box::into_raw(Box::new(prepared)), SeqCst);
    handler::install();
    Ok(())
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
    let Some(Prepared { stack, writer }) = (unsafe { PREPARED.load(SeqCst).as_mut() }) else {
        if is_certain {
            ending::start_clock(fault.signal());
            wait_for_recording();
        }
        return is_certain;
    };
    stack.run_on(move || {
        // The walk reads the heap and the modules' files, so it too can fail or get stuck.
        if is_certain {
            ending::start_clock(fault.signal());
        }
        let mut stack = writer.walk(fault);
        if !is_certain {
            if !writer.is_inside(&stack, libc::abort as *const ()) {
                return false;
            }
            ending::start_clock(fault.signal());
        }
        // Another handler, such as std's for a stack overflow, may have answered a fault with this signal.
        let first = handler::first_fault(fault, |function| writer.is_inside(&stack, function));
        if let Some(first) = first {
            stack = writer.walk(first);
        }
        let can_finish = writer.is_in_its_process() && !resident::is_signal_thread();
        let (raw, headline, plain_lines) = writer.write(first.unwrap_or(fault), fault.signal(), &stack);
        let mut is_said = false;
        let is_asked = can_finish && RAW.set(raw).is_ok();
        if is_asked {
            doorbell::ring();
        }
        write_stderr(headline);
        while is_asked && time_left() != Some(Duration::ZERO) {
            let is_finished = IS_FINISHED.load(SeqCst);
            if let Some(lines) = LINES.get().filter(|_| !is_said) {
                write_stderr(lines);
                is_said = true;
            }
            if is_finished {
                break;
            }
            ending::nap();
        }
        if !is_said {
            write_stderr(plain_lines);
        }
        wait_for_recording();
        true
    })
}

/// Lets `sigdump record` have its last samples. Runs in the signal handler.
fn wait_for_recording() {
    while fatal_signals::is_still_sending() && time_left() != Some(Duration::ZERO) {
        ending::nap();
    }
}
