//! The layout of the section, and its messages.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 8 | [`MAGIC`] |
//! | 4 each, the lowest byte first | The version, the length of the directory, and its CRC-32 |
//! | That length | The [`Directory`] |
//! | The rest | The blocks of all tables, in order. Each is one message, compressed with zlib |
//!
//! Messages are protocol buffers. A block keeps like values together in columns, as those compress best. Where a number
//! is "optional", zero stands for none, and any other for the number before it.

use prost::Message;

pub(super) const MAGIC: [u8; 8] = *b"SIGDUMP\0";
pub(super) const VERSION: u32 = 1;

/// The tables of the section, in the order of its directory. All but `Code` and `Types` are lists of [`Records`].
#[derive(Clone, Copy)]
pub(super) enum Table {
    /// [`CodeBlock`](super::code::CodeBlock)s.
    Code,
    /// [`TypeBlock`]s.
    Types,
    /// Paths of source files.
    Files,
    /// [`Routine`]s.
    Routines,
    /// [`Signature`]s.
    Signatures,
    /// [`Shape`]s.
    Shapes,
    /// The names of variables, and the short names of types.
    Words,
    /// [`StaticRecord`]s.
    Statics,
    /// [`Crate`]s.
    Crates,
    /// [`AlignedStruct`]s.
    AlignedStructs,
}

#[cfg(outside)]
impl Table {
    pub(super) const ALL: [Self; 10] = [
        Self::Code,
        Self::Types,
        Self::Files,
        Self::Routines,
        Self::Signatures,
        Self::Shapes,
        Self::Words,
        Self::Statics,
        Self::Crates,
        Self::AlignedStructs,
    ];
}

#[derive(Message)]
pub(super) struct Directory {
    #[prost(message, repeated, tag = "1")]
    pub(super) tables: Vec<BlockList>,
}

#[derive(Message)]
pub(super) struct BlockList {
    /// For each block, the number of its first item. For code, its first address.
    #[prost(uint64, repeated, tag = "1")]
    pub(super) keys: Vec<u64>,
    #[prost(uint32, repeated, tag = "2")]
    pub(super) stored_bytes: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    pub(super) unpacked_bytes: Vec<u32>,
}

#[derive(Message)]
pub(super) struct Records {
    #[prost(uint32, repeated, tag = "1")]
    pub(super) lengths: Vec<u32>,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) bytes: Vec<u8>,
}

/// A function's name, and a place in it that its other places are counted from.
#[derive(Message)]
pub(super) struct Routine {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(uint32, optional, tag = "2")]
    pub(super) file: Option<u32>,
    #[prost(uint32, tag = "3")]
    pub(super) line: u32,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub(in crate::symbols) struct Signature {
    /// The name up to its `<`, unless the generic arguments are wanted as text.
    #[prost(string, tag = "1")]
    pub(in crate::symbols) name: String,
    #[prost(uint32, repeated, tag = "2")]
    pub(in crate::symbols) generics: Vec<u32>,
    #[prost(uint32, optional, tag = "3")]
    pub(in crate::symbols) first_parameter: Option<u32>,
}

/// What the types that are made from one generic type mostly have in common.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub(super) struct Shape {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(enumeration = "Kind", tag = "2")]
    pub(super) kind: i32,
    /// Members or variants.
    #[prost(message, repeated, tag = "3")]
    pub(super) parts: Vec<Part>,
    /// The offset and size of an enum's tag, or the length of an array.
    #[prost(uint64, repeated, tag = "4")]
    pub(super) numbers: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)]
pub(super) enum Kind {
    Plain = 0,
    Struct = 1,
    Enum = 2,
    Union = 3,
    Pointer = 4,
    Array = 5,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub(super) struct Part {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(uint64, optional, tag = "2")]
    pub(super) chosen_by: Option<u64>,
    /// The rest is the place of a coroutine's await.
    #[prost(string, tag = "3")]
    pub(super) function: String,
    #[prost(uint32, optional, tag = "4")]
    pub(super) file: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub(super) line: Option<u32>,
}

/// Types are numbered in the order in which they are first linked to.
#[derive(Message)]
pub(super) struct TypeBlock {
    /// The first number that no earlier block has used.
    #[prost(uint32, tag = "1")]
    pub(super) first_new: u32,
    #[prost(uint32, repeated, tag = "2")]
    pub(super) shapes: Vec<u32>,
    #[prost(uint64, repeated, tag = "3")]
    pub(super) sizes: Vec<u64>,
    /// How far back the first type with the same full name is.
    #[prost(uint32, repeated, tag = "4")]
    pub(super) namesakes: Vec<u32>,
    /// An optional word. Without one, the name is what [`usual_short_name`] gives.
    #[prost(uint32, repeated, tag = "5")]
    pub(super) short_names: Vec<u32>,
    #[prost(uint32, repeated, tag = "6")]
    pub(super) link_counts: Vec<u32>,
    /// For each type, the types of its parts, or what it points to or is an array of, and then its generic arguments.
    /// Each is an optional number, where none stands for the next new one.
    #[prost(uint32, repeated, tag = "7")]
    pub(super) links: Vec<u32>,
    /// For each link, the offset of its part.
    #[prost(uint64, repeated, tag = "8")]
    pub(super) offsets: Vec<u64>,
}

#[derive(Message)]
pub(in crate::symbols) struct StaticRecord {
    #[prost(string, tag = "1")]
    pub(in crate::symbols) name: String,
    #[prost(uint32, tag = "2")]
    pub(in crate::symbols) of_crate: u32,
    #[prost(bool, tag = "3")]
    pub(in crate::symbols) is_per_thread: bool,
    #[prost(uint32, tag = "4")]
    pub(in crate::symbols) of_type: u32,
    #[prost(uint64, tag = "5")]
    pub(in crate::symbols) address: u64,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub(in crate::symbols) struct Crate {
    #[prost(string, tag = "1")]
    pub(in crate::symbols) name: String,
    #[prost(string, tag = "2")]
    pub(in crate::symbols) first_file: String,
}

#[derive(Message)]
pub(in crate::symbols) struct AlignedStruct {
    /// The CRC-32 of its name with all generic arguments.
    #[prost(fixed32, tag = "1")]
    pub(in crate::symbols) name_sum: u32,
    #[prost(uint32, tag = "2")]
    pub(in crate::symbols) of_type: u32,
}

pub(in crate::symbols) fn checksum(bytes: &[u8]) -> u32 {
    let mut sum = flate2::Crc::new();
    sum.update(bytes);
    sum.sum()
}

/// At most this many types are looked at for one short name.
pub(super) const TYPES_IN_A_NAME: usize = 24;

/// The last part of a type's path, with its generic arguments shortened likewise: `Vec<Option<Event>>`. `read` gives a
/// type's name and its generic arguments. This is part of the format, so it must stay as it is.
pub(super) fn usual_short_name<Id>(
    id: Id,
    types_left: &mut usize,
    read: &mut impl FnMut(Id) -> (String, Vec<Id>),
) -> String {
    let Some(left) = types_left.checked_sub(1) else { return String::new() };
    *types_left = left;
    let (path, generics) = read(id);
    let generics = generics.into_iter().map(|generic| usual_short_name(generic, types_left, read));
    let generics =
        Vec::from_iter(generics.filter(|name| !["Global", "RandomState"].contains(&name.as_str())));
    let name = path.rsplit("::").next().unwrap_or_default();
    if generics.is_empty() { name.to_owned() } else { format!("{name}<{}>", generics.join(", ")) }
}
