//! How long the threads have waited, and what hints at the holders of their locks.
//!
//! All of it is read after the stacks, and kept only for a thread that has slept throughout. So the owners of all
//! pthread locks are from the same moment, and a cycle among them is real.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::layouts::{glibc, musl};
use crate::model::order::set_of;
use crate::model::{NEAR_BYTES, RawThread, ThreadState, Tid};
use crate::target::{Image, Live};

/// How many threads with the same stack are searched.
const MOST_ALIKE: usize = 16;
const MOST_STACK_BYTES: u64 = 64 << 10;

/// What the first look at a thread has left for this one.
pub(super) struct FirstLook {
    /// The core that it last ran on.
    pub(super) core: Option<usize>,
    /// The part of its stack that is in use, if it waits.
    pub(super) stack: Option<Range<u64>>,
}

/// `looks` has an entry for each of `threads`.
#[inline(never)]
pub(super) fn add_waits(target: &dyn Live, threads: &mut [RawThread], looks: &[FirstLook]) {
    add_clues(target, threads, looks);
    let last_runs = Vec::from_iter(threads.iter().zip(looks).map(|(thread, look)| {
        crate::sys::pace::rest();
        let last_ran = (!thread.ours).then(|| target.last_ran(thread.tid)).flatten();
        let (at, has_slept) = (Instant::now(), target.cpu_time(thread.tid) == thread.cpu_time);
        (look.core.zip(last_ran), at, has_slept)
    }));
    // A thread that has run may be on another core by now.
    let dated = || last_runs.iter().filter_map(|(last_run, _, has_slept)| last_run.filter(|_| *has_slept));
    let now = Instant::now();
    let clocks = target.core_clocks(&set_of(dated().map(|(core, _)| core)));
    // Where a clock is only estimated, the latest run on its core may tell more.
    let mut latest = BTreeMap::new();
    for (core, last_ran) in dated() {
        latest.entry(core).and_modify(|time| *time = last_ran.max(*time)).or_insert(last_ran);
    }
    for (thread, &(last_run, at, has_slept)) in threads.iter_mut().zip(&last_runs) {
        if !has_slept {
            thread.evidence = Default::default();
        }
        thread.waited = last_run.filter(|_| thread.state != ThreadState::Running).map(|(core, last_ran)| {
            let clock = clocks.get(&core).map(|clock| clock.saturating_sub(now - at));
            // The date is erased when a thread is woken onto another core.
            let clock = clock.max(latest.get(&core).copied()).filter(|_| has_slept && !last_ran.is_zero());
            clock.map_or(Duration::ZERO, |clock| clock.saturating_sub(last_ran))
        });
    }
}

/// Which futexes are locks is known only once the frames have names, and by then the holder may
/// have moved on. So this is done for every futex.
#[inline(never)]
pub(super) fn add_clues(target: &dyn Image, threads: &mut [RawThread], looks: &[FirstLook]) {
    let mut alike = HashMap::new();
    let searched = Vec::from_iter((0..threads.len()).filter(|&at| {
        let Some(Ok(frames)) = &threads[at].stack else { return false };
        *alike.entry(&**frames).and_modify(|count| *count += 1).or_insert(1) <= MOST_ALIKE
    }));
    let futexes = set_of(searched.iter().filter_map(|at| threads[*at].futex));
    let owners = HashMap::<u64, _>::from_iter(futexes.iter().map(|(word, _)| (*word, owners(target, *word))));
    for thread in threads.iter_mut() {
        let of_its_word = thread.futex.and_then(|(word, _)| *owners.get(&word)?);
        [thread.evidence.mutex_owner, thread.evidence.writer] = of_its_word.unwrap_or_default();
    }
    // Only the names will tell which of the two is the lock: any lock's neighbour can look like `parked_on`.
    let words = set_of(futexes.iter().flat_map(|(word, parked_on)| [*word, parked_on.unwrap_or(*word)]));
    let (words, mut copy) = (Vec::from_iter(words), Vec::new());
    for at in searched.into_iter().filter(|_| !words.is_empty()) {
        let Some(stack) = &looks[at].stack else { continue };
        copy.resize(stack.end.saturating_sub(stack.start).min(MOST_STACK_BYTES) as usize, 0);
        let length = target.read(stack.start, &mut copy).unwrap_or(0);
        let values = copy[..length].as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes));
        let is_near = |value: &u64| {
            let next = words.get(words.partition_point(|word| word < value));
            next.is_some_and(|word| word - value <= NEAR_BYTES)
        };
        threads[at].evidence.on_stack = values.filter(is_near).collect();
    }
}

/// The owner if `word` is in a pthread mutex, and the writer if it is in a read-write lock.
fn owners(target: &dyn Image, word: u64) -> Option<[Option<Tid>; 2]> {
    let bytes = target.array(word & !7)?;
    let [owner, writer] = glibc::owners(bytes);
    let owner = if musl::is_word_of_mutex(word) { musl::mutex_owner(*bytes.first_chunk()?) } else { owner };
    Some([owner, writer].map(|tid| target.thread_called(tid?)))
}
