//! The variables that are in scope at one place in the code, and where they are stored.

use std::ops::Range;
use std::rc::Rc;

use gimli::{DwTag, Expression, Operation, Reader, Register, Result};

use super::DwarfTypes;
use super::entries::{Described, OpenUnit};
use crate::symbols::dwarf::unit::Value;
use crate::symbols::elf::Cursor;
use crate::symbols::types::wanted::{self, Variables};
use crate::symbols::types::{Declared, Placed, Reference, Scope, Source, TypeId};

pub(super) const SCOPES: [DwTag; 2] = [gimli::DW_TAG_lexical_block, gimli::DW_TAG_inlined_subroutine];
pub(super) const SCOPES_AND_VARIABLES: [DwTag; 4] =
    [SCOPES[0], SCOPES[1], gimli::DW_TAG_variable, gimli::DW_TAG_formal_parameter];

/// A variable that tells something.
#[derive(Clone)]
pub(super) struct Declaration {
    pub(super) of_type: TypeId,
    /// The variable's name. It is read only if the variable's place is wanted.
    pub(super) name: Option<String>,
    pub(super) is_pinned_future: bool,
}

impl DwarfTypes<'_> {
    pub(super) fn read_scope(&mut self, address: u64) -> Result<Scope> {
        let Some((_, function)) = self.catalog.function_around(address)? else { return Ok(Scope::default()) };
        let (unit, mut variables) = (self.catalog.unit(function.unit)?, Vec::new());
        let described = |depth: isize, path: String| (depth, Variables::of(&path), Rc::<str>::from(path));
        let mut calls = vec![described(0, self.path_of(function)?)];
        unit.descend(function.offset, &SCOPES_AND_VARIABLES, |depth, entry| {
            calls.retain(|(outer, ..)| *outer < depth);
            if SCOPES.contains(&entry.tag) {
                let is_in_scope = holds(&unit, &entry, address)?;
                if is_in_scope && entry.tag == gimli::DW_TAG_inlined_subroutine {
                    calls.push(described(depth, self.path_of(entry.at)?));
                }
                return Ok(is_in_scope);
            }
            if let Some((_, wanted, function)) = calls.last()
                && let Some(Declaration { of_type, name, is_pinned_future }) =
                    self.declaration(entry.at, *wanted)?
            {
                let mut expression = None;
                if name.is_some() {
                    locations(&unit, &entry, |code, found| {
                        expression = expression.take().or(code.contains(&address).then_some(found));
                    })?;
                }
                let expression = expression.map(|found| found.to_slice().map(Vec::from)).transpose()?;
                let placed = name.zip(expression).map(|(name, expression)| Placed {
                    function: Rc::clone(function),
                    name,
                    is_pinned_future,
                    expression,
                });
                variables.push(Declared { of_type, placed });
            }
            Ok(false)
        })?;
        Ok(Scope { frame_base: frame_base(&unit, function)?, variables })
    }

    /// `wanted` is what its function's variables tell.
    pub(super) fn declaration(
        &mut self,
        variable: Reference,
        wanted: Variables,
    ) -> Result<Option<Declaration>> {
        if wanted == Variables::Nothing {
            return Ok(None);
        }
        let Some(declared) = self.catalog.with_origins(variable)?.pop() else { return Ok(None) };
        let Some(of_type) = self.type_of(&declared)?.filter(|id| wanted::is_telling_type(&self.get(*id)))
        else {
            return Ok(None);
        };
        let name = self.catalog.name(&declared)?;
        let is_pinned_future = wanted.is_pinned_future(&name, declared.tag == gimli::DW_TAG_formal_parameter);
        let name = (is_pinned_future || wanted == Variables::Places).then_some(name);
        Ok(Some(Declaration { of_type, name, is_pinned_future }))
    }
}

pub(super) fn holds(unit: &OpenUnit<'_>, scope: &Described, address: u64) -> Result<bool> {
    let mut holds = false;
    unit.unit.code_of(&scope.common, |code| holds |= code.contains(&address)).map(|()| holds)
}

pub(super) fn frame_base(unit: &OpenUnit<'_>, function: Reference) -> Result<Option<Register>> {
    let Some(Value::Exprloc(Expression(mut code))) = unit.entry(function.offset)?.frame_base else {
        return Ok(None);
    };
    Ok(match Operation::parse(&mut code, unit.unit.parsed.encoding())? {
        Operation::Register { register } => Some(register),
        _ => None,
    })
}

/// Calls `each` with every stretch of code that the variable has a place in, and the expression for that place.
pub(super) fn locations(
    unit: &OpenUnit<'_>,
    variable: &Described,
    mut each: impl FnMut(Range<u64>, Cursor),
) -> Result<()> {
    match variable.location.clone() {
        Some(Value::Exprloc(Expression(everywhere))) => each(0..u64::MAX, everywhere),
        Some(list) => {
            let Some(mut list) = unit.unit.units.dwarf.attr_locations(&unit.unit.parsed, list)? else {
                return Ok(());
            };
            while let Some(entry) = list.next()? {
                each(entry.range.begin..entry.range.end, entry.data.0);
            }
        }
        None => {}
    }
    Ok(())
}
