//! The types of task in one module, each known by its table of functions.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;

use super::destructors::Destructors;
use crate::layouts::path::{self, first_generic};
use crate::layouts::tokio::cell::{self, Table, UnknownLayout};
use crate::layouts::{Names, Path, sigdump, stdlib, tracing};
use crate::model::Module;
use crate::model::note::TaskNote;
use crate::model::order::set_of;
use crate::symbols::Program;
use crate::symbols::types::{Function, TypeId, Types};
use crate::target::{Image, RegionKind};
use crate::values::kept::TaskCell;
use crate::values::{Memory, Values};

/// Futures that are named after the one that they wrap.
const WRAPPERS: [Names; 5] =
    [stdlib::PIN, stdlib::BOX, tracing::WRAPPERS, cell::BLOCKING_TASK, sigdump::LABELLED_FUTURE];
/// At most this many addresses are remembered as not being a task's table of functions.
const MAX_REMEMBERED: usize = 1 << 14;

/// How much a build reveals about its tasks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Counts,
    Names,
    Awaits,
}

pub(super) struct TaskType {
    pub(super) table: Table,
    /// The name as it reads in the source.
    pub(super) name: Rc<str>,
    /// The compiler's name, which tells two blocks of one function apart.
    pub(super) full_name: Rc<str>,
    pub(super) level: Level,
    /// The task is known to be work for `spawn_blocking`.
    pub(super) is_blocking: bool,
    /// The future is not known to lie behind a pointer.
    pub(super) is_in_cell: bool,
    /// Where the future lies in the cell, inside an enum that may hold its result instead.
    pub(super) stage: Option<(u64, TypeId)>,
    /// The type of the whole cell.
    pub(super) cell: Option<TypeId>,
}

#[derive(Clone)]
pub(in crate::collect) struct TaskTypes<'a> {
    module: &'a Module,
    /// The names that the symbol table has for each poll function, by its address in memory.
    polls: HashMap<u64, Vec<String>>,
    destructors: Destructors<'a>,
    by_table: HashMap<u64, Option<Rc<TaskType>>>,
    /// Each says why something is missing.
    pub(super) gaps: BTreeSet<TaskNote>,
    pub(super) notes: BTreeSet<TaskNote>,
}

