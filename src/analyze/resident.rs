//! A row for every resident byte.
//!
//! The figures are read one after another while the process runs, and some are estimates. So each row, the surest first,
//! gets at most what the earlier ones have left, and the last has the rest.

use crate::model::resident::{AllocatorFigures, MemoryReading, Resident};

/// What an allocator adds to a block whose size is not known, on average.
const OVERHEAD_OF_A_BLOCK: u64 = 16;

pub(super) fn rows(reading: &MemoryReading) -> Option<Resident> {
    let MemoryReading { figures, allocators, tree, .. } = reading;
    let (rss_bytes, heap) = (figures.rss_bytes?, figures.heap.as_ref());
    let mut left = figures.anon_bytes?.min(rss_bytes);
    let file_bytes = rss_bytes - left;
    let sum = |figure: fn(&AllocatorFigures) -> u64| allocators.iter().map(figure).sum::<u64>();
    let (stack_bytes, free_bytes) =
        (take(&mut left, reading.stack_bytes), take(&mut left, sum(|it| it.free_bytes)));
    let records = take(&mut left, sum(|it| it.own_bytes));

    let (reached, live) = ((tree.bytes() - tree.absent_bytes) as u64, figures.live_bytes());
    let live = live.map(|live| live.saturating_sub(tree.absent_bytes as u64));
    let of_dumps = heap.and_then(|heap| heap.dump_live_bytes).unwrap_or(0);
    // Rust's heap may use an allocator that we do not know.
    let mut in_use =
        take(&mut left, sum(|it| it.in_use_bytes).max(live.map_or(reached, |live| live + of_dumps)));
    let reached_bytes = take(&mut in_use, reached.min(live.unwrap_or(u64::MAX)));
    let unreached = take(&mut in_use, live.map_or(0, |live| live.saturating_sub(reached_bytes)));
    let dump_bytes = take(&mut in_use, of_dumps);
    let other_blocks =
        heap.and_then(|heap| heap.live_objects).unwrap_or(0).saturating_sub(tree.blocks as u64);
    let overhead =
        take(&mut in_use, (tree.overhead_bytes as u64).saturating_add(OVERHEAD_OF_A_BLOCK * other_blocks));
    Some(Resident {
        rss_bytes,
        reached_bytes,
        not_reached_bytes: if live.is_some() { unreached } else { in_use },
        c_bytes: live.map(|_| in_use),
        overhead_bytes: overhead + records,
        free_bytes,
        stack_bytes,
        file_bytes,
        dump_bytes,
        other_bytes: left,
        complete: reading.has_all_allocators,
        allocators: allocators.clone(),
    })
}

fn take(left: &mut u64, wanted: u64) -> u64 {
    let taken = wanted.min(*left);
    *left -= taken;
    taken
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::keepers::{KeptTree, Node};
    use crate::model::snapshot::{HeapFigures, MemoryFigures};

    #[test]
    fn the_rows_add_up_to_the_rss_whatever_was_measured() {
        let mut random = fastrand::Rng::with_seed(26);
        for _ in 0..2000 {
            let has_allocator = random.bool();
            let mut any = || random.u64(..1 << 30);
            let heap = HeapFigures {
                live_bytes: Some(any()),
                dump_live_bytes: Some(any() / 8),
                ..Default::default()
            };
            let (rss_bytes, anon_bytes) = (Some(any()), Some(any()));
            let reading = MemoryReading {
                figures: MemoryFigures {
                    rss_bytes,
                    anon_bytes,
                    heap: has_allocator.then_some(heap),
                    ..Default::default()
                },
                allocators: vec![AllocatorFigures {
                    in_use_bytes: any(),
                    free_bytes: any() / 4,
                    ..Default::default()
                }],
                stack_bytes: any() / 16,
                tree: KeptTree {
                    nodes: vec![Node { bytes: any() as f64, ..Node::default() }],
                    absent_bytes: any() as f64 / 4.0,
                    overhead_bytes: any() as f64 / 8.0,
                    ..KeptTree::default()
                },
                ..MemoryReading::default()
            };
            let rows = rows(&reading).unwrap();
            assert_eq!(Some(rows.in_words().iter().map(|(bytes, _)| bytes).sum()), rss_bytes, "{rows:?}");
        }
    }
}
