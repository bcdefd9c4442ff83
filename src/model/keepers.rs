//! Who keeps the memory: the tree that a walk measures, and the largest keepers as a snapshot holds them.

use serde::{Deserialize, Serialize};

use super::Note;

/// A smaller heap is nobody's trouble.
pub(crate) const NOTABLE_BYTES: u64 = 4 << 20;

/// The fields' names here are the file's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Keepers {
    /// What all roots keep together.
    pub(crate) bytes: u64,
    /// Nineteen times in twenty, an estimate is off by less than this.
    pub(crate) error_bytes: u64,
    /// False if a root was left out or a limit was reached. A note then says what.
    pub(crate) complete: bool,
    /// No byte is in two of them.
    pub(crate) largest: Vec<MemoryKeeper>,
    /// What the keepers that are not listed have together.
    pub(crate) other_bytes: u64,
    #[serde(flatten, with = "super::note::with_details")]
    pub(crate) notes: Vec<Note>,
}

/// The innermost field or variable of the user's that there is only one of, or else a root.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MemoryKeeper {
    #[serde(flatten)]
    pub(crate) field: KeptIn,
    /// A name for the keeper that stays the same from dump to dump, whichever root reaches the keeper first.
    pub(crate) subject: String,
    /// Only if a part of it was sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error_bytes: Option<u64>,
    /// The part of the keeper's bytes that is spare room in collections.
    pub(crate) unused_bytes: u64,
    /// The keeper is a cache that drops items at a limit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) bounded: bool,
    pub(crate) root_kind: FrameKind,
    pub(crate) root: String,
    /// The user's fields and variables between the root and it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) through: Vec<String>,
    /// What has over half of its bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mostly_in: Option<KeptIn>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KeptIn {
    pub(crate) kind: FrameKind,
    pub(crate) name: String,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub(crate) type_name: Option<String>,
    pub(crate) bytes: u64,
    /// The number of items in its own collection, or the number of tasks.
    pub(crate) items: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FrameKind {
    Static,
    ThreadLocal,
    Tasks,
    Thread,
    /// The frame says what the memory is, such as a collection that is an item of another.
    Remark,
    /// A member of a struct, or a variable.
    #[default]
    #[serde(other)]
    Field,
}

/// What one walk has measured. Amounts are estimates, and so not whole numbers.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeptTree {
    pub(crate) frames: Vec<Frame>,
    /// Each comes after its parent.
    pub(crate) nodes: Vec<Node>,
    pub(crate) blocks: f64,
    /// What the allocator adds to the blocks.
    pub(crate) overhead_bytes: f64,
    /// The part of the blocks' bytes that was never touched or is swapped out.
    pub(crate) absent_bytes: f64,
    /// The walk ran out of time or memory.
    pub(crate) is_cut: bool,
    /// There was no room for more nodes, so some bytes are under the frame above their own.
    pub(crate) lacks_frames: bool,
    /// A collection did not fit its memory, as it had just changed or was a leftover.
    pub(crate) has_met_change: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub(crate) kind: FrameKind,
    /// `App.pending`, and for flame graphs `shop::App.pending`.
    pub(crate) name: String,
    pub(crate) path: String,
    pub(crate) type_name: Option<String>,
    pub(crate) is_own: bool,
}

/// A node of the tree. Its amounts do not include the nodes below it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub(crate) parent: Option<u32>,
    pub(crate) frame: usize,
    /// How many such fields or roots there are.
    pub(crate) count: f64,
    pub(crate) items: f64,
    pub(crate) bytes: f64,
    pub(crate) unused_bytes: f64,
    pub(crate) variance: f64,
    pub(crate) is_sampled: bool,
    pub(crate) is_bounded: bool,
    /// The node is a member of a value that can have several owners, any of which could have been its parent.
    pub(crate) is_in_shared_value: bool,
}

impl KeptTree {
    /// For each node, its bytes plus the bytes of all nodes below it.
    pub(crate) fn totals(&self) -> Vec<f64> {
        let mut totals = Vec::from_iter(self.nodes.iter().map(|node| node.bytes));
        for (at, node) in self.nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                totals[parent as usize] += totals[at];
            }
        }
        totals
    }

    pub(crate) fn bytes(&self) -> f64 {
        self.nodes.iter().map(|node| node.bytes).sum()
    }

    pub(crate) fn error_bytes(&self) -> f64 {
        error_of(self.nodes.iter().map(|node| node.variance).sum())
    }
}

/// Two standard deviations.
pub(crate) fn error_of(variance: f64) -> f64 {
    2.0 * variance.sqrt()
}

/// Where the tasks of the executable were when they were read.
#[derive(Clone, Debug, Default)]
pub(crate) struct TaskPlaces {
    /// The tasks' cells, by the address of their table of functions.
    pub(crate) cells: std::collections::BTreeMap<u64, Cells>,
    /// The future of each `block_on`: its thread, its address, and where its type is described.
    pub(crate) block_ons: Vec<(super::Tid, u64, [usize; 2])>,
}

/// The tasks of one type.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cells {
    pub(crate) count: u64,
    /// Stored as address + 1, so that our search of the heap does not take them for pointers to the tasks.
    sample: Vec<u64>,
    /// How often every other cell of the sample has been dropped.
    halvings: u32,
}

impl Cells {
    const MOST: usize = 16 << 10;

    pub(crate) fn add(&mut self, cell: u64) {
        self.sample.extend((self.count.trailing_zeros() >= self.halvings).then_some(cell + 1));
        self.count += 1;
        if self.sample.len() == Self::MOST {
            (self.sample, self.halvings) =
                (self.sample.iter().copied().step_by(2).collect(), self.halvings + 1);
        }
    }

    /// All of them, or some that are spread evenly.
    pub(crate) fn sample(&self) -> Vec<u64> {
        self.sample.iter().map(|after_cell| after_cell - 1).collect()
    }
}
