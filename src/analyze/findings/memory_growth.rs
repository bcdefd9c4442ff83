//! The findings about memory that grows: `memory-retained`, `memory-unreachable` and `memory-outside-heap`.
//!
//! A buffer that fills and is flushed grows between two looks as well. So it is a finding only if the process itself has
//! grown too, between every two readings.

use std::time::Duration;

use super::memory_retained;
use crate::analyze::keeper_growth::{KeeperGain, of_keepers};
use crate::model::finding::{Certainty, Facts, Gain, MemoryWithoutKeeper, Unkept};
use crate::model::keepers::FrameKind;
use crate::model::resident::Resident;
use crate::model::snapshot::MemoryFigures;
use crate::model::{Finding, Observation};

/// Less could be what our own sampling takes meanwhile.
const LEAST_GAIN: u64 = 2 << 20;
/// In each step, the process must grow by at least this share of the keeper's gain. It need not be all of it, as the
/// allocator has some free room.
const STEADY: f64 = 0.25;

/// A keeper is young if its size is less than this many times its gain: it has been filling for about a minute at most.
const YOUNG: u64 = 8;

type Row = fn(&Resident) -> u64;

/// What was seen of the memory during a diagnosis, or by the watch.
pub(in crate::analyze) struct Watched<'a> {
    pub(in crate::analyze) looks: [&'a Observation; 2],
    pub(in crate::analyze) span: Duration,
    pub(in crate::analyze) readings: &'a [(Duration, MemoryFigures)],
    /// The functions whose live blocks grew most, with their gains.
    pub(in crate::analyze) allocated: &'a [(String, u64)],
}

pub(in crate::analyze) fn find(watched: &Watched<'_>) -> Vec<Finding> {
    let [earlier, seen] = watched.looks;
    let mut all = Vec::new();
    for KeeperGain { keeper, bytes, items } in of_keepers(earlier, seen) {
        // A cache that warms up will stop at its limit. More tasks are more load, or else a `task-pileup`.
        let is_expected = keeper.bounded || keeper.field.kind == FrameKind::Tasks && items > 0;
        // The keeper may be a buffer: it has not been filling for long, and the process has shrunk from this size
        // before.
        let may_be_flushed = keeper.field.bytes.saturating_sub(keeper.unused_bytes) / YOUNG < bytes
            && earlier.memory.peak_rss_bytes >= seen.memory.rss_bytes;
        let gain = watched.gain(bytes).filter(|_| !is_expected && !may_be_flushed);
        all.extend(gain.map(|gain| memory_retained::of(keeper, seen, Some(gain))));
    }
    let (Some(before), Some(after)) = (&earlier.resident, &seen.resident) else { return all };
    let keepers = Vec::from_iter(watched.looks.iter().filter_map(|seen| seen.keepers.as_ref()));
    let error = keepers.iter().fold(0_u64, |sum, keepers| sum.saturating_add(keepers.error_bytes));
    let has_allocators = before.complete && after.complete;
    let has_keepers = keepers.len() == 2 && keepers.iter().all(|keepers| keepers.complete);
    let in_heap = if after.c_bytes.is_some() { Unkept::InRustsHeap } else { Unkept::InUse };
    let rows: [(Unkept, bool, Row); 3] = [
        (in_heap, has_keepers && (has_allocators || in_heap == Unkept::InRustsHeap), |rows| {
            rows.not_reached_bytes
        }),
        (Unkept::OfC, has_allocators, |rows| rows.c_bytes.unwrap_or(0)),
        // Without our allocator or the keepers, it could be the heap of an allocator that we do not know.
        (Unkept::Elsewhere, has_allocators && (has_keepers || after.c_bytes.is_some()), |rows| {
            rows.other_bytes
        }),
    ];
    for (kind, _, row) in rows.into_iter().filter(|(_, is_known, _)| *is_known) {
        // The rows are differences of other figures, so one that has little of the growth may have only their noise.
        let noise = (after.rss_bytes.saturating_sub(before.rss_bytes) / 3).max(if kind == in_heap {
            error
        } else {
            0
        });
        let gain = watched.gain(row(after).saturating_sub(row(before))).filter(|gain| gain.bytes > noise);
        all.extend(gain.map(|mut gain| {
            gain.allocated_by.take_if(|_| kind == Unkept::Elsewhere);
            let facts = MemoryWithoutKeeper { kind, bytes: row(after), gain, resident: after.clone() };
            Finding::new(Facts::MemoryWithoutKeeper(Box::new(facts)), Certainty::Inferred, String::new())
        }));
    }
    all
}

/// What has grown since the earlier look that the watch has kept, if there is one.
pub(crate) fn of_trend(seen: &Observation) -> Vec<Finding> {
    let Some((trend, earlier)) = seen.memory_trend.as_ref().and_then(|it| Some((it, it.earlier.as_ref()?)))
    else {
        return Vec::new();
    };
    let reading = |(at, bytes)| (at, MemoryFigures { anon_bytes: Some(bytes), ..MemoryFigures::default() });
    let readings = Vec::from_iter(trend.floors(earlier.seconds_ago).into_iter().flatten().map(reading));
    let span = Duration::from_secs(earlier.seconds_ago.max(1));
    find(&Watched { looks: [&earlier.seen, seen], span, readings: &readings, allocated: &[] })
}

impl Watched<'_> {
    /// `None` unless the process has grown steadily by about `bytes`.
    fn gain(&self, bytes: u64) -> Option<Gain> {
        let has_grown = |pair: &[(Duration, MemoryFigures)]| {
            let step = pair[1].1.private_bytes()?.checked_sub(pair[0].1.private_bytes()?)?;
            let expected = bytes as f64 * pair[1].0.saturating_sub(pair[0].0).div_duration_f64(self.span);
            Some(step as f64 >= STEADY * expected)
        };
        let is_steady =
            self.readings.len() > 2 && self.readings.windows(2).all(|pair| has_grown(pair) == Some(true));
        // If several keepers grow, nothing tells which function has allocated for which keeper.
        let alike = Vec::from_iter(
            self.allocated.iter().filter(|(_, gain)| (bytes / 2..=bytes.saturating_mul(2)).contains(gain)),
        );
        let allocated_by = if let [(function, _)] = alike[..] { Some(function.clone()) } else { None };
        (bytes >= LEAST_GAIN && is_steady).then_some(Gain { bytes, span: self.span, allocated_by })
    }
}
