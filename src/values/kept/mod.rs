//! A walk that measures the memory which each root keeps, field by field.
//!
//! - **A large collection is sampled.** Its length and its table are exact. Each sampled item stands for many, which
//!   is its *weight*, and the spread among them gives the error.
//! - **A block counts once,** under the first path that reaches it. So the order matters: first what the roots own alone,
//!   then what they share, the nearest first, and last what they only borrow or may have moved away.
//! - **A shared value inside a sample** is met more easily the more owners it has, and its weight is lower by that.

mod blocks;
mod frames;
mod open;
mod shapes;

use std::collections::VecDeque;

use foldhash::HashSet;

use super::collections::Item;
use super::dynamic::DynTypes;
use super::{ResidentPages, Value, Values};
use crate::model::keepers::{FrameKind, KeptTree, Node};
use crate::model::resident::AllocatorName;
use crate::symbols::types::{TypeId, Types};
use crate::sys::pace;
use crate::sys::time_limit::TimeLimit;
use frames::Frames;
use shapes::Shapes;

/// At an effort of one, this many items of a collection are read. The next limit includes the items of the collections
/// inside them.
const SAMPLE: f64 = 256.0;
const QUOTA: f64 = 4096.0;
/// However deep a collection lies, at least this many of its items are read.
const LEAST_SAMPLE: f64 = 2.0;
/// The time is checked once in this many steps.
const STEPS_BETWEEN_CHECKS: u64 = 256;

/// Where the future or the result of a task lies in its cell.
#[derive(Clone, Copy)]
pub(crate) struct TaskCell {
    pub(crate) bytes: u64,
    pub(crate) stage: (u64, TypeId),
}

/// Describes the tasks that have the table of functions at this address.
pub(crate) type CellOf<'a> = &'a mut dyn FnMut(u64, &mut Values<'_, '_, '_>) -> Option<TaskCell>;

/// What stays the same in all walks of one reading.
pub(crate) struct Setting<'a> {
    /// What is added to an address in the module's file.
    pub(crate) bias: u64,
    /// The memory that a walk may take.
    pub(crate) bytes: usize,
    /// Tells by a crate's name whether it is the user's.
    pub(crate) is_own: &'a dyn Fn(&str) -> bool,
    pub(crate) cell_of: CellOf<'a>,
    /// A collection whose blocks would come to more has a damaged length.
    pub(crate) most_bytes: u64,
    pub(crate) resident: Option<&'a ResidentPages>,
    pub(crate) allocator: Option<AllocatorName>,
}

/// Whether the next collection on the way adds to the items of the last frame.
#[derive(Clone, Copy, PartialEq)]
enum Counting {
    Yes,
    /// The next array has shards, and the items of the collections in the shards are counted.
    AfterShards,
    /// A layout has told the number.
    Done,
    /// This is inside an item.
    InItem,
}

/// A value, and how the walk came to it.
#[derive(Clone, Copy)]
struct Part {
    value: Value,
    node: u32,
    weight: f64,
    /// How many items may be read inside it.
    quota: f64,
    counting: Counting,
    /// The part is the true owner of the next shared value.
    is_receiver: bool,
    /// The walk has gone through a shared value since the last frame.
    is_shared: bool,
    /// The part was put off, and its turn has now come.
    is_late: bool,
}

enum Job {
    Visit(Part),
    /// A task. The address of the part's value is the address of the task's cell.
    Task(Part, TaskCell),
    EndOfItem,
    EndOfSample,
}

/// The outermost sample that is being read. The errors of the samples inside it show in the spread of its items.
struct Sample {
    node: u32,
    /// The share of all items that it has.
    share: f64,
    bytes_before_item: f64,
    /// The number of sampled items, the sum of their bytes, and the sum of the squares of their bytes.
    sums: [f64; 3],
}

pub(crate) struct Measure<'a> {
    setting: Setting<'a>,
    shapes: Shapes,
    dynamic: DynTypes,
    frames: Frames<'a>,
    walk: Walk,
}

/// The state of one walk.
#[derive(Default)]
struct Walk {
    effort: f64,
    deadline: Option<TimeLimit>,
    steps: u64,
    jobs: Vec<Job>,
    shared: VecDeque<Part>,
    late: VecDeque<Part>,
    /// The blocks that have been counted.
    counted: HashSet<u64>,
    /// The blocks of which owners have counted their shares.
    shared_out: HashSet<u64>,
    /// What references have led to.
    borrowed: HashSet<Value>,
    sample: Option<Sample>,
    bytes: f64,
    /// All but its nodes and frames.
    tree: KeptTree,
}

