//! Finds the largest keepers in the tree that a walk has measured, and turns the tree into a profile.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::SystemTime;

use super::resident;
use crate::model::keepers::{Frame, FrameKind, Keepers, KeptIn, KeptTree, MemoryKeeper, error_of};
use crate::model::note::KeeperNote;
use crate::model::order::Order;
use crate::model::resident::MemoryReading;
use crate::model::{Capture, Event, EventKind, Label, Labels, MemoryReport, Mode, Note, Symbol, Weight};

/// At most this many keepers are stored.
const LISTED: usize = 20;
/// The frame of what no root reaches.
const NOT_REACHED: &str = "[not reached]";
/// Unused room gets a frame of its own where it is at least this part of a node.
const NOTABLE_UNUSED: f64 = 0.25;

pub(crate) fn report(reading: &MemoryReading) -> MemoryReport {
    let is_about_keepers = |note: &Note| {
        !matches!(note, Note::Keepers(KeeperNote::AllocatorsUnread | KeeperNote::FreeBlocksCut))
    };
    let mut largest = Tree::new(&reading.tree).keepers();
    let other_bytes = largest
        .drain(LISTED.min(largest.len())..)
        .map(|keeper| keeper.field.bytes)
        .fold(0, u64::saturating_add);
    let keepers = Keepers {
        bytes: reading.tree.bytes() as u64,
        error_bytes: reading.tree.error_bytes() as u64,
        complete: !reading.notes.iter().any(is_about_keepers),
        largest,
        other_bytes,
        notes: reading.notes.clone(),
    };
    MemoryReport {
        figures: reading.figures.clone(),
        keepers: Some(keepers),
        resident: resident::rows(reading),
    }
}

/// The ids and names of the threads whose variables are roots. Workers are left out, as their variables belong to a
/// task.
#[cfg(native)]
pub(crate) fn threads_with_variables(
    threads: &[crate::model::snapshot::Thread],
) -> Vec<(crate::model::Tid, String)> {
    use crate::layouts::{keeping, tokio};
    let with_variables = threads.iter().filter(|thread| {
        !thread.own
            && thread.symbols().any(|symbol| keeping::has_telling_variables(&symbol.function))
            && !thread.symbols().any(|symbol| tokio::WORKER_LOOP.has_symbol(symbol))
    });
    with_variables.map(|thread| (thread.tid, thread.name.clone().unwrap_or_default())).collect()
}

struct Tree<'a> {
    tree: &'a KeptTree,
    /// For each node, the node that is its keeper.
    keeper_of: Vec<usize>,
}

impl<'a> Tree<'a> {
    /// Chooses the keeper of each node. A field inside the items of a collection exists many times, so the keeper is
    /// the innermost field that exists only once. A library's field is the keeper only if no field of the user's is
    /// above it.
    fn new(tree: &'a KeptTree) -> Self {
        let mut keeper_of = Vec::<usize>::with_capacity(tree.nodes.len());
        for (at, node) in tree.nodes.iter().enumerate() {
            let (frame, above) =
                (&tree.frames[node.frame], node.parent.map(|parent| keeper_of[parent as usize]));
            let is_under_own =
                above.map(|above| &tree.frames[tree.nodes[above].frame]).is_some_and(|above| above.is_own);
            let is_keeper =
                frame.kind == FrameKind::Field && node.count == 1.0 && (frame.is_own || !is_under_own);
            keeper_of.push(above.filter(|_| !is_keeper).unwrap_or(at));
        }
        Self { tree, keeper_of }
    }

