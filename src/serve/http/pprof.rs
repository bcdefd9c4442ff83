//! Go's `/debug/pprof/`. A scrape has its own sessions, may run beside any profile and leaves no file.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::TRIGGER;
use super::reply::{self, HttpReply, HttpResult, Refusal};
use super::route::RouteCall;
use super::totals::IDLE;
use crate::agent::settings::parse;
use crate::agent::{CountedAsDump, Named, Pace, Session};
use crate::analyze::sum;
use crate::model::note::SamplingNote;
use crate::model::profile::Profile;
use crate::model::{Capture, Format, FrameTable, Mode, RawThread};
use crate::render::About;
use crate::sys::resident;

/// Go's, for `profile` without a usable `seconds`.
const DEFAULT_LENGTH: Duration = Duration::from_secs(30);

/// Each profile's name, the query of its link in the index, and what it shows.
const PROFILES: [(&str, &str, &str); 10] = [
    ("profile", "?seconds=30", "Where CPU time goes."),
    ("wall", "?seconds=30", "Where each thread spends its time, running or waiting."),
    ("await", "?seconds=30", "Where requests spend the time in which they wait."),
    ("heap", "?debug=1", "Who allocated what is live now."),
    ("retained", "?debug=1", "Which field keeps the memory now."),
    ("allocs", "?debug=1", "Who has allocated since the start."),
    ("mutex", "?debug=1", "Who has waited for a lock since the first scrape."),
    ("block", "?debug=1", "The same as mutex."),
    ("goroutine", "?debug=1", "The stack of every thread."),
    ("tasks", "?debug=1", "Where every tokio task waits."),
];

/// The index page. Its links are relative, so they work under any prefix.
pub(super) fn index(ends_in_slash: bool) -> HttpReply {
    let base = if ends_in_slash { "" } else { "pprof/" };
    let row = |(name, query, what)| format!("<dt><a href=\"{base}{name}{query}\">{name}</a><dd>{what}\n");
    HttpReply::page(format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<link rel=\"icon\" href=\"data:,\">\n\
         <title>/debug/pprof/</title>\n<body style=\"font: 15px/1.5 system-ui, sans-serif; margin: 24px\">\n\
         <h1>/debug/pprof/</h1>\n<dl>\n{}</dl>\n\
         <p>Without <code>debug=1</code> each is a file for <code>go tool pprof</code>; \
         with <code>seconds=N</code>, of the next N seconds.\n",
        PROFILES.map(row).concat()
    ))
}

pub(super) fn scrape(call: &RouteCall<'_>) -> HttpResult {
    let parameter = |name: &str| {
        let mut pairs = form_urlencoded::parse(call.query.as_bytes());
        pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value)
    };
    let seconds = parameter("seconds").map(|seconds| {
        let span = parse::duration(&seconds).ok();
        // Too many seconds are to be refused as such.
        span.or_else(|| seconds.parse().ok().filter(|many| *many > 0).map(Duration::from_secs))
    });
    let as_text = parameter("debug").is_some_and(|level| level.parse::<i64>().is_ok_and(|level| level != 0));
    let length = seconds.flatten().unwrap_or(DEFAULT_LENGTH.min(call.shared.core.settings.max_duration));
    let change = || match seconds {
        Some(None) => Err(Refusal::bad("seconds must be a number above zero")),
        Some(_) if as_text => Err(Refusal::bad("seconds and debug cannot be used together")),
        _ => Ok(seconds.flatten()),
    };
    let sampled = match call.name {
        "profile" => window(call, Mode::Cpu, length)?,
        "wall" => window(call, Mode::Wall, length)?,
        "await" => window(call, Mode::Await, length)?,
        "heap" | "allocs" => memory(call, change()?)?,
        "mutex" | "block" => match change()? {
            Some(span) => window(call, Mode::Lock, span)?,
            None => Box::new(|| locks(call)),
        },
        "goroutine" if change()?.is_none() && as_text => {
            let blocks =
                call.shared.core.observer().threads()?.describe_threads(&call.shared.core.settings.own, true);
            return Ok(HttpReply::lines(blocks.join(&String::new())));
        }
        "goroutine" => threads(call, change()?)?,
        "tasks" => moment(call, Mode::Tasks)?,
        "retained" => moment(call, Mode::Retained)?,
        _ => {
            let names = PROFILES.map(|(name, ..)| name).join(", ");
            return Err(Refusal::new(StatusCode::NOT_FOUND, format!("unknown profile; there are {names}")));
        }
    };
    let _counted = CountedAsDump::begin();
    resident::on_worker_thread(resident::LARGE_WORK_TIMEOUT, || answer(call, sampled()?, as_text))
}

