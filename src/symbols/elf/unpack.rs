//! Decompression: zlib and zstd for sections, and xz for the file in `.gnu_debugdata`.

use std::io::{self, BufRead, BufReader, Read};
use std::rc::Rc;

use flate2::bufread::ZlibDecoder;
use gimli::Result;
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use xz4rust::{XzDecoder, XzError};

use super::storage::Extent;
use crate::symbols::reading::{Lease, Problem, Reading};

const INPUT_BYTES: usize = 16 << 10;
/// What the decoders allocate, apart from zstd's history.
const ZLIB_BYTES: usize = 64 << 10;
const ZSTD_BYTES: usize = 1 << 20;
/// xz shrinks a symbol table to about a sixth, and never to this little.
const MAX_XZ_RATIO: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Packing {
    Zlib,
    Zstd,
}

pub(super) struct Decoder {
    stream: Box<dyn Read>,
    _lease: Lease,
}

impl Decoder {
    /// `size` is the length after decompression.
    pub(super) fn new(packing: Packing, stored: Extent, size: usize, reading: &Rc<Reading>) -> Result<Self> {
        let mut lease = reading.lease(INPUT_BYTES)?;
        let mut input = BufReader::with_capacity(INPUT_BYTES, stored);
        let stream: Box<dyn Read> = match packing {
            Packing::Zlib => {
                lease.grow(ZLIB_BYTES)?;
                Box::new(ZlibDecoder::new(input))
            }
            Packing::Zstd => {
                let start = input.fill_buf().map_err(|error| reading.unreadable(error))?;
                let history = zstd_history(start).unwrap_or(size);
                // zstd's buffer of history grows by doubling.
                lease.grow(history.saturating_mul(2).saturating_add(ZSTD_BYTES))?;
                let mut frame = FrameDecoder::new();
                frame.set_max_window_size(history as u64);
                Box::new(ZstdFrames { input, frame })
            }
        };
        Ok(Self { stream, _lease: lease })
    }

    pub(super) fn read_exact(&mut self, into: &mut [u8]) -> io::Result<()> {
        self.stream.read_exact(into)
    }
}

/// How far back a zstd frame may refer, by its header. ruzstd allocates that much without telling.
fn zstd_history(frame: &[u8]) -> Option<usize> {
    const SINGLE_SEGMENT: u8 = 1 << 5;
    let &[_, _, _, _, flags, window, ref rest @ ..] = frame else { return None };
    if flags & SINGLE_SEGMENT == 0 {
        return Some((8 + usize::from(window & 7)) << (7 + (window >> 3)));
    }
    // Such a frame refers to all of itself, and its length follows the flags.
    match (flags >> 6, rest) {
        (0 | 1, _) => Some(128 << 10),
        (2, &[second, third, fourth, ..]) => {
            Some(u32::from_le_bytes([window, second, third, fourth]) as usize)
        }
        _ => None,
    }
}

/// Linkers compress a section in parallel, as one frame after another.
struct ZstdFrames {
    input: BufReader<Extent>,
    frame: FrameDecoder,
}

impl Read for ZstdFrames {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if self.frame.is_finished() {
                self.frame.reset(&mut self.input).map_err(io::Error::other)?;
            }
            let one = BlockDecodingStrategy::UptoBlocks(1);
            self.frame.decode_blocks(&mut self.input, one).map_err(io::Error::other)?;
        }
        self.frame.read(into)
    }
}

/// Decompresses all of an xz stream.
pub(super) fn xz(stored: &Extent, reading: &Rc<Reading>) -> Result<Extent> {
    let mut dictionary_bytes = xz4rust::DICT_SIZE_MIN;
    // The stream's header tells the size of its dictionary, so the first try only finds that out.
    'sized: loop {
        let mut dictionary = reading.buffer(dictionary_bytes)?;
        let mut output =
            reading.buffer(stored.len().saturating_mul(MAX_XZ_RATIO).min(reading.spare() / 2))?;
        let mut decoder = XzDecoder::with_fixed_size_dict(&mut dictionary);
        let (mut input, mut length) = (BufReader::with_capacity(INPUT_BYTES, stored.clone()), 0);
        while length < output.len() {
            let bytes = input.fill_buf().map_err(|error| reading.unreadable(error))?;
            let step = match decoder.decode(bytes, &mut output[length..]) {
                Ok(step) if step.made_progress() || step.is_end_of_stream() => step,
                Ok(_) => return Err(reading.unreadable(".gnu_debugdata is cut off")),
                Err(XzError::DictionaryTooLarge(needed)) if needed as usize > dictionary_bytes => {
                    dictionary_bytes = needed as usize;
                    continue 'sized;
                }
                Err(error) => return Err(reading.unreadable(format_args!(".gnu_debugdata: {error}"))),
            };
            input.consume(step.input_consumed());
            length += step.output_produced();
            if step.is_end_of_stream() {
                return Ok(Extent::in_memory(output, length));
            }
        }
        return Err(reading.report(Problem::ShortOfMemory));
    }
}
