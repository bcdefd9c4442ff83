//! When the rows of a table were seen, and on which threads, in bounded memory.
//!
//! Time is cut into slots. As the table lasts longer, or its moments grow too many, the slots get
//! longer. The amounts here are only proportions: a row's total is kept by its table.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::Tid;
use super::profile::{Moment, Point, Timeline};
use crate::model::order::Order;

pub(crate) const FINEST_SLOT: Duration = Duration::from_millis(100);
/// Nearly seven minutes of the finest slots.
pub(crate) const MAX_SLOTS: u32 = 4096;
/// At most this many threads are told apart.
const MAX_THREADS: usize = 256;
/// Fewer moments than this are not worth sorting.
const FEW: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Moments {
    start: SystemTime,
    slot: Duration,
    list: Vec<Stored>,
    /// The length of the list when it last had no repeats.
    merged_to: usize,
    /// For all moments but the first of each row.
    pub(crate) max_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
struct Stored {
    row: u32,
    slot: u16,
    slots: u16,
    tid: Tid,
    amount: f32,
}

impl Stored {
    fn key(&self) -> (u32, u16, u16, Tid) {
        (self.row, self.slot, self.slots, self.tid)
    }
}

impl Moments {
    pub(crate) fn new(start: SystemTime, max_bytes: usize) -> Self {
        Self { start, slot: FINEST_SLOT, list: Vec::new(), merged_to: 0, max_bytes }
    }

    /// A copy that has the same slots and no moments.
    pub(super) fn emptied(&self) -> Self {
        Self { slot: self.slot, ..Self::new(self.start, self.max_bytes) }
    }

    /// What the moments take, beyond one for each of `rows`.
    pub(super) fn bytes(&self, rows: usize) -> usize {
        self.list.len().saturating_sub(rows) * size_of::<Stored>()
    }

    /// Notes that `amount` of `row` fell into the time that `lasted` until `end`.
    pub(crate) fn add(&mut self, row: u32, tid: Tid, end: SystemTime, lasted: Duration, amount: u64) {
        if amount == 0 {
            return;
        }
        if self.list.len() >= FEW.max(self.merged_to + self.merged_to / 2) {
            self.shrink_to(self.max_bytes);
        }
        let end = end.duration_since(self.start).unwrap_or_default();
        self.reach(end);
        let [from, to] = [end.saturating_sub(lasted), end].map(|time| time.div_duration_f64(self.slot));
        let (slot, slots) = match (from.round() as u16, to.round() as u16) {
            (first, after) if to - from >= 1.0 && after > first => (first, after - first),
            _ => (from.midpoint(to) as u16, 1),
        };
        self.list.push(Stored { row, slot, slots, tid, amount: amount as f32 });
    }

    /// Adds the moments of a row of another table, which lie on `timeline`.
    pub(crate) fn add_all(&mut self, row: u32, timeline: &Timeline, moments: &[Moment]) {
        for Moment { slot, slots, tid, amount } in moments {
            let end = timeline.time_of(slot + slots);
            self.add(row, *tid, end, timeline.slot.saturating_mul(*slots), amount.unsigned_abs());
        }
    }

    /// Moves the start back to `start` or a little before, if that is earlier.
    #[cfg(feature = "cli")]
    pub(crate) fn begin_by(&mut self, start: SystemTime) {
        let Ok(earlier) = self.start.duration_since(start) else { return };
        while earlier.div_duration_f64(self.slot).ceil() + f64::from(self.slots()) > f64::from(MAX_SLOTS) {
            self.double_slots();
        }
        let shift = earlier.div_duration_f64(self.slot).ceil() as u16;
        self.list.iter_mut().for_each(|moment| moment.slot += shift);
        self.start = self.start.checked_sub(self.slot.saturating_mul(shift.into())).unwrap_or(start);
    }

    /// Makes the slots long enough to reach so far from the start.
    fn reach(&mut self, time: Duration) {
        while time.div_duration_f64(self.slot) >= f64::from(MAX_SLOTS - 1) {
            self.double_slots();
        }
    }

    fn double_slots(&mut self) {
        self.slot = self.slot.saturating_mul(2);
        for moment in &mut self.list {
            let after = (moment.slot + moment.slots).div_ceil(2);
            moment.slot /= 2;
            moment.slots = after - moment.slot;
        }
    }

    fn slots(&self) -> u32 {
        self.list.iter().map(|moment| u32::from(moment.slot + moment.slots)).max().unwrap_or(1)
    }

    /// Gives up detail of time, and in the end of threads, until `max_bytes` are enough.
    pub(super) fn shrink_to(&mut self, max_bytes: usize) {
        self.keep_busiest_threads();
        loop {
            self.list.sort_unstable_by_key(Stored::key);
            self.list.dedup_by(|later, kept| {
                let is_repeat = later.key() == kept.key();
                kept.amount += if is_repeat { later.amount } else { 0.0 };
                is_repeat
            });
            let rows = self.list.chunk_by(|one, other| one.row == other.row).count();
            if self.bytes(rows) <= max_bytes {
                break;
            } else if self.slots() > 1 {
                self.double_slots();
            } else {
                self.list.iter_mut().for_each(|moment| moment.tid = 0);
            }
        }
        self.merged_to = self.list.len();
    }

    /// A thread that waits has few moments, however long it waits.
    fn keep_busiest_threads(&mut self) {
        let mut counts = HashMap::<Tid, usize>::new();
        self.list.iter().for_each(|moment| *counts.entry(moment.tid).or_default() += 1);
        if counts.len() > MAX_THREADS {
            let mut tids = Vec::from_iter(counts.iter().map(|(tid, count)| (Reverse(*count), *tid)));
            tids.order();
            tids[MAX_THREADS..].iter().for_each(|(_, tid)| _ = counts.remove(tid));
            self.list
                .iter_mut()
                .filter(|moment| !counts.contains_key(&moment.tid))
                .for_each(|moment| moment.tid = 0);
        }
    }

    /// The timeline, which lasts until `end` at least, and for each row the moments that add up to
    /// its total. A row of which no time is known is spread over the whole.
    pub(crate) fn finish(
        mut self,
        end: SystemTime,
        totals: &[i64],
        usage: Vec<Point>,
    ) -> (Timeline, Vec<Vec<Moment>>) {
        let length = end.duration_since(self.start).unwrap_or_default();
        self.reach(length);
        self.shrink_to(self.max_bytes);
        let slots = self.slots().max(length.div_duration_f64(self.slot).round() as u32);
        let whole = |total: &i64| vec![Moment { slot: 0, slots, tid: 0, amount: *total }];
        let mut rows = Vec::from_iter(totals.iter().map(whole));
        for stored in self.list.chunk_by(|one, other| one.row == other.row) {
            let moment = |stored: &Stored| Moment {
                slot: stored.slot.into(),
                slots: stored.slots.into(),
                tid: stored.tid,
                amount: stored.amount as i64,
            };
            let row = stored[0].row as usize;
            rows[row] = stored.iter().map(moment).collect();
            Moment::scale(&mut rows[row], totals[row]);
        }
        (Timeline { start: self.start, slot: self.slot, slots, usage, gaps: Vec::new() }, rows)
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    fn at(millis: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(millis)
    }

    #[test]
    fn five_busy_minutes_keep_the_finest_slots_and_a_long_wait_is_one_moment() {
        let (mut moments, mut random) = (Moments::new(at(0), 4 << 20), fastrand::Rng::with_seed(1));
        for sample in 0..120_000 {
            moments.add(
                random.u32(1..100_000),
                sample as Tid % 4 + 1,
                at(sample * 5 / 2),
                Duration::ZERO,
                10,
            );
        }
        moments.add(0, 9, at(250_000), Duration::from_secs(200), 5);
        let (timeline, rows) = moments.finish(at(300_000), &vec![777; 100_000], Vec::new());
        assert_eq!((timeline.slot, timeline.slots), (FINEST_SLOT, 3000));
        assert_eq!(rows[0], [Moment { slot: 500, slots: 2000, tid: 9, amount: 777 }]);
        assert!(rows.iter().all(|row| row.iter().map(|moment| moment.amount).sum::<i64>() == 777));
    }

    #[test]
    fn a_day_with_ever_new_threads_stays_small_and_in_order() {
        let mut moments = Moments::new(at(0), 100_000);
        for second in 0..86_400 {
            moments.add((second / 43_200) as u32, second as Tid, at(second * 1000), Duration::ZERO, 10);
            assert!(moments.bytes(2) <= 150_100);
        }
        let (timeline, rows) = moments.finish(at(86_400_000), &[1 << 30; 2], Vec::new());
        assert!(timeline.slot < Duration::from_secs(60) && timeline.slots <= MAX_SLOTS);
        assert!(rows[0].iter().all(|moment| timeline.time_of(moment.slot) < at(43_200_000)));
        assert!(rows[1].iter().all(|moment| timeline.time_of(moment.slot + 1) >= at(43_200_000)));
    }
}
