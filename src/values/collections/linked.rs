//! The items of linked lists. A list must be followed link by link, so a sample of a long one is from its first part.

use super::{Contents, Storage, spread};
use crate::layouts::collections::{Collection, Numbering};
use crate::layouts::types::Route;
use crate::symbols::types::{Form, TypeId};
use crate::values::{Value, Values};

/// At most this many links are followed for each item that is wanted.
const LINKS_AN_ITEM: u64 = 8;
/// A length above this is damage.
const MAX_LENGTH: u64 = 1 << 36;
/// A list that has fewer entries than its length says is read at most this many times.
const READINGS: usize = 3;

/// What one walk along a list has found.
struct Reading {
    entries: Vec<Value>,
    /// The entries of a second list that shares the length.
    others: Vec<Value>,
    /// The length that the list states, or else the number of entries.
    count: u64,
    /// No more links than this were followed in each list.
    longest: u64,
}

impl Reading {
    fn ends_early(&self) -> bool {
        ((self.entries.len() + self.others.len()) as u64) < self.count.min(self.longest)
    }
}

impl Values<'_, '_, '_> {
    pub(super) fn list(&mut self, of: Value, layout: &Collection, most: u64) -> Option<Contents> {
        let Collection::List { item, .. } = *layout else { return None };
        let mut reading = self.read_list(of, layout, most)?;
        for _ in 1..READINGS {
            if !reading.ends_early() {
                break;
            }
            // A link may have led to an entry that is newer than our copy of its page.
            self.memory.forget();
            reading = self.read_list(of, layout, most)?;
        }
        let Reading { entries, others, count, longest } = reading;
        // The newest entries may lie where the heap has only just grown.
        let is_in_heap =
            |entry: &&Value| self.memory.may_be_heap(&(entry.address..entry.address.saturating_add(1)));
        let all = || entries.iter().chain(&others);
        let Some(any) = all().find(is_in_heap).or_else(|| all().next()) else {
            return Some(Contents::default());
        };
        let storage =
            Storage { blocks: count, ..Storage::one(any.address, self.types.get(any.of_type).size) };
        let found = entries.len() as u64;
        let items =
            spread(found, most, of.address).filter_map(|index| self.reach(entries[index as usize], item));
        let contents = Contents::of(count, items, storage);
        // If the other list was too long to follow, the rest of the count is in that one. Otherwise a list that ends
        // early has changed as it was read.
        let is_all = found <= most && found >= count || found < longest && others.len() as u64 == longest;
        let represented = if is_all { found } else { count.saturating_sub(others.len() as u64) };
        Some(Contents { represented, ..contents })
    }

    fn read_list(&mut self, of: Value, layout: &Collection, most: u64) -> Option<Reading> {
        let Collection::List { first, next, length, others, .. } = *layout else { return None };
        let length = self.amount(of, length).filter(|length| *length < MAX_LENGTH);
        // A queue may have one entry more than items.
        let longest = length.map_or(most + 1, |length| (length + 1).min(LINKS_AN_ITEM * most.max(1)));
        let mut entries = self.entries(of, first, next, longest);
        let count = length.unwrap_or(entries.len() as u64);
        let mut others = others.map(|first| self.entries(of, first, next, longest)).unwrap_or_default();
        end_where_it_joins(&mut others, &entries);
        end_where_it_joins(&mut entries, &others);
        Some(Reading { entries, others, count, longest })
    }

    fn entries(&mut self, of: Value, first: Route, next: Route, most: u64) -> Vec<Value> {
        let first = self.reach(of, first);
        std::iter::successors(first, |entry| self.reach(*entry, next)).take(most as usize).collect()
    }

    pub(super) fn blocks(
        &mut self,
        of: Value,
        item: TypeId,
        layout: &Collection,
        most: u64,
    ) -> Option<Contents> {
        let Collection::Blocks { first, from, to, next, numbering, slots, in_slot } = *layout else {
            return None;
        };
        let Some(mut block) = self.reach(of, first) else { return Some(Contents::default()) };
        let (from, to, array) =
            (self.number(of, from)?, self.number(of, to)?, self.check(block.of_type, slots).ok()?);
        let Form::Array(slot, room @ 1..MAX_LENGTH) = self.types.get(array.of_type).form else { return None };
        let (passed, count) = match numbering {
            Numbering::FromStart(start) => {
                (from.saturating_sub(self.number(block, start)?), to.checked_sub(from)?)
            }
            Numbering::InLaps => {
                let [from, to] = [from, to].map(|number| (number >> 1) - (number >> 1) / (room + 1));
                (from % room, to.checked_sub(from)?)
            }
        };
        (count < MAX_LENGTH).then_some(())?;
        let blocks = (passed.min(room) + count).div_ceil(room).max(1);
        let storage = Storage { blocks, ..Storage::one(block.address, self.types.get(block.of_type).size) };
        let (slot_bytes, offset) = (self.types.get(slot).size, self.check(slot, in_slot).ok()?.address);

        let (mut items, mut blocks_passed) = (Vec::new(), 0);
        'items: for index in spread(count.min(most.saturating_mul(LINKS_AN_ITEM * room)), most, of.address) {
            let number = passed.min(room) + index;
            while blocks_passed < number / room {
                // The receiver may have overtaken us.
                let Some(following) = self.reach(block, next) else { break 'items };
                (block, blocks_passed) = (following, blocks_passed + 1);
            }
            let in_block =
                array.address.wrapping_add(offset).wrapping_add((number % room).wrapping_mul(slot_bytes));
            items.push(block.part(in_block, item));
        }
        Some(Contents::of(count, items, storage))
    }
}

/// An entry that moves to the front of the `other` list while we read it leads us on into that list. What we read from
/// there on is not part of `list`.
fn end_where_it_joins<T: PartialEq>(list: &mut Vec<T>, other: &[T]) {
    if let Some(joint) = list.iter().position(|entry| Some(entry) == other.first()) {
        list.truncate(joint);
    }
}

#[cfg(test)]
mod tests {
    use super::end_where_it_joins;

    #[test]
    fn a_list_that_ran_into_another_keeps_only_its_own_entries() {
        let ended = |mut list: Vec<u32>, other: &[u32]| {
            end_where_it_joins(&mut list, other);
            list
        };
        assert_eq!(ended(vec![5, 4, 3, 2], &[3, 2, 1]), [5, 4]);
        assert_eq!(ended(vec![5, 4], &[3, 2, 1]), [5, 4]);
        assert_eq!(ended(vec![5, 4], &[]), [5, 4]);
    }
}
