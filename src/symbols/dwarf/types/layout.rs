//! Reading one type.

use gimli::Result;

use super::entries::Described;
use super::{DwarfTypes, index};
use crate::symbols::reading::MALLOC_OVERHEAD;
use crate::symbols::types::{Form, Member, Reference, Source, Type, TypeId, Variant};

impl DwarfTypes<'_> {
    pub(super) fn read_type(&mut self, at: Reference) -> Result<Type> {
        let entry = self.catalog.unit(at.unit)?.entry(at.offset)?;
        let full_name = self.catalog.name(&entry)?;
        let path = self.catalog.indexed(at.unit, |_, index| Ok(index.path_to(at.offset)?.join("::")))?;
        let own_name = full_name.split('<').next().unwrap_or_default();
        let name = if path.is_empty() { own_name.to_owned() } else { format!("{path}::{own_name}") };
        self.lease.grow(size_of::<Type>() + name.len() + 4 * MALLOC_OVERHEAD)?;
        let mut read =
            Type { name, full_name_hash: index::hash(&full_name), size: entry.size, ..Type::default() };
        match (entry.tag, self.type_of(&entry)?) {
            (gimli::DW_TAG_structure_type, _) => self.read_parts(at, &mut read)?,
            (gimli::DW_TAG_union_type, _) => {
                self.read_parts(at, &mut read)?;
                if let Form::Struct(members) = std::mem::take(&mut read.form) {
                    (read.form, read.generics) = (Form::Union(members), Vec::new());
                }
            }
            (gimli::DW_TAG_pointer_type, Some(pointee)) => {
                (read.size, read.form) = (8, Form::Pointer(pointee))
            }
            (gimli::DW_TAG_array_type, Some(element)) => {
                self.catalog.unit(at.unit)?.descend(
                    at.offset,
                    &[gimli::DW_TAG_subrange_type],
                    |_, range| {
                        read.form = Form::Array(element, range.count);
                        Ok(false)
                    },
                )?;
                // An array has no size of its own in debug information.
                if let Form::Array(_, length) = read.form {
                    read.size = self.size_of_element(element).saturating_mul(length);
                }
            }
            _ => {}
        }
        Ok(read)
    }

    /// An enum is a struct with one child for all variants, which holds the tag and the variants.
    fn read_parts(&mut self, at: Reference, into: &mut Type) -> Result<()> {
        const PARTS: [gimli::DwTag; 4] = [
            gimli::DW_TAG_member,
            gimli::DW_TAG_template_type_parameter,
            gimli::DW_TAG_variant_part,
            gimli::DW_TAG_variant,
        ];
        let (mut members, mut variants, mut tag, mut chosen_by) = (Vec::new(), None, None, None);
        self.catalog.unit(at.unit)?.descend(at.offset, &PARTS, |depth, part| {
            match (part.tag, depth) {
                (gimli::DW_TAG_template_type_parameter, _) => into.generics.extend(self.type_of(&part)?),
                (gimli::DW_TAG_variant_part, _) => variants = Some(Vec::new()),
                (gimli::DW_TAG_variant, _) => chosen_by = part.chosen_by,
                (_, 1) => members.extend(self.member(&part)?),
                (_, 2) => tag = Some((part.offset, self.size_of_number(&part)?)),
                _ => {
                    let variant = |contents| Variant { chosen_by, contents, entry: part.at, line: part.line };
                    variants.get_or_insert_default().extend(self.member(&part)?.map(variant));
                }
            }
            Ok(true)
        })?;
        into.form = variants.map_or(Form::Struct(members), |variants| Form::Enum { tag, variants });
        Ok(())
    }

    /// Zero for arrays that are nested so deeply that the debug information must be damaged.
    fn size_of_element(&mut self, element: TypeId) -> u64 {
        const MAX_NESTED_ARRAYS: u8 = 8;
        self.nested_arrays += 1;
        let size = if self.nested_arrays <= MAX_NESTED_ARRAYS { self.get(element).size } else { 0 };
        self.nested_arrays -= 1;
        size
    }

    fn size_of_number(&mut self, member: &Described) -> Result<u64> {
        let Some(at) = self.catalog.follow(member.at, &member.of_type) else { return Ok(0) };
        Ok(self.catalog.unit(at.unit)?.entry(at.offset)?.size)
    }

    fn member(&mut self, entry: &Described) -> Result<Option<Member>> {
        let name: Box<str> = self.catalog.name(entry)?.into();
        self.lease.grow(2 * size_of::<Variant>() + name.len() + MALLOC_OVERHEAD)?;
        Ok(self.type_of(entry)?.map(|of_type| Member { name, offset: entry.offset, of_type }))
    }
}
