//! What the machine code of a thread's functions says of the locks that it takes.
//!
//! A holder need not have the lock's address on its stack: it may be in a register, or, for a
//! `static`, built into the instructions. But the function that took the lock is still on the stack.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use crate::collect::references::{self, Use};
use crate::model::order::set_of;
use crate::model::snapshot::Thread;
use crate::model::{Frame, NEAR_BYTES, SoughtInCode};
use crate::target::{CodeMap, Image};

const MOST_FRAMES: usize = 2000;
/// How far from its code a module's data is looked for.
const REACH: u64 = 1 << 30;

/// Fills in `in_code`, `takes_alike` and `takes_twice` of each thread's evidence.
pub(crate) fn find_locks_in_code(target: &dyn Image, threads: &mut [Thread], sought: &SoughtInCode) {
    let (code, mut by_frame) = (target.code(), HashMap::new());
    let entry = |(frame, lock): &(Frame, u64)| Some((function_around(&code, *frame)?.1.start, *lock));
    let slow_paths = set_of(sought.slow_paths.iter().filter_map(entry));
    for evidence in threads.iter_mut().map(|thread| &mut thread.evidence) {
        for &frame in evidence.frames.iter() {
            let has_room = by_frame.len() < MOST_FRAMES;
            let read =
                || has_room.then(|| read_function(target, &code, frame, sought, &slow_paths)).flatten();
            if let Some([named, taken]) = by_frame.entry(frame).or_insert_with(read) {
                evidence.in_code.extend(&*named);
                for &lock in &*taken {
                    if !evidence.takes_alike.insert(lock) {
                        evidence.takes_twice.insert(lock);
                    }
                }
            }
        }
    }
}

/// Where the frame is in memory, and where its function is.
fn function_around(code: &CodeMap, frame: Frame) -> Option<(u64, Range<u64>)> {
    let address = frame.address().wrapping_add(code.numbered(frame.module())?.bias);
    Some((address, code.function_around(address)?))
}

/// The addresses near locks that the function names before `frame`, and the locks whose slow path it
/// calls anywhere, once for each call, since compilers move such calls to the end.
fn read_function(
    target: &dyn Image,
    code: &CodeMap,
    frame: Frame,
    sought: &SoughtInCode,
    slow_paths: &BTreeSet<(u64, u64)>,
) -> Option<[Vec<u64>; 2]> {
    let end_of_code = code.numbered(frame.module())?.code.end;
    let (data, is_own) = (end_of_code..end_of_code.saturating_add(REACH), sought.own_frames.contains(&frame));
    (is_own || sought.locks.range(data.clone()).next().is_some()).then_some(())?;
    let (here, function) = function_around(code, frame)?;
    let is_near =
        |address: u64| sought.locks.range(address..=address.saturating_add(NEAR_BYTES)).next().is_some();
    let (mut named, mut taken, mut loaded) = (Vec::new(), Vec::new(), HashMap::new());
    for (at, mut address, how) in
        references::in_code(target, function).into_iter().filter(|(.., how)| *how != Use::Jumps)
    {
        if how == Use::Loads && data.contains(&address) && !is_near(address) {
            let load = || target.array(address).map_or(0, u64::from_ne_bytes);
            address = *loaded.entry(address).or_insert_with(load);
        }
        named.extend((at < here && how != Use::Calls && is_near(address)).then_some(address));
        taken.extend(
            slow_paths.range((address, 0)..=(address, u64::MAX)).filter(|_| is_own).map(|(_, lock)| *lock),
        );
    }
    Some([named, taken])
}
