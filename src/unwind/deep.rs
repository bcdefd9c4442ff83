//! Walking a stack of any depth into little room, by folding its recursion. Safe in a signal handler.
//!
//! The address that repeats most among the innermost frames marks the rounds. One round is kept, the
//! others are counted, and then come the frames that led into the first.

use std::ops::Range;

use super::{Cache, Cursor, End, MAX_FRAMES, Modules, walk};
use crate::sys::native::all_registers::AllRegisters;
use crate::target::CUT;

/// Fewer rounds than this read better as they are.
const LEAST_ROUNDS: usize = 8;
/// Only in a stack this deep are rounds folded that differ from each other, as a parser's do.
const DEEP: usize = 256;

pub(crate) struct DeepStack {
    frames: [u64; MAX_FRAMES + 1],
    length: usize,
    /// Where the cycle stands in the addresses, and for how many rounds.
    pub(crate) recursion: Option<(Range<usize>, u64)>,
}

impl DeepStack {
    /// Stops early once `has_time` says no.
    pub(crate) fn walk(
        modules: &Modules,
        cache: &mut Cache,
        from: impl Into<AllRegisters>,
        read: &mut impl FnMut(u64) -> Option<u64>,
        mut has_time: impl FnMut() -> bool,
    ) -> Self {
        let mut cursor = Cursor::new(from);
        Self::fold(
            |chunk| if has_time() { walk(modules, cache, &mut cursor, read, chunk) } else { (0, End::Stuck) },
        )
    }

    /// `next` fills its argument with the next frames.
    fn fold(mut next: impl FnMut(&mut [u64]) -> (usize, End)) -> Self {
        let mut stack = Self { frames: [0; MAX_FRAMES + 1], length: 0, recursion: None };
        let mut chunk = [0; MAX_FRAMES];
        let (mut length, mut end) = next(&mut chunk);
        let cycle = find_cycle(&chunk[..length]);
        let mut done = cycle.as_ref().map_or(length, |cycle| cycle.end);
        chunk[..done].iter().for_each(|address| _ = stack.push(*address));
        if let Some(cycle) = cycle {
            let (mark, mut rounds, mut fits) = (chunk[cycle.start], 0, true);
            loop {
                for &address in &chunk[done..length] {
                    if address == mark {
                        (stack.length, rounds) = (cycle.end, rounds + 1);
                    }
                    fits = stack.push(address);
                }
                if end != End::Full || !fits {
                    break;
                }
                (done, (length, end)) = (0, next(&mut chunk));
            }
            // The outermost round is counted if it is whole, and else shown.
            if stack.frames[cycle.end..stack.length].starts_with(&stack.frames[cycle.clone()]) {
                stack.frames.copy_within(cycle.end + cycle.len()..stack.length, cycle.end);
                (stack.length, rounds) = (stack.length - cycle.len(), rounds + 1);
            }
            stack.recursion = Some((cycle, rounds));
            end = if fits { end } else { End::Full };
        }
        if end != End::Root {
            stack.frames[stack.length] = CUT;
            stack.length += 1;
        }
        stack
    }

    /// Leaves room for `CUT`.
    fn push(&mut self, address: u64) -> bool {
        let fits = self.length < MAX_FRAMES;
        if fits {
            self.frames[self.length] = address;
            self.length += 1;
        }
        fits
    }

    /// The innermost first. They end in [`CUT`] unless the stack is whole.
    pub(crate) fn addresses(&self) -> &[u64] {
        &self.frames[..self.length]
    }
}

/// The innermost round.
fn find_cycle(frames: &[u64]) -> Option<Range<usize>> {
    let count = |address: &u64| frames.iter().filter(|other| *other == address).count();
    let most = frames.iter().take(DEEP).map(count).max().filter(|most| *most >= LEAST_ROUNDS)?;
    // The end of `frames` may cut a round in two.
    let start = frames.iter().position(|address| count(address) + 1 >= most)?;
    let end = start + 1 + frames[start + 1..].iter().position(|address| *address == frames[start])?;
    let last = frames.iter().rposition(|address| *address == frames[start])?;
    let is_regular = frames[start..last].chunks(end - start).all(|round| *round == frames[start..end]);
    (is_regular || frames.len() >= DEEP).then_some(start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fold(mut frames: &[u64]) -> DeepStack {
        DeepStack::fold(|chunk| {
            let length = frames.len().min(chunk.len());
            chunk[..length].copy_from_slice(&frames[..length]);
            frames = &frames[length..];
            (length, if frames.is_empty() { End::Root } else { End::Full })
        })
    }

    #[test]
    fn a_folded_stack_unfolds_to_what_it_was() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..60 {
            let (period, rounds) = (random.u64(1..40), random.usize(9..3000));
            let cycle = (0..period).cycle().take(period as usize * rounds + random.usize(..period as usize));
            let inner = 100..100 + random.u64(..20);
            let frames = Vec::from_iter(inner.chain(cycle).chain(200..200 + random.u64(..200)));
            let stack = fold(&frames);
            let (kept, (cycle, count)) = (stack.addresses(), stack.recursion.clone().unwrap());
            assert_eq!((cycle.len() as u64, count), (period, rounds as u64));
            let rounds = kept[cycle.clone()].repeat(count as usize);
            assert_eq!([&kept[..cycle.start], &rounds, &kept[cycle.end..]].concat(), frames);
        }
    }

    #[test]
    fn uneven_rounds_are_folded_only_in_a_deep_stack() {
        let uneven =
            |rounds: u64| Vec::from_iter((0..rounds).flat_map(|round| [1, 10 + round % 3]).chain([7, 8]));
        assert_eq!(fold(&uneven(20)).addresses(), uneven(20));
        let deep = fold(&uneven(5000));
        assert_eq!((deep.addresses(), &deep.recursion), (&[1, 10, 1, 11, 7, 8][..], &Some((0..2, 4999))));
    }

    #[test]
    fn what_does_not_fit_is_marked_as_cut() {
        for frames in [Vec::from_iter(0..5000), Vec::from_iter([0; 50].into_iter().chain(1..1030))] {
            assert_eq!(fold(&frames).addresses().last(), Some(&CUT));
        }
    }
}
