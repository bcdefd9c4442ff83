//! The modules that are loaded at one moment, with their unwind tables.

use std::ops::Range;

use crate::model::Frame;
use crate::sys::native::loader::{Bytes, Changes, Object};

/// Ends a stack of addresses that does not reach its thread's root.
pub(crate) const CUT: u64 = u64::MAX;
/// The first bytes of `.eh_frame_hdr` as every linker writes it: version 1, a relative pointer to
/// `.eh_frame`, a count, and a sorted table of 32-bit offsets.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

/// Never changes once made, and owns or outlives all that it points to, so a signal handler can
/// use it while libraries come and go.
pub(crate) struct CodeMap {
    /// In order of address.
    pub(crate) loaded: Vec<Loaded>,
    pub(super) changes: Changes,
}

/// One module at one place.
pub(crate) struct Loaded {
    pub(super) number: u16,
    pub(crate) bias: u64,
    pub(crate) code: Range<u64>,
    /// It is never unloaded.
    pub(super) permanent: bool,
    pub(crate) tables: Option<Tables>,
}

/// `.eh_frame_hdr` and `.eh_frame`, each with its address in the file.
#[derive(Clone)]
pub(crate) struct Tables {
    pub(crate) index: (u64, Bytes),
    pub(crate) frames: (u64, Bytes),
}

impl CodeMap {
    pub(super) fn new(mut loaded: Vec<Loaded>, changes: Changes) -> Self {
        loaded.sort_by_key(|loaded| loaded.code.start);
        Self { loaded, changes }
    }

    /// Grows whenever a library is loaded or unloaded. Safe in a signal handler.
    pub(crate) fn generation(&self) -> u64 {
        self.changes.loads.wrapping_add(self.changes.unloads)
    }

    pub(super) fn numbered(&self, number: u16) -> Option<&Loaded> {
        self.loaded.iter().find(|loaded| loaded.number == number)
    }

    /// The module whose code holds `address`. Safe in a signal handler.
    pub(crate) fn find(&self, address: u64) -> Option<&Loaded> {
        let after = self.loaded.partition_point(|loaded| loaded.code.start <= address);
        self.loaded.get(after.checked_sub(1)?).filter(|loaded| address < loaded.code.end)
    }

    /// Where the function around `address` starts in memory.
    pub(crate) fn function_start(&self, address: u64) -> Option<u64> {
        let loaded = self.find(address)?;
        Some(
            loaded
                .tables
                .as_ref()?
                .function_start(address.wrapping_sub(loaded.bias))?
                .wrapping_add(loaded.bias),
        )
    }

    /// Where the function around `frame` starts in its file.
    pub(crate) fn function_start_in_file(&self, frame: Frame) -> Option<u64> {
        self.numbered(frame.module())?.tables.as_ref()?.function_start(frame.address())
    }
}

impl Loaded {
    /// Whether its frames can be unwound. Safe in a signal handler.
    pub(crate) fn has_tables(&self) -> bool {
        self.tables.is_some()
    }
}

impl Tables {
    pub(super) fn read(object: &Object<'_>) -> Option<Self> {
        let (index_address, index_length) = object.eh_frame_hdr()?;
        let index =
            object.keep(index_address, index_length).filter(|index| index.starts_with(&USUAL_HEADER))?;
        let distance = i32::from_ne_bytes(*index.get(4..)?.first_chunk()?);
        let address = (index_address + 4).checked_add_signed(distance.into())?;
        let rest = object.bytes_from(address)?;
        // Nothing records the section's length. It matters only where the bytes are copied.
        let mut length = if object.permanent { rest.len() } else { 0 };
        while let Some(record @ 1..) =
            rest.get(length..).and_then(<[u8]>::first_chunk).map(|word| u32::from_ne_bytes(*word))
        {
            length += 4 + record as usize;
        }
        let frames = object.keep(address, (length + 4).min(rest.len()))?;
        Some(Self { index: (index_address, index), frames: (address, frames) })
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        let (base, index) = &self.index;
        let (rows, _) = index.get(12..)?.as_chunks::<8>();
        let start =
            |&[a, b, c, d, ..]: &[u8; 8]| base.wrapping_add_signed(i32::from_ne_bytes([a, b, c, d]).into());
        rows.get(rows.partition_point(|row| start(row) <= address).checked_sub(1)?).map(start)
    }
}

/// The time between two looks at the modules. It gives the frame for an address that was sampled
/// in that time, and never one in a library that may have been somewhere else just then.
pub(crate) struct Interval<'a> {
    before: &'a CodeMap,
    after: &'a CodeMap,
    /// No library came and went unseen.
    all_seen: bool,
}

impl<'a> Interval<'a> {
    pub(crate) fn new(before: &'a CodeMap, after: &'a CodeMap) -> Self {
        let is_new =
            |loaded: &&Loaded| !before.find(loaded.code.start).is_some_and(|old| old.is_same(loaded));
        let all_seen = before.changes.unloads == after.changes.unloads
            || after.loaded.iter().filter(is_new).count() as u64
                == after.changes.loads.wrapping_sub(before.changes.loads);
        Self { before, after, all_seen }
    }

    pub(crate) fn frame(&self, address: u64) -> Frame {
        if address == CUT {
            return Frame::TRUNCATED;
        }
        let owner = match (self.before.find(address), self.after.find(address)) {
            (Some(old), Some(new)) => old.is_same(new).then_some(old),
            (old, new) => old.or(new),
        };
        let sure = owner.filter(|loaded| loaded.permanent || self.all_seen);
        sure.map_or(Frame::UNKNOWN, |loaded| Frame::new(loaded.number, address.wrapping_sub(loaded.bias)))
    }
}

impl Loaded {
    fn is_same(&self, other: &Self) -> bool {
        (self.number, self.bias) == (other.number, other.bias)
    }
}
