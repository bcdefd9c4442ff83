//! The items of a collection, or a sample of them, and the memory that holds them.

mod linked;
mod tables;

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::FixedState;

use super::{Value, Values};
use crate::layouts::collections::Collection;
use crate::layouts::rustc;
use crate::layouts::types::Step::Member;
use crate::symbols::types::{Form, TypeId};

/// An item. A B-tree has its key and its value apart.
pub(super) type Item = [Option<Value>; 2];

#[derive(Default)]
pub(super) struct Contents {
    pub(super) count: u64,
    /// All of them, or some that are spread evenly.
    pub(super) items: Vec<Item>,
    /// How many items the sampled items stand for.
    pub(super) represented: u64,
    pub(super) storage: Storage,
}

/// The blocks of the heap that a collection has for its items, without what the items own.
#[derive(Clone, Copy, Default)]
pub(super) struct Storage {
    /// The address of one of the blocks, by which the collection is known.
    pub(super) first: u64,
    pub(super) blocks: u64,
    pub(super) block_bytes: u64,
    /// Room for items that it does not have.
    pub(super) unused_bytes: u64,
}

impl Storage {
    pub(super) fn one(first: u64, bytes: u64) -> Self {
        Self { first, blocks: u64::from(bytes > 0), block_bytes: bytes, unused_bytes: 0 }
    }
}

impl Contents {
    fn of(count: u64, items: impl IntoIterator<Item = Value>, storage: Storage) -> Self {
        Self {
            count,
            items: items.into_iter().map(|item| [Some(item), None]).collect(),
            represented: count,
            storage,
        }
    }
}

/// All numbers below `count`, or else one from each of `most` equal parts. Its place in the part varies, so that items
/// which repeat in a cycle are all met. `seed` is an address of the collection: its sample is then the same at each
/// reading, and unlike that of another collection with the same items.
pub(super) fn spread(count: u64, most: u64, seed: u64) -> impl Iterator<Item = u64> {
    let parts = count.min(most);
    (0..parts).map(move |part| part_of(count, parts, part, seed).start)
}

/// Splits the numbers below `count` into `parts` equal parts. Returns the end of the part numbered `part`, from a place
/// in it that `seed` picks.
fn part_of(count: u64, parts: u64, part: u64, seed: u64) -> Range<u64> {
    let [start, end] =
        [part, part + 1].map(|it| (u128::from(it) * u128::from(count) / u128::from(parts)) as u64);
    start + FixedState::default().hash_one((seed, part)) % (end - start)..end
}

