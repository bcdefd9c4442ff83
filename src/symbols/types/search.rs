//! Where a member or a type lies inside another type. It is worked out once, and then holds for every value.

use std::rc::Rc;

use super::{Form, Type, TypeId, Types};
use crate::layouts::Names;

/// No search of one type looks at more of its parts.
const MAX_PARTS: u32 = 400;

/// What is searched for, at any depth short of a pointer.
#[derive(Clone, Copy)]
pub(crate) enum Sought {
    Member(&'static str),
    OfType(Names),
    Pointer,
}

/// A part that a value has if its enums have these variants.
pub(crate) struct Found {
    pub(crate) offset: u64,
    pub(crate) of_type: TypeId,
    /// Each enum's offset and type, and the index of the variant. The outermost comes first.
    pub(crate) variants: Vec<(u64, Rc<Type>, usize)>,
}

/// Constants are told apart by their address, which is much quicker than by their text.
pub(super) type SearchKey = (TypeId, usize, usize);

impl Sought {
    fn key(self, within: TypeId) -> SearchKey {
        match self {
            Self::Member(name) => (within, name.as_ptr().addr(), name.len()),
            Self::OfType(names) => (within, names.address(), 0),
            Self::Pointer => (within, 0, 0),
        }
    }

    fn is(self, member: &str, of_type: &Type) -> bool {
        match self {
            Self::Member(name) => member == name,
            Self::OfType(names) => names.has_type(&of_type.name),
            Self::Pointer => matches!(of_type.form, Form::Pointer(_)),
        }
    }
}

impl Types<'_> {
    /// The type itself or its parts that are what is sought, in order, up to the first that every value has. A member
    /// at the top comes before any that lie deeper.
    pub(crate) fn search(&mut self, within: TypeId, sought: Sought) -> Rc<[Found]> {
        if let Some(known) = self.searches.get(&sought.key(within)) {
            return Rc::clone(known);
        }
        let (of_type, mut found) = (self.get(within), Vec::new());
        let at_top = if let Sought::Member(name) = sought { of_type.member(name) } else { None };
        let (name, offset, start) = at_top.map_or(("", 0, within), |it| (&it.name, it.offset, it.of_type));
        self.search_part(
            name,
            Found { offset, of_type: start, variants: Vec::new() },
            sought,
            &mut found,
            &mut { MAX_PARTS },
        );
        Rc::clone(self.searches.entry(sought.key(within)).or_insert(found.into()))
    }

    /// `None` once the search is over.
    fn search_part(
        &mut self,
        name: &str,
        part: Found,
        sought: Sought,
        found: &mut Vec<Found>,
        parts_left: &mut u32,
    ) -> Option<()> {
        *parts_left = parts_left.checked_sub(1)?;
        let of_type = self.get(part.of_type);
        if sought.is(name, &of_type) {
            let is_in_every_value = part.variants.is_empty();
            found.push(part);
            return (!is_in_every_value).then_some(());
        }
        let of_variants = if let Form::Enum { variants, .. } = &of_type.form { &variants[..] } else { &[] };
        let of_variants =
            of_variants.iter().enumerate().map(|(index, variant)| (&variant.contents, Some(index)));
        for (member, variant) in of_type.members().iter().map(|member| (member, None)).chain(of_variants) {
            let mut variants = part.variants.clone();
            variants.extend(variant.map(|index| (part.offset, Rc::clone(&of_type), index)));
            let inner =
                Found { offset: part.offset.wrapping_add(member.offset), of_type: member.of_type, variants };
            self.search_part(&member.name, inner, sought, found, parts_left)?;
        }
        Some(())
    }
}
