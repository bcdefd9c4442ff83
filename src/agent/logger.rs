//! Our log lines, on a thread of their own, so that a logger that blocks holds up no dump.

use std::collections::VecDeque;
use std::fmt::Display;
use std::panic::catch_unwind;
use std::time::{Instant, SystemTime};
use std::{io, mem};

use log::{Level, LevelFilter};

use crate::model::text;
use crate::sys;
use crate::sys::fork::PerProcess;
use crate::sys::sync::Watched;
use crate::sys::thread::Worker;

/// Past this much waiting text, lines are counted and dropped.
const MAX_QUEUED_BYTES: usize = 2 << 20;

#[derive(Default)]
struct Queue {
    lines: VecDeque<(Level, String)>,
    bytes: usize,
    dropped: u64,
    /// A dumper runs, so the thread should stay.
    wanted: bool,
    /// The thread exists. One that is stuck in the logger outlives `stop`, and serves the next `start`.
    alive: bool,
    writing: bool,
    thread: Option<Worker<()>>,
}

static QUEUE: PerProcess<Watched<Queue>> = PerProcess::new();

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
    let lines: Vec<_> = lines.iter().map(|line| text::printable(line)).collect();
    enqueue(Level::Info, lines.join("\n"));
}

pub(crate) fn start() -> io::Result<()> {
    let mut queue = QUEUE.get().lock();
    if !queue.alive {
        queue.thread = Some(sys::thread::spawn("log", serve)?);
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

fn enqueue(level: Level, line: String) {
    let unqueued = QUEUE.get().update(|queue| {
        if !queue.alive {
            return Some(line);
        }
        if queue.bytes + line.len() > MAX_QUEUED_BYTES {
            queue.dropped += 1;
        } else {
            queue.bytes += line.len();
            queue.lines.push_back((level, line));
        }
        None
    });
    if let Some(line) = unqueued {
        emit(level, &line);
    }
}

fn serve() {
    loop {
        let mut queue = QUEUE.get().wait(None, |queue| !queue.lines.is_empty() || !queue.wanted);
        let next = queue.lines.pop_front();
        queue.alive = next.is_some();
        queue.writing = next.is_some();
        queue.bytes -= next.as_ref().map_or(0, |(_, line)| line.len());
        let dropped = mem::take(&mut queue.dropped);
        drop(queue);
        if dropped > 0 {
            emit(
                Level::Warn,
                &format!("dropped {}: the logger is too slow", text::counted(dropped, "log line")),
            );
        }
        let Some((level, line)) = next else {
            return QUEUE.get().update(|_| ());
        };
        emit(level, &line);
        QUEUE.get().update(|queue| queue.writing = false);
    }
}

fn emit(level: Level, line: &str) {
    // `log` cannot be asked whether a logger is set. Its stand-in has no size and no level,
    // which tells it from a real logger that is turned off.
    if log::max_level() == LevelFilter::Off && size_of_val(log::logger()) == 0 {
        let now = text::time(SystemTime::now());
        sys::write_stderr(&format!("[{now} {level:<5} sigdump] {line}\n"));
    } else {
        // A logger that panics has been reported by the panic hook; the next line gets a new try.
        drop(catch_unwind(|| log::log!(target: "sigdump", level, "{line}")));
    }
}