fn answer(call: &RouteCall<'_>, (profile, about): Scraped, as_text: bool) -> HttpResult {
    if as_text && !matches!(call.name, "profile" | "wall" | "await") {
        let facts = about.facts.iter().map(|(name, value)| format!("{name}: {value}"));
        let lines = facts.chain(crate::render::sentences(&profile.notes)).chain([String::new()]);
        return Ok(HttpReply::lines(lines.chain(profile.hottest(&call.shared.core.settings.own, 5))));
    }
    let mut file = Vec::new();
    Format::Pprof.write(&profile, &about, &mut file).map_err(Refusal::internal)?;
    Ok(HttpReply::whole(reply::BINARY, file).attachment(call.name))
}

type Scraped = (Profile, About);

/// What is left to do once the waiting is over. It takes much memory, so it is done on the worker.
type Sampled<'a> = Box<dyn FnOnce() -> HttpResult<Scraped> + Send + 'a>;

fn describe(call: &RouteCall<'_>, mode: Mode, Named { profile, counts, .. }: Named) -> Scraped {
    let about = crate::agent::about(&call.shared.core.settings, mode, TRIGGER, &profile, counts);
    (profile, about)
}

/// As in Go, a total has the time of its reading and no duration, which marks a change.
fn as_of_now((profile, about): Scraped) -> Scraped {
    (Profile { started: Some(SystemTime::now()), duration: Duration::ZERO, ..profile }, about)
}

fn record(call: &RouteCall<'_>, mode: Mode, length: Duration) -> HttpResult<Capture> {
    let mut session = Session::start(&call.shared.core.settings, mode, Pace::OnDemand)?;
    call.exchange.sleep(length)?;
    Ok(call.shared.totals.labels.bound(session.take()))
}

fn window<'a>(call: &'a RouteCall<'_>, mode: Mode, length: Duration) -> HttpResult<Sampled<'a>> {
    call.shared.core.check_duration(length)?;
    let capture = record(call, mode, length)?;
    Ok(Box::new(move || Ok(describe(call, mode, call.shared.totals.namer()?.profile(capture)))))
}

fn locks(call: &RouteCall<'_>) -> HttpResult<Scraped> {
    Session::check(Mode::Lock)?;
    let totals = &call.shared.totals;
    let mut named = totals.namer()?.total(totals.read(&call.shared.core.settings, Mode::Lock)?);
    let note = SamplingNote::LocksSinceFirstScrape { sampled: named.profile.duration, idle_limit: IDLE };
    named.profile.notes.insert(0, note.into());
    Ok(as_of_now(describe(call, Mode::Lock, named)))
}

/// Go's four columns: what was allocated, and what is live or how that has changed.
fn memory<'a>(call: &'a RouteCall<'_>, change: Option<Duration>) -> HttpResult<Sampled<'a>> {
    let mode = if call.name == "heap" { Mode::Heap } else { Mode::Alloc };
    Session::check(mode)?;
    let live = || record(call, Mode::Heap, Duration::ZERO);
    let window = change.map(|span| -> HttpResult<_> {
        call.shared.core.check_duration(span)?;
        Ok((live()?, record(call, Mode::Alloc, span)?))
    });
    let (window, now) = (window.transpose()?, live()?);
    Ok(Box::new(move || columns(call, mode, window, now)))
}

