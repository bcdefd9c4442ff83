//! Choosing the boxes of a flame graph: the widest ones that fit in a file of a few megabytes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::analyze::SortedStacks;

/// About what a box takes beside its name.
const BOX_BYTES: usize = 200;

/// A function at one place in the tree of calls.
///
/// Boxes are ordered by importance: the wider first, and then the one nearer the root. So a caller always outranks its
/// callees, and no box is kept without the boxes under it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FlameBox {
    /// The sizes of its stacks' values added up.
    pub(super) width: Reverse<u64>,
    /// 0 is the root, which has no name.
    pub(super) depth: u32,
    pub(super) start: u64,
    pub(super) name: u32,
    pub(super) value: i64,
    /// Against the old profile: with its callees, and in the function itself.
    pub(super) change: i64,
    pub(super) own_change: i64,
}

#[derive(Default)]
pub(super) struct Chosen {
    /// The least important on top.
    pub(super) boxes: BinaryHeap<FlameBox>,
    pub(super) left_out: u64,
    /// The most important box that was left out.
    pub(super) best_left_out: Option<FlameBox>,
    bytes: usize,
    max_bytes: usize,
}

/// The sums over the stacks so far. They may wrap, as only their differences are used.
#[derive(Clone, Copy, Default)]
struct Sums {
    width: u64,
    value: i64,
    change: i64,
}

/// A box whose last stack has not come yet.
struct OpenBox {
    name: u32,
    before: Sums,
    own_change: i64,
}

impl Chosen {
    /// `name_bytes` has the length of each name as it is written. All boxes together take about `max_bytes`.
    pub(super) fn of(stacks: &SortedStacks<'_>, name_bytes: &[u16], max_bytes: usize) -> Self {
        let (mut chosen, mut sums) = (Self { max_bytes, ..Self::default() }, Sums::default());
        let mut open = vec![OpenBox { name: u32::MAX, before: sums, own_change: 0 }];
        let mut close = |open: &mut Vec<OpenBox>, kept: usize, sums: Sums| {
            for (above, OpenBox { name, before, own_change }) in open.drain(kept..).enumerate() {
                let closed = FlameBox {
                    width: Reverse(sums.width.wrapping_sub(before.width)),
                    depth: (kept + above) as u32,
                    start: before.width,
                    name,
                    value: sums.value.wrapping_sub(before.value),
                    change: sums.change.wrapping_sub(before.change),
                    own_change,
                };
                chosen.offer(closed, name_bytes);
            }
        };
        stacks.for_each(|stack| {
            close(&mut open, stack.shared + 1, sums);
            let new = stack.path[stack.shared..].iter();
            open.extend(new.map(|&name| OpenBox { name, before: sums, own_change: 0 }));
            let change = stack.value.saturating_sub(stack.old_value);
            open[stack.path.len()].own_change = change;
            sums = Sums {
                width: sums.width.wrapping_add(stack.value.unsigned_abs()),
                value: sums.value.wrapping_add(stack.value),
                change: sums.change.wrapping_add(change),
            };
        });
        close(&mut open, 0, sums);
        chosen
    }

    fn offer(&mut self, offered: FlameBox, name_bytes: &[u16]) {
        let bytes =
            |name: u32| BOX_BYTES + name_bytes.get(name as usize).map_or(0, |bytes| usize::from(*bytes));
        if offered.width.0 == 0 {
            return;
        } else if self.best_left_out.as_ref().is_some_and(|best| offered > *best) {
            self.left_out += 1;
            return;
        }
        self.bytes += bytes(offered.name);
        self.boxes.push(offered);
        while self.bytes > self.max_bytes
            && let Some(least) = self.boxes.pop()
        {
            self.bytes -= bytes(least.name);
            self.left_out += 1;
            self.best_left_out = Some(least);
        }
    }
}
