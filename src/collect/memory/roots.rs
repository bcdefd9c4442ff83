//! The values that all memory in use should be reached from.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::{Request, module_data, thread_locals, variables};
use crate::collect::tasks::TaskTypes;
use crate::layouts::{Path, keeping, sigdump, stdlib};
use crate::model::keepers::{Cells, FrameKind};
use crate::model::order::{Order, set_of};
use crate::model::{Module, Tid};
use crate::symbols::Program;
use crate::symbols::types::{Static, Variable};
use crate::sys::native::memory::PAGE;
use crate::sys::pace;
use crate::target::{Image, RegionKind};
use crate::values::kept::Measure;
use crate::values::{Memory, ResidentPages, Value, Values};

/// At most this many words that point to the heap are looked up among the statics.
const MAX_POINTERS: usize = 1 << 16;
/// No more is searched of one segment, or of one thread-local.
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
/// What a variable takes with its names, on average.
const VARIABLE_BYTES: usize = 320;

#[derive(Default)]
pub(super) struct Roots<'a> {
    statics: Vec<(String, Value)>,
    /// The futures of `block_on`, each with its thread's name.
    futures: Vec<(&'a str, Value)>,
    /// Each type's name and table of functions. The types with few tasks come first.
    tasks: Vec<(Rc<str>, u64, &'a Cells)>,
    variables: Vec<(&'a str, Variable, Value)>,
    thread_locals: Vec<(String, Value)>,
    /// The threads whose variables could not be read.
    pub(super) busy_threads: u64,
    /// There were too many statics or variables to look them all up.
    pub(super) lacks_some: bool,
}

/// What the roots are sought in.
pub(super) struct Source<'s> {
    pub(super) target: &'s Arc<dyn Image>,
    pub(super) program: &'s Program,
    pub(super) module: &'s Module,
    pub(super) pages: Option<&'s ResidentPages>,
    /// Tells by a crate's name whether it is the user's.
    pub(super) is_own: &'s dyn Fn(&str) -> bool,
}

impl<'a> Roots<'a> {
    pub(super) fn find(
        source: &Source<'_>,
        request: &Request<'a>,
        mut task_types: Option<&mut TaskTypes<'_>>,
        values: &mut Values<'_, '_, '_>,
    ) -> Self {
        let mut roots = Self::default();
        for (table, cells) in &request.tasks.cells {
            let name = task_types.as_deref_mut().and_then(|types| types.cell(*table, values));
            roots.tasks.extend(name.map(|(name, _)| (name, *table, cells)));
        }
        roots.tasks.order_by(|one, other| (one.2.count, &one.0).cmp(&(other.2.count, &other.0)));
        roots.add_statics(source, values);
        roots.add_thread_locals(source, values);
        roots.add_threads(source, request, values);
        roots
    }

    /// Adds the statics as roots. Only statics that have a pointer to the heap are looked up.
    fn add_statics(&mut self, source: &Source<'_>, values: &mut Values<'_, '_, '_>) {
        let data = module_data::of_modules(values.memory, |module| module.is_executable);
        let (bias, mut pointers) = (source.module.bias, Vec::new());
        for range in data {
            let found = pointers_in(range, values.memory, source.pages).take(MAX_POINTERS - pointers.len());
            pointers.extend(found.map(|address| address.wrapping_sub(bias)));
        }
        self.lacks_some = pointers.len() == MAX_POINTERS;
        let mut statics = values.types.statics_at(&pointers, &|name, _| name != sigdump::CRATE);
        // A library's static, such as a logger, may lead to what is the user's.
        statics.order_by_key(|found| !is_in_own_crate(&found.name, source.is_own));
        self.statics = statics.into_iter().map(|found| placed(found, bias)).collect();
    }

    /// Finding their types means reading all debug information of their crates, so the symbols are asked first.
    fn add_thread_locals(&mut self, source: &Source<'_>, values: &mut Values<'_, '_, '_>) {
        let mut symbols = source.program.thread_locals();
        symbols.retain(|(name, _)| !keeping::is_container(&stdlib::name_of_static(name)));
        if symbols.is_empty() {
            return;
        }
        let blocks = thread_locals::blocks(&**source.target, values.memory);
        symbols.retain(|(_, place)| {
            let in_thread = |block: &u64| {
                block.wrapping_add(place.start).next_multiple_of(8)..block.saturating_add(place.end)
            };
            blocks
                .iter()
                .any(|block| pointers_in(in_thread(block), values.memory, source.pages).next().is_some())
        });
        let crates = set_of(symbols.iter().filter_map(|(name, _)| Path::of(name).segments.first().copied()));
        if crates.is_empty() {
            return;
        }
        for Static { name, address, of_type } in values.types.thread_locals(&|name, _| crates.contains(name))
        {
            // The debug information still describes a static that the linker has left out.
            if symbols.iter().any(|(symbol, place)| place.start == address && *symbol == name) {
                let each = blocks
                    .iter()
                    .map(|block| placed(Static { name: name.clone(), address, of_type }, *block));
                self.thread_locals.extend(each);
            }
        }
    }

    fn add_threads(&mut self, source: &Source<'_>, request: &Request<'a>, values: &mut Values<'_, '_, '_>) {
        let name_of =
            |tid: Tid| request.threads.iter().find(|(its, _)| *its == tid).map_or("", |(_, name)| name);
        for &(tid, address, place) in &request.tasks.block_ons {
            self.futures.extend(
                values.types.at_place(place).map(|of_type| (name_of(tid), Value { address, of_type })),
            );
        }
        let mut finder = variables::Finder::new(source.target, source.module);
        let most_variables = request.budget.keepers() / 4 / VARIABLE_BYTES;
        // The first thread comes last, as it has often moved its values to the others.
        for (tid, name) in request.threads.iter().rev() {
            pace::rest();
            let has_future = request.tasks.block_ons.iter().any(|(its, ..)| its == tid);
            if self.variables.len() >= most_variables {
                self.lacks_some = true;
                break;
            }
            let Some(frames) = finder.frames(*tid) else {
                self.busy_threads += u64::from(!has_future);
                continue;
            };
            if !has_future {
                self.futures.extend(variables::future(&frames, values).map(|future| (&**name, future)));
            }
            let found = finder.variables(&frames, values);
            self.variables.extend(found.into_iter().map(|(variable, value)| (&**name, variable, value)));
        }
    }

    /// Walks first the roots that are surest to own what they point to.
    pub(super) fn walk(&self, measure: &mut Measure<'_>, values: &mut Values<'_, '_, '_>) {
        self.statics
            .iter()
            .for_each(|(name, value)| measure.add_root(FrameKind::Static, name, *value, values));
        for (name, value) in &self.thread_locals {
            measure.add_root(FrameKind::ThreadLocal, name, *value, values);
        }
        for (name, table, cells) in &self.tasks {
            measure.add_tasks(name, *table, &cells.sample(), cells.count, values);
        }
        self.futures
            .iter()
            .for_each(|(thread, value)| measure.add_root(FrameKind::Thread, thread, *value, values));
        measure.add_shared(values);
        for (thread, Variable { function, name, .. }, value) in &self.variables {
            measure.add_variable(thread, [function, name], *value, values);
        }
    }
}

fn placed(Static { name, address, of_type }: Static, base: u64) -> (String, Value) {
    (stdlib::name_of_static(&name), Value { address: address.wrapping_add(base), of_type })
}

fn is_in_own_crate(symbol: &str, is_own: &dyn Fn(&str) -> bool) -> bool {
    matches!(Path::of(symbol).segments[..], [name, _, ..] if is_own(name))
}

/// The addresses of the words in `range` that point to the heap. Pages that were never used are not read.
fn pointers_in<'p>(
    range: Range<u64>,
    memory: &'p mut Memory<'_>,
    pages: Option<&'p ResidentPages>,
) -> impl Iterator<Item = u64> {
    let end = range.end.min(range.start.saturating_add(MAX_SEARCHED_BYTES));
    (range.start - range.start % PAGE..end).step_by(PAGE as usize).flat_map(move |page| {
        pace::rest();
        let is_used =
            memory.kind_at(page) == Some(RegionKind::File) || pages.is_none_or(|pages| pages.has(page));
        let words = (page.max(range.start)..end.min(page + PAGE)).step_by(8).take_while(|_| is_used);
        Vec::from_iter(words.filter(|at| {
            memory.word(*at).is_some_and(|word| memory.may_be_heap(&(word..word.saturating_add(1))))
        }))
    })
}
