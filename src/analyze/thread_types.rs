//! Giving each thread what the types at its frames tell.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::layouts::{Names, glibc, path, rayon, waits};
use crate::model::order::set_of;
use crate::model::progress::STUCK_AFTER;
use crate::model::snapshot::{Thread, WaitedLock};
use crate::model::stuck::{Resource, Stuck};
use crate::model::tasks::Tasks;
use crate::model::{self, Frame, Observation, OwnCode, TypesAtFrame};

/// No finding is about a shorter wait.
const LONG_WAIT: Duration = Duration::from_secs(1);
const MOST_FRAMES: usize = 400;

fn is_in(thread: &Thread, names: Names) -> bool {
    thread.symbols().any(|symbol| names.has_symbol(symbol))
}

fn waits_for_room(thread: &Thread) -> bool {
    thread.lock.is_none() && thread.may_have_waited(LONG_WAIT) && is_in(thread, waits::SENDS)
}

pub(super) fn is_blocked_in_rayon(thread: &Thread) -> bool {
    thread.waited() >= STUCK_AFTER
        && is_in(thread, rayon::WORKER_LOOP)
        && !is_in(thread, rayon::WAITS_FOR_JOB)
}

/// Whether a thread has waited long for a lock or a channel, or inside a job of rayon.
pub(crate) fn has_waiter(threads: &[Thread]) -> bool {
    let is_waiter = |thread: &Thread| {
        thread.lock.is_some() && thread.may_have_waited(LONG_WAIT)
            || waits_for_room(thread)
            || is_blocked_in_rayon(thread)
    };
    threads.iter().any(is_waiter)
}

fn waits_for_blocked_child(thread: &Thread) -> bool {
    thread.peer.as_ref().and_then(|peer| peer.child?.blocked_on).is_some()
}

/// Whether what stood still could be explained by a thread's variables.
pub(crate) fn has_open_question(seen: &Observation) -> bool {
    without_holder(seen.tasks.as_ref()).next().is_some() || seen.threads().iter().any(waits_for_blocked_child)
}

/// What tasks wait for, and no task or field is seen to hold.
fn without_holder(tasks: Option<&Tasks>) -> impl Iterator<Item = &Resource> {
    tasks.into_iter().map(|tasks| &tasks.stuck).flat_map(|Stuck { resources, actors, .. }| {
        let is_open = move |(index, resource): &(usize, &Resource)| {
            let is_awaited = actors.iter().flat_map(|it| &it.waits).any(|wait| wait.resource == Some(*index));
            let is_held = || actors.iter().flat_map(|it| &it.holds).any(|hold| hold.resource == *index);
            resource.address.is_some() && resource.kept_in.is_none() && is_awaited && !is_held()
        };
        resources.iter().enumerate().filter(is_open).map(|(_, resource)| resource)
    })
}

/// Says which threads may hold what tasks wait for, and which leave a child's pipe unread. Call it after [`add`].
pub(crate) fn answer_open_questions(seen: &mut Observation) {
    let threads = seen.threads.as_deref_mut().unwrap_or_default();
    for Resource { kind, address, messages, .. } in without_holder(seen.tasks.as_ref()) {
        let has_it = |thread: &&mut Thread| {
            let has = |kind| thread.evidence.types.of_async.contains(&(kind, *messages));
            // The main thread has made most channels, and still has the variables that it has moved their ends out of.
            kind.known().is_some_and(has) && !(messages.is_some() && is_in(thread, glibc::ENTRY))
        };
        for thread in threads.iter_mut().filter(has_it) {
            thread.may_hold.push(WaitedLock { kind: kind.clone(), address: *address, owner: None });
        }
    }
    // A reader that is only slow leaves a child blocked for long too.
    let may_read =
        |thread: &Thread| thread.evidence.types.has_childs_output && !waits_for_blocked_child(thread);
    if !threads.iter().any(may_read) {
        let waiters = threads
            .iter_mut()
            .filter(|thread| thread.evidence.types.has_variables && waits_for_blocked_child(thread));
        waiters
            .filter_map(|thread| thread.peer.as_mut()?.child.as_mut())
            .for_each(|it| it.is_left_unread = true);
    }
}

/// The frames whose types tell something.
pub(crate) fn wanted_frames(threads: &[Thread], names: &model::Names, own: &OwnCode) -> Vec<Frame> {
    let mut frames = BTreeSet::new();
    threads.iter().for_each(|thread| frames.extend(thread.evidence.frames.iter().copied()));
    let tells = |frame: &Frame| {
        let symbols = names.found(*frame);
        let is_of_library =
            |symbol| path::is_in(symbol, waits::LOCK_CRATES) || waits::SENDS.has_symbol(symbol);
        symbols.iter().any(|symbol| symbol.line.is_some())
            && (own.innermost(symbols).is_some() || symbols.iter().any(is_of_library))
    };
    frames.into_iter().filter(tells).take(MOST_FRAMES).collect()
}

pub(crate) fn add(threads: &mut [Thread], found: &BTreeMap<Frame, TypesAtFrame>) {
    for thread in threads.iter_mut() {
        let mut all = TypesAtFrame::default();
        for at_frame in thread.evidence.frames.iter().filter_map(|frame| found.get(frame)) {
            (all.locks, all.sends) = (all.locks.or(at_frame.locks), all.sends.or(at_frame.sends));
            all.guards.extend(&at_frame.guards);
            all.receivers.extend(&at_frame.receivers);
            all.has_made_a_channel |= at_frame.has_made_a_channel;
            all.of_async.extend(&at_frame.of_async);
            all.has_childs_output |= at_frame.has_childs_output;
            all.has_variables |= at_frame.has_variables;
        }
        if all.guards.len() == 1 && is_in(thread, waits::CONDITION) {
            all.guards.clear();
        }
        thread.lock_has_plain_data = thread.lock.is_some() && all.locks.is_some_and(|(_, is_plain)| is_plain);
        thread.awaits_reply = all.has_made_a_channel && is_blocked_in_rayon(thread);
        thread.sends_to = all.sends.filter(|_| waits_for_room(thread));
        thread.evidence.types = all;
    }
    let full = set_of(threads.iter().filter_map(|thread| thread.sends_to));
    for thread in threads {
        thread.may_receive = thread.evidence.types.receivers.intersection(&full).copied().collect();
    }
}
