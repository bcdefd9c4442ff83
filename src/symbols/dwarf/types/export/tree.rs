//! One function's inlined calls and blocks, with their variables.

use std::ops::Range;

use gimli::{Expression, Operation, Reader, Result};

use super::Exporter;
use crate::layouts::{Path, rustc, tokio};
use crate::symbols::dwarf::types::entries::Described;
use crate::symbols::dwarf::types::variables::{self, SCOPES, SCOPES_AND_VARIABLES};
use crate::symbols::elf::Cursor;
use crate::symbols::packed::write::contents::{CodeVariable, Signature, SourceLine};
use crate::symbols::types::wanted::{self, Variables};
use crate::symbols::types::{ENCODING, Reference};
use crate::sys::native::all_registers::Cpu;

/// A function, an inlined call or a block.
pub(super) struct Node {
    pub(super) outer: usize,
    /// A block has none.
    pub(super) routine: Option<u32>,
    pub(super) site: SourceLine,
    pub(super) signature: Option<u32>,
    pub(super) code: Vec<Range<u64>>,
    /// The locations are beside each variable, as they still have addresses.
    pub(super) variables: Vec<(CodeVariable, Vec<Location>)>,
}

pub(super) type Location = (Range<u64>, Vec<u8>);

impl Node {
    pub(super) fn of_function(routine: u32, signature: Option<u32>) -> Self {
        Self {
            outer: 0,
            routine: Some(routine),
            site: (None, 0),
            signature,
            code: Vec::new(),
            variables: Vec::new(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Callee {
    routine: u32,
    signature: Option<u32>,
    variables: Variables,
}

impl Exporter<'_, '_> {
    /// Each node comes after the one around it. The number is the register of the function's frame base.
    pub(super) fn read_tree(&mut self, function: Reference) -> Result<(Vec<Node>, Option<u16>)> {
        let (unit, outermost) = (std::rc::Rc::clone(&self.unit), self.read_callee(function, false)?);
        let mut nodes = vec![Node::of_function(outermost.routine, outermost.signature)];
        let mut open = vec![(0, 0, outermost.variables)];
        unit.descend(function.offset, &SCOPES_AND_VARIABLES, |depth, entry| {
            while open.pop_if(|(outer, ..)| *outer >= depth).is_some() {}
            let Some(&(_, outer, mut wanted)) = open.last() else { return Ok(false) };
            if !SCOPES.contains(&entry.tag) {
                nodes[outer].variables.extend(self.variable(&entry, wanted)?);
                return Ok(false);
            }
            let mut node = Node { outer, routine: None, ..Node::of_function(0, None) };
            unit.unit.code_of(&entry.common, |code| node.code.push(code))?;
            if entry.tag == gimli::DW_TAG_inlined_subroutine {
                let callee = self.inlined(&entry)?;
                (node.routine, node.signature, wanted) =
                    (Some(callee.routine), callee.signature, callee.variables);
                node.site =
                    self.source_line(entry.common.call_file, entry.common.call_line.try_into().unwrap_or(0))?;
            }
            open.push((depth, nodes.len(), wanted));
            nodes.push(node);
            Ok(true)
        })?;
        Ok((nodes, variables::frame_base(&unit, function)?.map(|register| register.0)))
    }

    fn origin_of(&self, entry: &Described) -> Reference {
        self.types.catalog.follow(entry.at, &entry.common.origin).unwrap_or(entry.at)
    }

    fn inlined(&mut self, call: &Described) -> Result<Callee> {
        let origin = self.origin_of(call);
        if let Some(known) = self.callees.get(&origin) {
            return Ok(*known);
        }
        let callee = self.read_callee(origin, true)?;
        Ok(*self.callees.entry(origin).or_insert(callee))
    }

    fn read_callee(&mut self, function: Reference, is_inlined: bool) -> Result<Callee> {
        let path = self.types.path_of(function)?;
        let (variables, signature) = match self.is_rust {
            true => (Variables::of(&path), self.signature(function, &Path::of(&path), is_inlined)?),
            false => (Variables::Nothing, None),
        };
        let signature = signature.map(|signature| self.contents.signatures.add(&signature));
        Ok(Callee { routine: self.contents.routines.add(&path.into()), signature, variables })
    }

    /// Only for a call that tells what a thread waits for, and for a function by which a table of functions tells its type.
    fn signature(
        &mut self,
        function: Reference,
        path: &Path<'_>,
        is_inlined: bool,
    ) -> Result<Option<Signature>> {
        let named =
            self.types.catalog.with_origins(function)?.into_iter().find(|part| part.common.name.is_some());
        let mut name = named.map(|part| self.types.catalog.name(&part)).transpose()?.unwrap_or_default();
        let polls_a_task = !is_inlined && tokio::POLL.has(path) && tokio::cell::polled_by(&name).is_some();
        let has_telling_generics = polls_a_task
            || wanted::is_telling_call(&name) && !rustc::RAW_ACCESS.has(path)
            || !is_inlined && rustc::is_drop_glue(&name);
        let may_poll = !is_inlined && rustc::may_poll(&name);
        if !has_telling_generics && !may_poll {
            return Ok(None);
        } else if let Some(bracket) = name.find('<').filter(|_| !polls_a_task) {
            name.truncate(bracket + 1);
        }
        let read = self.types.read_function(function)?;
        let generics = read.generics.iter().filter(|_| has_telling_generics).map(|id| id.0).collect();
        Ok(Some(Signature {
            name,
            generics,
            first_parameter: read.first_parameter.filter(|_| may_poll).map(|id| id.0),
        }))
    }

    fn variable(
        &mut self,
        entry: &Described,
        wanted: Variables,
    ) -> Result<Option<(CodeVariable, Vec<Location>)>> {
        if wanted == Variables::Nothing {
            return Ok(None);
        }
        self.has_variables = true;
        let origin = self.origin_of(entry);
        if !self.declarations.contains_key(&origin) {
            self.declarations.insert(origin, self.types.declaration(origin, wanted)?);
        }
        let Some(declared) = &self.declarations[&origin] else { return Ok(None) };
        let mut locations = Vec::new();
        if declared.name.is_some() {
            variables::locations(&self.unit, entry, |code, expression| {
                let usable = may_be_known(expression.clone(), self.cpu)
                    .then(|| expression.to_slice().map(Vec::from).ok());
                locations.extend(usable.flatten().map(|expression| (code, expression)));
            })?;
        }
        let name = declared.name.as_deref().filter(|_| !locations.is_empty());
        let variable = CodeVariable {
            of_type: declared.of_type.0,
            name: name.map(|name| self.contents.words.add(&name.into())),
            is_pinned_future: declared.is_pinned_future,
            locations: Vec::new(),
        };
        Ok(Some((variable, locations)))
    }
}

/// Whether a part of the variable can be found in a thread that waits. Its frames have only the registers that calls keep.
fn may_be_known(expression: Cursor, cpu: Cpu) -> bool {
    let mut operations = Expression(expression).operations(ENCODING);
    std::iter::from_fn(|| operations.next().ok()?).any(|operation| match operation {
        Operation::FrameOffset { .. } => true,
        Operation::Register { register } | Operation::RegisterOffset { register, .. } => {
            cpu.keeps_across_calls(register.0.into())
        }
        _ => false,
    })
}
