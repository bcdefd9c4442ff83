//! What grew while a process was watched. A leak grows, but so does a load, so these are only figures.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Look, Watch};
use crate::analyze::keeper_growth::of_keepers;
use crate::model::descriptors::DescriptorGroup;
use crate::model::keepers::MemoryKeeper;
use crate::model::order::Order;
use crate::model::snapshot::MemoryFigures;
use crate::model::tasks::{TaskGroup, Tasks};
use crate::model::{OwnCode, text};

/// A count must gain this many, and a twentieth, to stand out from the coming and going of requests.
const LEAST_COUNT: u64 = 20;
/// A function's share of the heap must gain some four samples.
const LEAST_HEAP_BYTES: i64 = 2 << 20;
/// Memory must gain this much between every two readings.
const LEAST_STEP_BYTES: u64 = 1 << 20;
/// How many places of one kind are listed.
const PLACES: usize = 2;

/// Something that there is more of than some seconds before. Amounts are bytes or counts.
pub(crate) struct Growth {
    pub(crate) of: Grown,
    pub(crate) gain: u64,
    pub(crate) now: u64,
    pub(crate) span: Duration,
}

pub(crate) enum Grown {
    Tasks {
        place: String,
    },
    /// The number of descriptors has grown. This is the group that gained most.
    Descriptors(Option<DescriptorGroup>),
    Threads,
    Kept(Box<MemoryKeeper>),
    Heap {
        function: String,
    },
    OutsideHeap,
    /// Without our allocator, the heap cannot be told from the rest.
    Memory,
}

pub(super) fn of(watch: &Watch, own: &OwnCode) -> Vec<Growth> {
    let mut all = Vec::new();
    if let [first, .., last] = &watch.looks[..] {
        let (looks, span) = ([first, last], last.at.saturating_sub(first.at));
        all.extend(tasks(looks, span, own));
        all.extend(of_keepers(&first.seen, &last.seen).into_iter().take(PLACES).map(|grown| Growth {
            of: Grown::Kept(Box::new(grown.keeper.clone())),
            gain: grown.bytes,
            now: grown.keeper.field.bytes,
            span,
        }));
        all.extend(descriptors(looks, span));
        all.extend(threads(looks, span));
        all.extend(heap(looks, span, own));
    }
    all.extend(memory(&watch.memory));
    all
}

/// How much a count has grown, if that is more than requests that come and go explain.
pub(in crate::analyze) fn gain([before, after]: [u64; 2]) -> Option<u64> {
    after.checked_sub(before).filter(|gain| *gain >= LEAST_COUNT.max(before / 20))
}

/// Tasks that only go from one await to the next are no growth. A count that was cut short is no base to grow from.
pub(in crate::analyze) fn has_more_tasks(before: &Tasks, after: &Tasks) -> bool {
    let count = |tasks: &Tasks| tasks.all().map(|group| group.count).fold(0, u64::saturating_add);
    before.complete && count(after).saturating_sub(count(before)) >= LEAST_COUNT
}

fn tasks(looks: [&Look; 2], span: Duration, own: &OwnCode) -> Vec<Growth> {
    let [Some(before), Some(after)] = looks.map(|look| look.seen.tasks.as_ref()) else {
        return Vec::new();
    };
    let place = |group: &TaskGroup| {
        let awaiting = group.awaits.iter().find_map(|branch| own.innermost(branch.stack.symbols()));
        awaiting.map_or_else(|| text::shorten(&group.future, 200).into_owned(), |symbol| symbol.place())
    };
    let mut by_place: BTreeMap<String, [u64; 2]> = BTreeMap::new();
    for (side, tasks) in [before, after].into_iter().enumerate() {
        tasks.all().for_each(|group| by_place.entry(place(group)).or_default()[side] += group.count);
    }
    let has_more = has_more_tasks(before, after);
    let grown = by_place.into_iter().filter(|_| has_more).filter_map(|(place, both)| {
        Some(Growth { of: Grown::Tasks { place }, gain: gain(both)?, now: both[1], span })
    });
    let mut grown = Vec::from_iter(grown);
    grown.order_by_key(|growth| std::cmp::Reverse(growth.gain));
    grown.truncate(PLACES);
    grown
}

