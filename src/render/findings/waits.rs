//! The words of the findings about threads and tasks.

use std::time::Duration;

use super::phrases::{figures, lasting, percent, places, seconds, some_of};
use crate::model::finding::{
    Blocking, Deadlock, Doing, HeldLock, LockContended, LongPoll, Party, StoredFinding, TaskPileup, WaitStep,
    Who,
};
use crate::model::{Labels, Proof, text};

const DROP_BEFORE_IO: &str = "drop the guard before slow work: copy out what is needed, then do the I/O";
const DROP_BEFORE_AWAIT: &str = "drop the guard before the await, or put a timeout on what is awaited";

pub(super) fn deadlock(Deadlock { circle, behind }: &Deadlock, is_certain: bool) -> StoredFinding {
    let waiters = || circle.iter().map(|step| &step.waiter);
    let mut sites = Vec::from_iter(waiters().map(|waiter| waiter.place.to_string()));
    sites.dedup();
    let sites = sites.join(" and ");
    let threads = waiters().filter(|waiter| waiter.is_thread());
    let waited = threads.map(|thread| thread.waited).min().unwrap_or_default();
    let noun = waiters().next().map_or("thread", Party::noun);

    let summary = if let [only] = &circle[..] {
        let waits = if is_certain { "waits" } else { "may wait" };
        let kind = only.lock.as_ref().map_or("lock", |lock| lock.kind.name());
        let since = lasting(", and has not run", waited);
        format!("a {noun} {waits} in {sites} for a {kind} that it holds itself{since}")
    } else {
        let who = match waiters().all(|waiter| waiter.noun() == noun) {
            true => text::counted(circle.len() as u64, noun),
            false => "threads and tasks".to_owned(),
        };
        let wait = if is_certain { "wait" } else { "may wait" };
        format!("{who} {wait} for each other in {sites}{}", lasting(", and none has run", waited))
    };
    let line = |WaitStep { waiter, lock, other }: &WaitStep| {
        let (who, place, other) = (waiter.name(), &waiter.place, other.name());
        match lock {
            Some(lock) => format!("{who} waits in {place} for {lock}, which {other} {}", lock.holds()),
            None => format!("{who} waits in {place} for {other}"),
        }
    };
    let more = (*behind > 0).then(|| format!("{} more wait for the same locks", text::count(*behind)));
    StoredFinding {
        summary,
        evidence: circle.iter().map(line).chain(more).collect(),
        advice: "take locks in one order everywhere, and drop a guard before waiting; until then, restart the service"
            .to_owned(),
        places: places(waiters().map(|waiter| ("waits", &waiter.place))),
        figures: figures(&[
            ("in_circle", circle.len().into()),
            ("behind", (*behind).into()),
            ("waited_seconds", seconds(waited)),
        ]),
        ..StoredFinding::default()
    }
}

pub(super) fn held_lock(facts: &HeldLock) -> StoredFinding {
    let HeldLock { lock, holders, held_in, waiters, waiting, bystanders, .. } = facts;
    let Some(first) = waiters.first() else { return StoredFinding::default() };
    let (kind, holds, place) = (&lock.kind, lock.holds(), &first.place);
    let wait =
        format!("{} wait{}", text::counted(*waiting, first.noun()), if *waiting == 1 { "s" } else { "" });
    let lead = match (facts.is_async, waiting) {
        (true, _) => ", and the queue did not move",
        (false, 1) => ", so far",
        (false, _) => ", the first so far",
    };
    let longest = lasting(lead, facts.waited);
    let summary = match holders.first() {
        Some(holder) => format!(
            "{} {holds} a {kind} while it {}; {wait} for it in {place}{longest}",
            held_in.with_caller(),
            holder.doing
        ),
        None => format!("{wait} for a {kind} in {place}{longest}; {}", no_holder(facts)),
    };

    let holder = |holder: &Party| {
        let Party { doing, place, waited, .. } = holder;
        format!("{} {holds} {lock}, and {doing} in {place}{}", holder.name(), lasting("", *waited))
    };
    let mut evidence = Vec::from_iter(holders.iter().map(holder));
    let names = some_of(waiters.iter().flat_map(|waiter| waiter.who.names()), *waiting);
    evidence.push(format!("waiting for {lock}: {names}"));
    if !bystanders.is_empty() {
        let each = bystanders.iter().map(|thread| format!("{} in {}", thread.name(), thread.place));
        evidence.push(format!("in own code meanwhile: {}", some_of(each, bystanders.len() as u64)));
    }
    let is_by_task = facts.is_async || holders.iter().any(|holder| !holder.is_thread());
    StoredFinding {
        summary,
        evidence,
        advice: if is_by_task { DROP_BEFORE_AWAIT } else { DROP_BEFORE_IO }.to_owned(),
        places: places([("holds", held_in), ("waits", place)]),
        figures: figures(&[("waiting", (*waiting).into()), ("waited_seconds", seconds(facts.waited))]),
        ..StoredFinding::default()
    }
}

fn no_holder(facts: &HeldLock) -> String {
    match facts.owner {
        Some(owner) => format!("its owner, thread {owner}, has ended or is in another process"),
        None if facts.is_async => {
            "no task is seen to hold it, so a thread or a struct may have its guard".to_owned()
        }
        None => "no other thread shows a sign of holding it, so a waiter or a task may".to_owned(),
    }
}

