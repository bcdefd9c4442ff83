//! Each thread's last stack, so that the next walk need not unwind the outer part again.
//! All but the constructor runs in the handler or the hook.
//!
//! A usual step of a walk depends only on the unwind tables, the frame's registers, and the words that it
//! reads from the stack. All of these are kept. A step is reused only while they are the same, so the
//! stack is the very one that a whole walk would give. Comparing is cheaper than unwinding, since no
//! load has to wait for the one before.

use std::io;

use super::own_stack::OwnStack;
use crate::model::Tid;
use crate::sys::native::Registers;
use crate::sys::native::memory::Pages;
use crate::unwind::{Cursor, End, MAX_FRAMES, Stepper};

/// Threads that share a place find each other's steps of no use.
const PLACES: usize = 64;
/// The most steps that are kept for one stack. A deeper stack keeps its outermost steps.
const MOST_STEPS: usize = 128;

/// A frame's address, stack pointer and frame pointer, then two reads, each an address and its word, and
/// last what stands for the frame in the stack. For a library from `dlopen`, that tells which library it was.
type Step = [u64; 8];
/// Stored instead of the address of a read, if the step needed no such read or cannot be used again.
const NO_READ: u64 = 0;
const NOT_REPEATABLE: u64 = 1;

pub(super) struct LastStacks {
    /// The steps of the walk under way, followed by the steps of each place, from the root inwards.
    steps: Pages,
    places: [Slot; PLACES],
}

#[derive(Clone, Copy, Default)]
struct Slot {
    /// Generation of the unwind tables that these steps were made with.
    generation: u64,
    length: usize,
}

impl LastStacks {
    pub(super) fn new() -> io::Result<Self> {
        let steps = Pages::new((MAX_FRAMES + PLACES * MOST_STEPS) * size_of::<Step>())?;
        Ok(Self { steps, places: [Slot::default(); PLACES] })
    }

    /// Writes the calling thread's addresses to `out`, the innermost first, and returns how many.
    pub(super) fn walk(
        &mut self,
        tid: Tid,
        mut stepper: Stepper<'_>,
        mut cursor: Cursor,
        stack: &mut OwnStack,
        out: &mut [u64],
    ) -> (usize, End) {
        let (place, generation) = (tid as usize % PLACES, stepper.generation());
        let (steps, _) = self.steps.words().as_chunks_mut();
        let Some((new, kept)) = steps.split_at_mut_checked(MAX_FRAMES) else { return (0, End::Stuck) };
        let Some(last) = kept.chunks_exact_mut(MOST_STEPS).nth(place) else { return (0, End::Stuck) };
        let place = &mut self.places[place];
        // This many steps, from the root inwards, may still be of use.
        let mut valid = if place.generation == generation { place.length } else { 0 };

        let mut depth = 0;
        let reused = loop {
            let Registers { pc, sp, fp, .. } = cursor.registers();
            let innermost = |valid: usize| last.get(valid.wrapping_sub(1));
            while innermost(valid).is_some_and(|step| step[1] < sp) {
                valid -= 1;
            }
            // The first frame is not at a call, and is unwound by other rules.
            let is_met = depth > 0 && innermost(valid).is_some_and(|step| step[..3] == [pc, sp, fp]);
            if let Some((steps, rest)) =
                last.get(..valid).zip(out.get_mut(depth..depth + valid)).filter(|_| is_met)
            {
                // Steps are checked from the inside out, so that we read only words that a whole walk would read too.
                match steps.iter().rposition(|step| !is_unchanged(step, stack, &mut stepper)) {
                    Some(changed) => valid = changed,
                    None => {
                        rest.iter_mut().rev().zip(steps).for_each(|(slot, step)| *slot = step[7]);
                        break valid;
                    }
                }
            }
            let Some((slot, step)) = out.get_mut(depth).zip(new.get_mut(depth)) else {
                return (depth, End::Full);
            };
            *step = [pc, sp, fp, NO_READ, 0, NO_READ, 0, 0];
            depth += 1;
            let taken =
                stepper.step(&mut cursor, &mut |address| note_read(step, address, stack.read(address)));
            (*slot, step[7]) = (taken.address, taken.address);
            if !taken.is_repeatable {
                step[3] = NOT_REPEATABLE;
            }
            match taken.end {
                None => {}
                Some(End::Root) => break 0,
                Some(end) => return (depth, end),
            }
        };

        let added = new.iter().take(depth).skip(1).rev();
        last.iter_mut().skip(reused).zip(added).for_each(|(old, step)| *old = *step);
        *place = Slot { generation, length: (reused + depth.saturating_sub(1)).min(MOST_STEPS) };
        (depth + reused, End::Root)
    }
}

#[inline]
fn note_read(step: &mut Step, address: u64, word: Option<u64>) -> Option<u64> {
    let [.., first_address, first_word, second_address, second_word, _] = step;
    match word {
        Some(word) if *first_address == NO_READ => (*first_address, *first_word) = (address, word),
        Some(word) if *second_address == NO_READ => (*second_address, *second_word) = (address, word),
        _ => *first_address = NOT_REPEATABLE,
    }
    word
}

#[inline]
fn is_unchanged(step: &Step, stack: &OwnStack, stepper: &mut Stepper<'_>) -> bool {
    let holds = |address, word| address == NO_READ || stack.read_if_known(address) == Some(word);
    let mut is_in_same_code = || step[7] == step[0] || stepper.sighted(step[0]) == Some(step[7]);
    holds(step[3], step[4]) && holds(step[5], step[6]) && is_in_same_code()
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;
    use crate::probe::own_stack::OwnWalker;
    use crate::target::{CUT, this_process};
    use crate::unwind::{Cache, MAX_WORDS, Modules, walk};

    /// Both kinds have frames of one size, so that a changed caller leaves its callees where they were.
    #[inline(never)]
    fn descend<const RIGHT: bool>(path: &[bool], leaf: &mut dyn FnMut()) {
        match path {
            [] => leaf(),
            [false, rest @ ..] => descend::<false>(rest, leaf),
            [true, rest @ ..] => descend::<true>(rest, leaf),
        }
        black_box(RIGHT);
    }

    #[test]
    fn a_walk_that_reuses_steps_gives_what_a_whole_one_does() {
        let modules = Modules::of(&*this_process());
        let (mut walker, mut cache) = (OwnWalker::new(&modules, 0).unwrap(), Cache::small());
        let (mut random, mut path) = (fastrand::Rng::with_seed(1), Vec::new());
        let (mut ours, mut whole) = ([0; MAX_WORDS], [0; MAX_FRAMES]);
        for round in 0..600 {
            if round % 4 == 0 {
                let around = random.choice([10, 40, MOST_STEPS, MAX_FRAMES]).unwrap();
                path.resize(around + 5 - random.usize(..15), false);
            }
            let flipped = random.usize(..path.len());
            path[flipped] ^= random.bool();
            descend::<true>(&path, &mut || {
                let here = Registers::here();
                let mut stack = OwnStack::above(here.sp);
                let read = &mut |address| stack.read(address);
                let (length, end) = walk(&modules, &mut cache, &mut Cursor::new(here), read, &mut whole);
                let expected = [&whole[..length], if end == End::Root { &[] } else { &[CUT] }].concat();
                assert!(length > path.len().min(MAX_FRAMES - 1));
                assert_eq!(walker.walk(here, &mut ours), expected, "round {round}");
            });
        }
    }
}
