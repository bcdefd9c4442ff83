//! The modules that are loaded at one moment, with their unwind tables.

use std::cell::Cell;
use std::ops::Range;

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, NativeEndian, ParsedEhFrameHdr,
    UnwindSection,
};

use crate::model::Frame;
use crate::model::order::Order;
use crate::sys::native::loader::{Bytes, Changes, Object};
use crate::sys::native::memory::copy_by_kernel;

pub(crate) type Slice<'a> = EndianSlice<'a, NativeEndian>;

/// Ends a stack of addresses that does not reach its thread's root.
pub(crate) const CUT: u64 = u64::MAX;

/// The top byte of a [`sighted_address`]. No real address has it.
const SIGHTED: u64 = 0xf1;

/// Stands in a stack of addresses for a place in a library that a signal handler has identified. It keeps its
/// meaning after the library is unloaded. `library` is the index among the loader's sightings.
#[inline]
pub(crate) fn sighted_address(library: u8, in_file: u64) -> u64 {
    SIGHTED << 56 | u64::from(library) << 48 | in_file & u64::MAX >> 16
}

/// Never changes once made, and owns or outlives all that it points to, so a signal handler can
/// use it while libraries come and go.
pub(crate) struct CodeMap {
    /// The loaded modules, in order of address.
    pub(crate) loaded: Vec<Loaded>,
    pub(super) changes: Changes,
    /// The number of each library that a signal handler has identified, in the order of the sightings.
    pub(super) sighted: Vec<Option<u16>>,
    #[cfg(outside)]
    pub(super) elsewhere: Option<Elsewhere>,
}

/// Where the code is, if not in this process.
#[cfg(outside)]
#[derive(Clone)]
pub(super) enum Elsewhere {
    /// Another process, known by one of its threads.
    Process(crate::model::Tid),
    Core(std::sync::Arc<super::core_file::Segments>),
}

/// One module at one place.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub(crate) number: u16,
    pub(crate) bias: u64,
    pub(crate) code: Range<u64>,
    /// The module is never unloaded.
    pub(crate) permanent: bool,
    pub(crate) is_vdso: bool,
    pub(crate) tables: Option<UnwindTables>,
    /// The entry point in the file, if the module is the dynamic loader.
    pub(super) loaders_entry: Option<u64>,
}

/// `.eh_frame_hdr` and `.eh_frame`, each with its address in the file.
#[derive(Clone)]
pub(crate) struct UnwindTables {
    pub(crate) index: (u64, Bytes),
    pub(crate) frames: (u64, Bytes),
}

/// A function's unwind entry, with what it takes to read its rules.
pub(crate) struct UnwindEntry<'a> {
    pub(crate) function: FrameDescriptionEntry<Slice<'a>>,
    pub(crate) section: EhFrame<Slice<'a>>,
    pub(crate) bases: BaseAddresses,
}

impl CodeMap {
    pub(super) fn new(mut loaded: Vec<Loaded>, changes: Changes) -> Self {
        loaded.order_by_key(|loaded| loaded.code.start);
        Self {
            loaded,
            changes,
            sighted: Vec::new(),
            #[cfg(outside)]
            elsewhere: None,
        }
    }

    /// One module, with its `.eh_frame` and the start and offset of each entry there.
    #[cfg(test)]
    pub(crate) fn of_one_table(code: Range<u64>, frames: Vec<u8>, rows: Vec<[u64; 2]>) -> Self {
        let tables = Some(UnwindTables::with_new_index(0, frames, rows));
        let loaded =
            Loaded { number: 1, bias: 0, code, permanent: true, is_vdso: false, tables, loaders_entry: None };
        Self::new(vec![loaded], Changes::default())
    }

    /// Without the libraries that `dlopen` has added.
    pub(crate) fn permanent(&self) -> Self {
        let loaded = self.loaded.iter().filter(|loaded| loaded.permanent).cloned().collect();
        Self {
            #[cfg(outside)]
            elsewhere: self.elsewhere.clone(),
            ..Self::new(loaded, self.changes)
        }
    }

    /// Grows whenever a library is loaded or unloaded. Safe in a signal handler.
    pub(crate) fn generation(&self) -> u64 {
        self.changes.loads.wrapping_add(self.changes.unloads)
    }

    pub(crate) fn numbered(&self, number: u16) -> Option<&Loaded> {
        self.loaded.iter().find(|loaded| loaded.number == number)
    }

