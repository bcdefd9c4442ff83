//! Measuring what the executable's roots keep.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::roots::{Roots, Source};
use super::{Request, TIME_LIMIT};
use crate::collect::tasks::TaskTypes;
use crate::model::Module;
use crate::model::keepers::KeptTree;
use crate::model::note::KeeperNote;
use crate::model::resident::MemoryReading;
use crate::symbols::Program;
use crate::sys::time_limit::TimeLimit;
use crate::target::Image;
use crate::values::kept::{Measure, Setting};
use crate::values::{Memory, ResidentPages, Values};

/// How many times as large the samples of each walk are. A sample can miss one huge item among many.
const EFFORTS: [f64; 3] = [1.0, 8.0, 64.0];
/// The time for all walks after the first.
const TIME_TO_IMPROVE: Duration = Duration::from_millis(if cfg!(debug_assertions) { 5000 } else { 500 });
/// A walk is good enough if its error is less than this part of the total, and it misses less than that part of the heap.
const GOOD_ERROR: f64 = 0.04;
const GOOD_GAP: f64 = 0.1;

pub(super) fn read(
    target: &Arc<dyn Image>,
    memory: &mut Memory<'_>,
    pages: Option<&ResidentPages>,
    request: &Request<'_>,
    reading: &mut MemoryReading,
) {
    let (code, table) = (target.code(), target.frame_table());
    let executable = (1..).zip(&table.modules).find(|(_, module)| module.is_executable);
    let Some((module, loaded)) =
        executable.and_then(|(number, module)| Some((module, code.numbered(number)?)))
    else {
        return reading.notes.push(KeeperNote::NoTypes.into());
    };
    let module = Arc::new(Module { bias: loaded.bias, ..Module::clone(module) });
    let program = Program::open(&**target, &module, request.budget.symbols());
    let deadline = TimeLimit::of(TIME_LIMIT);
    let found = program.with_types(deadline, |types| {
        let values = &mut Values { memory, types: types? };
        let crates = values.types.crates(request.own);
        let is_own = |name: &str| is_own(name, &crates, request);
        let source = Source { target, program: &program, module: &module, pages, is_own: &is_own };
        let mut task_types = TaskTypes::of(&program, &module);
        let roots = Roots::find(&source, request, task_types.as_mut(), values);
        let mut cell_of =
            |table: u64, values: &mut Values<'_, '_, '_>| Some(task_types.as_mut()?.cell(table, values)?.1);
        let mut measure = Measure::new(Setting {
            bias: module.bias,
            bytes: request.budget.keepers() / 4 * 3,
            is_own: &is_own,
            cell_of: &mut cell_of,
            // The process may grow meanwhile.
            most_bytes: reading.figures.private_bytes().map_or(u64::MAX, |bytes| 2 * bytes),
            resident: pages,
            allocator: reading.allocators.first().map(|figures| figures.name),
        });
        let mut tree = best_walk(&roots, &mut measure, values, (deadline, reading));
        tree.is_cut |= tree.lacks_frames
            || roots.lacks_some
            || values.types.ran_out_of_time()
            || !values.types.all_were_read();
        // Line tables are debug information too, but describe no type.
        (values.types.has_read_any() || tree.is_cut).then_some((tree, roots.busy_threads))
    });
    match (found, program.close()) {
        (_, Err(changed)) => reading.notes.push(changed),
        (None, Ok(problems)) if problems.is_empty() => reading.notes.push(KeeperNote::NoTypes.into()),
        (None, Ok(_)) => reading.notes.push(KeeperNote::Cut.into()),
        (Some((tree, threads)), Ok(_)) => {
            reading.notes.extend(tree.is_cut.then(|| KeeperNote::Cut.into()));
            reading.notes.extend((threads > 0).then(|| KeeperNote::BusyThreads { threads }.into()));
            reading.tree = tree;
        }
    }
}

/// A crate without debug information of its own is judged by its name.
fn is_own(name: &str, crates: &BTreeMap<String, bool>, request: &Request<'_>) -> bool {
    crates.get(name).copied().unwrap_or_else(|| (request.own)(name, ""))
}

fn best_walk(
    roots: &Roots<'_>,
    measure: &mut Measure<'_>,
    values: &mut Values<'_, '_, '_>,
    (deadline, reading): (TimeLimit, &MemoryReading),
) -> KeptTree {
    let mut walk = |effort: f64, deadline: TimeLimit| {
        // The heap may have grown while types were read, and may grow on during the walk.
        values.memory.refresh();
        values.memory.follow_growth();
        measure.begin(effort, deadline);
        roots.walk(measure, values);
        measure.finish(values)
    };
    let mut best = walk(EFFORTS[0], deadline);
    let deadline = TimeLimit::of(TIME_TO_IMPROVE);
    // The first walk is slow, as it reads the types. What has changed under it is likely to hold still for a quick one.
    let again = best.has_met_change.then_some(EFFORTS[0]);
    for effort in again.into_iter().chain(EFFORTS.into_iter().skip(1)) {
        if best.is_cut || effort > EFFORTS[0] && !may_improve(&best, reading) {
            break;
        }
        match walk(effort, deadline) {
            tree if tree.is_cut => break,
            // A collection that was caught amid a change has lost its row.
            tree if tree.has_met_change && has_lost_much(&tree, &best) => {}
            tree => best = tree,
        }
    }
    best
}

fn has_lost_much(later: &KeptTree, earlier: &KeptTree) -> bool {
    earlier.bytes() - later.bytes()
        > earlier.error_bytes() + later.error_bytes() + GOOD_ERROR * earlier.bytes()
}

fn may_improve(tree: &KeptTree, reading: &MemoryReading) -> bool {
    let in_use = || {
        let resident: u64 = reading.allocators.iter().map(|figures| figures.in_use_bytes).sum();
        resident as f64 + tree.absent_bytes - tree.overhead_bytes
    };
    let (heap, reached) =
        (reading.figures.live_bytes().map_or_else(in_use, |live| live as f64), tree.bytes());
    // What is missing may be in an item that no sample had, or in a collection that was caught amid a change.
    let may_have_missed = tree.has_met_change || tree.nodes.iter().any(|node| node.is_sampled);
    tree.error_bytes() > GOOD_ERROR * reached || may_have_missed && (heap - reached).abs() > GOOD_GAP * heap
}
