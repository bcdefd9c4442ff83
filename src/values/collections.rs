//! The items of a collection.

use super::{Value, Values};
use crate::layouts::collections::Collection;
use crate::layouts::hashbrown;
use crate::symbols::types::TypeId;

/// No B-tree is higher than this.
const MAX_HEIGHT: u64 = 16;

impl Values<'_, '_, '_> {
    /// Adds the items to `items`, until that has `most`. `None` if some are left out, or the memory does not fit.
    pub(super) fn items(
        &mut self,
        of: Value,
        layout: &Collection,
        most: usize,
        items: &mut Vec<Value>,
    ) -> Option<()> {
        let generics = self.types.get(of.of_type).generics.clone();
        let item = Value { address: 0, of_type: *generics.first()? };
        let size = self.types.get(item.of_type).size;
        let at =
            |start: u64, index: u64| Value { address: start.wrapping_add(index.wrapping_mul(size)), ..item };
        let mut add = |item: Value| (items.len() < most).then(|| items.push(item));
        match *layout {
            Collection::Ring { first, length, capacity } => {
                let (length, capacity) = (self.number(of, length)?, self.number(of, capacity)?);
                let first = first.map_or(Some(0), |route| self.number(of, route))?;
                let start = self.pointer(of).and_then(|(pointer, _)| self.memory.word(pointer))?;
                (length <= capacity).then_some(())?;
                (0..length).try_for_each(|index| add(at(start, first.wrapping_add(index) % capacity)))
            }
            Collection::Cell { is_set, slot } => {
                let slot = at(self.reach(of, slot)?.address, 0);
                if self.is_so(of, is_set) { add(slot) } else { Some(()) }
            }
            Collection::HashTable => {
                let [control, mask, count] = hashbrown::TABLE.map(|route| self.number(of, route));
                let (control, mask, mut left) = (control?, mask?, count?);
                (mask.checked_add(1)?.is_power_of_two() && left <= mask).then_some(())?;
                // A table that was once large may be nearly empty.
                for bucket in 0..=mask.min(64 * most as u64) {
                    if left == 0 {
                        break;
                    } else if hashbrown::is_full(self.memory.number(control.wrapping_add(bucket), 1)?) {
                        left -= 1;
                        add(at(control, !bucket))?;
                    }
                }
                (left == 0).then_some(())
            }
            Collection::Tree { root, height, length, keys, values } => {
                let Some(root) = self.reach(of, root) else { return Some(()) };
                let mut nodes = vec![(root, self.number(of, height).filter(|height| *height <= MAX_HEIGHT)?)];
                while let Some((node, height)) = nodes.pop() {
                    let length =
                        self.number(node, length).filter(|length| (1..=most as u64).contains(length))?;
                    for (route, of_type) in [keys, values].into_iter().zip(generics.iter().copied()) {
                        let array = self.reach(node, route)?.address;
                        self.each(array, of_type, length).try_for_each(&mut add)?;
                    }
                    // An inner node is a leaf that is followed by pointers to its children.
                    let children = node.address.wrapping_add(self.types.get(node.of_type).size);
                    for child in (0..=length).filter(|_| height > 0) {
                        let address = self.memory.word(children.wrapping_add(8 * child))?;
                        nodes.push((Value { address, ..node }, height - 1));
                    }
                }
                Some(())
            }
            Collection::List { first, next, item } => {
                let mut entry = self.reach(of, first);
                while let Some(current) = entry {
                    add(self.reach(current, item)?)?;
                    entry = self.reach(current, next);
                }
                Some(())
            }
            Collection::Blocks { first, from, to, next, start, slots } => {
                let (mut block, from, to) =
                    (self.reach(of, first)?, self.number(of, from)?, self.number(of, to)?);
                for index in from..to {
                    let mut array = self.reach(block, slots)?;
                    let length = self.length_of_array(array)?;
                    if index.checked_sub(self.number(block, start)?)? >= length {
                        block = self.reach(block, next)?;
                        array = self.reach(block, slots)?;
                    }
                    let slot = index.checked_sub(self.number(block, start)?).filter(|slot| *slot < length)?;
                    add(at(array.address, slot))?;
                }
                Some(())
            }
        }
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

    fn length_of_array(&mut self, array: Value) -> Option<u64> {
        match self.types.get(array.of_type).form {
            crate::symbols::types::Form::Array(_, length) => Some(length),
            _ => None,
        }
    }
}
