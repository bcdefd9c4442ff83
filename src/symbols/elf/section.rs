//! A section of any size, read through a small window.
//!
//! Files are never mapped, since a mapped file that shrinks kills the process with `SIGBUS`. The
//! window moves to wherever a [`Cursor`] reads. In a compressed section, moving it back means
//! decompressing from the start again, so callers read in order as far as they can.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::io::Read;
use std::rc::Rc;

use gimli::{Error, NativeEndian, Reader, ReaderOffsetId, Result};
use object::pod::{self, Pod};

use super::storage::Extent;
use super::unpack::{Decoder, Packing};
use crate::symbols::reading::{Buffer, Order, Problem, Reading};

/// How much is read or decompressed at a time, while reading goes straight on.
const STRIDE: usize = 32 << 10;
/// How much is read after a jump.
const GLANCE: usize = 4 << 10;
/// A section that has been decompressed this often needs a larger window than we can afford.
const MAX_PASSES: usize = 16;
/// No name or path is longer.
pub(in crate::symbols) const MAX_TEXT: usize = 64 << 10;

struct Section {
    reading: Rc<Reading>,
    stored: Extent,
    packing: Option<Packing>,
    /// The section's length once it is decompressed.
    size: usize,
    /// The most that the window may hold. Without compression, that is one stride or all of it.
    capacity: usize,
    window: RefCell<Window>,
}

/// Holds the section's bytes `start..start + filled`.
#[derive(Default)]
struct Window {
    buffer: Option<Buffer>,
    start: usize,
    filled: usize,
    /// Gives the bytes that follow the window's.
    decoder: Option<Decoder>,
    unpacked: usize,
    has_failed: bool,
}

impl Window {
    /// What it holds from `at` on.
    #[inline]
    fn tail(&self, at: usize) -> Option<&[u8]> {
        self.buffer.as_ref()?.get(at.wrapping_sub(self.start)..self.filled)
    }
}

impl Section {
    /// Shows `look` the bytes from `at` on: at least one, and as many as are at hand.
    fn look<T>(&self, at: usize, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let window = &mut *self.window.borrow_mut();
        if window.tail(at).is_none_or(<[u8]>::is_empty) {
            if window.has_failed {
                return Err(Error::Io);
            }
            let moved = match self.packing {
                Some(packing) => self.unpack_to(at, packing, window),
                None => self.read_at(at, window),
            };
            moved.inspect_err(|_| *window = Window { has_failed: true, ..Window::default() })?;
        }
        window.tail(at).filter(|bytes| !bytes.is_empty()).map(look).ok_or(Error::Io)
    }

    fn buffer<'a>(&self, buffer: &'a mut Option<Buffer>, length: usize) -> Result<&'a mut Buffer> {
        match buffer {
            Some(buffer) => Ok(buffer),
            None => Ok(buffer.insert(self.reading.buffer(length.min(self.capacity))?)),
        }
    }

    fn read_at(&self, at: usize, window: &mut Window) -> Result<()> {
        let goes_on = window.filled > 0 && at.wrapping_sub(window.start + window.filled) < GLANCE;
        window.start = at - at % GLANCE;
        window.filled = (self.size - window.start).min(if goes_on { STRIDE } else { GLANCE });
        if self.capacity > STRIDE {
            (window.start, window.filled) = (0, self.size);
        }
        let into = &mut self.buffer(&mut window.buffer, self.capacity)?[..window.filled];
        self.stored.skipping(window.start).read_exact(into).map_err(|error| self.reading.unreadable(error))
    }

    fn unpack_to(&self, at: usize, packing: Packing, window: &mut Window) -> Result<()> {
        if at < window.start {
            if window.unpacked / MAX_PASSES > self.size {
                return Err(self.reading.report(Problem::ShortOfMemory));
            }
            *window = Window { unpacked: window.unpacked, ..Window::default() };
        }
        // A small window is usually enough. It gets its full length once it has proved too short.
        let is_first_try = window.unpacked == 0 && self.reading.order != Order::Throughout;
        let length = if is_first_try { (self.capacity / 4).max(1 << 20) } else { self.capacity };
        let buffer = self.buffer(&mut window.buffer, length)?;
        let decoder = match &mut window.decoder {
            Some(decoder) => decoder,
            none => none.insert(Decoder::new(packing, self.stored.clone(), self.size, &self.reading)?),
        };
        while at >= window.start + window.filled {
            if window.filled == buffer.len() {
                // The newer half stays, for references that point a little way back.
                let dropped = buffer.len() / 2;
                buffer.copy_within(dropped.., 0);
                window.start += dropped;
                window.filled -= dropped;
            }
            let more = STRIDE.min(buffer.len().min(self.size - window.start) - window.filled);
            let into = &mut buffer[window.filled..][..more];
            decoder.read_exact(into).map_err(|error| self.reading.unreadable(error))?;
            window.filled += more;
            window.unpacked += more;
            self.reading.unpacked.update(|unpacked| unpacked + more);
        }
        if window.start + window.filled == self.size {
            window.decoder = None;
        }
        Ok(())
    }
}

/// A range of a section, consumed from the front. It costs no memory until it is read.
#[derive(Clone)]
pub(in crate::symbols) struct Cursor {
    section: Rc<Section>,
    at: usize,
    end: usize,
}

impl Cursor {
    pub(super) fn plain(stored: Extent, reading: &Rc<Reading>) -> Self {
        let size = stored.len();
        Self::new(stored, None, size, STRIDE, reading)
    }

