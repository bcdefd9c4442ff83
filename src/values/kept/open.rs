//! One step of the walk: from a value to its parts, and to what it points to.

use super::shapes::{Shape, Way, dyn_at_end};
use super::{Counting, Job, Measure, Part};
use crate::layouts::collections::Collection;
use crate::layouts::keeping::Keeping;
use crate::layouts::types::Step::Pointee;
use crate::layouts::{bytes, rustc, stdlib};
use crate::symbols::types::{Type, TypeId};
use crate::target::RegionKind;
use crate::values::collections::{Contents, Storage, spread};
use crate::values::dynamic::Dyn;
use crate::values::plans::Plan;
use crate::values::{Value, Values};

/// A table of up to this many pointers is read whole, as most of them may be null.
const SCANNED_POINTERS: u64 = 8192;
/// A limit above this stands for none.
const MAX_LIMIT: u64 = 1 << 48;
/// The lowest bits of a raw pointer may be tags.
const TAG_BITS: u64 = 0b111;

impl Measure<'_> {
    pub(super) fn visit(&mut self, mut part: Part, values: &mut Values<'_, '_, '_>) -> Option<()> {
        let shape = self.shapes.get(part.value.of_type, values.types)?;
        let is_borrowed = shape.is_borrower || matches!(shape.way, Way::Reference(_) | Way::DynReference);
        if is_borrowed && !part.is_late {
            self.put_off(part);
            return Some(());
        }
        part.is_late &= !matches!(shape.way, Way::Reference(_) | Way::DynReference);
        part.is_receiver |= shape.is_receiver;
        let part = self.note_items(part, &shape, values);
        let (value, to) = (part.value, |value: Value| Part { value, ..part });
        match shape.way {
            Way::ByForm(ref plan) => self.open_by_form(part, plan, &shape, values),
            Way::ByLayout(keeping) => self.open_by_layout(part, keeping, &shape.of_type, values),
            Way::RawPointer { to: of_type, owners, gone_bit } => {
                let word = values.memory.word(value.address).filter(|word| word & gone_bit == 0)?;
                let inner =
                    Value { address: Some(word & !TAG_BITS).filter(|address| *address != 0)?, of_type };
                let block = Storage::one(inner.address, values.types.get(of_type).size);
                let owners = owners.map_or(Some(1), |route| values.number(inner, route))?;
                self.counted_value(part, (block, Some(inner)), owners, values)
            }
            Way::Reference(of_type) => {
                self.borrow(to(Value { address: values.memory.word(value.address)?, of_type }), values)
            }
            Way::DynReference => {
                let Dyn { address, of_type, .. } = self.dynamic.read(value, values)?;
                self.borrow(to(Value { address, of_type: of_type? }), values)
            }
            Way::CountedSlice(of_type) => {
                let (counts, length) = values.behind_slice_pointer(value, of_type)?;
                let bytes =
                    length.checked_mul(values.types.get(of_type).size)?.checked_add(stdlib::COUNTS_BYTES)?;
                let owners = values.memory.word(counts.address)?;
                let block = Storage::one(counts.address, bytes);
                if self.shapes.get(of_type, values.types).is_none() {
                    return self.shared_buffer(part, block, owners, values);
                }
                let inside = self.counted(part, block, owners, values)?;
                self.slice(inside, counts.part(stdlib::COUNTS_BYTES, of_type), length, false, values)
            }
            Way::CountedAroundDyn(outer) => {
                let found = self.dynamic.read(value, values)?;
                let offset = dyn_at_end(outer, found.alignment, values.types)?;
                self.counted_dyn(part, &found, offset, values)
            }
        }
    }

    /// Takes from a layout what it says of the items and their limit.
    fn note_items(&mut self, mut part: Part, shape: &Shape, values: &mut Values<'_, '_, '_>) -> Part {
        if shape.is_named_collection && part.counting == Counting::InItem {
            let frame = self.frames.inner_collection(part.value.of_type, values.types);
            part = self.enter(part, frame);
        }
        if part.counting == Counting::Yes {
            let limit = shape.limit.and_then(|route| values.number(part.value, route));
            self.node(part).is_bounded |= limit.is_some_and(|limit| limit < MAX_LIMIT);
            if let Some(length) = shape.length {
                self.node(part).items += part.weight * values.amount(part.value, length).unwrap_or(0) as f64;
                part.counting = Counting::Done;
            } else if shape.is_sharded {
                part.counting = Counting::AfterShards;
            }
        }
        part
    }

    fn open_by_form(
        &mut self,
        part: Part,
        plan: &Plan,
        shape: &Shape,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let (value, to) = (part.value, |value: Value| Part { value, ..part });
        match *plan {
            Plan::Nothing | Plan::Known(_) => None,
            Plan::Struct(_) => {
                self.open_members(part, shape, None, usize::MAX, values);
                Some(())
            }
            Plan::Enum => {
                let contents = &values.variant(value.address, &shape.of_type)?.contents;
                let variant = to(value.part(contents.offset, contents.of_type));
                self.open_members(variant, shape, Some(&contents.name), usize::MAX, values);
                Some(())
            }
            Plan::Coroutine => {
                let variant = values.variant(value.address, &shape.of_type)?;
                variant.chosen_by.filter(|tag| *tag == 0 || *tag >= rustc::FIRST_AWAIT)?;
                let count = values.count_of_variables(&shape.of_type, variant);
                self.open_members(to(value.part(0, variant.contents.of_type)), shape, None, count, values);
                Some(())
            }
            Plan::Array(element, length) => self.slice(part, value.part(0, element), length, false, values),
            Plan::Boxed(of_type) => {
                let (address, bytes) = (values.memory.word(value.address)?, values.types.get(of_type).size);
                self.boxed(to(Value { address, of_type }), bytes, values)
            }
            Plan::BoxedSlice(of_type) => {
                let (first, length) = values.behind_slice_pointer(value, of_type)?;
                self.slice(part, first, length, true, values)
            }
            Plan::BoxedDyn => {
                let Dyn { address, of_type, size, .. } = self.dynamic.read(value, values)?;
                match of_type {
                    Some(of_type) => self.boxed(to(Value { address, of_type }), size, values),
                    None => self.count(part, Storage::one(address, size), values),
                }
            }
            Plan::Counted(_) => {
                let (pointer, with_counts) = values.pointer(value)?;
                let block = Storage::one(values.memory.word(pointer)?, values.types.get(with_counts).size);
                let (owners, inner) = (values.memory.word(block.first)?, values.reach(value, &[Pointee]));
                self.counted_value(part, (block, inner), owners, values)
            }
            Plan::CountedDyn => {
                let found = self.dynamic.read(value, values)?;
                self.counted_dyn(part, &found, 0, values)
            }
            Plan::Collection(layout) => self.open_collection(part, layout, &shape.of_type, values),
        }
    }

    fn open_by_layout(
        &mut self,
        part: Part,
        keeping: &Keeping,
        of_type: &Type,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        match *keeping {
            Keeping::Parts(routes) => {
                let parts = routes.iter().filter_map(|route| values.reach(part.value, route));
                self.walk.jobs.extend(parts.map(|value| Job::Visit(Part { value, ..part })));
                Some(())
            }
            Keeping::Items(ref layout) => self.open_collection(part, layout, of_type, values),
            Keeping::InsideArc => {
                let inner = values.reach(part.value, &[Pointee])?;
                let bytes = stdlib::COUNTS_BYTES.checked_add(values.types.get(inner.of_type).size)?;
                let block = Storage::one(inner.address.checked_sub(stdlib::COUNTS_BYTES)?, bytes);
                let owners = values.memory.word(block.first)?;
                self.counted_value(part, (block, Some(inner)), owners, values)
            }
            Keeping::Weak => {
                let (pointer, with_counts) = values.pointer(part.value)?;
                let block = Storage::one(values.memory.word(pointer)?, values.types.get(with_counts).size);
                // While it has an owner, the block is the owner's.
                let [_, pointers] = values.memory.words(block.first).filter(|[owners, _]| *owners == 0)?;
                self.shared_buffer(part, block, pointers, values)
            }
            Keeping::JoinHandle(to_cell) => self.join_handle(part, to_cell, values),
            Keeping::Bytes => self.slice_of_buffer(part, None, values),
            Keeping::BytesMut => self.slice_of_buffer(part, Some(bytes::CAPACITY), values),
            _ => None,
        }
    }

    /// The first `count` members of `part`, which is a value of the type of `owner`, or one of its variants.
    fn open_members(
        &mut self,
        part: Part,
        owner: &Shape,
        variant: Option<&str>,
        count: usize,
        values: &mut Values<'_, '_, '_>,
    ) {
        let holder = values.types.get(part.value.of_type);
        // A variable that was moved has left its bytes, so its new owner must come first.
        let has_moved_one = count != usize::MAX && part.weight == 1.0 && values.has_moved_one(part.value);
        for (index, member) in holder.members().iter().enumerate().take(count).rev() {
            if self.shapes.get(member.of_type, values.types).is_none() {
                continue;
            }
            let is_awaited = &*member.name == rustc::AWAITED;
            let mut inner = Part { value: part.value.part(member.offset, member.of_type), ..part };
            if owner.has_named_members && !is_awaited && !rustc::is_unnamed(&member.name) {
                let frame = self.frames.member(&owner.of_type, variant, (part.value.of_type, &holder), index);
                inner = self.enter(inner, frame);
            }
            if has_moved_one && !is_awaited {
                self.walk.shared.push_back(inner)
            } else {
                self.push(Job::Visit(inner))
            }
        }
    }

    fn open_collection(
        &mut self,
        part: Part,
        layout: &Collection,
        of_type: &Type,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let item_types = &of_type.generics[..layout.item_types().min(of_type.generics.len())];
        let is_list = matches!(layout, Collection::List { .. });
        let may_keep =
            is_list || item_types.iter().any(|item| self.shapes.get(*item, values.types).is_some());
        // A B-tree's nodes are counted by a sample too.
        let most = if may_keep || item_types.len() > 1 { self.sample_size(part) } else { 0 };
        let has_items = match layout {
            Collection::Cell { .. } => false,
            Collection::Ring { .. } => values.types.get(*item_types.first()?).size > 1,
            _ => true,
        };
        let contents = values.contents(part.value, layout, most);
        self.collection(part, contents, has_items, values)
    }

    /// An array, which `is_boxed` or else lies in memory that has been counted.
    fn slice(
        &mut self,
        part: Part,
        first: Value,
        length: u64,
        is_boxed: bool,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let size = values.types.get(first.of_type).size;
        let most = self.shapes.get(first.of_type, values.types).map_or(0, |_| self.sample_size(part));
        let mut contents = values.slice(first, length, most)?;
        if most > 0 && size == 8 && (most..=SCANNED_POINTERS).contains(&length) && part.weight == 1.0 {
            contents = without_nulls(contents, first, most, values);
        }
        if !is_boxed {
            contents.storage = Storage::default();
        }
        self.collection(part, Some(contents), size > 1 && is_boxed, values)
    }

    /// `offset` is where the `dyn` lies in the value that the `Arc` has.
    fn counted_dyn(
        &mut self,
        part: Part,
        found: &Dyn,
        offset: u64,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let offset = stdlib::COUNTS_BYTES.max(found.alignment).checked_add(offset)?;
        let block = Storage::one(found.address, offset.checked_add(found.size)?);
        let inner = |of_type: TypeId| Value { address: found.address.wrapping_add(offset), of_type };
        let owners = values.memory.word(found.address)?;
        self.counted_value(part, (block, found.of_type.map(inner)), owners, values)
    }

    /// Follows a reference, as to a value that was leaked on purpose. Its own bytes are not counted, as they may be
    /// a part of any block.
    fn borrow(&mut self, part: Part, values: &mut Values<'_, '_, '_>) -> Option<()> {
        values.memory.kind_at(part.value.address).filter(|kind| *kind != RegionKind::File)?;
        self.walk.borrowed.insert(part.value).then(|| self.push(Job::Visit(Part { is_shared: true, ..part })))
    }
}

fn without_nulls(all: Contents, first: Value, most: u64, values: &mut Values<'_, '_, '_>) -> Contents {
    let mut filled = Vec::from_iter(values.each(first.address, first.of_type, all.count));
    filled.retain(|pointer| values.memory.word(pointer.address) != Some(0));
    let items = spread(filled.len() as u64, most, first.address)
        .map(|index| [Some(filled[index as usize]), None])
        .collect();
    Contents { items, represented: filled.len() as u64, ..all }
}