pub(super) fn lock_contended(facts: &LockContended) -> StoredFinding {
    let LockContended { kind, held_in, holder_does, held, waited_in, waited, profiled } = facts;
    StoredFinding {
        summary: format!(
            "{} may hold a {kind} while it {holder_does}; threads waited {} for it in {waited_in}, in a profile of {}",
            held_in.with_caller(),
            text::duration(*waited),
            text::duration(*profiled)
        ),
        evidence: vec![format!(
            "other threads slept or waited for I/O in that function{}",
            lasting("", *held)
        )],
        advice: DROP_BEFORE_IO.to_owned(),
        places: places([("holds", held_in), ("waits", waited_in)]),
        figures: figures(&[
            ("held_seconds", seconds(*held)),
            ("waited_seconds", seconds(*waited)),
            ("profiled_seconds", seconds(*profiled)),
        ]),
        ..StoredFinding::default()
    }
}

pub(super) fn blocking(
    Blocking { place, doing, workers, blocked, profiled }: &Blocking,
    is_certain: bool,
) -> StoredFinding {
    let count = workers.len() as u64;
    let (effect, evidence) = match profiled {
        Some(profiled) => (
            format!("workers{} in a profile of {}", lasting("", *blocked), text::duration(*profiled)),
            format!("on average {:.1} workers could run no other task", blocked.div_duration_f64(*profiled)),
        ),
        None => (
            format!("{}{}", text::counted(count, "worker"), lasting(", so far", *blocked)),
            format!("no other task can run on {}", some_of(workers.iter().flat_map(Who::names), count)),
        ),
    };
    let blocks = if is_certain { "blocks" } else { "may block" };
    StoredFinding {
        summary: format!("{} {doing} inside an async task, and {blocks} {effect}", place.with_caller()),
        evidence: vec![evidence],
        advice: "use the async form of the call, such as tokio::time::sleep, or move it into \
                 tokio::task::spawn_blocking"
            .to_owned(),
        places: places([("blocks", place)]),
        figures: figures(&[
            ("workers", (count > 0).then_some(count).into()),
            ("blocked_seconds", seconds(*blocked)),
            ("profiled_seconds", seconds(profiled.unwrap_or_default())),
        ]),
        ..StoredFinding::default()
    }
}

pub(super) fn long_poll(
    LongPoll { place, span: poll, frames }: &LongPoll,
    is_certain: bool,
) -> StoredFinding {
    let doing = if poll.is_waiting { "waiting" } else { "computing" };
    let so_far = if poll.is_over { "" } else { ", and had not ended" };
    let (thread, start) = (poll.labels.thread().map_or("?", |name| name), text::clock(poll.start));
    let mut evidence = vec![format!("it was {doing} on {thread} ({}) from {start} UTC{so_far}", poll.tid)];
    let labels: Labels = poll.labels.iter().filter(|label| *label.key != *Labels::THREAD).cloned().collect();
    evidence.extend(labels.iter().next().map(|_| format!("its labels were {labels}")));
    evidence.extend(
        (poll.count > 1).then(|| format!("this is the longest of {} such polls", text::count(poll.count))),
    );
    if poll.proof == Proof::Task {
        evidence.push(
            "the same task ran at every look; labels or spans would tell whether it yielded in between"
                .to_owned(),
        );
    } else if place.symbol.as_ref().is_none_or(|symbol| symbol.line.is_none()) {
        evidence.push(
            "without debug information, a poll that is inside block_in_place looks the same".to_owned(),
        );
    }
    evidence.extend(frames.iter().cloned());

    // It is rounded down to the last digit shown, since it is told as a least length.
    let millis = poll.duration.as_millis() as u64;
    let length = text::duration(Duration::from_millis(if millis < 1000 { millis } else { millis / 10 * 10 }));
    let kept = if is_certain { "kept" } else { "may have kept" };
    StoredFinding {
        summary: format!("{} {kept} a worker for at least {length} without yielding", place.with_caller()),
        evidence,
        advice:
            "move the work into tokio::task::spawn_blocking, or cut it into steps with an await between them"
                .to_owned(),
        places: places([("blocks", place)]),
        figures: figures(&[("longest_seconds", seconds(poll.duration)), ("polls", poll.count.into())]),
        ..StoredFinding::default()
    }
}

pub(super) fn task_pileup(facts: &TaskPileup) -> StoredFinding {
    let TaskPileup { place, count, all_tasks, awaited, future, sockets, has_awaits } = facts;
    let each = awaited.as_ref().map(|_| format!(", where each {}", Doing::Awaits(awaited.clone())));
    let open = sockets.map(|count| format!(", and the service has {}", text::counted(count, "open socket")));
    let share = percent(*count, *all_tasks);
    let mut evidence = vec![
        format!("they are {share} of all {} tasks{}", text::count(*all_tasks), open.unwrap_or_default()),
        format!("they were spawned as {}", text::shorten(future, 200)),
    ];
    evidence.extend(
        (!has_awaits).then(|| "a build with debug = true shows the line at which they wait".to_owned()),
    );
    StoredFinding {
        summary: format!(
            "{} tasks wait in {place}{}, and may be piling up",
            text::count(*count),
            each.unwrap_or_default()
        ),
        evidence,
        advice:
            "if a later dump has more, see what should wake them; give the wait a timeout, or limit how many \
                 are spawned"
                .to_owned(),
        places: places([("waits", place)]),
        figures: figures(&[
            ("tasks", (*count).into()),
            ("all_tasks", (*all_tasks).into()),
            ("sockets", (*sockets).into()),
        ]),
        ..StoredFinding::default()
    }
}
