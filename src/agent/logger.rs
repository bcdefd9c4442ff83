//! Our log lines, on a thread of their own, so that a logger that blocks holds up no dump.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt::Display;
use std::panic::catch_unwind;
use std::time::{Instant, SystemTime};
use std::{io, mem};

use log::{Level, LevelFilter};

use crate::model::text;
use crate::probe::exit;
use crate::sys::fork::{self, PerProcess};
use crate::sys::sync::Watched;
use crate::sys::thread::{self, Worker};
use crate::sys::{self, descriptors};

/// Past this much waiting text, lines are counted and dropped.
const MAX_QUEUED_BYTES: usize = 2 << 20;

thread_local! {
    static IS_ANSWERING: Cell<bool> = const { Cell::new(false) };
}

struct LogLine {
    level: Level,
    text: String,
    /// The line answers an operator's signal, so it goes to stderr if the host's logger would not show it.
    is_answer: bool,
}

#[derive(Default)]
struct Queue {
    lines: VecDeque<LogLine>,
    bytes: usize,
    dropped: u64,
    /// A dumper runs, so the thread should stay.
    wanted: bool,
    /// The thread exists. One that is stuck in the logger outlives `stop`, and serves the next `start`.
    alive: bool,
    writing: bool,
    is_silent: bool,
    thread: Option<Worker<()>>,
}

static QUEUE: PerProcess<Watched<Queue>> = PerProcess::new();

/// Drops all lines from now on. The command says for itself what it has done.
#[cfg(outside)]
pub(crate) fn silence() {
    QUEUE.get().lock().is_silent = true;
}

pub(crate) fn info(line: impl Display) {
    enqueue(Level::Info, text::printable(&line.to_string()).into_owned());
}

pub(crate) fn warn(line: impl Display) {
    enqueue(Level::Warn, text::printable(&line.to_string()).into_owned());
}

pub(crate) fn error(line: impl Display) {
    enqueue(Level::Error, text::printable(&line.to_string()).into_owned());
}

/// Lines that belong together, as one record.
pub(crate) fn block(lines: &[String]) {
    enqueue_block(Level::Info, lines);
}

pub(crate) fn warning_block(lines: &[String]) {
    enqueue_block(Level::Warn, lines);
}

fn enqueue_block(level: Level, lines: &[String]) {
    let lines: Vec<_> = lines.iter().map(|line| text::printable(line)).collect();
    enqueue(level, lines.join("\n"));
}

/// Runs `work`. If `on`, what it logs is the answer to an operator, and must be seen.
pub(crate) fn answering<T>(on: bool, work: impl FnOnce() -> T) -> T {
    let before = IS_ANSWERING.replace(on);
    let result = work();
    IS_ANSWERING.set(before);
    result
}

/// `work`, to be run on another thread, as part of the answer that this thread is giving, if any.
pub(crate) fn handed_over<T, F: FnOnce() -> T>(work: F) -> impl FnOnce() -> T + use<T, F> {
    let on = IS_ANSWERING.get();
    move || answering(on, work)
}

pub(crate) fn start() -> io::Result<()> {
    let mut queue = QUEUE.get().lock();
    if !queue.alive {
        queue.thread = Some(thread::spawn_beside_host("log", serve)?);
        queue.alive = true;
    }
    queue.wanted = true;
    Ok(())
}

/// Waits until everything queued is written, or until `deadline`.
pub(crate) fn flush(deadline: Instant) {
    drop(QUEUE.get().wait(Some(deadline), |queue| queue.lines.is_empty() && !queue.writing));
}

/// Writes what is queued and ends the thread, waiting until `deadline` at most.
pub(crate) fn stop(deadline: Instant) {
    let thread = QUEUE.get().update(|queue| {
        queue.wanted = false;
        queue.thread.take()
    });
    thread.and_then(|thread| thread.join(Some(deadline)));
}

fn enqueue(level: Level, text: String) {
    let line = LogLine { level, text, is_answer: IS_ANSWERING.get() };
    let unqueued = QUEUE.get().update(|queue| {
        if !queue.alive {
            return Some(line).filter(|_| !queue.is_silent);
        }
        if queue.bytes + line.text.len() > MAX_QUEUED_BYTES {
            queue.dropped += 1;
        } else {
            queue.bytes += line.text.len();
            queue.lines.push_back(line);
        }
        None
    });
    if let Some(line) = unqueued.filter(|_| !descriptors::is_private()) {
        emit(&line);
    }
}

fn serve() {
    loop {
        let mut queue = QUEUE.get().wait(None, |queue| !queue.lines.is_empty() || !queue.wanted);
        let next = queue.lines.pop_front();
        queue.alive = next.is_some();
        queue.writing = next.is_some();
        queue.bytes -= next.as_ref().map_or(0, |line| line.text.len());
        let dropped = mem::take(&mut queue.dropped);
        drop(queue);
        if dropped > 0 {
            let text = format!("dropped {}: the logger is too slow", text::counted(dropped, "log line"));
            emit(&LogLine { level: Level::Warn, text, is_answer: false });
        }
        let Some(line) = next else {
            return QUEUE.get().update(|_| ());
        };
        emit(&line);
        QUEUE.get().update(|queue| queue.writing = false);
    }
}

fn emit(LogLine { level, text, is_answer }: &LogLine) {
    // `log` cannot be asked whether a logger is set. Its stand-in has no size and no level,
    // which tells it from a real logger that is turned off.
    let has_no_logger = log::max_level() == LevelFilter::Off && size_of_val(log::logger()) == 0;
    let to_stderr = if has_no_logger || exit::is_under_way() {
        // At exit, what the host's logger needs may have been destroyed.
        has_no_logger || *is_answer || *level <= log::max_level()
    } else {
        // A logger that panics has been reported by the panic hook; the next line gets a new try.
        let is_shown = fork::hold_off(|| {
            catch_unwind(|| {
                thread::run_host_code(|| log::log!(target: "sigdump", *level, "{text}"));
                log::log_enabled!(target: "sigdump", *level)
            })
        });
        *is_answer && is_shown.is_ok_and(|is_shown| !is_shown)
    };
    if to_stderr {
        sys::write_stderr(&format!("[{} {level:<5} sigdump] {text}\n", text::time(SystemTime::now())));
    }
}
