//! Asking a service for all that a diagnosis needs.
//!
//! None of it is stored. So it works on a full disk and beside another profile, and does not push
//! earlier dumps out of the history.

use std::thread;
use std::time::{Duration, Instant};

use crate::analyze::diagnosis::{Moment, Observation};
use crate::cli::client::GreetedService;
use crate::cli::files::LoadedProfile;
use crate::cli::{CommandResult, Failure, output};
use crate::model::Mode;
use crate::model::note::{Missing, Note};
use crate::model::profile::Profile;
use crate::model::snapshot::MemoryFigures;
use crate::render::read;
use crate::wire::control::{Reply, Request};

/// With the moments before and after, and the reading of symbols, this makes about ten seconds.
const SAMPLING: Duration = Duration::from_secs(7);
/// When memory is read, as shares of that: after the samplers have started, and before they end.
const READINGS: [f64; 3] = [0.15, 0.55, 0.95];

pub(super) fn service(name: &str) -> CommandResult<Observation> {
    let GreetedService { hello, connection } = GreetedService::connect(name)?;
    // Each request has a connection of its own, and a name could pass to another process meanwhile.
    let pid = &connection.process.pid.to_string();
    drop(connection);
    output::say(format_args!("watching {} (pid {pid}) for about ten seconds", hello.service));
    let mut notes = Vec::new();
    let began = Instant::now();
    let first = moment(pid, &mut notes)?;
    let (cpu, wall, memory) = thread::scope(|scope| {
        let sampling = [Mode::Cpu, Mode::Wall].map(|mode| scope.spawn(move || sample(pid, mode)));
        let memory = read_memory(pid, began);
        let [cpu, wall] =
            sampling.map(|thread| thread.join().unwrap_or_else(|_| Err("reading it failed".into())));
        (cpu, wall, memory)
    });
    let cpu = or_note(cpu, no_profile(Mode::Cpu), &mut notes);
    let wall = or_note(wall, no_profile(Mode::Wall), &mut notes);
    let span = began.elapsed();
    // A service that has just died leaves what was seen of it before.
    let last = or_note(moment(pid, &mut Vec::new()), |cause| Missing::SecondLook { cause }, &mut notes);
    Ok(Observation { first, last, span, cpu, wall, memory, notes })
}

fn no_profile(mode: Mode) -> impl FnOnce(String) -> Missing {
    move |cause| Missing::Profile { mode: mode.to_string(), cause }
}

fn or_note<T>(
    outcome: CommandResult<T>,
    loss: impl FnOnce(String) -> Missing,
    notes: &mut Vec<Note>,
) -> Option<T> {
    if let Err(Failure::Because(cause)) = &outcome {
        notes.push(loss(cause.clone()).into());
    }
    outcome.ok()
}

fn moment(pid: &str, notes: &mut Vec<Note>) -> CommandResult<Moment> {
    let mut connection = GreetedService::connect(pid)?.connection;
    let Reply::Look(look) = connection.ask(&Request::Look {})? else { return connection.unexpected() };
    let (header, footer) = *look;
    let heap = header.memory.heap.is_some().then(|| sample(pid, Mode::Heap));
    let heap = heap.and_then(|heap| or_note(heap, no_profile(Mode::Heap), notes));
    Ok(Moment { header, footer, heap })
}

fn sample(pid: &str, mode: Mode) -> CommandResult<Profile> {
    let mut connection = GreetedService::connect(pid)?.connection;
    let request = Request::Sample { mode: mode.to_string(), seconds: SAMPLING.as_secs_f64() };
    let Reply::File { bytes } = connection.ask(&request)? else { return connection.unexpected() };
    let mut file = Vec::new();
    connection.copy(bytes, &mut file)?;
    let content = read::read(&*file, read::MAX_BYTES).map_err(|why| format!("the profile {why}"))?;
    Ok(LoadedProfile::new(content, "the profile".as_ref(), None)?.profile)
}

/// A reading that fails is left out. The other requests then fail too, and say why.
fn read_memory(pid: &str, since: Instant) -> Vec<(Duration, MemoryFigures)> {
    let began = Instant::now();
    let read = |share: f64| {
        thread::sleep(SAMPLING.mul_f64(share).saturating_sub(began.elapsed()));
        let reply = GreetedService::connect(pid).ok()?.connection.ask(&Request::Memory {});
        let Reply::Json(figures) = reply.ok()? else { return None };
        Some((since.elapsed(), serde_json::from_value(figures).ok()?))
    };
    READINGS.into_iter().map_while(read).collect()
}
