//! Counting the blocks of the heap that a walk meets.

use std::ops::Range;

use super::{Counting, Job, Measure, Part, QUOTA, TaskCell};
use crate::layouts::allocators::room_for;
use crate::layouts::bytes;
use crate::layouts::tokio::cell::Header;
use crate::layouts::types::Route;
use crate::values::collections::{Contents, Storage};
use crate::values::owned::MAX_OWNERS;
use crate::values::{Value, Values};

/// From this size on, a block may have pages that were never touched.
const MAY_BE_UNTOUCHED: u64 = 16 << 10;
/// A shared value that a sample meets with this chance is taken to be met for certain.
const CERTAIN: f64 = 0.99;
/// A buffer counts as pinned if its slices use less than this part of it.
const PINNED: u64 = 4;

impl Measure<'_> {
    /// Counts the storage under `part`. `None` if it has been counted before, or is no memory of the heap.
    pub(super) fn count(
        &mut self,
        part: Part,
        storage: Storage,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let Storage { first, blocks, block_bytes, .. } = storage;
        if blocks == 0 {
            return Some(());
        }
        // If there are several blocks, the first may be smaller than the others.
        let range = first..first.checked_add(if blocks == 1 { block_bytes } else { 1 })?;
        if !is_in_heap(&range, values)
            || blocks > 1 && blocks.saturating_mul(block_bytes) > self.setting.most_bytes
        {
            self.walk.tree.has_met_change = true;
            return None;
        }
        self.walk.counted.insert(first).then(|| self.add(part, storage))
    }

    fn add(&mut self, part: Part, Storage { first, blocks, block_bytes, unused_bytes }: Storage) {
        let (all, tree) = (part.weight * blocks as f64, &mut self.walk.tree);
        tree.blocks += all;
        if let Some(allocator) = self.setting.allocator {
            tree.overhead_bytes += all * room_for(allocator, block_bytes).saturating_sub(block_bytes) as f64;
        }
        if let Some(resident) =
            self.setting.resident.filter(|_| blocks == 1 && block_bytes >= MAY_BE_UNTOUCHED)
        {
            tree.absent_bytes +=
                all * (block_bytes - resident.bytes_in(&(first..first + block_bytes))) as f64;
        }
        self.walk.bytes += all * block_bytes as f64;
        let node = self.node(part);
        node.bytes += all * block_bytes as f64;
        node.unused_bytes += part.weight * unused_bytes as f64;
    }

    /// Counts a block that has `owners` owners and points to nothing further. In a sample each owner gets its share,
    /// which is right even if several owners are in one item.
    pub(super) fn shared_buffer(
        &mut self,
        part: Part,
        block: Storage,
        owners: u64,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let share = part.weight / Some(owners).filter(|owners| (1..MAX_OWNERS).contains(owners))? as f64;
        if owners == 1 || part.weight == 1.0 && !self.walk.shared_out.contains(&block.first) {
            return self.count(part, block, values);
        }
        let is_heap = is_in_heap(&(block.first..block.first.checked_add(block.block_bytes)?), values);
        (is_heap && !self.walk.counted.contains(&block.first)).then(|| {
            self.walk.shared_out.insert(block.first);
            self.add(Part { weight: share, ..part }, block);
        })
    }

    /// A value in a block of its own.
    pub(super) fn boxed(&mut self, part: Part, bytes: u64, values: &mut Values<'_, '_, '_>) -> Option<()> {
        self.count(part, Storage::one(part.value.address, bytes), values)?;
        self.push(Job::Visit(part));
        Some(())
    }

    /// Counts a block that has `owners` owners. Returns the part to use for the block's contents.
    pub(super) fn counted(
        &mut self,
        part: Part,
        block: Storage,
        owners: u64,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<Part> {
        let owners = Some(owners).filter(|owners| (1..MAX_OWNERS).contains(owners))? as f64;
        let mut inside = Part { is_receiver: false, ..part };
        if owners > 1.0 && !part.is_receiver {
            let chance = 1.0 - (1.0 - 1.0 / part.weight).powf(owners);
            inside.weight = if chance >= CERTAIN { 1.0 } else { 1.0 / chance };
            inside.quota = (part.quota * owners).min(QUOTA * self.walk.effort);
        }
        // The value may be reached through another owner at the next dump.
        inside.is_shared |= !part.is_receiver;
        self.count(inside, block, values).map(|()| inside)
    }

    /// Counts a block that has one `value` in it, and visits that value.
    pub(super) fn counted_value(
        &mut self,
        part: Part,
        (block, value): (Storage, Option<Value>),
        owners: u64,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let Some(value) = value.filter(|value| self.shapes.get(value.of_type, values.types).is_some()) else {
            return self.shared_buffer(part, block, owners, values);
        };
        let inside = Part { value, ..self.counted(part, block, owners, values)? };
        if owners > 1 && !part.is_receiver && inside.weight == 1.0 {
            self.walk.shared.push_back(inside);
        } else {
            self.push(Job::Visit(inside));
        }
        Some(())
    }

    /// `has_items` is false for the bytes of a text, and for a cell with room for one value.
    pub(super) fn collection(
        &mut self,
        mut part: Part,
        contents: Option<Contents>,
        has_items: bool,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        self.walk.tree.has_met_change |= contents.is_none();
        let Contents { count, items, represented, storage } = contents?;
        self.count(part, storage, values)?;
        part.counting = match part.counting {
            counting if !has_items => counting,
            Counting::AfterShards => Counting::Yes,
            Counting::Yes => {
                self.node(part).items += part.weight * count as f64;
                Counting::InItem
            }
            Counting::Done | Counting::InItem => Counting::InItem,
        };
        self.push_items(part, items, represented);
        Some(())
    }

    /// A `Bytes`, or with the route to its `capacity` a `BytesMut`.
    pub(super) fn slice_of_buffer(
        &mut self,
        mut part: Part,
        capacity: Option<Route>,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let [start, length, data] = bytes::SLICE.map(|route| values.number(part.value, route));
        let capacity =
            capacity.map(|route| values.number(part.value, route)).map_or(Some(None), |it| it.map(Some))?;
        let buffer = bytes::buffer([start?, length?, data?], capacity, |at| values.memory.word(at))?;
        let size = buffer.range.end - buffer.range.start;
        if capacity.is_none() && length?.saturating_mul(buffer.owners).saturating_mul(PINNED) < size {
            let frame = self.frames.remark("buffers that small slices pin");
            part = self.enter(part, frame);
        }
        self.shared_buffer(part, Storage::one(buffer.range.start, size), buffer.owners, values)
    }

    /// A task that still runs is a root, so only one that has finished counts here.
    pub(super) fn join_handle(
        &mut self,
        part: Part,
        to_cell: Route,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let value = values.reach(part.value, to_cell)?;
        let table = Header::table_if_finished(values.memory.words(value.address)?)?;
        let cell = (self.setting.cell_of)(table, values)?;
        let frame = self.frames.remark("finished tasks that nobody has joined");
        let finished = self.enter(Part { value, ..part }, frame);
        self.push(Job::Task(Part { counting: Counting::InItem, ..finished }, cell));
        Some(())
    }

    pub(super) fn visit_task(&mut self, part: Part, cell: TaskCell, values: &mut Values<'_, '_, '_>) {
        if self.count(part, Storage::one(part.value.address, cell.bytes), values).is_some() {
            let (offset, stage) = cell.stage;
            self.push(Job::Visit(Part {
                value: part.value.part(offset, stage),
                counting: Counting::InItem,
                ..part
            }));
        }
    }
}

fn is_in_heap(block: &Range<u64>, values: &mut Values<'_, '_, '_>) -> bool {
    // The heap may have grown under the block's end since its mappings were listed.
    values.memory.look_for(block.end.saturating_sub(1));
    values.memory.may_be_heap(block)
}
