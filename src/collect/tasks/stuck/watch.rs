//! The second look: reading the signs again until they change.

use std::time::Duration;

use crate::model::progress::{MovesWith, STUCK_AFTER, SecondLook, Signs, SignsOf, Word};
use crate::sys::pace;
use crate::sys::time_limit::{TimeLimit, cpu_time};
use crate::target::Image;

/// The pauses between readings grow from the first of these to the second. Most queues move at once.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(70)];
/// A pause is also this many times as long as the reading before it took.
const REST: u32 = 10;
/// A queue that moves is assumed to move at most this many queues behind it.
const LONGEST_CHAIN: usize = 16;

/// Reads the signs of progress once more, and drops the resources that have moved.
pub(crate) fn look_again(signs: &mut Signs, memory: &dyn Image) {
    let mut before = signs.of.len();
    signs.of.retain_mut(|resource| !has_moved(resource, memory));
    for _ in 0..LONGEST_CHAIN {
        if signs.of.len() == before {
            break;
        }
        before = signs.of.len();
        let still = foldhash::HashSet::from_iter(signs.of.iter().map(|resource| resource.address));
        signs.of.retain(|it| it.behind.is_empty() || it.behind.iter().any(|queue| still.contains(queue)));
    }
}

/// What has stood still, unless nobody has looked twice. `deadline` is put off by the time that this waits.
pub(in crate::collect::tasks) fn second_look(
    signs: &mut Signs,
    how: &SecondLook,
    memory: &dyn Image,
    deadline: &mut TimeLimit,
) -> Option<Signs> {
    let mut still = match how {
        SecondLook::Later => return None,
        // A core file is one moment. Who holds what can be told of all that is waited for, but not whether it moved.
        _ if memory.live().is_none() => return Some(std::mem::take(signs)),
        SecondLook::Now => std::mem::take(signs),
        SecondLook::Done(earlier) => earlier.clone(),
    };
    let mut pause = PAUSES[0];
    // Pauses and readings are added up, and real time is not read: while the whole process is held up, nothing can move.
    while still.watched < STUCK_AFTER && still.is_any_awaited() {
        let pause_now = pause.min(STUCK_AFTER - still.watched);
        std::thread::sleep(pause_now);
        still.watched += pause_now;
        deadline.put_off(pause_now);
        let began = cpu_time();
        look_again(&mut still, memory);
        let reading = cpu_time().saturating_sub(began);
        still.watched += reading;
        pause = (pause + pause / 2).min(PAUSES[1]).max(reading * REST);
        // A crash or an exit cannot wait for this.
        if pace::is_hurried() {
            return None;
        }
    }
    look_again(&mut still, memory);
    if still.watched < STUCK_AFTER {
        still.of.clear();
    }
    Some(Signs { watched: still.watched.max(STUCK_AFTER), ..still })
}

fn has_moved(resource: &mut SignsOf, memory: &dyn Image) -> bool {
    pace::rest();
    // Memory that is gone has changed too.
    let has_changed = |word: &Word| {
        memory
            .array(word.address)
            .is_none_or(|now| (u64::from_le_bytes(now) ^ !word.flipped) & word.mask != 0)
    };
    resource.has_queue_moved = resource.has_queue_moved || resource.queue.iter().any(has_changed);
    let have_holders_moved = || resource.holders.iter().any(has_changed);
    match resource.moves_with {
        MovesWith::Queue => resource.has_queue_moved,
        MovesWith::Either => resource.has_queue_moved || have_holders_moved(),
        MovesWith::Both => resource.has_queue_moved && have_holders_moved(),
        MovesWith::Holders => have_holders_moved(),
    }
}
