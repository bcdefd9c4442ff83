//! Which threads hold the locks that others wait for.
//!
//! A pthread lock records its owner. The locks of std and `parking_lot` do not. So each other thread gets points for
//! any evidence that it uses the lock, and the threads with the most points are the suspects. A guard of the lock's
//! type among its variables counts for more than all other signs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::activity::Activity;
use crate::layouts::path::{self, Path};
use crate::layouts::waits;
use crate::model::order::{Order, set_of};
use crate::model::snapshot::{Thread, WaitedLock};
use crate::model::{NEAR_BYTES, Names, OwnCode, SoughtInCode};

const MOST_LOCKS: usize = 32;
/// More suspects than this tell nothing.
const MOST_SUSPECTS: usize = 4;

/// The lock's address is on the thread's stack, or in its code; or it is in a function in which others wait.
const STRONG: i32 = 3;
/// One of its own functions takes a lock of that kind.
const MEDIUM: i32 = 2;
/// Only the address of what may have the lock in it.
const WEAK: i32 = 1;

/// The addresses of the locks that have been waited for longest.
pub(crate) fn waited_for(threads: &[Thread]) -> BTreeSet<u64> {
    let mut longest: BTreeMap<u64, Reverse<_>> = BTreeMap::new();
    for (address, thread) in threads.iter().filter_map(|thread| Some((address_of(thread)?, thread))) {
        let waited = Reverse(thread.waited());
        longest.entry(address).and_modify(|most| *most = waited.min(*most)).or_insert(waited);
    }
    let mut locks = Vec::from_iter(longest);
    locks.order_by_key(|(_, waited)| *waited);
    locks.into_iter().take(MOST_LOCKS).map(|(address, _)| address).collect()
}

pub(crate) fn sought_in_code(
    threads: &[Thread],
    locks: BTreeSet<u64>,
    names: &Names,
    own: &OwnCode,
) -> SoughtInCode {
    let mut own_frames = BTreeSet::new();
    threads.iter().for_each(|thread| own_frames.extend(thread.evidence.frames.iter().copied()));
    own_frames.retain(|frame| {
        own.innermost(names.known.get(frame).into_iter().flat_map(|symbols| symbols.iter())).is_some()
    });
    let mut slow_paths = BTreeSet::new();
    for thread in threads {
        let Some(lock) = address_of(thread).filter(|lock| locks.contains(lock)) else { continue };
        let inside = thread.evidence.frames.iter().take_while(|frame| !own_frames.contains(frame));
        let of_lock = inside.filter(|frame| {
            let function = names.known.get(frame).and_then(|symbols| symbols.last());
            function.is_some_and(|function| path::is_in(function, waits::LOCK_CRATES))
        });
        // Where nothing is inlined, as in a debug build, up to four functions lie between.
        slow_paths.extend(of_lock.take(4).map(|frame| (*frame, lock)));
    }
    SoughtInCode { locks, slow_paths, own_frames }
}

fn address_of(thread: &Thread) -> Option<u64> {
    Some(thread.lock.as_ref()?.address?.0)
}

/// Fills in `holds` and `may_hold` for `locks`.
pub(crate) fn mark(threads: &mut [Thread], locks: &BTreeSet<u64>, own: &OwnCode) {
    for (lock, holders) in find(threads, locks, own) {
        for at in holders {
            let thread = &mut threads[at];
            let list = if lock.owner.is_some() { &mut thread.holds } else { &mut thread.may_hold };
            list.push(lock.clone());
        }
    }
}

