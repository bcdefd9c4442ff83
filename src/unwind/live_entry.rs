//! Fetching one function's unwind entry from a library whose tables were not copied, as it was loaded after
//! the last look at the modules. Safe in a signal handler.
//!
//! The formats are in <https://refspecs.linuxfoundation.org/LSB_5.0.0/LSB-Core-generic/LSB-Core-generic/ehframechpt.html>.

use gimli::{BaseAddresses, EhFrame, EhFrameOffset, NativeEndian, UnwindSection};

use crate::target::{CodeMap, UnwindEntry};

/// The version, and the encodings that linkers use: 4-byte numbers, with rows that count from the index.
const INDEX_FORMAT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const INDEX_HEADER_BYTES: u64 = 12;

/// Copies the entry for `address` into `room`. `index` is where the library's `.eh_frame_hdr` lies in memory. The
/// entry's addresses are addresses in memory too.
pub(super) fn fetch<'a>(
    code: &CodeMap,
    index: u64,
    address: u64,
    room: &'a mut [u8],
) -> Option<UnwindEntry<'a>> {
    let number = |at: u64| code.bytes_at(at).map(|bytes| i64::from(i32::from_ne_bytes(bytes)));
    // A row has a function's start, and the place of its entry.
    let cell = |row: u64, column: u64| {
        let at = index.wrapping_add(INDEX_HEADER_BYTES + 8 * row + 4 * column);
        Some(index.wrapping_add_signed(number(at)?))
    };
    code.bytes_at(index).filter(|format| *format == INDEX_FORMAT)?;
    let mut rows = 0..u64::try_from(number(index.wrapping_add(8))?).ok()?;
    while rows.end - rows.start > 1 {
        let middle = rows.start.midpoint(rows.end);
        rows = if cell(middle, 0)? <= address { middle..rows.end } else { rows.start..middle };
    }
    // An entry begins with its length, and then its distance from the common part that it shares with others.
    let entry = cell(rows.next()?, 1)?;
    let distance_at = entry.wrapping_add(4);
    let common = distance_at.wrapping_add_signed(-number(distance_at)?);
    let length = |at: u64| usize::try_from(number(at)?).ok().map(|length| length + 4);
    let (common_bytes, entry_bytes) = (length(common)?, length(entry)?);

    let both = room.get_mut(..common_bytes + entry_bytes)?;
    let (first, second) = both.split_at_mut_checked(common_bytes)?;
    code.read(common, first).and(code.read(entry, second))?;
    second.get_mut(4..8)?.copy_from_slice(&(common_bytes as u32 + 4).to_ne_bytes());
    let section = EhFrame::new(both, NativeEndian);
    let bases = BaseAddresses::default().set_eh_frame(entry.wrapping_sub(common_bytes as u64));
    let function =
        section.fde_from_offset(&bases, EhFrameOffset(common_bytes), EhFrame::cie_from_offset).ok()?;
    function.contains(address).then_some(UnwindEntry { function, section, bases })
}
