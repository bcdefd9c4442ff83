//! Giving each thread what the types at its frames tell.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::layouts::{Names, path, waits};
use crate::model::snapshot::Thread;
use crate::model::{self, Frame, OwnCode, TypesAtFrame};

/// No finding is about a shorter wait.
const LONG_WAIT: Duration = Duration::from_secs(1);
const MOST_FRAMES: usize = 400;

fn is_in(thread: &Thread, names: Names) -> bool {
    thread.symbols().any(|symbol| names.has_symbol(symbol))
}

fn waits_for_room(thread: &Thread) -> bool {
    thread.lock.is_none() && thread.waited() >= LONG_WAIT && is_in(thread, waits::SENDS)
}

/// The frames whose types are worth reading: none, unless a thread has waited long for a lock or a channel.
pub(crate) fn wanted_frames(threads: &[Thread], names: &model::Names, own: &OwnCode) -> Vec<Frame> {
    let is_waiter =
        |thread: &Thread| thread.lock.is_some() && thread.waited() >= LONG_WAIT || waits_for_room(thread);
    if !threads.iter().any(is_waiter) {
        return Vec::new();
    }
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
        }
        if all.guards.len() == 1 && is_in(thread, waits::CONDITION) {
            all.guards.clear();
        }
        thread.lock_has_plain_data = thread.lock.is_some() && all.locks.is_some_and(|(_, is_plain)| is_plain);
        thread.sends_to = all.sends.filter(|_| waits_for_room(thread));
        thread.evidence.types = all;
    }
    let full = BTreeSet::from_iter(threads.iter().filter_map(|thread| thread.sends_to));
    for thread in threads {
        thread.may_receive = thread.evidence.types.receivers.intersection(&full).copied().collect();
    }
}
