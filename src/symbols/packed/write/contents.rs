//! All that goes into the section, as it is gathered. Types still have the numbers that their source gave them.

use std::rc::Rc;

use crate::model::Interner;
pub(in crate::symbols) use crate::symbols::packed::code::{
    CodeScope, CodeVariable, FunctionCode, Place, Run,
};
pub(in crate::symbols) use crate::symbols::packed::format::{
    AlignedStruct, Crate, Signature, StaticRecord, checksum,
};

/// A file's number, and a line or zero.
pub(in crate::symbols) type SourceLine = (Option<u32>, u32);

#[derive(Default)]
pub(in crate::symbols) struct Contents {
    /// The code of the functions, in no order, and without overlaps.
    pub(in crate::symbols) code: Vec<FunctionCode>,
    pub(in crate::symbols) files: Interner<Rc<str>>,
    pub(in crate::symbols) routines: Interner<Rc<str>>,
    /// For each routine, the first place in it that was met.
    pub(super) bases: Vec<Option<SourceLine>>,
    pub(in crate::symbols) signatures: Interner<Signature>,
    pub(in crate::symbols) words: Interner<Rc<str>>,
    pub(in crate::symbols) statics: Vec<StaticRecord>,
    pub(in crate::symbols) crates: Interner<Crate>,
    pub(in crate::symbols) aligned_structs: Vec<AlignedStruct>,
    /// Whether a crate that does not come with the compiler has variables.
    pub(in crate::symbols) has_own_types: bool,
}

impl Contents {
    pub(in crate::symbols) fn place(&mut self, routine: u32, line: SourceLine) -> Place {
        self.bases.resize(self.routines.values().len(), None);
        let base = &mut self.bases[routine as usize];
        match line {
            // A routine's places must all be counted from one base, so one that is not yet known cannot be used.
            (file, 0) if base.is_none() => Place::new((file, 0), (Some(u32::MAX), 0)),
            _ => Place::new(line, *base.get_or_insert(line)),
        }
    }

    /// Calls `each` with every number of a type, in the order in which they are stored.
    pub(super) fn for_each_type(&mut self, signatures: &mut [Signature], mut each: impl FnMut(&mut u32)) {
        self.aligned_structs.iter_mut().for_each(|record| each(&mut record.of_type));
        self.statics.iter_mut().for_each(|record| each(&mut record.of_type));
        let scopes = self.code.iter_mut().flat_map(|function| &mut function.scopes);
        scopes.flat_map(|scope| &mut scope.variables).for_each(|variable| each(&mut variable.of_type));
        for Signature { generics, first_parameter, .. } in signatures {
            generics.iter_mut().chain(first_parameter).for_each(&mut each);
        }
    }
}
