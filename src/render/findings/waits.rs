//! The words of the findings about threads and tasks that end no chain of waits.

use std::time::Duration;

use super::phrases::{figures, lasting, percent, places, seconds, some_of, wait};
use crate::analyze::own::short_name;
use crate::model::finding::{
    Blocking, BusyPoll, Doing, LockContended, LongPoll, NoWaker, Party, StoredFinding, TaskPileup, Who,
};
use crate::model::{Labels, Proof, text};

pub(super) const DROP_BEFORE_IO: &str =
    "drop the guard before slow work: copy out what is needed, then do the I/O";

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

    // The length is rounded down to the last digit shown, since the text says "at least".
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
    let TaskPileup { place, count, all_tasks, awaited, future, sockets, gain, has_awaits } = facts;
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
            "{} tasks wait in {place}{}, and may be piling up: they grew by {} during the watch",
            text::count(*count),
            each.unwrap_or_default(),
            text::count(*gain)
        ),
        evidence,
        advice: "see what should wake them; give the wait a timeout, or limit how many are spawned"
            .to_owned(),
        places: places([("waits", place)]),
        figures: figures(&[
            ("tasks", (*count).into()),
            ("gain", (*gain).into()),
            ("all_tasks", (*all_tasks).into()),
            ("sockets", (*sockets).into()),
        ]),
        ..StoredFinding::default()
    }
}

pub(super) fn no_waker(NoWaker { place, future, count }: &NoWaker) -> StoredFinding {
    StoredFinding {
        summary: format!("{} in {place} for a {future} that has kept no waker, so nothing can end the wait", wait(*count, "task")),
        evidence: vec!["tokio counts a task's wakers, and there is none".to_owned()],
        advice: "whenever poll returns Pending, it must keep a clone of the waker, and one for each task that waits".to_owned(),
        places: places([("waits", place)]),
        figures: figures(&[("waiting", (*count).into())]),
        ..StoredFinding::default()
    }
}

pub(super) fn busy_poll(
    BusyPoll { tasks, watched, has_closed_channel, hottest }: &BusyPoll,
) -> StoredFinding {
    let Party { place, doing, .. } = tasks;
    let (count, is_one) = (text::counted(tasks.count(), "task"), tasks.count() == 1);
    let (who, each) =
        if is_one { (format!("{count} is polled"), "") } else { (format!("{count} are polled"), "each of ") };
    let awaited = if let Doing::Awaits(Some(kind)) = doing {
        Some(format!(" for a {}", short_name(kind.name())))
    } else {
        None
    };
    let closed =
        has_closed_channel.then(|| "it has the receiver of a channel whose senders are all gone".to_owned());
    StoredFinding {
        summary: format!(
            "{} may be spinning: {who} there{} again and again, and nothing comes of it{}",
            place.with_caller(),
            awaited.unwrap_or_default(),
            hottest
                .as_ref()
                .map(|it| format!("; the hottest function is {}", it.function))
                .unwrap_or_default()
        ),
        evidence: [format!(
            "{each}{} was polled again and again{}, and nothing in its future or its channels changed",
            tasks.name(),
            lasting("", *watched)
        )]
        .into_iter()
        .chain(closed)
        .collect(),
        advice:
            "look for a future that wakes itself while it cannot go on, or a loop that ignores the end of a \
                 channel or stream; wait for an event instead"
                .to_owned(),
        places: places([("runs", place)]),
        figures: figures(&[("tasks", tasks.count().into()), ("watched_seconds", seconds(*watched))]),
        ..StoredFinding::default()
    }
}