impl<'a> TaskTypes<'a> {
    /// `None` if the module has no tokio.
    pub(in crate::collect) fn of(program: &'a Program, module: &'a Module) -> Option<Self> {
        let mut polls: HashMap<u64, Vec<String>> = HashMap::new();
        for (address, name) in program.symbols(cell::MANGLED_POLL) {
            if cell::is_poll(&name) {
                polls.entry(address.wrapping_add(module.bias)).or_default().push(name);
            }
        }
        if polls.is_empty() {
            return None;
        }
        let (names, mangled) = cell::UNALIGNED;
        let is_old = program.symbols(mangled).iter().any(|(_, name)| names.has(&Path::of(name)));
        let gaps = set_of(is_old.then_some(TaskNote::OldTokio));
        let destructors = Destructors::new(program, module.bias);
        Some(Self { module, polls, destructors, by_table: HashMap::new(), gaps, notes: BTreeSet::new() })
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
    fn tables(&self) -> Range<u64> {
        self.module.bias.max(1)..self.code().end.saturating_add(1 << 30)
    }

    /// The addresses in the window at which a task may lie.
    pub(super) fn cells_in_window(&self, memory: &Memory<'_>) -> Vec<u64> {
        let ((start, bytes), tables) = (memory.window(), self.tables());
        let word = |cell: &[u8], index: usize| u64::from_ne_bytes(cell.as_chunks().0[index]);
        let cells = bytes.chunks_exact(cell::ALIGNMENT as usize).enumerate().filter(|(_, cell)| {
            tables.contains(&word(cell, 2))
                && cell::Header::of(std::array::from_fn(|index| word(cell, index))).is_some()
        });
        cells.map(|(place, _)| start + place as u64 * cell::ALIGNMENT).collect()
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
        let found = match Table::read(table, |at| memory.word(at), |word| self.polls.contains_key(&word)) {
            Some(Ok(read)) => self.describe((table, read), memory, types).map(Rc::new),
            Some(Err(UnknownLayout)) => self.unknown_layout(),
            None => None,
        };
        if found.is_some() || self.by_table.len() < MAX_REMEMBERED {
            self.by_table.insert(table, found.clone());
        }
        found
    }

    /// The name and the cell of the tasks that have this table of functions.
    pub(in crate::collect) fn cell(
        &mut self,
        table: u64,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<(Rc<str>, TaskCell)> {
        let of_type = self.get(table, values.memory, Some(values.types))?;
        Some((
            Rc::clone(&of_type.name),
            TaskCell { bytes: values.types.get(of_type.cell?).size, stage: of_type.stage? },
        ))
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
        (table_at, table): (u64, Table),
        memory: &mut Memory<'_>,
        types: Option<&mut Types<'_>>,
    ) -> Option<TaskType> {
        let address = table.poll.wrapping_sub(self.module.bias);
        // Line tables leave out a function that does nothing but jump to the next `poll`.
        let mut polls = [table.poll]
            .into_iter()
            .chain(jumps_from(table.poll, memory.target))
            .filter_map(|poll| self.in_file(poll));
        let described = types.and_then(|types| {
            let is_poll = |function: &Function| cell::polled_by(&function.name).is_some();
            Some((polls.find_map(|poll| types.function_at(poll).filter(is_poll))?, types))
        });
        let symbols = self.polls.get(&table.poll)?;
        let poll = described.as_ref().map(|(function, _)| &function.name).into_iter().chain(symbols);
        let exact = poll.filter_map(|name| first_generic(name)).next();
        let is_poll = |word: u64| self.polls.contains_key(&word);
        let is_needed = exact.is_none() && symbols.len() == 1;
        let dropped = is_needed.then(|| self.destructors.future_of(table_at, &is_poll, memory)).flatten();
        let future = exact.or(dropped.as_deref());
        let nameless = || format!("[task type {}+{address:#x}]", self.module.file_name());
        let layers = || future.into_iter().flat_map(layers);
        let name = layers().last().map_or_else(nameless, path::plain);
        if symbols.len() > 1 {
            self.notes.insert(TaskNote::MergedTypes { name: name.clone() });
        }
        let mut found = TaskType {
            table,
            // A symbol has one name for all the blocks of a function.
            full_name: exact.map_or_else(nameless, str::to_owned).into(),
            name: name.into(),
            level: if future.is_some() { Level::Names } else { Level::Counts },
            is_blocking: layers().any(|future| cell::BLOCKING_TASK.has(&Path::of(future))),
            is_in_cell: table.trailer_offset - table.id_offset > 8 + cell::SMALL_STAGE_BYTES
                && !layers().any(|future| stdlib::BOX.has(&Path::of(future))),
            stage: None,
            cell: None,
        };
        let Some((function, types)) = described.filter(|(function, _)| !function.generics.is_empty()) else {
            return Some(found);
        };
        found.level = Level::Awaits;
        match types.aligned_struct(&cell::polled_by(&function.name)?, &function) {
            Some(cell) => {
                found.cell = Some(cell);
                let stage = stage_in(cell, table, &mut Values { memory, types });
                found.stage = Some(stage.or_else(|| self.unknown_layout())?);
            }
            None => _ = self.gaps.insert(TaskNote::TypeNotFound { name: found.name.to_string() }),
        }
        Some(found)
    }
}

/// `None` unless the cell's type agrees with what was assumed of it.
fn stage_in(of_cell: TypeId, table: Table, values: &mut Values<'_, '_, '_>) -> Option<(u64, TypeId)> {
    let mut offset_of = |route| values.check(of_cell, route).ok().map(|part| part.address);
    let agrees = cell::HEADER.map(&mut offset_of) == [0, 8, 16, 24].map(Some)
        && offset_of(cell::TRAILER)? == table.trailer_offset
        && offset_of(cell::ID)? == table.id_offset;
    let stage = values.check(of_cell, cell::STAGE).ok().filter(|_| agrees)?;
    values.check(stage.of_type, cell::FUTURE).ok().map(|_| (stage.address, stage.of_type))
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

/// The name of a future, followed by the names of the futures that it merely wraps.
fn layers(future: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(future), |outer| {
        let path = Path::of(outer);
        first_generic(outer).filter(|_| WRAPPERS.iter().any(|wrapper| wrapper.has(&path)))
    })
}
