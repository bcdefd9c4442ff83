//! The packed section as a source of types.

use std::rc::Rc;

use gimli::{Register, Result};

use super::blocks::{Blocks, Functions, RecordBlock, Section, TypeRows};
use super::code::{FunctionCode, Run};
use super::format::{self, AlignedStruct, Crate, Kind, Routine, Shape, Signature, StaticRecord, Table};
use crate::model::Symbol;
use crate::symbols::elf::Elf;
use crate::symbols::reading::{Lease, MALLOC_OVERHEAD};
use crate::symbols::types::{
    Declared, Form, Function, IsWanted, Known, Member, Placed, Progress, Reference, Scope, Source, Static,
    Statics, Type, TypeId, Variant,
};

pub(in crate::symbols) struct PackedTypes {
    section: Section,
    code: Blocks<Functions>,
    types: Blocks<TypeRows>,
    files: Blocks<RecordBlock>,
    routines: Blocks<RecordBlock>,
    signatures: Blocks<RecordBlock>,
    shapes: Blocks<RecordBlock>,
    words: Blocks<RecordBlock>,
    known: Known,
    lease: Lease,
}

impl PackedTypes {
    pub(in crate::symbols) fn open(file: &Elf) -> Result<Self> {
        let section = Section::open(file)?;
        Ok(Self {
            code: section.table(Table::Code)?,
            types: section.table(Table::Types)?,
            files: section.table(Table::Files)?,
            routines: section.table(Table::Routines)?,
            signatures: section.table(Table::Signatures)?,
            shapes: section.table(Table::Shapes)?,
            words: section.table(Table::Words)?,
            known: Known::new(&section.reading)?,
            lease: section.reading.lease(0)?,
            section,
        })
    }

    fn id(&mut self, number: u32) -> Result<TypeId> {
        self.known.id(Reference { unit: number as usize, offset: 0 })
    }

    /// The block that has a type, and its index there.
    fn row(&mut self, id: TypeId) -> Result<(Rc<TypeRows>, usize)> {
        let (rows, index) = self.types.with_item(self.known.reference(id).unit as u32)?;
        rows.links_of(index).map(|_| (rows, index)).ok_or_else(|| self.types.damaged())
    }

    fn read_type(&mut self, id: TypeId) -> Result<Type> {
        let (rows, index) = self.row(id)?;
        let (columns, range) = (&rows.columns, rows.links_of(index).unwrap_or_default());
        let Shape { name, kind, parts, numbers } = self.shapes.message(columns.shapes[index])?;
        let part_bytes =
            parts.iter().map(|part| 2 * size_of::<Variant>() + part.name.len() + MALLOC_OVERHEAD);
        self.lease.grow(size_of::<Type>() + name.len() + 4 * MALLOC_OVERHEAD + part_bytes.sum::<usize>())?;
        let links =
            columns.links[range.clone()].iter().map(|link| self.id(*link)).collect::<Result<Vec<_>>>()?;
        let members = parts.iter().zip(&links).zip(&columns.offsets[range]);
        let members = members.map(|((part, of_type), offset)| Member {
            name: (*part.name).into(),
            offset: *offset,
            of_type: *of_type,
        });
        let entry = self.known.reference(id);
        let (form, used) = match (Kind::try_from(kind), &numbers[..], links.first()) {
            (Ok(Kind::Plain), ..) => (Form::Plain, 0),
            (Ok(Kind::Struct), ..) => (Form::Struct(members.collect()), parts.len()),
            (Ok(Kind::Union), ..) => (Form::Union(members.collect()), parts.len()),
            (Ok(Kind::Enum), ..) => {
                let variant = |(offset, contents): (usize, Member)| Variant {
                    chosen_by: parts[offset].chosen_by,
                    contents,
                    entry: Reference { offset, ..entry },
                    line: 0,
                };
                let tag = numbers.first_chunk().map(|[offset, size]| (*offset, *size));
                (Form::Enum { tag, variants: members.enumerate().map(variant).collect() }, parts.len())
            }
            (Ok(Kind::Pointer), _, Some(pointee)) => (Form::Pointer(*pointee), 1),
            (Ok(Kind::Array), [length], Some(element)) => (Form::Array(*element, *length), 1),
            _ => return Err(self.types.damaged()),
        };
        let generics = links.get(used..).ok_or_else(|| self.types.damaged())?.to_vec();
        let full_name_hash = (entry.unit as u64).wrapping_sub(columns.namesakes[index].into());
        Ok(Type { name, full_name_hash, size: columns.sizes[index], generics, form })
    }