fn descriptors(looks: [&Look; 2], span: Duration) -> Option<Growth> {
    let [before, after] = looks.map(|look| look.seen.descriptors.as_ref());
    let (before, after) = (before?, after?);
    let amount = gain([before.open, after.open])?;
    let gained = |group: &&DescriptorGroup| group.count.saturating_sub(before.count_like(group));
    let most = after.groups.iter().max_by_key(gained).cloned();
    Some(Growth { of: Grown::Descriptors(most), gain: amount, now: after.open, span })
}

fn threads(looks: [&Look; 2], span: Duration) -> Option<Growth> {
    let [before, after] = looks.map(|look| look.seen.process.threads);
    Some(Growth { of: Grown::Threads, gain: gain([before?, after?])?, now: after?, span })
}

/// The functions whose live blocks have grown, each with its line and its gain.
pub(super) fn allocated(looks: [&Look; 2], own: &OwnCode) -> Vec<(String, u64)> {
    let gain = |growth: Growth| {
        if let Grown::Heap { function } = growth.of { Some((function, growth.gain)) } else { None }
    };
    heap(looks, Duration::ZERO, own).into_iter().filter_map(gain).collect()
}

fn heap(looks: [&Look; 2], span: Duration, own: &OwnCode) -> Vec<Growth> {
    let [Some(before), Some(after)] = looks.map(|look| look.heap.as_ref()) else { return Vec::new() };
    let grown = after.own_changes_from(before, own).into_iter().filter_map(|change| {
        let [old, new] = change.own;
        let amount = Some(new.saturating_sub(old)).filter(|gain| *gain >= LEAST_HEAP_BYTES)?.unsigned_abs();
        Some(Growth {
            of: Grown::Heap { function: change.name.to_string() },
            gain: amount,
            now: new.unsigned_abs(),
            span,
        })
    });
    grown.take(PLACES).collect()
}

/// What grows steadily in the process, and that no heap profile shows.
fn memory(readings: &[(Duration, MemoryFigures)]) -> Option<Growth> {
    let live = MemoryFigures::live_bytes;
    let outside = |figures: &MemoryFigures| {
        Some((i128::from(figures.private_bytes()?), i128::from(live(figures).unwrap_or(0))))
    };
    let steps = readings.windows(2).map(|pair| {
        let ((taken, heap), (taken_later, heap_later)) = (outside(&pair[0].1)?, outside(&pair[1].1)?);
        // An allocator takes somewhat more than it hands out.
        let step = taken_later - taken - (heap_later - heap).max(0) * 3 / 2;
        u64::try_from(step).ok().filter(|step| *step >= LEAST_STEP_BYTES)?;
        u64::try_from(taken_later - taken - (heap_later - heap).max(0)).ok()
    });
    let amount = steps.sum::<Option<u64>>().filter(|amount| *amount > 0)?;
    let ((began, _), (ended, last)) = (readings.first()?, readings.last()?);
    let of = if live(last).is_some() { Grown::OutsideHeap } else { Grown::Memory };
    Some(Growth { of, gain: amount, now: last.anon_bytes?, span: ended.saturating_sub(*began) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::HeapFigures;

    /// Each reading is the process's memory and its heap, in MiB.
    fn grown(readings: [(u64, u64); 3]) -> Option<u64> {
        let figures = |(anon, live): (u64, u64)| MemoryFigures {
            anon_bytes: Some(anon << 20),
            heap: Some(HeapFigures { live_bytes: Some(live << 20), ..HeapFigures::default() }),
            ..MemoryFigures::default()
        };
        memory(&readings.map(|reading| (Duration::ZERO, figures(reading)))).map(|growth| growth.gain >> 20)
    }

    #[test]
    fn only_steady_growth_that_the_heap_does_not_explain_is_outside_it() {
        assert_eq!(grown([(10, 5), (20, 5), (30, 6)]), Some(19));
        assert_eq!(grown([(10, 5), (22, 15), (34, 25)]), None);
        assert_eq!(grown([(10, 5), (50, 5), (50, 5)]), None);
        assert_eq!(grown([(90, 80), (90, 40), (90, 10)]), None);
    }
}