impl Values<'_, '_, '_> {
    /// Gives about `most` items at most. `None` if the memory does not fit the type.
    pub(super) fn contents(&mut self, of: Value, layout: &Collection, most: u64) -> Option<Contents> {
        let generics = self.types.get(of.of_type).generics.clone();
        let item = *generics.first()?;
        match *layout {
            Collection::Ring { first, length, capacity } => {
                let (length, capacity) = (self.number(of, length)?, self.number(of, capacity)?);
                let first = first.map_or(Some(0), |route| self.number(of, route))?;
                let address = self.pointer(of).and_then(|(pointer, _)| self.memory.word(pointer))?;
                self.ring(Value { address, of_type: item }, [first, length, capacity], most)
            }
            Collection::Cell { is_set, slot } => {
                let slot = Value { of_type: item, ..self.reach(of, slot)? };
                let count = u64::from(self.is_so(of, is_set));
                Some(Contents::of(count, (count > 0).then_some(slot), Storage::default()))
            }
            Collection::Small { capacity, inline, pointer, length } => {
                let Form::Array(of_type, room) = self.types.get(item).form else { return None };
                let capacity = self.number(of, capacity)?;
                if capacity <= room {
                    let first = Value { of_type, ..self.reach(of, inline)? };
                    return Some(Contents {
                        storage: Storage::default(),
                        ..self.slice(first, capacity, most)?
                    });
                }
                let (address, length) = (self.number(of, pointer)?, self.number(of, length)?);
                self.ring(Value { address, of_type }, [0, length, capacity], most)
            }
            Collection::Stamped { .. } => self.stamped(of, item, layout, most),
            Collection::HashTable => self.hash_table(of, item, most),
            Collection::Tree { root, height, length, keys, values } => {
                self.tree(of, [item, *generics.get(1)?], [root, height, length, keys, values], most)
            }
            Collection::List { .. } => self.list(of, layout, most),
            Collection::Blocks { .. } => self.blocks(of, item, layout, most),
        }
    }

    /// The items of an array that begins with `first`.
    pub(super) fn slice(&mut self, first: Value, length: u64, most: u64) -> Option<Contents> {
        self.ring(first, [0, length, length], most)
    }

    fn ring(&mut self, start: Value, [first, length, capacity]: [u64; 3], most: u64) -> Option<Contents> {
        let size = self.types.get(start.of_type).size;
        if size == 0 {
            return Some(Contents::of(length, [], Storage::default()));
        }
        let storage = Storage::one(start.address, capacity.checked_mul(size)?);
        let storage = Storage { unused_bytes: capacity.checked_sub(length)? * size, ..storage };
        let at = |index: u64| start.part(first.wrapping_add(index) % capacity * size, start.of_type);
        Some(Contents::of(length, spread(length, most, start.address).map(at), storage))
    }

    fn stamped(&mut self, of: Value, item: TypeId, layout: &Collection, most: u64) -> Option<Contents> {
        let Collection::Stamped { can_close, head, tail, slots, in_slot } = *layout else { return None };
        let (head, tail, slots) = (self.number(of, head)?, self.number(of, tail)?, self.reach(of, slots)?);
        let (pointer, slot) = self.pointer(slots)?;
        let (address, capacity) = (self.memory.word(pointer)?, self.number(slots, rustc::SLICE_POINTER.1)?);
        let lap = capacity.checked_add(1)?.checked_next_power_of_two()?;
        let (from, to) = (head % lap, tail % lap);
        let length = match to.checked_add(capacity)?.checked_sub(from)?.checked_rem(capacity)? {
            0 if tail & !(lap * u64::from(can_close)) != head => capacity,
            length => length,
        };
        let offset = self.check(slot, in_slot).ok()?.address;
        let mut contents = self.ring(Value { address, of_type: slot }, [from, length, capacity], most)?;
        contents.items.iter_mut().flatten().flatten().for_each(|slot| *slot = slot.part(offset, item));
        Some(contents)
    }

    /// The first item of what a pointer to a slice points to, and the number of items.
    pub(super) fn behind_slice_pointer(&mut self, pointer: Value, of_type: TypeId) -> Option<(Value, u64)> {
        let address = self.number(pointer, &[Member(rustc::SLICE_POINTER.0)])?;
        Some((Value { address, of_type }, self.number(pointer, rustc::SLICE_POINTER.1)?))
    }

    /// The items of an array that begins at `start`.
    pub(super) fn each(
        &mut self,
        start: u64,
        of_type: TypeId,
        count: u64,
    ) -> impl Iterator<Item = Value> + use<> {
        let size = self.types.get(of_type).size;
        (0..count).map(move |index| Value { address: start.wrapping_add(index.wrapping_mul(size)), of_type })
    }
}

#[cfg(test)]
mod tests {
    use super::spread;

    #[test]
    fn a_sample_has_one_item_of_each_part_and_meets_all_of_a_cycle() {
        assert_eq!(Vec::from_iter(spread(3, 256, 1)), [0, 1, 2]);
        assert_eq!(spread(0, 256, 1).count() + spread(9, 0, 1).count(), 0);
        let sample = Vec::from_iter(spread(256_000, 256, 1));
        assert!(sample.iter().zip(0..).all(|(index, part)| index / 1000 == part));
        let tenths = sample.iter().filter(|index| *index % 10 == 0).count();
        assert!((12..40).contains(&tenths), "{tenths}");
        assert!(spread(256_000, 256, 2).filter(|index| sample.contains(index)).count() < 5);
    }
}
