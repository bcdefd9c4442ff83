//! The words of the findings at the end of a chain of waits.

use std::time::Duration;

use super::phrases::{figures, lasting, places, seconds, some_of, wait};
use super::waits::DROP_BEFORE_IO;
use crate::model::finding::{Behind, Deadlock, HeldLock, Party, Place, StoredFinding, WaitStep};
use crate::model::stuck::{Keeper, Resource};
use crate::model::{Panic, Primitive, text};

/// At most this many of the queues behind a finding get a line.
const QUEUES: usize = 3;

const KEEP_POLLING: &str =
    "keep polling that future or drop it before awaiting anything else, or spawn it as a task of its own";

pub(super) fn count_of(behind: &[Behind]) -> u64 {
    behind.iter().map(|queue| queue.count).fold(0, u64::saturating_add)
}

/// `, and 68 more are stuck behind it`.
pub(super) fn and_behind(count: u64, what: &str) -> String {
    match count {
        0 => String::new(),
        1 => format!(", and 1 more is stuck behind {what}"),
        _ => format!(", and {} more are stuck behind {what}", text::count(count)),
    }
}

pub(super) fn lines_of(behind: &[Behind]) -> impl Iterator<Item = String> {
    let rest = behind.get(QUEUES..).filter(|rest| !rest.is_empty());
    let rest =
        rest.map(|rest| format!("{} wait for {} further things", text::count(count_of(rest)), rest.len()));
    behind.iter().take(QUEUES).map(Behind::to_string).chain(rest)
}

/// As [`lasting`], for a time that is only how long sigdump has looked.
pub(super) fn for_at_least(lead: &str, time: Duration) -> String {
    let span = text::duration(Duration::from_secs(time.as_secs()));
    if time.as_secs() == 0 { String::new() } else { format!("{lead} for at least {span}") }
}

pub(super) fn deadlock(facts: &Deadlock, is_certain: bool) -> StoredFinding {
    let Deadlock { circle, more_waiting, behind, waited } = facts;
    let waiters = || circle.iter().map(|step| &step.waiter);
    // Tasks often wait in a helper that many functions call.
    let site = |waiter: &Party| {
        if waiter.is_thread() { waiter.place.to_string() } else { waiter.place.with_caller() }
    };
    let mut sites = Vec::from_iter(waiters().map(site));
    sites.dedup();
    let (sites, noun) = (sites.join(" and "), waiters().next().map_or("thread", Party::noun));
    let since = |lead: &str| match waiters().all(Party::is_thread) {
        true => lasting(lead, *waited),
        false => for_at_least(", and nothing has moved", *waited),
    };
    let (waits, wait) = if is_certain { ("waits", "wait") } else { ("may wait", "may wait") };
    let summary = match &circle[..] {
        [WaitStep { lock: Some(lock), unpolled_in: Some(place), .. }] => format!(
            "a task {waits} in {sites} for {}, which its own future in {place} has and is no longer polled{}",
            lock.one(),
            since("")
        ),
        [WaitStep { lock: Some(lock), waiter, .. }] if waiter.count() > 1 => {
            format!(
                "{} {wait} in {sites} for {} that they hold themselves{}",
                text::counted(waiter.count(), noun),
                lock.one(),
                since("")
            )
        }
        [WaitStep { lock: Some(lock), .. }] => {
            let part = if lock.resource.kind.is(Primitive::is_queue) { "whose receiver" } else { "that" };
            format!(
                "a {noun} {waits} in {sites} for {} {part} it holds itself{}",
                lock.one(),
                since(", and has not run")
            )
        }
        _ if waiters().all(|waiter| waiter.noun() == noun) => {
            let who = match waiters().all(|waiter| waiter.count() == 1) {
                true => text::counted(circle.len() as u64, noun),
                false => format!("{} groups of {noun}s", circle.len()),
            };
            format!("{who} {wait} for each other in {sites}{}", since(", and none has run"))
        }
        _ => format!("threads and tasks {wait} for each other in {sites}{}", since("")),
    };
    let line = |WaitStep { waiter, lock, other, unpolled_in }: &WaitStep| {
        let (waits, are_others) = (if waiter.count() > 1 { "wait" } else { "waits" }, other.count() > 1);
        let (who, place, other) = (waiter.name(), &waiter.place, other.name());
        let unpolled = unpolled_in
            .as_ref()
            .map(|place| format!(" in {place}, a future that is not polled"))
            .unwrap_or_default();
        match lock {
            Some(lock) if lock.is_reply() => format!("{who} {waits} in {place} for a reply from {other}"),
            Some(lock) => {
                let holds = if are_others && lock.has_known_holders { "hold" } else { lock.holds() };
                format!("{who} {waits} in {place} for {lock}, {} {other} {holds}{unpolled}", lock.which())
            }
            None => format!("{who} {waits} in {place} for {other}"),
        }
    };
    let more =
        (*more_waiting > 0).then(|| format!("{} more wait behind this circle", text::count(*more_waiting)));
    let has = |question: fn(Primitive) -> bool| {
        circle.iter().flat_map(|step| &step.lock).any(|it| it.resource.kind.is(question))
    };
    let advice = match () {
        () if circle.iter().any(|step| step.unpolled_in.is_some()) => KEEP_POLLING,
        () if has(Primitive::is_counted) => {
            "give back what was taken before asking for more, or pass it on to the code that needs it"
        }
        () if has(Primitive::is_queue) || has(Primitive::is_reply) => {
            "let one side go on without waiting for the other: use try_send, a timeout, or a task of its own"
        }
        () => "take locks in one order everywhere, and drop a guard before waiting",
    };
    let all_behind = count_of(behind).saturating_add(*more_waiting);
    StoredFinding {
        summary: summary + &and_behind(all_behind, "that"),
        evidence: circle.iter().map(line).chain(more).chain(lines_of(behind)).collect(),
        advice: format!("{advice}{}", if is_certain { "; until then, restart the service" } else { "" }),
        places: places(waiters().map(|waiter| ("waits", &waiter.place))),
        figures: figures(&[
            ("in_circle", circle.len().into()),
            ("behind", all_behind.into()),
            ("waited_seconds", seconds(*waited)),
        ]),
        ..StoredFinding::default()
    }
}

