//! The modules that are loaded at one moment, with their unwind tables.

use std::cell::Cell;
use std::ops::Range;

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, NativeEndian, ParsedEhFrameHdr,
    UnwindSection,
};

use crate::model::Frame;
use crate::sys::native::loader::{Bytes, Changes, Object};

type Slice<'a> = EndianSlice<'a, NativeEndian>;

/// Ends a stack of addresses that does not reach its thread's root.
pub(crate) const CUT: u64 = u64::MAX;

/// Never changes once made, and owns or outlives all that it points to, so a signal handler can
/// use it while libraries come and go.
pub(crate) struct CodeMap {
    /// In order of address.
    pub(crate) loaded: Vec<Loaded>,
    pub(super) changes: Changes,
    /// It is another process's, so its tables are not trusted.
    #[cfg(outside)]
    pub(crate) is_foreign: bool,
}

/// One module at one place.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub(crate) number: u16,
    pub(crate) bias: u64,
    pub(crate) code: Range<u64>,
    /// It is never unloaded.
    pub(super) permanent: bool,
    pub(crate) tables: Option<UnwindTables>,
}

/// `.eh_frame_hdr` and `.eh_frame`, each with its address in the file.
#[derive(Clone)]
pub(crate) struct UnwindTables {
    pub(crate) index: (u64, Bytes),
    pub(crate) frames: (u64, Bytes),
}

impl CodeMap {
    pub(super) fn new(mut loaded: Vec<Loaded>, changes: Changes) -> Self {
        loaded.sort_by_key(|loaded| loaded.code.start);
        Self {
            loaded,
            changes,
            #[cfg(outside)]
            is_foreign: false,
        }
    }

    /// Without the libraries that `dlopen` has added.
    pub(crate) fn permanent(&self) -> Self {
        Self { loaded: self.loaded.iter().filter(|loaded| loaded.permanent).cloned().collect(), ..*self }
    }

    /// Grows whenever a library is loaded or unloaded. Safe in a signal handler.
    pub(crate) fn generation(&self) -> u64 {
        self.changes.loads.wrapping_add(self.changes.unloads)
    }

    pub(crate) fn numbered(&self, number: u16) -> Option<&Loaded> {
        self.loaded.iter().find(|loaded| loaded.number == number)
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

    /// The same with its end.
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
    /// Whether its frames can be unwound. Safe in a signal handler.
    pub(crate) fn has_tables(&self) -> bool {
        self.tables.is_some()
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
        self.entry_for(address).ok().map(|(entry, ..)| entry.initial_address()..entry.end_address())
    }

    /// The function's entry, with what it takes to read its rules.
    pub(crate) fn entry_for(
        &self,
        address: u64,
    ) -> gimli::Result<(FrameDescriptionEntry<Slice<'_>>, EhFrame<Slice<'_>>, BaseAddresses)> {
        let (header, bases) = parse_index(&self.index).ok_or(gimli::Error::UnsupportedOffset)?;
        let (frames, bases) = (EhFrame::new(&self.frames.1, NativeEndian), bases.set_eh_frame(self.frames.0));
        let entry = header.table().ok_or(gimli::Error::UnsupportedOffset)?.fde_for_address(
            &frames,
            &bases,
            address,
            EhFrame::cie_from_offset,
        );
        Ok((entry?, frames, bases))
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
