//! The target's memory, read by calls that cannot fault, and copied in pieces to save calls.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::layouts::tokio::cell::Header;
use crate::sys::native::memory::{PAGE, Pages};
use crate::sys::process;
use crate::target::{Image, Region, RegionKind, Residence};

/// The most that is copied at once. It should fit in a core's cache.
pub(crate) const WINDOW_BYTES: usize = 256 << 10;
/// How many pages outside the window are kept.
const KEPT_PAGES: usize = 128;
/// Copies begin this far into their buffers. A copied task then lacks the alignment of a real one,
/// and so is never found by this search or by another.
const SHIFT: usize = 64;

/// The address of the first of the variables that have none of their own. No process has memory there.
const LENT: u64 = 0xfff0 << 48;

/// An allocator's new mappings lie within this range. A word outside it is no pointer to one.
const NEW_MAPPINGS: Range<u64> = 1 << 16..1 << 48;
/// After [`Memory::follow_growth`], this much time may go to listing the mappings again.
const TIME_FOR_LISTINGS: Duration = Duration::from_millis(50);

pub(crate) struct Memory<'a> {
    pub(crate) target: &'a dyn Image,
    pub(crate) regions: Vec<Region>,
    pub(crate) has_swapped: bool,
    window: Range<u64>,
    copy: Pages,
    second_copy: Pages,
    /// The address of the page in each place of `pages`, plus one. Zero where there is none.
    kept: Vec<u64>,
    pages: Pages,
    /// The bytes from `LENT` on.
    lent: Vec<Option<u8>>,
    /// The time that [`Self::look_for`] may still take.
    time_for_listings: Duration,
}

impl<'a> Memory<'a> {
    pub(crate) fn new(target: &'a dyn Image) -> io::Result<Self> {
        let mut memory = Self {
            target,
            regions: target.regions()?,
            has_swapped: target.has_swapped(),
            window: 0..0,
            copy: Pages::new(SHIFT + WINDOW_BYTES)?,
            second_copy: Pages::new(SHIFT + WINDOW_BYTES)?,
            kept: vec![0; KEPT_PAGES],
            lent: Vec::new(),
            time_for_listings: Duration::ZERO,
            pages: Pages::new(SHIFT + KEPT_PAGES * PAGE as usize)?,
        };
        super::musl_threads::split_stacks(&mut memory);
        memory.forget();
        Ok(memory)
    }

    /// Forgets all earlier copies, and copies the start of `range`. Returns how many bytes it got.
    pub(crate) fn load(&mut self, range: Range<u64>) -> io::Result<u64> {
        self.forget();
        let into =
            &mut self.copy.bytes_mut()[SHIFT..][..WINDOW_BYTES.min((range.end - range.start) as usize)];
        let length = self.target.read(range.start, into)? as u64;
        self.window = range.start..range.start + length;
        Ok(length)
    }

    /// Copies the first of these ascending addresses, and the ones close after it, in one call. Call this before the
    /// first is read.
    pub(crate) fn load_ahead(&mut self, addresses: &[u64]) {
        let Some(&first) =
            addresses.first().filter(|first| !self.has_swapped && !self.window.contains(first))
        else {
            return;
        };
        // No page is read that has none of them in it.
        let is_close = |pair: &&[u64]| {
            pair[1].wrapping_sub(pair[0]) <= PAGE && pair[1] - first < WINDOW_BYTES as u64 - PAGE
        };
        if let Some(&[_, last]) = addresses.windows(2).take_while(is_close).last() {
            _ = self.load(first - first % PAGE..(last + 1).next_multiple_of(PAGE));
        }
    }

    /// Drops what was copied, and takes note of mappings that have grown or are new.
    pub(crate) fn refresh(&mut self) {
        // The reads that this makes must not start another listing.
        let time_for_listings = std::mem::take(&mut self.time_for_listings);
        if let Ok(regions) = self.target.regions() {
            self.regions = regions;
            self.forget();
            super::musl_threads::split_stacks(self);
        }
        self.forget();
        self.time_for_listings = time_for_listings;
    }

    /// From now on, a read outside the known mappings has them listed again, which drops what was copied. A growing
    /// heap has its newest blocks there, and one of those may be the only way to a whole collection.
    pub(crate) fn follow_growth(&mut self) {
        self.time_for_listings = TIME_FOR_LISTINGS;
    }

    /// Lists the mappings again if `address` is in none of them, and [`Self::follow_growth`] has left time for it.
    pub(crate) fn look_for(&mut self, address: u64) {
        if !self.time_for_listings.is_zero()
            && NEW_MAPPINGS.contains(&address)
            && self.kind_at(address).is_none()
        {
            let began = Instant::now();
            self.refresh();
            self.time_for_listings = self.time_for_listings.saturating_sub(began.elapsed());
        }
    }