pub(super) fn held_lock(facts: &HeldLock) -> StoredFinding {
    let HeldLock { lock, holders, held_in, waiters, waiting, bystanders, behind, .. } = facts;
    let (holds, nowhere) = (lock.holds(), Place::default());
    let place = waiters.first().map_or(&nowhere, |first| &first.place);
    let longest = match (facts.is_async, waiting) {
        (true, _) => for_at_least(", and the queue has not moved", facts.waited),
        (false, 1) => lasting(", so far", facts.waited),
        (false, _) => lasting(", the first so far", facts.waited),
    };
    let those_waiting = |what: &str| match waiters.first() {
        Some(first) => format!("{} for {what} in {place}{longest}", wait(*waiting, first.noun())),
        None => match lock.resource.length {
            Some(jobs) => format!("{} for {what}{longest}", wait(jobs, "job")),
            None => {
                format!(
                    "all of its threads have been blocked{}, so other jobs may wait",
                    lasting("", facts.waited)
                )
            }
        },
    };
    let summary = match (&facts.died, holders.first()) {
        (Some((panic, at)), _) => {
            format!(
                "{at} panicked {}, and may have been all that served {}; {}",
                panic.ago(),
                lock.one(),
                those_waiting("it")
            )
        }
        (_, Some(holder)) => {
            let elsewhere = holder.place.symbol.is_some() && holder.place.symbol != held_in.symbol;
            let doing = format!(
                "{}{}",
                holder.doing,
                if elsewhere { format!(" in {}", holder.place) } else { String::new() }
            );
            let is_unpolled = matches!(facts.keeper, Keeper::NotPolled | Keeper::GivenButNotPolled);
            let how = if is_unpolled { "and is no longer polled, while its task" } else { "while it" };
            format!(
                "{} {holds} {} {how} {doing}; {}",
                held_in.with_caller(),
                lock.held_part(),
                those_waiting("it")
            )
        }
        (_, None) => format!("{}; {}", those_waiting(&lock.one()), no_holder(facts)),
    };

    let holder = |holder: &Party| {
        let Party { doing, place, waited, .. } = holder;
        let each = if holder.count() > 1 { "each of " } else { "" };
        let holds = if lock.resource.kind.is(Primitive::has_workers) { "is a thread of" } else { holds };
        format!("{each}{} {holds} {lock}, and {doing} in {place}{}", holder.name(), lasting("", *waited))
    };
    let mut evidence =
        Vec::from_iter(facts.died.iter().map(|(panic, _)| format!("{panic}; {}", no_holder(facts))));
    evidence.extend(holders.iter().map(holder));
    let named = holders.iter().map(Party::count).fold(0, u64::saturating_add);
    evidence.extend(
        (facts.holding > named).then(|| format!("{} more hold it", text::count(facts.holding - named))),
    );
    let names = some_of(waiters.iter().flat_map(|waiter| waiter.who.names()), *waiting);
    evidence.extend((!waiters.is_empty()).then(|| format!("waiting for {lock}: {names}")));
    evidence.extend(lines_of(behind));
    if !bystanders.is_empty() {
        let each = bystanders.iter().map(|thread| format!("{} in {}", thread.name(), thread.place));
        evidence.push(format!("in own code meanwhile: {}", some_of(each, bystanders.len() as u64)));
    }
    let cause = facts.died.as_ref().map_or(("holds", held_in), |(_, at): &(Panic, Place)| ("panicked", at));
    StoredFinding {
        summary: match count_of(behind) {
            count @ 1.. if facts.waited.is_zero() => {
                format!("{summary}, and {} more behind them", text::count(count))
            }
            count => summary + &and_behind(count, "them"),
        },
        evidence,
        advice: advice_on(facts).to_owned(),
        places: places([cause, ("waits", place)]),
        figures: figures(&[
            ("waiting", (*waiting).into()),
            ("behind", Some(count_of(behind)).filter(|count| *count > 0).into()),
            ("queued", lock.resource.length.into()),
            ("capacity", lock.resource.capacity.into()),
            ("waited_seconds", seconds(facts.waited)),
        ]),
        ..StoredFinding::default()
    }
}

