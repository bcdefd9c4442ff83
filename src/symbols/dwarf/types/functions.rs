//! A function's names and generic arguments, and the calls that were inlined into it.

use gimli::Result;

use super::DwarfTypes;
use super::variables::holds;
use crate::symbols::demangle::demangle;
use crate::symbols::types::{Function, Reference};

impl DwarfTypes<'_> {
    pub(super) fn read_function(&mut self, entry: Reference) -> Result<Function> {
        let mut function = Function { unit: entry.unit, ..Function::default() };
        // A function's code, its abstract form and its declaration may each have an entry.
        for part in self.catalog.with_origins(entry)? {
            let (mut generics, mut parameter) = (Vec::new(), None);
            let wanted = [gimli::DW_TAG_template_type_parameter, gimli::DW_TAG_formal_parameter];
            self.catalog.unit(part.at.unit)?.descend(part.at.offset, &wanted, |_, child| {
                if child.tag == gimli::DW_TAG_template_type_parameter {
                    generics.extend(self.type_of(&child)?);
                } else if parameter.is_none() {
                    parameter = Some(self.type_of(&child)?);
                }
                Ok(false)
            })?;
            if function.generics.is_empty() {
                function.generics = generics;
            }
            function.first_parameter = function.first_parameter.or(parameter.flatten());
            if function.name.is_empty() {
                function.name = self.catalog.name(&part)?;
            }
        }
        Ok(function)
    }

    /// The name that a frame of this function has. Empty if it is not known.
    pub(super) fn path_of(&mut self, function: Reference) -> Result<String> {
        for part in self.catalog.with_origins(function)? {
            let name = part.common.linkage_name.or(part.common.name);
            if name.is_some() {
                return Ok(demangle(&self.catalog.unit(part.at.unit)?.text(&name)?));
            }
        }
        Ok(String::new())
    }

    /// The function at `address` and the functions inlined there, the innermost first.
    pub(super) fn read_calls(&mut self, address: u64) -> Result<Vec<Function>> {
        let Some((_, function)) = self.catalog.function_around(address)? else { return Ok(Vec::new()) };
        let (unit, mut calls) = (self.catalog.unit(function.unit)?, vec![function]);
        let (block, call) = (gimli::DW_TAG_lexical_block, gimli::DW_TAG_inlined_subroutine);
        unit.descend(function.offset, &[block, call], |_, scope| {
            let is_in_scope = holds(&unit, &scope, address)?;
            calls.extend((is_in_scope && scope.tag == call).then_some(scope.at));
            Ok(is_in_scope)
        })?;
        calls.into_iter().rev().map(|call| self.read_function(call)).collect()
    }
}
