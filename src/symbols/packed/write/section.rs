//! Putting the contents into tables, and the tables into the bytes of the section.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use gimli::Result;
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};

use super::contents::{Contents, FunctionCode};
use super::types::Numbering;
use crate::model::Interner;
use crate::symbols::packed::code::CodeBlock;
use crate::symbols::packed::format::{self, BlockList, Directory, MAGIC, Records, Routine, VERSION};
use crate::symbols::types::{Source, TypeId};

/// A block is ended once it has this many bytes. Larger blocks compress better, but take longer to unpack for one
/// question.
const RECORD_BYTES: usize = 48 << 10;
const CODE_ROWS: usize = 10_000;
/// A column of this many bytes is worth a Huffman code of its own.
const LONG_COLUMN: usize = 256;

#[derive(Clone)]
pub(in crate::symbols::packed) struct PackedBlock {
    key: u64,
    unpacked_bytes: usize,
    stored: Vec<u8>,
}

impl PackedBlock {
    pub(super) fn of(key: u64, message: &impl Message) -> Self {
        Self::of_bytes(key, &message.encode_to_vec())
    }

    pub(in crate::symbols::packed) fn of_bytes(key: u64, bytes: &[u8]) -> Self {
        let (mut encoder, mut unwritten, mut rest) =
            (ZlibEncoder::new(Vec::new(), Compression::best()), bytes, bytes);
        // Writing to a vector cannot fail.
        while decode_key(&mut rest)
            .and_then(|(tag, kind)| skip_field(kind, tag, &mut rest, DecodeContext::default()))
            .is_ok()
        {
            let columns = &unwritten[..unwritten.len() - rest.len()];
            if columns.len() >= LONG_COLUMN && !rest.is_empty() {
                _ = encoder.write_all(columns).and_then(|()| encoder.flush());
                unwritten = rest;
            }
        }
        let stored = encoder.write_all(unwritten).and_then(|()| encoder.finish()).unwrap_or_default();
        Self { key, unpacked_bytes: bytes.len(), stored }
    }
}

pub(super) fn bytes_of(mut contents: Contents, source: &mut dyn Source) -> Result<Vec<u8>> {
    contents.code.sort_unstable_by_key(|function| function.start);
    // If several statics have one address, all but the last are empty.
    contents
        .statics
        .sort_by_cached_key(|it| (it.is_per_thread, it.address, source.get(TypeId(it.of_type)).size));
    let (mut signatures, mut roots) = (contents.signatures.values().to_vec(), Vec::new());
    contents.for_each_type(&mut signatures, |number| roots.push(TypeId(*number)));
    let mut numbering = Numbering::new(source, roots);
    contents.for_each_type(&mut signatures, |number| *number = numbering.of_root(TypeId(*number), source));
    let [types, shapes] = numbering.tables(source, &mut contents)?;

    let Contents { mut code, files, routines, bases, words, statics, crates, mut aligned_structs, .. } =
        contents;
    aligned_structs.sort_by_key(|record| record.name_sum);
    aligned_structs.dedup_by_key(|record| record.name_sum);
    let (routine_order, routine_numbers) = sorted(routines.values(), |name| name);
    let mut distinct_signatures = Interner::default();
    for scope in code.iter_mut().flat_map(|function| &mut function.scopes) {
        scope.routine = scope.routine.map(|number| routine_numbers[number as usize]);
        scope.signature = scope.signature.map(|number| distinct_signatures.add(&signatures[number as usize]));
        // Among the statics that have no place, one of each type is enough.
        let mut seen = std::collections::BTreeSet::new();
        scope.variables.retain(|it| seen.insert(it.of_type) || !it.locations.is_empty());
    }
    let routine = |index: usize| {
        let (file, line) = bases.get(index).copied().flatten().unwrap_or_default();
        Routine { name: routines.values()[index].to_string(), file, line }.encode_to_vec()
    };
    let texts =
        |all: &Interner<std::rc::Rc<str>>| records(all.values().iter().map(|text| text.as_bytes().to_vec()));
    Ok(assemble(&[
        code_blocks(&code),
        types,
        texts(&files),
        records(routine_order.map(routine)),
        messages(distinct_signatures.values()),
        shapes,
        texts(&words),
        messages(&statics),
        messages(crates.values()),
        messages(&aligned_structs),
    ]))
}

/// The indices of `items` in the order of their names, in which they compress best, and each item's place in that order.
pub(super) fn sorted<T>(items: &[T], name: impl Fn(&T) -> &str) -> (std::vec::IntoIter<usize>, Vec<u32>) {
    let (mut order, mut places) = (Vec::from_iter(0..items.len()), vec![0; items.len()]);
    order.sort_by_key(|index| name(&items[*index]));
    order.iter().zip(0..).for_each(|(index, place)| places[*index] = place);
    (order.into_iter(), places)
}

fn messages(all: &[impl Message]) -> Vec<PackedBlock> {
    records(all.iter().map(Message::encode_to_vec))
}

pub(super) fn records(all: impl Iterator<Item = Vec<u8>>) -> Vec<PackedBlock> {
    let (mut blocks, mut all, mut key) = (Vec::new(), all.peekable(), 0);
    while all.peek().is_some() {
        let mut block = Records::default();
        while let Some(record) = all.next_if(|_| block.bytes.len() < RECORD_BYTES) {
            block.lengths.push(record.len() as u32);
            block.bytes.extend(record);
        }
        blocks.push(PackedBlock::of(key, &block));
        key += block.lengths.len() as u64;
    }
    blocks
}

fn code_blocks(code: &[FunctionCode]) -> Vec<PackedBlock> {
    let (mut blocks, mut all) = (Vec::new(), code.iter().peekable());
    while let Some(key) = all.peek().map(|first| first.start) {
        let (mut block, mut end) = (CodeBlock::default(), key);
        while let Some(function) = all.next_if(|_| block.rows() < CODE_ROWS) {
            block.push(function.start - std::mem::replace(&mut end, function.end()), function);
        }
        blocks.push(PackedBlock::of(key, &block));
    }
    blocks
}

/// `tables` are in the order of [`Table`](format::Table).
pub(in crate::symbols::packed) fn assemble(tables: &[Vec<PackedBlock>]) -> Vec<u8> {
    let list = |blocks: &Vec<PackedBlock>| BlockList {
        keys: blocks.iter().map(|block| block.key).collect(),
        stored_bytes: blocks.iter().map(|block| block.stored.len() as u32).collect(),
        unpacked_bytes: blocks.iter().map(|block| block.unpacked_bytes as u32).collect(),
    };
    let directory = Directory { tables: tables.iter().map(list).collect() }.encode_to_vec();
    let mut bytes = MAGIC.to_vec();
    bytes.extend(
        [VERSION, directory.len() as u32, format::checksum(&directory)].map(u32::to_le_bytes).as_flattened(),
    );
    bytes.extend(directory);
    tables.iter().flatten().for_each(|block| bytes.extend(&block.stored));
    bytes
}
