//! Reading the section's tables, a block at a time. Nothing in them is trusted.

use std::collections::VecDeque;
use std::rc::Rc;

use flate2::{Decompress, FlushDecompress, Status};
use gimli::{Error, Reader, Result};
use prost::Message;

use super::SECTION;
use super::code::{CodeBlock, FunctionCode, Position};
use super::format::{self, BlockList, Directory, MAGIC, Records, Table, TypeBlock, VERSION};
use crate::symbols::elf::{Cursor, Elf};
use crate::symbols::reading::{Lease, Problem, Reading};

/// What zlib's decoder allocates.
const DECODER_BYTES: usize = 64 << 10;
/// zlib never shrinks anything to less than this part.
const MOST_SHRINKING: usize = 1032;
/// Two bytes of a message can become a struct of 80, in a vector that may be half empty.
const GROWTH_AT_WORST: usize = 80;
/// One table's blocks may take this part of the allowed memory.
const CACHED_PART: usize = 12;

/// The section, with its directory read.
pub(super) struct Section {
    directory: Directory,
    blocks: Cursor,
    pub(super) reading: Rc<Reading>,
    _lease: Lease,
}

impl Section {
    pub(super) fn open(file: &Elf) -> Result<Self> {
        let (mut rest, reading) = (file.section(SECTION)?, Rc::clone(&file.reading));
        let damaged = || reading.report(Problem::DamagedPack);
        let header: [u8; 20] = rest.read_u8_array().map_err(|_| damaged())?;
        let [version, length, sum] =
            [8, 12, 16].map(|at| header[at..].first_chunk().copied().map_or(0, u32::from_le_bytes));
        if !header.starts_with(&MAGIC) || version == 0 {
            return Err(damaged());
        } else if version > VERSION {
            return Err(reading.report(Problem::NewerPack(version)));
        } else if length as usize > rest.len() {
            return Err(damaged());
        }
        let lease = reading.lease(length as usize * GROWTH_AT_WORST)?;
        let mut bytes = vec![0; length as usize];
        rest.read_slice(&mut bytes)?;
        let directory = (format::checksum(&bytes) == sum).then(|| Directory::decode(&*bytes).ok()).flatten();
        let directory = directory.ok_or_else(damaged)?;
        let is_sound = |list: &BlockList| {
            list.keys.is_sorted()
                && [&list.stored_bytes, &list.unpacked_bytes].iter().all(|it| it.len() == list.keys.len())
        };
        if !directory.tables.iter().all(is_sound)
            || directory.tables.iter().map(stored_bytes).sum::<usize>() != rest.len()
        {
            return Err(damaged());
        }
        Ok(Self { directory, blocks: rest, reading, _lease: lease })
    }

    pub(super) fn table<T: Block>(&self, table: Table) -> Result<Blocks<T>> {
        let tables = &self.directory.tables;
        let mut rest = self.blocks.skipping(tables.iter().take(table as usize).map(stored_bytes).sum())?;
        let (mut places, mut lease) = (Vec::new(), self.reading.lease(0)?);
        for BlockList { keys, stored_bytes, unpacked_bytes } in tables.get(table as usize).into_iter() {
            for ((key, stored), unpacked) in keys.iter().zip(stored_bytes).zip(unpacked_bytes) {
                lease.grow_by_one::<StoredBlock>()?;
                places.push(StoredBlock {
                    key: *key,
                    stored: rest.split(*stored as usize)?,
                    unpacked_bytes: *unpacked as usize,
                });
            }
        }
        let most_bytes = self.reading.allowed / CACHED_PART;
        Ok(Blocks {
            places,
            recent: VecDeque::new(),
            most_bytes,
            reading: Rc::clone(&self.reading),
            _lease: lease,
        })
    }
}

fn stored_bytes(list: &BlockList) -> usize {
    list.stored_bytes.iter().map(|bytes| *bytes as usize).sum()
}

/// One block of a table, ready for questions.
pub(super) trait Block: Sized {
    /// About how many times as large as its bytes it is.
    const GROWTH: usize;

    fn parse(bytes: &[u8], key: u64) -> Option<Self>;
}

