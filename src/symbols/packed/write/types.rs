//! The tables of types and shapes.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use gimli::Result;
use prost::Message;

use super::contents::Contents;
use super::distinct::{self, links_of};
use super::section::{self, PackedBlock};
use crate::layouts::rustc;
use crate::model::Interner;
use crate::symbols::packed::code::optional;
use crate::symbols::packed::format::{self, Kind, Part, Shape, TypeBlock};
use crate::symbols::types::{Form, Source, Type, TypeId};

const TYPES_IN_A_BLOCK: usize = 2048;

/// Gives each distinct type its number. The types that one type leads to get numbers that lie close together.
pub(super) struct Numbering {
    classes: Vec<u64>,
    numbers: HashMap<u64, u32>,
    /// One type of each class, by its number.
    order: Vec<TypeId>,
    /// This many of the numbered types have had their links numbered too.
    followed: usize,
}

impl Numbering {
    pub(super) fn new(source: &mut dyn Source, roots: Vec<TypeId>) -> Self {
        Self {
            classes: distinct::classes(source, roots),
            numbers: HashMap::default(),
            order: Vec::new(),
            followed: 0,
        }
    }

    pub(super) fn of_root(&mut self, id: TypeId, source: &mut dyn Source) -> u32 {
        let number = self.number(id);
        while let Some(next) = self.order.get(self.followed) {
            links_of(&source.get(*next)).for_each(|(link, _)| _ = self.number(link));
            self.followed += 1;
        }
        number
    }

    fn number(&mut self, id: TypeId) -> u32 {
        match self.numbers.entry(self.classes[id.index()]) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                self.order.push(id);
                *new.insert(self.order.len() as u32 - 1)
            }
        }
    }

    /// The blocks of the types, and the blocks of their shapes. Words and files are added to `contents`.
    pub(super) fn tables(
        mut self,
        source: &mut dyn Source,
        contents: &mut Contents,
    ) -> Result<[Vec<PackedBlock>; 2]> {
        let (mut shapes, mut blocks) = (Interner::default(), Vec::<TypeBlock>::new());
        let (mut first_with_name, mut next_new) = (HashMap::default(), 0);
        for (id, number) in self.order.clone().into_iter().zip(0_u32..) {
            if (number as usize).is_multiple_of(TYPES_IN_A_BLOCK) {
                blocks.push(TypeBlock { first_new: next_new, ..TypeBlock::default() });
            }
            let (block, of_type) = (&mut blocks[number as usize / TYPES_IN_A_BLOCK], source.get(id));
            block.shapes.push(shapes.add(&shape(id, &of_type, source, contents)));
            block.sizes.push(of_type.size);
            let full_name = (of_type.name.clone(), of_type.full_name_hash);
            block.namesakes.push(number - *first_with_name.entry(full_name).or_insert(number));
            let unusual = Some(source.short_name(id)?).filter(|name| *name != usual_short_name(id, source));
            block.short_names.push(optional(unusual.map(|name| contents.words.add(&name.into()))));
            block.link_counts.push(links_of(&of_type).count() as u32);
            next_new = next_new.max(number + 1);
            for (link, offset) in links_of(&of_type) {
                let old = Some(self.number(link)).filter(|link| *link != next_new);
                next_new += u32::from(old.is_none());
                block.links.push(optional(old));
                block.offsets.push(offset);
            }
        }
        let (sorted, numbers) = section::sorted(shapes.values(), |shape| &shape.name);
        blocks
            .iter_mut()
            .flat_map(|block| &mut block.shapes)
            .for_each(|shape| *shape = numbers[*shape as usize]);
        let packed = blocks
            .iter()
            .zip((0..).step_by(TYPES_IN_A_BLOCK))
            .map(|(block, key)| PackedBlock::of(key, block));
        Ok([packed.collect(), section::records(sorted.map(|index| shapes.values()[index].encode_to_vec()))])
    }
}

fn usual_short_name(id: TypeId, source: &mut dyn Source) -> String {
    format::usual_short_name(id, &mut { format::TYPES_IN_A_NAME }, &mut |id| {
        let of_type = source.get(id);
        (of_type.name.clone(), of_type.generics.clone())
    })
}

fn shape(id: TypeId, of_type: &Type, source: &mut dyn Source, contents: &mut Contents) -> Shape {
    let named = |name: &str| Part { name: name.to_owned(), ..Part::default() };
    let (kind, parts, numbers) = match &of_type.form {
        Form::Plain => (Kind::Plain, Vec::new(), Vec::new()),
        Form::Struct(members) => {
            (Kind::Struct, members.iter().map(|it| named(&it.name)).collect(), Vec::new())
        }
        Form::Union(members) => (Kind::Union, members.iter().map(|it| named(&it.name)).collect(), Vec::new()),
        Form::Pointer(_) => (Kind::Pointer, Vec::new(), Vec::new()),
        Form::Array(_, length) => (Kind::Array, Vec::new(), vec![*length]),
        Form::Enum { tag, variants } => {
            let parts = variants.iter().map(|variant| {
                let mut part = Part { chosen_by: variant.chosen_by, ..named(&variant.contents.name) };
                if rustc::is_coroutine(&of_type.name) {
                    let place = source.await_place(id, variant);
                    part.file = place.file.map(|path| contents.files.add(&path.into()));
                    (part.function, part.line) = (place.function, place.line);
                }
                part
            });
            (Kind::Enum, parts.collect(), tag.map_or(Vec::new(), |(offset, size)| vec![offset, size]))
        }
    };
    Shape { name: of_type.name.clone(), kind: kind.into(), parts, numbers }
}
