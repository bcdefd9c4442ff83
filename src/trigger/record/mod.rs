//! Profiling a whole run for `sigdump record`.
//!
//! The samples are named here, slice by slice, and sent to the recorder, which adds them up. So
//! nothing grows with the length of the run, nothing goes to disk, and what was sent survives
//! whatever ends the process.

mod dying;

use std::io::{self, Write};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Stop;
use super::control::protocol::send;
use crate::config::control::Record;
use crate::dumper::Core;
use crate::error::{Context, Result};
use crate::format::{About, encode_pprof};
use crate::logger;
use crate::sample::{Recording, Samples};
use crate::stack::Resolver;
use crate::sys::fork::CloseOnFork;
use crate::sys::thread;

pub(crate) const VERSION: u32 = 1;
/// The most that an end without warning, such as `SIGKILL`, loses.
const SLICE: Duration = Duration::from_secs(1);
/// How soon the thread notices that the process is dying.
const STEP: Duration = Duration::from_millis(20);

/// What a process tells the recorder, one JSON value to a line.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    Hello {
        version: u32,
        secret: String,
        service: String,
        pid: u32,
    },
    /// Why there will be no samples.
    Failed(String),
    /// A bare pprof message of this many bytes follows the line. After the `last`, nothing is lost.
    Slice {
        bytes: u64,
        taken: u64,
        lost: u64,
        truncated: u64,
        last: bool,
    },
}

/// A path, or `@` and an abstract name.
pub(crate) fn socket_address(address: &str) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = address.strip_prefix('@') {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(address)
}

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
    let stream = socket_address(&record.address).and_then(|address| UnixStream::connect_addr(&address));
    let stream = CloseOnFork::new(stream.context(reaching)?);
    let (secret, service) = (record.secret.clone(), core.settings.service.clone());
    let hello = Message::Hello { version: VERSION, secret, service, pid: std::process::id() };
    // Sampling begins before `start` returns, but only our own thread may risk a `SIGPIPE`.
    let recording = Recording::start(record.mode, core.settings.sampling);
    let (core, watch) = (Arc::clone(core), dying::Watch::new());
    let worker = thread::spawn("record", move || {
        let sent = send(&*stream, &hello).and_then(|()| match recording {
            Ok(recording) => follow(&core, recording, &stream),
            Err(error) => send(&*stream, &Message::Failed(error.to_string())),
        });
        drop(watch);
        if let Err(error) = sent {
            logger::warn(format_args!("this process is no longer recorded: cannot {reaching}: {error}"));
        }
    });
    let worker = worker.context("start a thread")?;
    Ok(Box::new(move |deadline| {
        worker.join(Some(deadline));
        // An exit must not overtake the signal that is ending the process.
        while dying::is_dying() && Instant::now() < deadline {
            std::thread::sleep(STEP);
        }
    }))
}

fn follow(core: &Core, mut recording: Recording, stream: &UnixStream) -> io::Result<()> {
    let (mut resolver, mut due) = (Resolver::new(), Instant::now() + SLICE);
    while !core.stopping.wait(Instant::now() + STEP) && !dying::is_dying() {
        if dying::take_hint() || Instant::now() >= due {
            send_slice(recording.take(), false, &mut resolver, stream)?;
            due = Instant::now() + SLICE;
        }
    }
    let samples = recording.take();
    drop(recording);
    send_slice(samples, true, &mut resolver, stream)
}

fn send_slice(
    samples: Samples,
    last: bool,
    resolver: &mut Resolver,
    mut stream: &UnixStream,
) -> io::Result<()> {
    // Naming the frames is much of a short run, and is not what was asked about.
    let samples = samples.without_our_threads();
    let names = resolver.resolve(samples.frames());
    let (mut profile, counts) = samples.to_profile_with(names);
    // That one slice was idle, say, is not true of the run.
    profile.notes.retain(|note| samples.notes.contains(note) || names.notes.contains(note));
    let mut body = Vec::new();
    encode_pprof(&profile, &About::default(), &mut body)?;
    let (taken, lost, truncated) = (counts.taken, counts.lost, counts.truncated);
    send(stream, &Message::Slice { bytes: body.len() as u64, taken, lost, truncated, last })?;
    stream.write_all(&body)
}