struct StoredBlock {
    key: u64,
    stored: Cursor,
    unpacked_bytes: usize,
}

/// A table.
pub(super) struct Blocks<T> {
    places: Vec<StoredBlock>,
    /// Each with its index. The one that was last used comes first.
    recent: VecDeque<(usize, Rc<T>, Lease)>,
    most_bytes: usize,
    reading: Rc<Reading>,
    _lease: Lease,
}

impl<T: Block> Blocks<T> {
    /// For reading in order, where no block is needed twice.
    pub(super) fn keeping_one(self) -> Self {
        Self { most_bytes: 0, ..self }
    }

    pub(super) fn damaged(&self) -> Error {
        self.reading.report(Problem::DamagedPack)
    }

    pub(super) fn len(&self) -> usize {
        self.places.len()
    }

    #[cfg(all(outside, any(test, sigdump_fuzz)))]
    pub(super) fn key(&self, index: usize) -> u64 {
        self.places[index].key
    }

    /// The last block that begins at or before `key`, and how far before.
    fn around(&mut self, key: u64) -> Result<Option<(Rc<T>, u64)>> {
        let Some(index) = self.places.partition_point(|place| place.key <= key).checked_sub(1) else {
            return Ok(None);
        };
        Ok(Some((self.block(index)?, key - self.places[index].key)))
    }

    /// The block that has the item with this number, and the item's index in it.
    pub(super) fn with_item(&mut self, number: u32) -> Result<(Rc<T>, usize)> {
        let (block, index) = self.around(number.into())?.ok_or_else(|| self.damaged())?;
        Ok((block, index as usize))
    }

    pub(super) fn block(&mut self, index: usize) -> Result<Rc<T>> {
        let cached =
            self.recent.iter().position(|(its, ..)| *its == index).and_then(|at| self.recent.remove(at));
        let entry = match cached {
            Some(entry) => entry,
            None => self.load(index)?,
        };
        let block = Rc::clone(&entry.1);
        self.recent.push_front(entry);
        Ok(block)
    }

    fn load(&mut self, index: usize) -> Result<(usize, Rc<T>, Lease)> {
        let size_of = |index: usize| self.places[index].unpacked_bytes * T::GROWTH;
        let mut room = self.most_bytes.min(self.reading.spare()).saturating_sub(size_of(index));
        self.recent.retain(|(older, ..)| room.checked_sub(size_of(*older)).map(|rest| room = rest).is_some());
        let (bytes, _scratch) = self.unpack(index)?;
        let block = T::parse(&bytes, self.places[index].key).ok_or_else(|| self.damaged())?;
        Ok((index, Rc::new(block), self.reading.lease(size_of(index))?))
    }

    /// The lease has room for parsing the bytes too.
    pub(super) fn unpack(&self, index: usize) -> Result<(Vec<u8>, Lease)> {
        let StoredBlock { stored, unpacked_bytes, .. } = &self.places[index];
        if *unpacked_bytes / MOST_SHRINKING > stored.len() {
            return Err(self.damaged());
        }
        let lease = self.reading.lease(DECODER_BYTES + stored.len() + unpacked_bytes * (1 + T::GROWTH))?;
        let (mut packed, mut bytes) = (vec![0; stored.len()], vec![0; *unpacked_bytes]);
        stored.clone().read_slice(&mut packed)?;
        let mut decoder = Decompress::new(true);
        // The stream ends with a checksum.
        match decoder.decompress(&packed, &mut bytes, FlushDecompress::Finish) {
            Ok(Status::StreamEnd) if decoder.total_out() == bytes.len() as u64 => Ok((bytes, lease)),
            _ => Err(self.damaged()),
        }
    }
}

pub(super) struct RecordBlock {
    ends: Vec<u32>,
    bytes: Vec<u8>,
}

impl Block for RecordBlock {
    const GROWTH: usize = 2;

    fn parse(bytes: &[u8], _: u64) -> Option<Self> {
        let (Records { lengths: mut ends, bytes }, mut end) = (Records::decode(bytes).ok()?, 0_u32);
        for length in &mut ends {
            end = end.checked_add(*length)?;
            *length = end;
        }
        (end as usize == bytes.len()).then_some(Self { ends, bytes })
    }
}