impl<'a> Measure<'a> {
    pub(crate) fn new(setting: Setting<'a>) -> Self {
        let (dynamic, frames) = (DynTypes::new(setting.bias), Frames::new(setting.is_own, setting.bytes / 4));
        Self { setting, shapes: Shapes::default(), dynamic, frames, walk: Walk::default() }
    }

    /// Begins a walk, whose samples are `effort` times as large as the usual.
    pub(crate) fn begin(&mut self, effort: f64, deadline: TimeLimit) {
        self.walk = Walk { effort, deadline: Some(deadline), ..Walk::default() };
    }

    /// A static, a thread-local, or the future of a `block_on`.
    pub(crate) fn add_root(
        &mut self,
        kind: FrameKind,
        name: &str,
        value: Value,
        values: &mut Values<'_, '_, '_>,
    ) {
        let of_type = Some(value.of_type).filter(|_| kind != FrameKind::Thread);
        let root = self.root(kind, name, of_type, value, 1.0);
        self.push(Job::Visit(root));
        self.run(values);
    }

    /// A variable of the thread with this name. `name` has its function and its own name.
    pub(crate) fn add_variable(
        &mut self,
        thread: &str,
        name: [&str; 2],
        value: Value,
        values: &mut Values<'_, '_, '_>,
    ) {
        if self.shapes.get(value.of_type, values.types).is_some() {
            let root = self.root(FrameKind::Thread, thread, None, value, 0.0);
            let frame = self.frames.variable(name[0], name[1], value.of_type);
            let variable = self.enter(root, frame);
            self.push(Job::Visit(variable));
            self.run(values);
        }
    }

    /// `cells` are some or all of the `count` tasks that have the table of functions at `table`.
    pub(crate) fn add_tasks(
        &mut self,
        name: &str,
        table: u64,
        cells: &[u64],
        count: u64,
        values: &mut Values<'_, '_, '_>,
    ) {
        let Some(cell) = (self.setting.cell_of)(table, values) else { return };
        let any = Value { address: 0, of_type: cell.stage.1 };
        let root = self.root(FrameKind::Tasks, name, None, any, count as f64);
        self.node(root).items += count as f64;
        let picked = super::collections::spread(cells.len() as u64, self.sample_size(root), table);
        let picked = Vec::from_iter(picked.map(|index| cells[index as usize]));
        let each = self.begin_sample(root, picked.len(), count);
        for address in picked {
            self.push(Job::EndOfItem);
            // The task may have ended since it was found.
            if values.memory.header(address).is_some_and(|header| header.table == table) {
                self.push(Job::Task(Part { value: Value { address, ..any }, ..each }, cell));
            }
        }
        self.run(values);
    }

    /// Goes through what the roots so far share.
    pub(crate) fn add_shared(&mut self, values: &mut Values<'_, '_, '_>) {
        while let Some(part) = self.walk.shared.pop_front() {
            self.push(Job::Visit(part));
            self.run(values);
        }
    }

    pub(crate) fn finish(&mut self, values: &mut Values<'_, '_, '_>) -> KeptTree {
        self.add_shared(values);
        while let Some(part) = self.walk.late.pop_front() {
            self.walk.shared.push_back(Part { is_late: true, ..part });
            self.add_shared(values);
        }
        self.take_tree(values.types)
    }

    fn take_tree(&mut self, types: &mut Types<'_>) -> KeptTree {
        let KeptTree { nodes, frames, lacks_frames, .. } = self.frames.take_tree(types);
        KeptTree { nodes, frames, lacks_frames, ..std::mem::take(&mut self.walk).tree }
    }

    fn root(
        &mut self,
        kind: FrameKind,
        name: &str,
        of_type: Option<TypeId>,
        value: Value,
        count: f64,
    ) -> Part {
        let frame = self.frames.add(kind, name, name, of_type);
        let root = Part {
            value,
            node: self.frames.enter(None, frame).unwrap_or_default(),
            weight: 1.0,
            quota: QUOTA * self.walk.effort,
            counting: Counting::Yes,
            is_receiver: false,
            is_shared: false,
            is_late: false,
        };
        self.node(root).count += count;
        root
    }

