//! The types that a source has met so far, and the ones among them that it has read.

use std::rc::Rc;

use gimli::Result;

use super::{Progress, Type, TypeId};
use crate::model::Interner;
use crate::symbols::reading::{Lease, Reading};

/// Where a source describes something. In DWARF, that is a unit's number and an offset in that unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::symbols) struct Reference {
    pub(in crate::symbols) unit: usize,
    pub(in crate::symbols) offset: usize,
}

pub(in crate::symbols) struct Known {
    ids: Interner<Reference>,
    read: Vec<Option<Rc<Type>>>,
    has_unread_type: bool,
    reading: Rc<Reading>,
    lease: Lease,
}

impl Known {
    pub(in crate::symbols) fn new(reading: &Rc<Reading>) -> Result<Self> {
        let (ids, read, has_unread_type) = Default::default();
        Ok(Self { ids, read, has_unread_type, reading: Rc::clone(reading), lease: reading.lease(0)? })
    }

    pub(in crate::symbols) fn id(&mut self, at: Reference) -> Result<TypeId> {
        if let Some(known) = self.ids.find(&at) {
            return Ok(TypeId(known));
        }
        self.lease.grow_by_one::<(Reference, Reference, u32, Rc<Type>)>()?;
        Ok(TypeId(self.ids.add(&at)))
    }

    pub(in crate::symbols) fn reference(&self, id: TypeId) -> Reference {
        self.ids.values()[id.index()]
    }

    #[inline]
    pub(in crate::symbols) fn get(&self, id: TypeId) -> Option<Rc<Type>> {
        self.read.get(id.index())?.clone()
    }

    /// An error is recorded, and leaves a type with no name and no members.
    pub(in crate::symbols) fn keep(&mut self, id: TypeId, read: Result<Type>) -> Rc<Type> {
        self.has_unread_type |= read.is_err();
        let read = Rc::new(self.reading.optional(read).unwrap_or_default());
        self.read.resize(self.ids.values().len(), None);
        self.read[id.index()] = Some(Rc::clone(&read));
        read
    }

    pub(in crate::symbols) fn progress(&self, ran_out_of_time: bool) -> Progress {
        Progress {
            has_read_any: !self.read.is_empty(),
            has_unread_type: self.has_unread_type,
            ran_out_of_time,
        }
    }
}