    fn read_await(&mut self, coroutine: TypeId, variant: &Variant) -> Result<Symbol> {
        let (rows, index) = self.row(coroutine)?;
        let shape: Shape = self.shapes.message(rows.columns.shapes[index])?;
        let part = shape.parts.into_iter().nth(variant.entry.offset).ok_or_else(|| self.types.damaged())?;
        let file = part.file.map(|number| self.files.text(number)).transpose()?;
        Ok(Symbol { function: part.function, file, line: part.line })
    }

    fn code_at(&mut self, address: u64) -> Result<Option<(FunctionCode, Run)>> {
        let function = self.code.function_before(address, None)?;
        Ok(function.and_then(|function| function.run_at(address).map(|run| (function, run))))
    }

    fn function(&mut self, signature: u32) -> Result<Function> {
        let Signature { name, generics, first_parameter } = self.signatures.message(signature)?;
        let generics = generics.into_iter().map(|number| self.id(number)).collect::<Result<_>>()?;
        let first_parameter = first_parameter.map(|number| self.id(number)).transpose()?;
        Ok(Function { name, generics, first_parameter, unit: 0 })
    }

    fn all<M: prost::Message + Default>(
        &self,
        table: Table,
        each: impl FnMut(M) -> Result<()>,
    ) -> Result<()> {
        self.section.table::<RecordBlock>(table)?.keeping_one().for_each(each)
    }

    fn read_statics(&mut self, which: Statics<'_>, is_wanted: IsWanted<'_>) -> Result<Vec<Static>> {
        let (mut wanted_crates, mut found) = (Vec::new(), Vec::new());
        self.for_each_crate(&mut |name, file| wanted_crates.push(is_wanted(name, file)));
        // Statics are in order of address. Only the last that begins at or before an address can contain it.
        let (mut before, mut lease) = (None::<StaticRecord>, self.section.reading.lease(0)?);
        let mut settle = |record: StaticRecord, next: u64| {
            let is_near = match which {
                Statics::Near(addresses) => addresses
                    .get(addresses.partition_point(|at| *at < record.address))
                    .is_some_and(|at| *at < next),
                _ => true,
            };
            if is_near && wanted_crates.get(record.of_crate as usize) == Some(&true) {
                lease.grow(2 * size_of::<StaticRecord>() + record.name.len())?;
                found.push(record);
            }
            Ok(())
        };
        self.all(Table::Statics, |record: StaticRecord| {
            if record.is_per_thread != matches!(which, Statics::PerThread) {
                return Ok(());
            }
            let next = record.address;
            before.replace(record).map_or(Ok(()), |before| settle(before, next))
        })?;
        before.map_or(Ok(()), |last| settle(last, u64::MAX))?;
        let typed = |StaticRecord { name, address, of_type, .. }| {
            Ok(Static { name, address, of_type: self.id(of_type)? })
        };
        found.into_iter().map(typed).collect()
    }
}

impl Source for PackedTypes {
    fn known(&mut self) -> &mut Known {
        &mut self.known
    }

    fn get(&mut self, id: TypeId) -> Rc<Type> {
        self.known.get(id).unwrap_or_else(|| {
            let read = self.read_type(id);
            self.known.keep(id, read)
        })
    }