/// Each lock, with the indices of its holders.
fn find(threads: &[Thread], locks: &BTreeSet<u64>, own: &OwnCode) -> Vec<(WaitedLock, Vec<usize>)> {
    if locks.is_empty() {
        return Vec::new();
    }
    let mut by_stack = HashMap::new();
    let activities = Vec::from_iter(threads.iter().map(|thread| {
        let stack = thread.stack.as_ref()?;
        let activity = by_stack.entry(Arc::as_ptr(&stack.0));
        Some(activity.or_insert_with(|| Arc::new(Activity::of(stack.symbols(), own))).clone())
    }));
    let of_lock = |&address: &u64| {
        let is_waiter = |at: &usize| address_of(&threads[*at]) == Some(address);
        let (waiters, others): (Vec<usize>, Vec<usize>) = (0..threads.len()).partition(is_waiter);
        let lock =
            waiters.iter().filter_map(|at| threads[*at].lock.as_ref()).max_by_key(|lock| lock.owner)?;
        if let Some(owner) = lock.owner {
            return Some((
                lock.clone(),
                threads.iter().position(|thread| thread.tid == owner).into_iter().collect(),
            ));
        }
        let sites = waiters.iter().filter_map(|at| activities[*at].as_ref()?.site());
        let sites = set_of(sites.map(|site| site.function.as_str()));
        let suspect = |at: usize| {
            let points = points(&threads[at], activities[at].as_ref()?, address, locks, &sites);
            (points > 0).then_some((at, points))
        };
        // Where types tell who has such a guard, nobody else is a suspect. If only waiters have one, they wait for themselves.
        let guarded =
            waiters.iter().find_map(|at| threads[*at].evidence.types.locks).map(|(guarded, _)| guarded);
        let has_guard = |at: &&usize| {
            guarded.is_some_and(|guarded| threads[**at].evidence.types.guards.contains(&guarded))
        };
        let typed = [&others, &waiters].map(|all| Vec::from_iter(all.iter().filter(has_guard).copied()));
        let mut suspects = match typed.into_iter().find(|all| !all.is_empty()) {
            Some(all) => Vec::from_iter(
                all.into_iter().map(|at| (at, STRONG + suspect(at).map_or(0, |(_, points)| points))),
            ),
            None => Vec::from_iter(others.into_iter().filter_map(suspect)),
        };
        if suspects.is_empty() {
            // The guard of a static needs no storage, so an optimised build may not list it among the variables.
            let takes_it_twice = |at: &usize| {
                let evidence = &threads[*at].evidence;
                evidence.in_code.contains(&address) && evidence.takes_twice.contains(&address)
            };
            suspects.extend(waiters.into_iter().filter(takes_it_twice).map(|at| (at, MEDIUM)));
        }
        let most = suspects.iter().map(|(_, points)| *points).max()?;
        let mut best =
            Vec::from_iter(suspects.iter().filter(|(_, points)| *points == most).map(|(at, _)| *at));
        best.order_by_key(|at| Reverse(threads[*at].waited()));
        best.truncate(if most < STRONG && best.len() > MOST_SUSPECTS { 0 } else { MOST_SUSPECTS });
        Some((lock.clone(), best))
    };
    locks.iter().filter_map(of_lock).collect()
}

/// `sites` are the functions in which threads wait for `lock`.
fn points(
    thread: &Thread,
    activity: &Activity<'_>,
    lock: u64,
    locks: &BTreeSet<u64>,
    sites: &BTreeSet<&str>,
) -> i32 {
    let sign = |addresses: &BTreeSet<u64>| {
        let mut near = addresses.range(lock.saturating_sub(NEAR_BYTES)..lock);
        match addresses.contains(&lock) {
            true => STRONG,
            false if near.any(|address| !locks.contains(address)) => WEAK,
            false => 0,
        }
    };
    let of_address = sign(&thread.evidence.on_stack) + sign(&thread.evidence.in_code);
    let takes_alike = thread.evidence.takes_alike.contains(&lock);
    // All closures of one function can have the same name, so that name alone tells nothing.
    let is_in_site = activity.leading.iter().any(|symbol| {
        sites.contains(symbol.function.as_str())
            && (takes_alike || Path::of(&symbol.function).closure.is_none())
    });
    let of_function = match takes_alike {
        _ if is_in_site => STRONG,
        true => MEDIUM,
        false => 0,
    };
    let points = of_address + of_function;
    let is_running = thread.is_running();
    let is_idle = !is_running && activity.is_idle;
    if thread.lock.is_some() && of_address < STRONG {
        // One function may take any of many locks, such as the shards of a map.
        of_address
    } else if is_running && points >= STRONG {
        // The stack of a running thread cannot be searched.
        points + STRONG
    } else if is_idle && !activity.has_own_code && !is_in_site {
        // An idle worker's stack has what its earlier jobs left there.
        0
    } else {
        // The main thread has made most locks, and an idle one has probably let go of them.
        points - MEDIUM * (i32::from(activity.is_main) + i32::from(is_idle))
    }
}