    /// The number of the library with this index among the sightings, unless that is newer than this map.
    pub(crate) fn sighted(&self, library: u8) -> Option<u16> {
        *self.sighted.get(usize::from(library))?
    }

    /// Copies the process's memory as it is now, and returns how many bytes could be read. For this
    /// process it is safe in a signal handler, and changes `errno`.
    pub(crate) fn read_some(&self, address: u64, into: &mut [u8]) -> usize {
        #[cfg(outside)]
        match &self.elsewhere {
            Some(Elsewhere::Process(tid)) => {
                return crate::sys::native::other::read_memory(*tid, address, into).unwrap_or(0);
            }
            Some(Elsewhere::Core(segments)) => return segments.read(address, into),
            None => {}
        }
        copy_by_kernel(address, into).unwrap_or(0)
    }

    /// Fills all of `into` from `address`, or fails.
    pub(crate) fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        (self.read_some(address, into) == into.len()).then_some(())
    }

    pub(crate) fn bytes_at<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// The module whose code holds `address`. Safe in a signal handler.
    pub(crate) fn find(&self, address: u64) -> Option<&Loaded> {
        let after = self.loaded.partition_point(|loaded| loaded.code.start <= address);
        self.loaded.get(after.checked_sub(1)?).filter(|loaded| address < loaded.code.end)
    }

    /// Where the function around `address` starts in memory. `None` if it has no unwind table.
    pub(crate) fn function_start(&self, address: u64) -> Option<u64> {
        self.function_around(address).map(|function| function.start)
    }

    /// The start and the end of the function that contains `address`.
    pub(crate) fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let loaded = self.find(address)?;
        let function = loaded.tables.as_ref()?.function_around(address.wrapping_sub(loaded.bias))?;
        Some(function.start.wrapping_add(loaded.bias)..function.end.wrapping_add(loaded.bias))
    }

    /// Where the function around `frame` starts in its file.
    pub(crate) fn function_start_in_file(&self, frame: Frame) -> Option<u64> {
        Some(self.numbered(frame.module())?.tables.as_ref()?.function_around(frame.address())?.start)
    }
}

impl Loaded {
    /// Whether an address in the file, which has no unwind entry, is in the few instructions with which the
    /// dynamic loader begins. Nothing has called them. Safe in a signal handler.
    pub(crate) fn starts_the_process(&self, in_file: u64) -> bool {
        const MOST_BYTES: u64 = 128;
        self.loaders_entry.is_some_and(|entry| in_file.wrapping_sub(entry) < MOST_BYTES)
    }

    /// Whether `first` and `last` lie in one stretch of its code that has no unwind entry. Safe in a signal handler.
    pub(crate) fn has_no_entry_within(&self, first: u64, last: u64) -> bool {
        let is_uncovered = |tables: &UnwindTables| {
            let [first, last] = [first, last].map(|address| address.wrapping_sub(self.bias));
            tables.function_around(first).is_none() && tables.row_before(first) == tables.row_before(last)
        };
        self.code.start <= first && first <= last && self.tables.as_ref().is_none_or(is_uncovered)
    }
}

impl UnwindTables {
    pub(super) fn read(object: &Object<'_>) -> Option<Self> {
        let (index_address, index_length) = object.eh_frame_hdr()?;
        let index = (index_address, object.keep(index_address, index_length)?);
        let (header, bases) = parse_index(&index)?;
        let (table, address) = (header.table()?, header.eh_frame_ptr().direct().ok()?);
        let rest = object.bytes_from(address)?;
        let mut length = rest.len();
        // Nothing records the section's length. It matters only where the bytes are copied.
        if !object.permanent {
            let offsets = table.iter(&bases).filter_map(|row| table.pointer_to_offset(row.ok()?.1).ok());
            let last = offsets.max_by_key(|offset| offset.0)?;
            let entry = EhFrame::new(rest, NativeEndian).partial_fde_from_offset(&bases, last).ok()?;
            // An entry begins with its length, in up to 12 bytes.
            length = length.min(last.0 + 12 + entry.entry_len());
        }
        let frames = (address, object.keep(address, length)?);
        Some(Self { index, frames })
    }

    fn function_around(&self, address: u64) -> Option<Range<u64>> {
        self.entry_for(address)
            .ok()
            .map(|entry| entry.function.initial_address()..entry.function.end_address())
    }

    fn row_before(&self, address: u64) -> Option<gimli::Pointer> {
        let (header, bases) = parse_index(&self.index)?;
        header.table()?.lookup(address, &bases).ok()
    }