/// `window` has what was live at its start, and what was allocated during it.
fn columns(
    call: &RouteCall<'_>,
    mode: Mode,
    window: Option<(Capture, Capture)>,
    now: Capture,
) -> HttpResult<Scraped> {
    let (namer, is_change) = (call.shared.totals.namer()?, window.is_some());
    let (before, allocated) = match window {
        Some((before, during)) => (namer.profile(before).profile, namer.profile(during)),
        None => (
            Profile::default(),
            namer.total(call.shared.totals.read(&call.shared.core.settings, Mode::Alloc)?),
        ),
    };
    let now = namer.profile(now);
    let all = sum::sum(&[(&allocated.profile, 1), (&now.profile, 1), (&before, -1)]);
    // Notes such as "no allocation was sampled" are true of one half only.
    let (shown, half) =
        if mode == Mode::Heap { (all.shown, now) } else { (allocated.profile.shown, allocated) };
    let named = Named { profile: Profile { shown, notes: half.profile.notes, ..all }, ..half };
    let scraped = describe(call, mode, named);
    Ok(if is_change { scraped } else { as_of_now(scraped) })
}

fn moment<'a>(call: &'a RouteCall<'_>, mode: Mode) -> HttpResult<Sampled<'a>> {
    let capture = record(call, mode, Duration::ZERO)?;
    Ok(Box::new(move || Ok(as_of_now(describe(call, mode, call.shared.totals.namer()?.profile(capture))))))
}

fn threads<'a>(call: &'a RouteCall<'_>, change: Option<Duration>) -> HttpResult<Sampled<'a>> {
    let (core, started) = (&call.shared.core, SystemTime::now());
    let capture = || core.observer().raw_threads(true);
    let mut before = Vec::new();
    if let Some(span) = change {
        core.check_duration(span)?;
        before = capture()?.0;
        call.exchange.sleep(span)?;
    }
    let (now, table) = capture()?;
    Ok(Box::new(move || {
        let profile = difference(call, now, before, &table)?;
        let about = About { facts: core.settings.labels.clone().into_iter().collect(), ..About::default() };
        Ok((Profile { started: Some(started), duration: change.unwrap_or_default(), ..profile }, about))
    }))
}

/// The stacks of the threads `now`, minus the stacks of `before`.
fn difference(
    call: &RouteCall<'_>,
    now: Vec<RawThread>,
    before: Vec<RawThread>,
    table: &FrameTable,
) -> HttpResult<Profile> {
    let names =
        call.shared.totals.namer()?.names(table, now.iter().chain(&before).flat_map(RawThread::frames));
    let [mut now, mut before] = [now, before].map(|threads| sum::of_threads(threads, &names));
    let mut notes = BTreeSet::new();
    for sample in now.samples.iter_mut().chain(&mut before.samples) {
        sample.labels = call.shared.totals.labels.admit(&sample.labels, &mut notes);
    }
    now.notes.extend(notes);
    Ok(sum::sum(&[(&now, 1), (&before, -1)]))
}

/// Names the addresses, which have `+` between them. One in no module gets no line.
pub(super) fn symbol(call: &RouteCall<'_>, addresses: &[u8]) -> HttpResult {
    let number = |word: &str| match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    };
    let text = String::from_utf8_lossy(addresses);
    let addresses = Vec::from_iter(text.split('+').map(str::trim).filter_map(number));
    let functions = call.shared.totals.namer()?.functions_at(&addresses);
    let lines = addresses
        .iter()
        .zip(functions)
        .filter_map(|(address, function)| Some(format!("{address:#x} {}", function?)));
    Ok(HttpReply::lines(["num_symbols: 1".to_owned()].into_iter().chain(lines)))
}
