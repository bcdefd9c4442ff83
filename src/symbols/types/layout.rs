//! One type: its name, its size, and where its parts lie.

use super::{Reference, TypeId};

#[derive(Default)]
pub(crate) struct Type {
    /// The name with its path, up to its first generic argument: `tokio::time::sleep::Sleep`, `&mut u8`,
    /// `shop::{impl#1}::pay::{async_fn_env#0}`.
    pub(crate) name: String,
    /// Tells apart the types of one path, such as two closures, or one for two generic arguments.
    pub(crate) full_name_hash: u64,
    pub(crate) size: u64,
    pub(crate) generics: Vec<TypeId>,
    pub(crate) form: Form,
}

#[derive(Default)]
pub(crate) enum Form {
    /// A number, or anything else that has no parts.
    #[default]
    Plain,
    /// Nothing tells which member it has, so one is read only where a layout names it.
    Union(Vec<Member>),
    Pointer(TypeId),
    Array(TypeId, u64),
    Struct(Vec<Member>),
    /// An enum, or a coroutine, which has a variant for each of its awaits.
    Enum {
        /// The tag's offset and size. An enum with one variant may have no tag.
        tag: Option<(u64, u64)>,
        variants: Vec<Variant>,
    },
}

pub(crate) struct Member {
    pub(crate) name: Box<str>,
    pub(crate) offset: u64,
    pub(crate) of_type: TypeId,
}

pub(crate) struct Variant {
    /// The value of the tag. `None` stands for all that no other variant has.
    pub(crate) chosen_by: Option<u64>,
    /// A struct that lies at the start of the enum.
    pub(crate) contents: Member,
    pub(in crate::symbols) entry: Reference,
    /// Where it is declared, or zero. Only packing needs it.
    #[cfg_attr(not(outside), expect(dead_code))]
    pub(in crate::symbols) line: u32,
}

impl Type {
    pub(crate) fn members(&self) -> &[Member] {
        match &self.form {
            Form::Struct(members) => members,
            _ => &[],
        }
    }

    /// The offset and size of an enum's tag.
    pub(crate) fn tag(&self) -> Option<(u64, u64)> {
        if let Form::Enum { tag, .. } = self.form { tag } else { None }
    }

    pub(crate) fn variants(&self) -> &[Variant] {
        match &self.form {
            Form::Enum { variants, .. } => variants,
            _ => &[],
        }
    }

    pub(crate) fn member(&self, name: &str) -> Option<&Member> {
        let members = if let Form::Union(members) = &self.form { members } else { self.members() };
        members.iter().find(|member| &*member.name == name)
    }
}
