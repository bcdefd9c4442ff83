//! Profiling a whole run for `sigdump record`.
//!
//! The samples are named here, slice by slice, and sent to the recorder, which adds them up. So
//! nothing grows with the length of the run, nothing goes to disk, and what was sent survives
//! whatever ends the process.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::agent::settings::control::Record;
use crate::agent::triggers::Stop;
use crate::agent::{Core, logger};
use crate::agent::{Named, Namer, Pace, Session};
use crate::model::Capture;
use crate::model::error::{Context, Result};
use crate::probe::fatal_signals;
use crate::render::{About, encode_pprof};

use crate::sys::descriptors::Held;
use crate::sys::thread;
use crate::wire::control::send;
use crate::wire::record::{Message, VERSION, socket_address};

/// The most that an end without warning, such as `SIGKILL`, loses.
const SLICE: Duration = Duration::from_secs(1);
/// How soon the thread notices that the process is dying.
const STEP: Duration = Duration::from_millis(20);

/// The program runs whether or not it can be recorded.
pub(crate) fn start(core: &Arc<Core>) -> Result<Option<Stop>> {
    let started = core.settings.control.record.as_ref().map(|record| begin(core, record)).transpose();
    Ok(started
        .inspect_err(|error| logger::warn(format_args!("this process is not recorded: {error}")))
        .ok()
        .flatten())
}

fn begin(core: &Arc<Core>, record: &Record) -> Result<Stop> {
    let reaching = "reach `sigdump record` (SIGDUMP_RECORD)";
    let stream = Held::open_on_private_thread(|| UnixStream::connect_addr(&socket_address(&record.address)?))
        .context(reaching)?;
    let (secret, service) = (record.secret.clone(), core.settings.service.clone());
    let hello = Message::Hello { version: VERSION, secret, service, pid: std::process::id() };
    // Sampling begins before `start` returns, but only our own thread may risk a `SIGPIPE`.
    let session = Session::start(&core.settings, record.mode, Pace::OnDemand);
    let (core, held_back) = (Arc::clone(core), fatal_signals::HeldBack::new());
    let worker = thread::spawn("record", move || {
        let sent = stream.on_its_thread(|stream| {
            send(stream, &hello).and_then(|()| match session {
                Ok(session) => follow(&core, session, stream),
                Err(error) => send(stream, &Message::Failed(error.to_string())),
            })
        });
        drop(held_back);
        if let Err(error) = sent {
            logger::warn(format_args!("this process is no longer recorded: cannot {reaching}: {error}"));
        }
    });
    let worker = worker.context("start a thread")?;
    Ok(Box::new(move |deadline| {
        worker.join(Some(deadline));
        // An exit must not overtake the signal that is ending the process.
        while fatal_signals::has_arrived() && Instant::now() < deadline {
            std::thread::sleep(STEP);
        }
    }))
}

fn follow(core: &Core, mut session: Session, stream: &UnixStream) -> io::Result<()> {
    let (namer, mut due) = (Namer::default(), Instant::now() + SLICE);
    while !core.stopping.wait(Instant::now() + STEP) && !fatal_signals::has_arrived() {
        if fatal_signals::take_hint() || Instant::now() >= due {
            send_slice(session.take(), false, &namer, stream)?;
            due = Instant::now() + SLICE;
        }
    }
    send_slice(session.finish(), true, &namer, stream)
}

fn send_slice(capture: Capture, last: bool, namer: &Namer, mut stream: &UnixStream) -> io::Result<()> {
    // Naming the frames is much of a short run, and is not what was asked about.
    let Named { mut profile, counts } = namer.profile(capture.without_our_threads());
    // A remark about one slice, such as that it was idle, is not true of the whole run.
    profile.notes.retain(|note| !note.is_remark());
    let mut body = Vec::new();
    encode_pprof(&profile, &About::default(), &mut body)?;
    let (taken, lost, truncated) = (counts.taken, counts.lost, counts.truncated);
    send(stream, &Message::Slice { bytes: body.len() as u64, taken, lost, truncated, last })?;
    stream.write_all(&body)
}
