//! The types of task in one module, each known by its table of functions.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;

use super::cell::{Table, UnknownLayout};
use super::memory::Memory;
use crate::model::note::TaskNote;
use crate::model::{Module, first_generic, plain_name};
use crate::symbols::Program;
use crate::symbols::types::{Function, TypeId, Types};
use crate::target::{Image, RegionKind};

const POLL: &str = "tokio::runtime::task::raw::poll";
/// The same in a symbol, in both of Rust's ways of mangling.
const MANGLED_POLL: &str = "5tokio7runtime4task3raw4poll";
/// Futures that are named after the one that they wrap.
const WRAPPERS: [&str; 6] = ["Pin", "Box", "Instrumented", "WithDispatch", "BlockingTask", "LabelledFuture"];
/// So many addresses are remembered to be no table.
const MAX_REMEMBERED: usize = 1 << 14;

/// How much a build tells of its tasks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Counts,
    Names,
    Awaits,
}

pub(super) struct TaskType {
    pub(super) table: Table,
    /// As it reads in the source.
    pub(super) name: Rc<str>,
    /// As the compiler has it, which tells two blocks of one function apart.
    pub(super) full_name: Rc<str>,
    pub(super) level: Level,
    /// Where the future lies in the cell, inside an enum that may hold its result instead.
    pub(super) stage: Option<(u64, TypeId)>,
}

#[derive(Clone)]
pub(super) struct TaskTypes<'a> {
    module: &'a Module,
    /// The names that the symbol table has for each poll function, by its address in memory.
    polls: HashMap<u64, Vec<String>>,
    by_table: HashMap<u64, Option<Rc<TaskType>>>,
    /// Each says why something is missing.
    pub(super) gaps: BTreeSet<TaskNote>,
    pub(super) notes: BTreeSet<TaskNote>,
}

impl<'a> TaskTypes<'a> {
    /// `None` if the module has no tokio.
    pub(super) fn of(program: &Program, module: &'a Module) -> Option<Self> {
        let mut polls: HashMap<u64, Vec<String>> = HashMap::new();
        for (address, name) in program.functions(MANGLED_POLL) {
            if name.strip_prefix(POLL).is_some_and(|rest| rest.is_empty() || rest.starts_with("::<")) {
                polls.entry(address.wrapping_add(module.bias)).or_default().push(name);
            }
        }
        let (by_table, gaps, notes) = Default::default();
        (!polls.is_empty()).then_some(Self { module, polls, by_table, gaps, notes })
    }

    /// The address in the module's file, if `address` is in its code.
    pub(super) fn in_file(&self, address: u64) -> Option<u64> {
        self.code().contains(&address).then(|| address.wrapping_sub(self.module.bias))
    }

    fn code(&self) -> Range<u64> {
        let Module { code, bias, .. } = self.module;
        code.start.wrapping_add(*bias)..code.end.wrapping_add(*bias)
    }

    /// All addresses that a table could have: the module's constants lie before or after its code.
    pub(super) fn tables(&self) -> Range<u64> {
        self.module.bias.max(1)..self.code().end.saturating_add(1 << 30)
    }

    pub(super) fn get(
        &mut self,
        table: u64,
        memory: &mut Memory<'_>,
        types: Option<&mut Types<'_>>,
    ) -> Option<Rc<TaskType>> {
        if let Some(known) = self.by_table.get(&table) {
            return known.clone();
        }
        memory.kind_at(table).filter(|kind| *kind == RegionKind::File)?;
        let found = match Table::read(memory, table, |word| self.polls.contains_key(&word)) {
            Some(Ok(table)) => self.describe(table, memory.target, types).map(Rc::new),
            Some(Err(UnknownLayout)) => self.unknown_layout(),
            None => None,
        };
        if found.is_some() || self.by_table.len() < MAX_REMEMBERED {
            self.by_table.insert(table, found.clone());
        }
        found
    }

    /// Whether the debug information has types, and not only lines.
    pub(super) fn has_types(&self, types: Option<&mut Types<'_>>) -> bool {
        let is_typed =
            |known: &Option<Rc<TaskType>>| known.as_ref().is_some_and(|known| known.stage.is_some());
        let mut polls = self.polls.keys().map(|poll| poll.wrapping_sub(self.module.bias));
        self.by_table.values().any(is_typed)
            || types.is_some_and(|types| {
                polls.any(|poll| types.function_at(poll).is_some_and(|poll| !poll.generics.is_empty()))
            })
    }

