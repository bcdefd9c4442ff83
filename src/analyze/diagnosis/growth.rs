//! What grew while a process was watched. A leak grows, but so does a load, so these are only figures.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Growth, Moment, Observation};
use crate::model::descriptors::DescriptorGroup;
use crate::model::snapshot::MemoryFigures;
use crate::model::tasks::TaskGroup;
use crate::model::{OwnCode, text};

/// A count must gain this many, and a twentieth, to stand out from the coming and going of requests.
const LEAST_COUNT: u64 = 20;
/// A function's share of the heap must gain some four samples.
const LEAST_HEAP_BYTES: i64 = 2 << 20;
/// Memory must gain this much between every two readings.
const LEAST_STEP_BYTES: u64 = 1 << 20;
/// How many places of one kind are told of.
const PLACES: usize = 2;

pub(super) fn of(seen: &Observation, own: &OwnCode) -> Vec<Growth> {
    let mut all = Vec::new();
    if let Some(last) = &seen.last {
        let (moments, span) = ([&seen.first, last], &rounded(seen.span));
        all.extend(tasks(moments, span, own));
        all.extend(descriptors(moments, span));
        all.extend(threads(moments, span));
        all.extend(heap(moments, span, own));
    }
    all.extend(memory(&seen.memory));
    all
}

fn rounded(span: Duration) -> String {
    format!("{:.0}s", span.as_secs_f64())
}

fn gain([before, after]: [u64; 2]) -> Option<u64> {
    after.checked_sub(before).filter(|gain| *gain >= LEAST_COUNT.max(before / 20))
}

fn counts(gain: u64, now: u64, span: &str) -> String {
    format!("grew by {} in {span}, to {}", text::count(gain), text::count(now))
}

fn tasks(moments: [&Moment; 2], span: &str, own: &OwnCode) -> Vec<Growth> {
    let [Some(before), Some(after)] = moments.map(|moment| moment.footer.tasks.as_ref()) else {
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
    // A count that was cut short is no base to grow from.
    let grown = by_place.into_iter().filter(|_| before.complete).filter_map(|(place, both)| {
        let amount = gain(both)?;
        Some(Growth {
            kind: "tasks",
            amount,
            summary: format!("tasks in {place} {}", counts(amount, both[1], span)),
        })
    });
    let mut grown = Vec::from_iter(grown);
    grown.sort_by_key(|growth| std::cmp::Reverse(growth.amount));
    grown.truncate(PLACES);
    grown
}

fn descriptors(moments: [&Moment; 2], span: &str) -> Option<Growth> {
    let [before, after] = moments.map(|moment| moment.footer.descriptors.as_ref());
    let (before, after) = (before?, after?);
    let amount = gain([before.open, after.open])?;
    let gained = |group: &&DescriptorGroup| {
        let earlier = before
            .groups
            .iter()
            .find(|old| DescriptorGroup { count: old.count, ..(*group).clone() } == **old);
        group.count.saturating_sub(earlier.map_or(0, |old| old.count))
    };
    let most = after.groups.iter().max_by_key(gained).map(|group| format!("; there are now {group}"));
    let summary =
        format!("open descriptors {}{}", counts(amount, after.open, span), most.unwrap_or_default());
    Some(Growth { kind: "descriptors", amount, summary })
}

fn threads(moments: [&Moment; 2], span: &str) -> Option<Growth> {
    let [before, after] = moments.map(|moment| moment.header.process.threads);
    let (amount, now) = (gain([before?, after?])?, after?);
    Some(Growth { kind: "threads", amount, summary: format!("threads {}", counts(amount, now, span)) })
}

fn heap(moments: [&Moment; 2], span: &str, own: &OwnCode) -> Vec<Growth> {
    let [Some(before), Some(after)] = moments.map(|moment| moment.heap.as_ref()) else { return Vec::new() };
    let grown = after.own_changes_from(before, own).into_iter().filter_map(|change| {
        let [old, new] = change.own;
        let amount = Some(new.saturating_sub(old)).filter(|gain| *gain >= LEAST_HEAP_BYTES)?.unsigned_abs();
        let [gain, now] = [amount, new.unsigned_abs()].map(text::bytes);
        let summary =
            format!("the heap grew by about {gain} in {span}, to {now}, allocated by {}", change.name);
        Some(Growth { kind: "heap", amount, summary })
    });
    grown.take(PLACES).collect()
}

/// What grows steadily in the process, and that no heap profile shows.
fn memory(readings: &[(Duration, MemoryFigures)]) -> Option<Growth> {
    let live = |figures: &MemoryFigures| figures.heap.as_ref().and_then(|heap| heap.live_bytes);
    let outside = |figures: &MemoryFigures| {
        let taken = figures.anon_bytes?.saturating_add(figures.swap_bytes.unwrap_or(0));
        Some((i128::from(taken), i128::from(live(figures).unwrap_or(0))))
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
    let grew = format!("grew by {} in {}", text::bytes(amount), rounded(ended.saturating_sub(*began)));
    Some(match live(last) {
        Some(_) => {
            let summary =
                format!("memory outside Rust's heap {grew}; that may be C code's malloc, or a mapping");
            Growth { kind: "memory-outside-heap", amount, summary }
        }
        None => Growth {
            kind: "memory",
            amount,
            summary: format!("memory {grew}; sigdump::Allocator would show where"),
        },
    })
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
        memory(&readings.map(|reading| (Duration::ZERO, figures(reading)))).map(|growth| growth.amount >> 20)
    }

    #[test]
    fn only_steady_growth_that_the_heap_does_not_explain_is_outside_it() {
        assert_eq!(grown([(10, 5), (20, 5), (30, 6)]), Some(19));
        assert_eq!(grown([(10, 5), (22, 15), (34, 25)]), None);
        assert_eq!(grown([(10, 5), (50, 5), (50, 5)]), None);
        assert_eq!(grown([(90, 80), (90, 40), (90, 10)]), None);
    }
}
