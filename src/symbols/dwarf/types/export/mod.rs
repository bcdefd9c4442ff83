//! Reading all of a program's DWARF for `sigdump pack`, one unit at a time.
//!
//! [`tree`] reads a function's scopes and variables, and [`runs`] lays the scopes and the lines over its code. Types
//! are only referred to here. They are read later, as far as something leads to them.

mod runs;
mod tree;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use gimli::Result;

use super::DwarfTypes;
use super::entries::OpenUnit;
use super::statics::Storage;
use crate::layouts::rustc;
use crate::symbols::dwarf::lines;
use crate::symbols::packed::write::contents::{
    AlignedStruct, Contents, Crate, SourceLine, StaticRecord, checksum,
};
use crate::symbols::types::{Reference, Static};
use crate::sys::native::all_registers::Cpu;
use tree::{Callee, Node};

/// No function is longer. This bounds what damaged debug information can ask for.
const MAX_FUNCTION_BYTES: u64 = 64 << 20;

struct Exporter<'e, 'a> {
    types: &'e mut DwarfTypes<'a>,
    unit: Rc<OpenUnit<'a>>,
    contents: &'e mut Contents,
    cpu: Cpu,
    /// The types of C and C++ are of no use.
    is_rust: bool,
    has_variables: bool,
    /// The unit's numbers of files, and ours.
    files: HashMap<u64, Option<u32>>,
    /// What is known of a function or a variable, by the entry that its inlined copies refer to.
    callees: HashMap<Reference, Callee>,
    declarations: HashMap<Reference, Option<super::variables::Declaration>>,
}

/// The code that has been described, as ends by starts. Where the linker has merged functions, the first keeps the code.
#[derive(Default)]
struct Covered(BTreeMap<u64, u64>);

impl Covered {
    /// Adds `code`, and returns the parts of it that are new.
    fn add(&mut self, code: Range<u64>) -> Vec<Range<u64>> {
        let mut start =
            self.0.range(..=code.start).next_back().map_or(code.start, |(_, end)| code.start.max(*end));
        let mut parts = Vec::new();
        for (from, to) in self
            .0
            .range(code.start + 1..code.end)
            .map(|(from, to)| (*from, *to))
            .chain([(code.end, code.end)])
        {
            parts.extend((start < from).then_some(start..from));
            start = start.max(to);
        }
        self.0.extend(parts.iter().map(|part| (part.start, part.end)));
        parts
    }
}

impl DwarfTypes<'_> {
    /// `floor` is where the program's code begins.
    pub(in crate::symbols) fn export(&mut self, cpu: Cpu, floor: u64) -> Result<Contents> {
        let (mut contents, mut covered) = (Contents::default(), Covered::default());
        for number in 0..self.catalog.count() {
            let (unit, name) = (self.catalog.unit(number)?, self.catalog.name_of_unit(number)?);
            let of_crate = rustc::crate_of_unit(&name);
            let (files, callees, declarations) = Default::default();
            let mut exporter = Exporter {
                types: self,
                unit,
                contents: &mut contents,
                cpu,
                is_rust: of_crate.is_some(),
                has_variables: false,
                files,
                callees,
                declarations,
            };
            exporter.add_code(floor, &mut covered)?;
            exporter.add_aligned_structs()?;
            if let Some((name, file)) = of_crate {
                exporter.add_statics(Crate { name: name.to_owned(), first_file: file.to_owned() })?;
                let has_own_types = exporter.has_variables && !rustc::is_prebuilt(file);
                contents.has_own_types |= has_own_types;
            }
        }
        Ok(contents)
    }
}

impl Exporter<'_, '_> {
    fn source_line(&mut self, file: Option<u64>, line: u32) -> Result<SourceLine> {
        let Some(number) = file else { return Ok((None, 0)) };
        if !self.files.contains_key(&number) {
            let path = self.unit.file(file)?;
            self.files.insert(number, path.map(|path| self.contents.files.add(&path.into())));
        }
        Ok((self.files[&number], line))
    }

    fn add_code(&mut self, floor: u64, covered: &mut Covered) -> Result<()> {
        let (mut stored, mut rows) = (Vec::new(), Vec::new());
        lines::for_each_row(self.unit.with_lines(), floor, |code, file, line| {
            stored.push((code, file, line))
        })?;
        for (code, file, line) in stored {
            rows.push((code, self.source_line(Some(file), line)?));
        }
        rows.sort_by_key(|(code, _)| code.start);
        let is_linked = |code: &Range<u64>| {
            code.start >= floor.max(1)
                && (1..=MAX_FUNCTION_BYTES).contains(&code.end.saturating_sub(code.start))
        };
        let number = self.unit.number;
        let functions = self.types.catalog.indexed(number, |_, index| Ok(index.functions.clone()))?;
        for stretches in functions.chunk_by(|one, other| one.1 == other.1) {
            let linked = stretches.iter().map(|(code, _)| code.clone()).filter(is_linked);
            let new = Vec::from_iter(linked.flat_map(|code| covered.add(code)));
            if !new.is_empty() {
                let (nodes, frame_base) =
                    self.read_tree(Reference { unit: number, offset: stretches[0].1 })?;
                new.into_iter().for_each(|code| runs::add(code, &nodes, frame_base, &rows, self.contents));
            }
        }
        // Assembly has lines, but no functions.
        let nameless = [Node::of_function(self.contents.routines.add(&"".into()), None)];
        for stretch in rows.chunk_by(|one, other| one.0.end == other.0.start) {
            let code = Some(stretch[0].0.start..stretch[stretch.len() - 1].0.end).filter(is_linked);
            for code in code.into_iter().flat_map(|code| covered.add(code)) {
                runs::add(code, &nameless, None, &rows, self.contents);
            }
        }
        Ok(())
    }

    fn add_aligned_structs(&mut self) -> Result<()> {
        let all = self.types.catalog.indexed(self.unit.number, |_, index| {
            index
                .aligned
                .iter()
                .map(|it| Ok((it.at, checksum(it.stored_name.text()?.as_bytes()))))
                .collect::<Result<Vec<_>>>()
        })?;
        for (at, name_sum) in all {
            self.contents
                .aligned_structs
                .push(AlignedStruct { name_sum, of_type: self.types.known.id(at)?.0 });
        }
        Ok(())
    }

    fn add_statics(&mut self, of_crate: Crate) -> Result<()> {
        let of_crate = self.contents.crates.add(&of_crate);
        self.types.statics_of_unit(
            self.unit.number,
            |_| true,
            |storage, Static { name, address, of_type }| {
                let is_per_thread = storage == Storage::PerThread;
                self.contents.statics.push(StaticRecord {
                    name,
                    of_crate,
                    is_per_thread,
                    of_type: of_type.0,
                    address,
                });
            },
        )
    }
}