    fn short_name(&mut self, id: TypeId) -> Result<String> {
        let (rows, index) = self.row(id)?;
        match rows.columns.short_names[index].checked_sub(1) {
            Some(word) => self.words.text(word),
            None => Ok(format::usual_short_name(id, &mut { format::TYPES_IN_A_NAME }, &mut |id| {
                let of_type = self.get(id);
                (of_type.name.clone(), of_type.generics.clone())
            })),
        }
    }

    fn await_place(&mut self, coroutine: TypeId, variant: &Variant) -> Symbol {
        let place = self.read_await(coroutine, variant);
        let place = self.section.reading.optional(place).filter(|place| !place.function.is_empty());
        place.unwrap_or_else(|| Symbol::bare(crate::layouts::path::plain(&self.get(coroutine).name)))
    }

    fn aligned_struct(&mut self, name: &str, _: &Function) -> Result<Option<TypeId>> {
        let (sum, mut found) = (format::checksum(name.as_bytes()), None);
        self.all(Table::AlignedStructs, |record: AlignedStruct| {
            found = found.or((record.name_sum == sum).then_some(record.of_type));
            Ok(())
        })?;
        found.map(|number| self.id(number)).transpose()
    }

    fn function_at(&mut self, address: u64) -> Result<Option<Function>> {
        let function = self.code.function_before(address, None)?.filter(|function| function.start == address);
        let signature = function.and_then(|function| Some(function.scopes.first()?.signature));
        signature
            .map(|signature| signature.map_or(Ok(Function::default()), |it| self.function(it)))
            .transpose()
    }

    fn calls_at(&mut self, address: u64) -> Result<Vec<Function>> {
        let Some((function, run)) = self.code_at(address)? else { return Ok(Vec::new()) };
        let mut scratch = self.section.reading.lease(0)?;
        let read = |signature: u32| {
            let call = self.function(signature)?;
            scratch.grow(call.name.len() + size_of_val(&*call.generics)).map(|()| call)
        };
        function.scopes_around(run).filter_map(|scope| scope.signature).map(read).collect()
    }

    fn scope_at(&mut self, address: u64) -> Result<Scope> {
        let Some((function, run)) = self.code_at(address)? else { return Ok(Scope::default()) };
        let (offset, mut variables, mut routine) = ((address - function.start) as u32, Vec::new(), None);
        let mut scratch = self.section.reading.lease(0)?;
        for scope in Vec::from_iter(function.scopes_around(run)).into_iter().rev() {
            routine = scope.routine.or(routine);
            for variable in &scope.variables {
                let location = variable.locations.iter().find(|(code, _)| code.contains(&offset));
                let placed = match (location, variable.name, routine) {
                    (Some((_, expression)), Some(name), Some(routine)) => Some(Placed {
                        function: self.routines.message::<Routine>(routine)?.name.into(),
                        name: self.words.text(name)?,
                        is_pinned_future: variable.is_pinned_future,
                        expression: expression.clone(),
                    }),
                    _ => None,
                };
                scratch.grow(
                    size_of::<Declared>()
                        + placed.as_ref().map_or(0, |it: &Placed| it.function.len() + it.name.len()),
                )?;
                variables.push(Declared { of_type: self.id(variable.of_type)?, placed });
            }
        }
        Ok(Scope { frame_base: function.frame_base.map(Register), variables })
    }

    fn statics(&mut self, which: Statics<'_>, is_wanted: IsWanted<'_>) -> Vec<Static> {
        let found = self.read_statics(which, is_wanted);
        self.section.reading.optional(found).unwrap_or_default()
    }

    fn for_each_crate(&mut self, each: &mut dyn FnMut(&str, &str)) {
        self.section.reading.optional(self.all(Table::Crates, |record: Crate| {
            each(&record.name, &record.first_file);
            Ok(())
        }));
    }

    fn progress(&self) -> Progress {
        self.known.progress(false)
    }
}