    /// For an `.eh_frame` at `start` that came without an index. A row has the start of a function, and the
    /// offset of its entry.
    #[cfg(any(outside, test))]
    pub(super) fn with_new_index(start: u64, frames: Vec<u8>, mut rows: Vec<[u64; 2]>) -> Self {
        /// The version, and that the address, the count and the rows are plain 8-byte numbers.
        const FORMAT: [u8; 4] = [1, 4, 4, 4];
        rows.sort_unstable();
        let cells = rows.iter().flat_map(|[function, offset]| [*function, start + offset]);
        let words = [start, rows.len() as u64].into_iter().chain(cells);
        let index = FORMAT.into_iter().chain(words.flat_map(u64::to_ne_bytes)).collect();
        Self { index: (0, Bytes::Copied(index)), frames: (start, Bytes::Copied(frames.into())) }
    }

    /// The entry of the function around an address in the file. Safe in a signal handler.
    pub(crate) fn entry_for(&self, address: u64) -> gimli::Result<UnwindEntry<'_>> {
        let (header, bases) = parse_index(&self.index).ok_or(gimli::Error::UnsupportedOffset)?;
        let (frames, bases) = (EhFrame::new(&self.frames.1, NativeEndian), bases.set_eh_frame(self.frames.0));
        let entry = header.table().ok_or(gimli::Error::UnsupportedOffset)?.fde_for_address(
            &frames,
            &bases,
            address,
            EhFrame::cie_from_offset,
        );
        Ok(UnwindEntry { function: entry?, section: frames, bases })
    }
}

pub(super) fn parse_index(
    (address, bytes): &(u64, Bytes),
) -> Option<(ParsedEhFrameHdr<Slice<'_>>, BaseAddresses)> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(*address);
    Some((EhFrameHdr::new(bytes, NativeEndian).parse(&bases, 8).ok()?, bases))
}

/// The time between two looks at the modules. It gives the frame for an address that was sampled
/// in that time, and never one in a library that may have been somewhere else just then.
pub(crate) struct Interval<'a> {
    before: &'a CodeMap,
    after: &'a CodeMap,
    /// No library came and went unseen.
    all_seen: bool,
    /// The module of the last frame, if it has stayed where it was. The next is mostly in it too.
    last: Cell<Option<&'a Loaded>>,
}

impl<'a> Interval<'a> {
    pub(crate) fn new(before: &'a CodeMap, after: &'a CodeMap) -> Self {
        let is_new =
            |loaded: &&Loaded| !before.find(loaded.code.start).is_some_and(|old| old.is_same(loaded));
        let all_seen = before.changes.unloads == after.changes.unloads
            || after.loaded.iter().filter(is_new).count() as u64
                == after.changes.loads.wrapping_sub(before.changes.loads);
        Self { before, after, all_seen, last: Cell::new(None) }
    }

    pub(crate) fn frame(&self, address: u64) -> Frame {
        if let Some(last) = self.last.get().filter(|last| last.code.contains(&address)) {
            return Frame::new(last.number, address.wrapping_sub(last.bias));
        } else if address == CUT {
            return Frame::TRUNCATED;
        } else if address >> 56 == SIGHTED {
            let number = self.after.sighted((address >> 48) as u8);
            return number.map_or(Frame::UNKNOWN, |number| Frame::new(number, address & u64::MAX >> 16));
        }
        let owner = match (self.before.find(address), self.after.find(address)) {
            (Some(old), Some(new)) => old.is_same(new).then_some(old),
            (old, new) => old.or(new),
        };
        let sure = owner.filter(|loaded| loaded.permanent || self.all_seen);
        self.last.set(sure.filter(|_| std::ptr::eq(self.before, self.after)));
        sure.map_or(Frame::UNKNOWN, |loaded| Frame::new(loaded.number, address.wrapping_sub(loaded.bias)))
    }
}

impl Loaded {
    fn is_same(&self, other: &Self) -> bool {
        (self.number, self.bias) == (other.number, other.bias)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_that_points_before_its_table_is_refused() {
        // The table's address, the count of rows, and a function with the address of its entry.
        let words = [0x1000_u64, 1, 0x10, 0x8].into_iter().flat_map(u64::to_ne_bytes);
        let index = (0, Bytes::Copied([1, 4, 4, 4].into_iter().chain(words).collect()));
        let tables = UnwindTables { index, frames: (0x1000, Bytes::Copied([0; 64].into())) };
        assert_eq!(tables.entry_for(0x20).err(), Some(gimli::Error::UnsupportedOffset));
    }
}