impl RecordBlock {
    fn get(&self, index: usize) -> Option<&[u8]> {
        let end = *self.ends.get(index)? as usize;
        self.bytes.get(index.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..end)
    }
}

impl Blocks<RecordBlock> {
    pub(super) fn text(&mut self, number: u32) -> Result<String> {
        let (block, index) = self.with_item(number)?;
        block
            .get(index)
            .and_then(|bytes| str::from_utf8(bytes).ok())
            .map(str::to_owned)
            .ok_or_else(|| self.damaged())
    }

    pub(super) fn message<M: Message + Default>(&mut self, number: u32) -> Result<M> {
        let (block, index) = self.with_item(number)?;
        self.decode(block.get(index).ok_or_else(|| self.damaged())?)
    }

    fn decode<M: Message + Default>(&self, bytes: &[u8]) -> Result<M> {
        let _scratch = self.reading.lease(bytes.len() * GROWTH_AT_WORST)?;
        M::decode(bytes).map_err(|_| self.damaged())
    }

    pub(super) fn for_each<M: Message + Default>(
        &mut self,
        mut each: impl FnMut(M) -> Result<()>,
    ) -> Result<()> {
        for index in 0..self.len() {
            let block = self.block(index)?;
            for bytes in (0..).map_while(|index| block.get(index)) {
                each(self.decode(bytes)?)?;
            }
        }
        Ok(())
    }
}

pub(super) struct Functions {
    columns: CodeBlock,
    pub(super) positions: Vec<Position>,
}

impl Block for Functions {
    const GROWTH: usize = 6;

    fn parse(bytes: &[u8], key: u64) -> Option<Self> {
        let columns = CodeBlock::decode(bytes).ok()?;
        Some(Self { positions: columns.positions(key)?, columns })
    }
}

impl Blocks<Functions> {
    /// The last function that begins at or before `address`, unless that is `known`. It may end before the address.
    pub(super) fn function_before(
        &mut self,
        address: u64,
        known: Option<FunctionCode>,
    ) -> Result<Option<FunctionCode>> {
        let Some((block, _)) = self.around(address)? else { return Ok(None) };
        let index = block.positions.partition_point(|function| function.start <= address).checked_sub(1);
        let Some(position) = index.map(|index| block.positions[index]) else { return Ok(None) };
        let known = known.filter(|known| known.start == position.start);
        known.or_else(|| block.columns.function(position)).map(Some).ok_or_else(|| self.damaged())
    }
}

pub(super) struct TypeRows {
    /// The columns of the block. Links between types are plain numbers here.
    pub(super) columns: TypeBlock,
    /// For each type, where its links end.
    ends: Vec<usize>,
}

impl Block for TypeRows {
    const GROWTH: usize = 6;

    fn parse(bytes: &[u8], key: u64) -> Option<Self> {
        let (mut columns, mut ends, mut end) = (TypeBlock::decode(bytes).ok()?, Vec::new(), 0_usize);
        let mut next_new = columns.first_new;
        for (count, number) in columns.link_counts.iter().zip(u64::from(u32::try_from(key).ok()?)..) {
            // Nothing links to a type that only code refers to.
            next_new = next_new.max(u32::try_from(number + 1).ok()?);
            for link in columns.links.get_mut(end..)?.get_mut(..*count as usize)? {
                let is_new = *link == 0;
                *link = link.checked_sub(1).unwrap_or(next_new);
                next_new = next_new.checked_add(is_new.into())?;
            }
            end += *count as usize;
            ends.push(end);
        }
        let lengths =
            [columns.shapes.len(), columns.sizes.len(), columns.namesakes.len(), columns.short_names.len()];
        (lengths == [ends.len(); 4] && columns.offsets.len() == end).then_some(Self { columns, ends })
    }
}

impl TypeRows {
    /// The indices of a type's links. `None` if the block has no such type.
    pub(super) fn links_of(&self, index: usize) -> Option<std::ops::Range<usize>> {
        let end = *self.ends.get(index)?;
        Some(index.checked_sub(1).map_or(0, |before| self.ends[before])..end)
    }
}
