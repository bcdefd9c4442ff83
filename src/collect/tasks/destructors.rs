//! The names of tasks in a build that has only symbols.
//!
//! Rust's legacy symbols leave generic arguments out, except for destructors. So a type of task is named after the
//! destructor that its function for freeing calls. The compiler may give two types one destructor, and then neither gets a name.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use crate::collect::references::{self, Use};
use crate::layouts::tokio::cell::{self, DEALLOCATE, SCHEDULE, SCHEDULERS};
use crate::model::order::set_of;
use crate::symbols::Program;
use crate::sys::pace;
use crate::target::CodeMap;
use crate::values::Memory;

/// The destructor is called by the function that frees a task, directly or through at most this many calls.
const DEPTH: usize = 2;
/// No more of the module's constants are searched for tables, on each side of the first that was seen.
const SEARCHED_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub(super) struct Destructors<'a> {
    program: &'a Program,
    bias: u64,
    /// The future of each table that has a destructor to itself. It is filled when it is first asked.
    by_table: Option<HashMap<u64, Rc<str>>>,
}

impl<'a> Destructors<'a> {
    pub(super) fn new(program: &'a Program, bias: u64) -> Self {
        Self { program, bias, by_table: None }
    }

    /// `is_poll` knows the functions that tables begin with.
    pub(super) fn future_of(
        &mut self,
        table: u64,
        is_poll: &dyn Fn(u64) -> bool,
        memory: &mut Memory<'_>,
    ) -> Option<Rc<str>> {
        if self.by_table.is_none() {
            self.by_table = Some(self.name_tables_around(table, is_poll, memory));
        }
        self.by_table.as_ref()?.get(&table).cloned()
    }

    /// Types without a live task count too, since a destructor may be named after such a type.
    fn name_tables_around(
        &self,
        known: u64,
        is_poll: &dyn Fn(u64) -> bool,
        memory: &mut Memory<'_>,
    ) -> HashMap<u64, Rc<str>> {
        let mut futures: HashMap<u64, BTreeSet<Rc<str>>> = HashMap::new();
        for (address, name) in self.program.symbols(cell::MANGLED_DROP) {
            if let Some(future) = cell::dropped_by(&name) {
                futures.entry(address.wrapping_add(self.bias)).or_default().insert(future.into());
            }
        }
        let region = memory
            .regions
            .iter()
            .find(|region| region.range.contains(&known))
            .filter(|_| !futures.is_empty());
        let Some(range) = region.map(|region| region.range.clone()) else { return HashMap::new() };
        let range =
            range.start.max(known.saturating_sub(SEARCHED_BYTES))..range.end.min(known + SEARCHED_BYTES);
        let (code, mut users) = (memory.target.code(), HashMap::<u64, Vec<[u64; 2]>>::new());
        for table in range.step_by(8) {
            if memory.word(table).is_some_and(is_poll) {
                pace::rest();
                let [scheduler, frees] =
                    [SCHEDULE, DEALLOCATE].map(|offset| memory.word(table + offset).unwrap_or(0));
                let destructor =
                    called_from(frees, &|function| futures.contains_key(&function), &code, memory);
                destructor
                    .inspect(|destructor| users.entry(*destructor).or_default().push([table, scheduler]));
            }
        }
        let mut by_table = HashMap::new();
        for (destructor, tables) in users {
            let schedulers = set_of(tables.iter().map(|[_, scheduler]| scheduler)).len();
            let names = &futures[&destructor];
            if let Some(name) = names
                .first()
                .filter(|_| names.len() == 1 && schedulers == tables.len() && schedulers <= SCHEDULERS)
            {
                by_table.extend(tables.iter().map(|[table, _]| (*table, Rc::clone(name))));
            }
        }
        by_table
    }
}

/// The nearest wanted function that `start` calls.
fn called_from(
    start: u64,
    is_wanted: &dyn Fn(u64) -> bool,
    code: &CodeMap,
    memory: &mut Memory<'_>,
) -> Option<u64> {
    let (mut functions, target) = (BTreeSet::from([start]), memory.target);
    for _ in 0..DEPTH {
        let bodies = functions.iter().filter_map(|function| code.function_around(*function));
        let called = bodies.flat_map(|body| references::in_code(target, body)).filter_map(
            |(_, address, how)| match how {
                Use::Loads => memory.word(address),
                Use::Calls | Use::Jumps => Some(address),
                Use::Names => None,
            },
        );
        let called = Vec::from_iter(called.filter(|address| code.function_start(*address) == Some(*address)));
        if let Some(found) = called.iter().find(|function| is_wanted(**function)) {
            return Some(*found);
        }
        // A function that calls several others has the destructor inlined, and its callees may drop other tasks.
        functions = set_of(called);
        (functions.len() == 1).then_some(())?;
    }
    None
}