fn advice_on(HeldLock { lock, holders, keeper, is_async, died, .. }: &HeldLock) -> &'static str {
    let kind = &lock.resource.kind;
    match () {
        () if died.is_some() => {
            "fix the panic; start the task again when it ends, or let it own what it serves, so that waiters get an error"
        }
        () if matches!(keeper, Keeper::NotPolled | Keeper::GivenButNotPolled) => KEEP_POLLING,
        () if kind == &Primitive::BlockingPool => {
            "give work that lasts a thread of its own, or raise max_blocking_threads"
        }
        () if kind == &Primitive::Rayon => {
            "do not block in a job of rayon: wait for other jobs with join or scope, and do I/O on other threads"
        }
        () if kind.is(Primitive::is_queue) && holders.is_empty() => {
            "see what should receive from the channel, and why it has ended or never began"
        }
        () if kind.is(Primitive::is_queue) => {
            "put a timeout on what the receiver waits for, or move that work to a task or thread of its own"
        }
        () if kind.is(Primitive::is_counted) && holders.is_empty() => {
            "look for a permit or an object that is forgotten, or stored and never taken out"
        }
        () if kind.is(Primitive::is_counted) => {
            "give it back before the long wait, or put a timeout on that wait"
        }
        () if holders.first().map_or(*is_async, |holder| !holder.is_thread()) => {
            "drop the guard before the await, or put a timeout on what is awaited"
        }
        () => DROP_BEFORE_IO,
    }
}

pub(super) fn no_holder(facts: &HeldLock) -> String {
    let Resource { kind, kept_in, .. } = &facts.lock.resource;
    match (facts.owner, kept_in) {
        (Some(owner), _) => format!("its owner, thread {owner}, has ended or is in another process"),
        (_, Some(field)) => {
            let part = match () {
                () if facts.lock.is_reply() => "sender",
                () if kind.is(Primitive::is_queue) => "receiver",
                () if kind.is(Primitive::is_counted) => "permit or object",
                () => "guard",
            };
            format!("its {part} is kept in {field}, where no task is seen to use it")
        }
        _ if !facts.is_async => {
            let deepest = facts
                .deepest_waiter
                .as_ref()
                .map(|place| format!(", such as the one in {}", place.with_caller()));
            format!(
                "no other thread shows a sign of holding it, so a task or a waiter may{}",
                deepest.unwrap_or_default()
            )
        }
        _ if !facts.is_search_complete => {
            "who holds it cannot be told, as not all that tasks own could be read".to_owned()
        }
        _ if kind.is(Primitive::is_queue) => {
            "nobody is seen to have its receiver, so it may have been forgotten".to_owned()
        }
        _ if kind.is(Primitive::is_counted) => {
            "nobody is seen to have any of it, so it may have been forgotten".to_owned()
        }
        _ => "nobody is seen to hold it, so its guard may have been forgotten, or be with a task that runs"
            .to_owned(),
    }
}