    fn node(&mut self, part: Part) -> &mut Node {
        &mut self.frames.nodes[part.node as usize].0
    }

    fn enter(&mut self, part: Part, frame: frames::FrameId) -> Part {
        let Some(node) = self.frames.enter(Some(part.node), frame) else {
            return Part { counting: Counting::Done, ..part };
        };
        let inner = Part { node, counting: Counting::Yes, is_shared: false, ..part };
        let node = self.node(inner);
        node.count += part.weight;
        node.is_in_shared_value |= part.is_shared;
        inner
    }

    fn has_room(&mut self) -> bool {
        let Walk { jobs, shared, late, counted, shared_out, borrowed, .. } = &self.walk;
        // Each may have twice the room that it uses.
        let waiting = (jobs.len() + shared.len() + late.len()) * size_of::<Job>();
        let has_room = 2 * (waiting + 10 * (counted.len() + shared_out.len()) + 18 * borrowed.len())
            < self.setting.bytes / 4 * 3;
        self.walk.tree.is_cut |= !has_room;
        has_room
    }

    fn push(&mut self, job: Job) {
        self.walk.jobs.push(job);
    }

    /// Leaves a value for when all else has been counted. In a sample, its true owner stands for it.
    fn put_off(&mut self, part: Part) {
        if part.weight == 1.0 {
            self.walk.late.push_back(part);
        }
    }

    fn run(&mut self, values: &mut Values<'_, '_, '_>) {
        while let Some(job) = self.walk.jobs.pop() {
            self.walk.steps += 1;
            if self.walk.steps.is_multiple_of(STEPS_BETWEEN_CHECKS) {
                pace::rest();
                self.walk.tree.is_cut |= self.walk.deadline.is_some_and(|deadline| deadline.is_over());
            }
            match job {
                Job::EndOfItem => self.end_item(),
                Job::EndOfSample => self.end_sample(),
                _ if self.walk.tree.is_cut || !self.has_room() => {}
                // Memory that does not fit its type is a leftover, or has just changed.
                Job::Visit(part) => _ = self.visit(part, values),
                Job::Task(part, cell) => self.visit_task(part, cell, values),
            }
        }
    }

    fn sample_size(&self, of: Part) -> u64 {
        // The room for the jobs of one sample is a part of the budget.
        let room = (self.setting.bytes / 32 / size_of::<Job>()) as f64;
        of.quota.min(SAMPLE * self.walk.effort).min(room).max(LEAST_SAMPLE) as u64
    }

    /// Returns the part that each of the `taken` items is, which stand for `all`. Each item's jobs are to be pushed after an
    /// [`Job::EndOfItem`].
    fn begin_sample(&mut self, of: Part, taken: usize, all: u64) -> Part {
        let share = (taken.max(1) as f64 / all.max(1) as f64).min(1.0);
        if share < 1.0 && taken > 0 {
            self.node(of).is_sampled = true;
            if self.walk.sample.is_none() {
                self.walk.sample =
                    Some(Sample { node: of.node, share, bytes_before_item: self.walk.bytes, sums: [0.0; 3] });
                self.push(Job::EndOfSample);
            }
        }
        Part { weight: of.weight / share, quota: of.quota / taken.max(1) as f64, ..of }
    }

    fn push_items(&mut self, of: Part, items: Vec<Item>, all: u64) {
        let is_outermost = self.walk.sample.is_none();
        let each = self.begin_sample(of, items.len(), all);
        let is_measured = is_outermost && self.walk.sample.is_some();
        for item in items {
            self.walk.jobs.extend(is_measured.then_some(Job::EndOfItem));
            self.walk.jobs.extend(item.into_iter().flatten().map(|value| Job::Visit(Part { value, ..each })));
        }
    }

    fn end_item(&mut self) {
        if let Some(Sample { bytes_before_item, sums, .. }) = &mut self.walk.sample {
            let bytes = self.walk.bytes - std::mem::replace(bytes_before_item, self.walk.bytes);
            *sums = [sums[0] + 1.0, sums[1] + bytes, sums[2] + bytes * bytes];
        }
    }

    fn end_sample(&mut self) {
        if let Some(Sample { node, share, sums: [count, sum, squares], .. }) = self.walk.sample.take() {
            let of_one = (squares - sum * sum / count).max(0.0) / (count - 1.0).max(1.0);
            self.frames.nodes[node as usize].0.variance += count * of_one * (1.0 - share);
        }
    }
}
