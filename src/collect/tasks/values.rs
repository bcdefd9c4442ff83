//! Finding the parts of a value in memory, by its type.
//!
//! Parts are searched for by name at any depth, so that the wrappers round them, which differ from
//! one version of tokio to the next, do not matter.

use std::rc::Rc;

use super::memory::Memory;
use crate::symbols::types::{Form, Type, TypeId, Types, Variant};
use crate::target::RegionKind;

/// No search of one value looks at more of its parts.
const MAX_PARTS: u32 = 200;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Value {
    pub(super) address: u64,
    pub(super) of_type: TypeId,
}

impl Value {
    pub(super) fn part(self, offset: u64, of_type: TypeId) -> Self {
        Self { address: self.address.wrapping_add(offset), of_type }
    }
}

pub(super) struct Values<'v, 'm, 't> {
    pub(super) memory: &'v mut Memory<'m>,
    pub(super) types: &'v mut Types<'t>,
}

impl Values<'_, '_, '_> {
    /// The variant that an enum at `address` has. `None` if its tag cannot be read, or fits none.
    pub(super) fn variant<'a>(&mut self, address: u64, of_type: &'a Type) -> Option<&'a Variant> {
        let Form::Enum { tag, variants } = &of_type.form else { return None };
        let Some((offset, size)) = *tag else { return variants.first().filter(|_| variants.len() == 1) };
        let tag = self.memory.number(address.wrapping_add(offset), size)?;
        let is_chosen = |variant: &&Variant| {
            variant.chosen_by.is_some_and(|by| (by ^ tag).trailing_zeros() as u64 >= 8 * size)
        };
        variants
            .iter()
            .find(is_chosen)
            .or_else(|| variants.iter().find(|variant| variant.chosen_by.is_none()))
    }

    /// The first part with this name.
    pub(super) fn member(&mut self, value: Value, name: &str) -> Option<Value> {
        // Those at the top come before any that lie deeper.
        match self.types.get(value.of_type).member(name) {
            Some(member) => Some(value.part(member.offset, member.of_type)),
            None => {
                self.find(value, "", &|member, _| member == name, &mut { MAX_PARTS }).map(|(value, _)| value)
            }
        }
    }

    /// The value itself or its first part that has this type.
    pub(super) fn of_type(&mut self, value: Value, name: &str) -> Option<Value> {
        self.find(value, "", &|_, of_type| of_type.name == name, &mut { MAX_PARTS }).map(|(value, _)| value)
    }

    /// The number in a member, which may be atomic or wrapped otherwise.
    pub(super) fn number(&mut self, value: Value, name: &str) -> Option<u64> {
        let member = self.member(value, name)?;
        self.memory.number(member.address, self.types.get(member.of_type).size)
    }

    /// The first pointer in `value`, and the type that it points to.
    pub(super) fn pointer(&mut self, value: Value) -> Option<(u64, TypeId)> {
        let (pointer, of_type) =
            self.find(value, "", &|_, it| matches!(it.form, Form::Pointer(_)), &mut { MAX_PARTS })?;
        let Form::Pointer(pointee) = of_type.form else { return None };
        Some((pointer.address, pointee))
    }

    /// What a reference, a box, an `Arc` or an optional one of them points to.
    pub(super) fn pointee(&mut self, value: Value) -> Option<Value> {
        let (pointer, of_type) = self.pointer(value)?;
        let pointee = Value { address: self.memory.word(pointer).filter(|address| *address != 0)?, of_type };
        if self.types.get(of_type).name == "alloc::sync::ArcInner" {
            self.member(pointee, "data")
        } else {
            Some(pointee)
        }
    }

    /// What the member of this name points to.
    pub(super) fn follow(&mut self, value: Value, name: &str) -> Option<Value> {
        let member = self.member(value, name)?;
        self.pointee(member)
    }

    /// If `value` holds a waker, whom that would wake. A future that has one has been polled.
    pub(super) fn waker(&mut self, value: Value) -> Option<u64> {
        let waker = self.of_type(value, "core::task::wake::RawWaker")?;
        // Its table of functions is a constant.
        self.number(waker, "vtable").filter(|table| self.memory.kind_at(*table) == Some(RegionKind::File))?;
        self.number(waker, "data")
    }

    fn find(
        &mut self,
        value: Value,
        name: &str,
        is_it: &impl Fn(&str, &Type) -> bool,
        parts_left: &mut u32,
    ) -> Option<(Value, Rc<Type>)> {
        *parts_left = parts_left.checked_sub(1)?;
        let of_type = self.types.get(value.of_type);
        if is_it(name, &of_type) {
            return Some((value, of_type));
        }
        let variant = self.variant(value.address, &of_type).map(|variant| &variant.contents);
        let mut parts = of_type.members().iter().chain(variant);
        parts.find_map(|part| self.find(value.part(part.offset, part.of_type), &part.name, is_it, parts_left))
    }
}