    fn unknown_layout<T>(&mut self) -> Option<T> {
        self.gaps.insert(TaskNote::UnknownTokio);
        None
    }

    fn describe(
        &mut self,
        table: Table,
        target: &dyn Image,
        types: Option<&mut Types<'_>>,
    ) -> Option<TaskType> {
        let address = table.poll.wrapping_sub(self.module.bias);
        // Line tables leave out a function that does nothing but jump to the next `poll`.
        let mut polls = [table.poll]
            .into_iter()
            .chain(jumps_from(table.poll, target))
            .filter_map(|poll| self.in_file(poll));
        let described = types.and_then(|types| {
            let is_poll = |function: &Function| function.name.starts_with("poll<");
            Some((polls.find_map(|poll| types.function_at(poll).filter(is_poll))?, types))
        });
        let symbols = self.polls.get(&table.poll)?;
        let poll = described.as_ref().map(|(function, _)| &function.name).into_iter().chain(symbols);
        let future = poll.filter_map(|name| first_generic(name)).next();
        let nameless = || format!("[task type {}+{address:#x}]", self.module.file_name());
        let name = future.map_or_else(nameless, |future| plain_name(unwrapped(future)));
        if symbols.len() > 1 {
            self.notes.insert(TaskNote::MergedTypes { name: name.clone() });
        }
        let mut found = TaskType {
            table,
            full_name: future.unwrap_or(&name).into(),
            name: name.into(),
            level: if future.is_some() { Level::Names } else { Level::Counts },
            stage: None,
        };
        let Some((function, types)) = described.filter(|(function, _)| !function.generics.is_empty()) else {
            return Some(found);
        };
        found.level = Level::Awaits;
        match types.aligned_struct(&function.name.replacen("poll", "Cell", 1), &function) {
            Some(cell) => found.stage = Some(stage_in(cell, table, types).or_else(|| self.unknown_layout())?),
            None => _ = self.gaps.insert(TaskNote::TypeNotFound { name: found.name.to_string() }),
        }
        Some(found)
    }
}

/// `None` unless the cell's type agrees with what was assumed of it.
fn stage_in(cell: TypeId, table: Table, types: &mut Types<'_>) -> Option<(u64, TypeId)> {
    let cell = types.get(cell);
    let (header, core) = (cell.member("header")?, cell.member("core")?);
    let (words, parts) = (types.get(header.of_type), types.get(core.of_type));
    let offsets = ["state", "queue_next", "vtable", "owner_id"]
        .map(|name| header.offset.checked_add(words.member(name)?.offset));
    let agrees = offsets == [0, 8, 16, 24].map(Some)
        && cell.member("trailer")?.offset == table.trailer_offset
        && core.offset.checked_add(parts.member("task_id")?.offset)? == table.id_offset;
    let stage = parts.member("stage").filter(|_| agrees)?;
    Some((core.offset.checked_add(stage.offset)?, stage.of_type))
}

/// Where the first few instructions of a function may jump to.
fn jumps_from(function: u64, target: &dyn Image) -> Vec<u64> {
    let mut code = [0; 20];
    _ = target.read(function, &mut code);
    let jump = |(at, bytes): (u64, &[u8])| {
        let word = |from: usize| Some(i64::from(i32::from_le_bytes(*bytes[from..].first_chunk()?)));
        match bytes {
            _ if cfg!(target_arch = "aarch64") => {
                let is_jump = at % 4 == 0 && bytes[3] >> 2 == 0b101;
                is_jump.then_some(at.wrapping_add_signed(word(0)? << 38 >> 36))
            }
            [0xe9, ..] => Some((at + 5).wrapping_add_signed(word(1)?)),
            [0xff, 0x25, ..] => {
                let mut pointer = [0; 8];
                target.read((at + 6).wrapping_add_signed(word(2)?), &mut pointer).ok()?;
                Some(u64::from_ne_bytes(pointer))
            }
            _ => None,
        }
    };
    (function..).zip(code.windows(6)).filter_map(jump).collect()
}

fn unwrapped(mut future: &str) -> &str {
    let is_wrapper = |future: &str| {
        future
            .split('<')
            .next()
            .and_then(|path| path.rsplit("::").next())
            .is_some_and(|name| WRAPPERS.contains(&name))
    };
    while let Some(inner) = first_generic(future).filter(|_| is_wrapper(future)) {
        future = inner;
    }
    future
}