    fn frame(&self, node: usize) -> &'a Frame {
        &self.tree.frames[self.tree.nodes[node].frame]
    }

    /// A node and its ancestors.
    fn upwards(&self, node: usize) -> impl Iterator<Item = usize> + 'a {
        let nodes = &self.tree.nodes;
        std::iter::successors(Some(node), |at| nodes[*at].parent.map(|parent| parent as usize))
    }

    fn keepers(&self) -> Vec<MemoryKeeper> {
        let nodes = &self.tree.nodes;
        // For each node, its bytes plus the bytes of its descendants that have the same keeper. Its other sums are
        // added up likewise.
        let mut sums = Vec::from_iter(nodes.iter().map(|node| {
            [
                node.bytes,
                node.unused_bytes,
                node.variance,
                f64::from(u8::from(node.is_sampled)),
                f64::from(u8::from(node.is_bounded)),
            ]
        }));
        let mut largest_child = vec![None::<usize>; nodes.len()];
        for (at, node) in nodes.iter().enumerate().rev().filter(|(at, _)| self.keeper_of[*at] != *at) {
            let Some(parent) = node.parent.map(|parent| parent as usize) else { continue };
            sums[parent] = std::array::from_fn(|index| sums[parent][index] + sums[at][index]);
            largest_child[parent] =
                largest_child[parent].filter(|other| sums[*other][0] > sums[at][0]).or(Some(at));
        }
        let kept_in = |at: usize| {
            let Frame { kind, name, type_name, .. } = self.frame(at).clone();
            let items = if kind == FrameKind::Remark && nodes[at].items == 0.0 {
                nodes[at].count
            } else {
                nodes[at].items
            };
            KeptIn { kind, name, type_name, bytes: sums[at][0] as u64, items: items.round() as u64 }
        };
        let keeper = |at: usize| {
            let [bytes, unused, variance, sampled, _] = sums[at];
            let chain = std::iter::successors(largest_child[at], |inner| largest_child[*inner]);
            let chain = Vec::from_iter(chain.take_while(|inner| sums[*inner][0] > bytes / 2.0));
            // The outermost collection tells most. Without any, the innermost of the user's fields does.
            let with_items = chain.iter().find(|inner| kept_in(**inner).items > 0);
            let inner = with_items.or(chain.iter().max_by_key(|inner| self.frame(**inner).is_own));
            let mut through = Vec::from_iter(self.upwards(at).skip(1).map(|above| self.frame(above)));
            let root = through.pop().unwrap_or(self.frame(at));
            MemoryKeeper {
                field: kept_in(at),
                subject: self.subject(at),
                error_bytes: (sampled > 0.0).then_some(error_of(variance) as u64),
                unused_bytes: unused as u64,
                bounded: [at].iter().chain(&chain).any(|inner| nodes[*inner].is_bounded),
                root_kind: root.kind,
                root: root.name.clone(),
                through: through
                    .iter()
                    .rev()
                    .filter(|frame| frame.is_own)
                    .map(|frame| frame.name.clone())
                    .collect(),
                mostly_in: inner.copied().map(kept_in),
            }
        };
        let mut all = Vec::from_iter(
            (0..nodes.len()).filter(|at| self.keeper_of[*at] == *at && sums[*at][0] >= 1.0).map(keeper),
        );
        all.order_by_key(|keeper| Reverse(keeper.field.bytes));
        let mut by_subject = BTreeMap::<String, MemoryKeeper>::new();
        for keeper in all {
            by_subject
                .entry(keeper.subject.clone())
                .and_modify(|largest| largest.add(&keeper))
                .or_insert(keeper);
        }
        let mut all = Vec::from_iter(by_subject.into_values());
        all.order_by_key(|keeper| Reverse(keeper.field.bytes));
        all
    }

    /// The frames from the nearest shared value down to a keeper. A thread's name is left out, as it may have a number.
    fn subject(&self, keeper: usize) -> String {
        let mut paths = Vec::new();
        for at in self.upwards(keeper).filter(|at| *at == keeper || self.frame(*at).kind != FrameKind::Thread)
        {
            paths.push(&*self.frame(at).path);
            if self.tree.nodes[at].is_in_shared_value {
                break;
            }
        }
        paths.reverse();
        paths.join(" > ")
    }
}

impl MemoryKeeper {
    fn add(&mut self, other: &Self) {
        self.field.bytes = self.field.bytes.saturating_add(other.field.bytes);
        self.field.items = self.field.items.saturating_add(other.field.items);
        self.unused_bytes = self.unused_bytes.saturating_add(other.unused_bytes);
        let errors = self.error_bytes.into_iter().chain(other.error_bytes);
        self.error_bytes = errors.reduce(|one, other| (one as f64).hypot(other as f64) as u64);
    }
}

/// The frames of each stack are a root and the fields below it. What is in use but not reached has a stack too.
pub(crate) fn to_capture(reading: &MemoryReading, time: SystemTime) -> Capture {
    let (mut capture, report, tree) =
        (Capture::new(Mode::Retained, 1, time), report(reading), Tree::new(&reading.tree));
    let mut add = |names: Vec<&str>, keeper: &str, bytes: f64, items: f64| {
        if bytes >= 1.0 {
            let stack =
                names.into_iter().map(|name| capture.frame_table.add_named(Symbol::bare(name))).collect();
            let weight = Weight { seen: 1, count: items, amount: bytes.round() as u64 };
            let labels = Labels::from_iter([Label::new(Labels::KEEPER, keeper)]);
            capture.add(&Event { labels, ..Event::anonymous(time, EventKind::Allocation, stack, weight) });
        }
    };
    for (at, node) in reading.tree.nodes.iter().enumerate().filter(|(_, node)| node.bytes > 0.0) {
        let frames = Vec::from_iter(tree.upwards(at).map(|above| tree.frame(above)));
        let root = frames.last().map_or("", |root| match root.kind {
            FrameKind::Static => "[statics]",
            FrameKind::ThreadLocal => "[thread-locals]",
            FrameKind::Tasks => "[tasks]",
            _ => "[threads]",
        });
        let named = frames.iter().filter(|frame| frame.kind != FrameKind::Thread);
        let names = Vec::from_iter(named.map(|frame| &*frame.path).chain([root]));
        let unused =
            Some(node.unused_bytes).filter(|unused| *unused >= NOTABLE_UNUSED * node.bytes).unwrap_or(0.0);
        let keeper = tree.subject(tree.keeper_of[at]);
        add([&["[unused capacity]"], &names[..]].concat(), &keeper, unused, 0.0);
        add(names, &keeper, node.bytes - unused, node.items);
    }
    add(
        vec![NOT_REACHED],
        NOT_REACHED,
        report.resident.as_ref().map_or(0.0, |rows| rows.not_reached_bytes as f64),
        0.0,
    );
    capture.notes.extend(reading.notes.iter().cloned());
    if reading.tree.nodes.iter().any(|node| node.is_sampled) {
        let permille = (1e3 * reading.tree.error_bytes() / reading.tree.bytes()).ceil().max(1.0) as u64;
        capture.notes.insert(KeeperNote::Estimated { permille }.into());
    }
    capture.memory = Some(Box::new(report));
    capture
}