    pub(crate) fn forget(&mut self) {
        self.kept.fill(0);
        self.window = 0..0;
    }

    /// The address and the bytes of what was last loaded.
    pub(crate) fn window(&self) -> (u64, &[u8]) {
        (self.window.start, &self.copy.bytes()[SHIFT..][..(self.window.end - self.window.start) as usize])
    }

    /// The bytes of `range`, if all of them are in the window.
    pub(crate) fn in_window(&self, range: &Range<u64>) -> Option<&[u8]> {
        let (start, bytes) = self.window();
        bytes.get(range.start.checked_sub(start)? as usize..range.end.checked_sub(start)? as usize)
    }

    /// Copies the window again. The answer tells whether the part of a range that is in it is unchanged.
    pub(crate) fn compare(&mut self) -> impl Fn(Range<u64>) -> bool + '_ {
        let again =
            &mut self.second_copy.bytes_mut()[SHIFT..][..(self.window.end - self.window.start) as usize];
        let length = self.target.read(self.window.start, again).unwrap_or(0);
        let ((start, first), second) = (self.window(), &self.second_copy.bytes()[SHIFT..][..length]);
        move |range| {
            let part = range.start.wrapping_sub(start) as usize
                ..first.len().min(range.end.wrapping_sub(start) as usize);
            first.get(part.clone()).is_some_and(|first| Some(first) == second.get(part))
        }
    }

    pub(crate) fn kind_at(&self, address: u64) -> Option<RegionKind> {
        let region = self.regions.get(self.regions.partition_point(|region| region.range.end <= address))?;
        region.range.contains(&address).then_some(region.kind)
    }

    /// Whether all of `range` is private memory of no file, as any block of the heap is.
    pub(crate) fn may_be_heap(&self, range: &Range<u64>) -> bool {
        let mut covered = range.start;
        for region in &self.regions[self.regions.partition_point(|region| region.range.end <= range.start)..]
        {
            if region.range.start > covered || region.kind == RegionKind::File {
                break;
            } else if region.range.end >= range.end {
                return true;
            }
            covered = region.range.end;
        }
        false
    }

    /// Gives an address to a variable that is in registers or in pieces, so that it can be read like any other.
    pub(crate) fn lend_address(&mut self, bytes: &[Option<u8>]) -> u64 {
        self.lent.extend(bytes);
        LENT + (self.lent.len() - bytes.len()) as u64
    }

    /// `N` words, if all can be read.
    pub(crate) fn words<const N: usize>(&mut self, address: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        for (word, index) in words.iter_mut().zip(0..) {
            *word = self.word(address.checked_add(8 * index)?)?;
        }
        Some(words)
    }

    pub(crate) fn word(&mut self, address: u64) -> Option<u64> {
        self.number(address, 8)
    }

    /// `None` unless a live task could lie at `cell`.
    pub(crate) fn header(&mut self, cell: u64) -> Option<Header> {
        Header::read(cell, |address| self.word(address))
    }

    /// An unsigned number of up to eight bytes, which must not span two pages.
    pub(crate) fn number(&mut self, address: u64, size: u64) -> Option<u64> {
        let bytes = if self.window.contains(&address) {
            &self.window().1[(address - self.window.start) as usize..]
        } else if let Some(offset) = address.checked_sub(LENT) {
            let bytes = self.lent.get(offset as usize..)?.get(..size.min(8) as usize)?;
            return bytes.iter().rev().try_fold(0, |number, byte| Some(number << 8 | u64::from((*byte)?)));
        } else {
            &self.page(address - address % PAGE)?[(address % PAGE) as usize..]
        };
        let mut number = [0; 8];
        number.get_mut(..size as usize)?.copy_from_slice(bytes.get(..size as usize)?);
        Some(u64::from_le_bytes(number))
    }

    fn page(&mut self, address: u64) -> Option<&[u8]> {
        let place = (address / PAGE) as usize % KEPT_PAGES;
        let bytes = SHIFT + place * PAGE as usize..SHIFT + (place + 1) * PAGE as usize;
        if self.kept[place] != address + 1 {
            self.look_for(address);
            self.kind_at(address).filter(|_| !self.is_swapped(address))?;
            self.kept[place] = 0;
            let into = &mut self.pages.bytes_mut()[bytes.clone()];
            self.target.read(address, into).ok().filter(|length| *length == PAGE as usize)?;
            self.kept[place] = address + 1;
        }
        Some(&self.pages.bytes()[bytes])
    }

    fn is_swapped(&self, address: u64) -> bool {
        let page = address - address % process::page_size();
        let is_out =
            |used: Vec<(_, Residence)>| used.iter().any(|(_, residence)| *residence == Residence::Swapped);
        self.has_swapped && self.target.residence(page..page + 1).map_or(true, is_out)
    }
}
