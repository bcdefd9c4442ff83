//! The items of hash tables and B-trees.

use super::{Contents, Storage, part_of, spread};
use crate::layouts::types::Route;
use crate::layouts::{hashbrown, stdlib};
use crate::symbols::types::TypeId;
use crate::values::{Value, Values};

/// A table that was once large may be nearly empty. No more of its words of control bytes are read.
const MAX_CONTROL_WORDS: u64 = 1 << 19;
/// No B-tree is higher than this, and no node has more items.
const MAX_HEIGHT: u64 = 16;
const MAX_ITEMS_A_NODE: u64 = 64;
/// About how many items a node of a B-tree has.
const ITEMS_A_NODE: u64 = 6;

impl Values<'_, '_, '_> {
    pub(super) fn hash_table(&mut self, of: Value, item: TypeId, most: u64) -> Option<Contents> {
        let [control, mask, count] = hashbrown::TABLE.map(|route| self.number(of, route));
        let (control, mask, count, size) = (control?, mask?, count?, self.types.get(item).size);
        let buckets = mask.checked_add(1).filter(|buckets| buckets.is_power_of_two() && count <= mask)?;
        if mask == 0 {
            return Some(Contents::default());
        }
        let before = buckets.checked_mul(size)?.checked_next_multiple_of(16)?;
        let storage =
            Storage::one(control.checked_sub(before)?, before.checked_add(buckets)?.checked_add(16)?);
        let storage = Storage { unused_bytes: (buckets - count) * (size + 1), ..storage };

        // A sample has an item from each part of the table. The hash has shuffled them.
        let (words, wanted) = (buckets.div_ceil(8), count.min(most));
        let parts = if count > most { most.min(words) } else { 1 };
        let (mut items, mut words_left) = (Vec::new(), MAX_CONTROL_WORDS);
        for part in 0..parts {
            let range = if count > most { part_of(words, parts, part, control) } else { 0..words };
            let enough = items.len() + wanted.div_ceil(parts) as usize;
            for word in range {
                if items.len() >= enough || words_left == 0 {
                    break;
                }
                words_left -= 1;
                let full = hashbrown::full_among(self.memory.word(control.wrapping_add(8 * word))?);
                let found = (0..8).filter(|byte| full >> (8 * byte + 7) & 1 == 1).map(|byte| 8 * word + byte);
                let at =
                    |bucket: u64| Value { address: control.wrapping_sub((bucket + 1) * size), of_type: item };
                items.extend(found.filter(|bucket| *bucket < buckets).map(at).take(enough - items.len()));
            }
        }
        Some(Contents::of(count, items, storage))
    }

    /// Goes down level by level, keeping only some of the nodes of each if there are many.
    pub(super) fn tree(
        &mut self,
        of: Value,
        types: [TypeId; 2],
        routes: [Route; 5],
        most: u64,
    ) -> Option<Contents> {
        let [root, height, length, keys, values] = routes;
        let Some(root) = self.reach(of, root) else { return Some(Contents::default()) };
        let (count, height) = (self.number(of, stdlib::TREE_LENGTH)?, self.number(of, height)?);
        let (is_whole, node_bytes) = (count <= most, self.types.get(root.of_type).size);
        let widest = if is_whole { count.max(1) } else { (most / ITEMS_A_NODE).max(1) };
        let (mut nodes, mut items) = (vec![root], Vec::new());
        let (mut nodes_of_level, mut all_nodes, mut all_bytes) = (1.0, 0.0, 0.0);
        for level in (0..=Some(height).filter(|height| *height <= MAX_HEIGHT)?).rev() {
            let mut children = Vec::new();
            for node in &nodes {
                let Some(length) = self.number(*node, length).filter(|length| *length <= MAX_ITEMS_A_NODE)
                else {
                    continue;
                };
                if is_whole || level == 0 && most > 0 {
                    let [keys, values] = [keys, values].map(|route| self.reach(*node, route));
                    let (keys, values) = (keys?.address, values?.address);
                    let pairs = self.each(keys, types[0], length).zip(self.each(values, types[1], length));
                    items.extend(pairs.map(|(key, value)| [Some(key), Some(value)]));
                }
                // An inner node is a leaf that is followed by pointers to its children.
                let pointers = (0..=length).filter(|_| level > 0).map(|child| node_bytes + 8 * child);
                let addresses =
                    pointers.filter_map(|offset| self.memory.word(node.address.wrapping_add(offset)));
                children.extend(addresses.map(|address| Value { address, ..*node }));
            }
            all_nodes += nodes_of_level;
            all_bytes +=
                nodes_of_level * (node_bytes + if level > 0 { stdlib::TREE_EDGES_BYTES } else { 0 }) as f64;
            nodes_of_level *= children.len() as f64 / nodes.len().max(1) as f64;
            nodes = spread(children.len() as u64, widest, root.address)
                .map(|index| children[index as usize])
                .collect();
        }
        (count as f64 <= all_nodes * MAX_ITEMS_A_NODE as f64).then_some(())?;
        items.truncate(count as usize);
        let (blocks, block_bytes) = (all_nodes.round() as u64, (all_bytes / all_nodes).round() as u64);
        let storage =
            Storage { first: root.address, blocks: blocks.min(count.max(1)), block_bytes, unused_bytes: 0 };
        Some(Contents { count, items, represented: count, storage })
    }
}