    pub(super) fn new(
        stored: Extent,
        packing: Option<Packing>,
        size: usize,
        window: usize,
        reading: &Rc<Reading>,
    ) -> Self {
        let (reading, capacity) = (Rc::clone(reading), window.max(STRIDE).min(size));
        let section = Section { reading, stored, packing, size, capacity, window: RefCell::default() };
        Self { section: Rc::new(section), at: 0, end: size }
    }

    /// What lies `offset` bytes further on.
    pub(in crate::symbols) fn skipping(&self, offset: usize) -> Result<Self> {
        let mut rest = self.clone();
        rest.skip(offset).map(|()| rest)
    }

    /// Sorts cursors by section, and then in the order in which they are cheapest to read.
    pub(in crate::symbols) fn position(&self) -> (usize, usize) {
        (Rc::as_ptr(&self.section).addr(), self.at)
    }

    /// One of ELF's records, none of which is over 64 bytes.
    pub(in crate::symbols) fn record<T: Pod>(&mut self) -> Result<T> {
        let mut aligned = [0_u64; 8];
        let bytes = &mut pod::bytes_of_slice_mut(&mut aligned)[..size_of::<T>()];
        self.read_slice(bytes)?;
        pod::from_bytes(bytes).map(|(record, _)| *record).map_err(|()| self.ended())
    }

    /// The bytes up to the next zero or the end, cut at [`MAX_TEXT`].
    pub(in crate::symbols) fn until_zero(&self) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        self.scan(|bytes| {
            let zero = bytes.iter().position(|byte| *byte == 0);
            text.extend_from_slice(&bytes[..zero.unwrap_or(bytes.len()).min(MAX_TEXT - text.len())]);
            zero.is_none() && text.len() < MAX_TEXT
        })?;
        Ok(text)
    }

    pub(in crate::symbols) fn text(&self) -> Result<String> {
        let lossy =
            |error: std::string::FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into_owned();
        Ok(String::from_utf8(self.until_zero()?).unwrap_or_else(lossy))
    }

    /// Shows `more` the range piece by piece, for as long as it returns true.
    pub(super) fn scan(&self, mut more: impl FnMut(&[u8]) -> bool) -> Result<()> {
        let mut at = self.at;
        let mut show = |bytes: &[u8], at: &mut usize| {
            let bytes = &bytes[..bytes.len().min(self.end - *at)];
            *at += bytes.len();
            more(bytes)
        };
        while at < self.end && self.section.look(at, |bytes| show(bytes, &mut at))? {}
        Ok(())
    }

    #[cold]
    fn read_across_windows(&self, into: &mut [u8]) -> Result<()> {
        let mut done = 0;
        self.scan(|bytes| {
            let length = bytes.len().min(into.len() - done);
            into[done..][..length].copy_from_slice(&bytes[..length]);
            done += length;
            done < into.len()
        })
    }

    #[cold]
    fn read_u8_across_windows(&mut self) -> Result<u8> {
        self.read_u8_array().map(|[byte]: [u8; 1]| byte)
    }

    fn ended(&self) -> Error {
        Error::UnexpectedEof(self.offset_id())
    }

    #[inline]
    fn require(&self, length: usize) -> Result<()> {
        if length <= self.len() { Ok(()) } else { Err(self.ended()) }
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.at..self.end).fmt(formatter)
    }
}

impl Reader for Cursor {
    type Endian = NativeEndian;
    type Offset = usize;

    /// Most of all reading is of single bytes.
    #[inline(always)]
    fn read_u8(&mut self) -> Result<u8> {
        let at_hand = self.section.window.borrow().tail(self.at).and_then(|bytes| bytes.first().copied());
        match at_hand.filter(|_| self.at < self.end) {
            Some(byte) => {
                self.at += 1;
                Ok(byte)
            }
            None => self.read_u8_across_windows(),
        }
    }

    #[inline(always)]
    fn read_slice(&mut self, into: &mut [u8]) -> Result<()> {
        self.require(into.len())?;
        let window = self.section.window.borrow();
        if let Some(bytes) = window.tail(self.at).and_then(|bytes| bytes.get(..into.len())) {
            into.copy_from_slice(bytes);
        } else {
            drop(window);
            self.read_across_windows(into)?;
        }
        self.at += into.len();
        Ok(())
    }

    fn endian(&self) -> NativeEndian {
        NativeEndian::default()
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.at
    }

    fn empty(&mut self) {
        self.at = self.end;
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.require(length).map(|()| self.end = self.at + length)
    }

    #[inline]
    fn skip(&mut self, length: usize) -> Result<()> {
        self.require(length).map(|()| self.at += length)
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        let at = self.at;
        self.skip(length).map(|()| Self { section: Rc::clone(&self.section), at, end: self.at })
    }

    fn find(&self, wanted: u8) -> Result<usize> {
        let (mut passed, mut found) = (0, None);
        self.scan(|bytes| {
            found = bytes.iter().position(|byte| *byte == wanted).map(|index| passed + index);
            passed += bytes.len();
            found.is_none()
        })?;
        found.ok_or_else(|| self.ended())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.at.wrapping_sub(base.at)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.at as u64)
    }

    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; self.len().min(MAX_TEXT)];
        self.clone().read_slice(&mut bytes).map(|()| bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        self.to_string_lossy()
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        self.text().map(Cow::Owned)
    }
}
