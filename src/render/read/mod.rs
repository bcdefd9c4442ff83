//! Reading profiles, ours and other tools'. An error completes a sentence that starts with the file.

mod folded;
mod pprof;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::io::{self, Read};

use flate2::read::MultiGzDecoder;

pub(crate) use self::pprof::decode as decode_pprof;
use crate::model::profile::Profile;
use crate::model::text;

/// The most that a file may hold once it is unpacked.
pub(crate) const MAX_BYTES: u64 = 512 << 20;
/// The most stacks or table entries, and the most frames. A byte of a file can stand for many.
const MAX_ENTRIES: usize = 5_000_000;
const MAX_FRAMES: usize = 100_000_000;
/// This much tells a foreign file, before the rest is read.
const HEAD_BYTES: u64 = 64 << 10;

const FOREIGN: &str = "is neither pprof nor folded stacks";

pub(crate) enum Content {
    Profile(Box<Profile>),
    /// Text that starts as a JSON object does.
    Json(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Pprof,
    Folded,
    Json,
}

pub(crate) fn too_large(limit: u64) -> String {
    format!("holds more than {} once unpacked, which is the limit", text::bytes(limit))
}

/// Reads at most `limit` bytes, gzipped or not, and goes by what they hold.
pub(crate) fn read(mut source: impl Read, limit: u64) -> Result<Content, String> {
    let mut magic = Vec::new();
    source.by_ref().take(2).read_to_end(&mut magic).map_err(unreadable)?;
    let (is_packed, source) = (magic == [0x1f, 0x8b], magic.as_slice().chain(source));
    let source: Box<dyn Read> =
        if is_packed { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
    let (mut source, mut bytes) = (source.take(limit + 1), Vec::new());
    source.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    let shape = shape(&bytes)?;
    source.read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > limit {
        return Err(too_large(limit));
    }
    let profile = match shape {
        Shape::Json => return Ok(Content::Json(as_text(&bytes).into_owned())),
        Shape::Folded => folded::parse(&as_text(&bytes))?,
        Shape::Pprof => pprof::decode(&bytes)?,
    };
    check_sums([&profile])?;
    Ok(Content::Profile(Box::new(profile)))
}

/// Refuses values that cannot be added up and compared exactly.
pub(crate) fn check_sums<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Result<(), String> {
    let largest = |values: &[i64]| values.iter().map(|value| value.unsigned_abs()).max().unwrap_or(0);
    let samples = profiles.into_iter().flat_map(|profile| &profile.samples);
    let sum: u128 = samples.map(|sample| u128::from(largest(&sample.values))).sum();
    if sum < 1 << 62 { Ok(()) } else { Err("has values that are too large to add up".to_owned()) }
}

fn unreadable(error: io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "is cut off; copy it again".to_owned(),
        _ if error.raw_os_error().is_none() => format!("is damaged ({error}); copy it again"),
        _ => format!("cannot be read: {error}"),
    }
}

fn shape(head: &[u8]) -> Result<Shape, String> {
    // Every pprof message has a zero byte, the length of its first string, or else small tags.
    let is_binary = |text: &str| text.contains(|c| matches!(c, '\0'..='\x08' | '\x0e'..='\x19'));
    let text = as_text(head);
    if is_binary(&text) {
        return if pprof::could_start(head) { Ok(Shape::Pprof) } else { Err(FOREIGN.to_owned()) };
    }
    let start = text.trim_start();
    if start.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '}'])) {
        return Ok(Shape::Json);
    }
    if ["<!DOCTYPE", "<!doctype", "<html", "<?xml", "<svg"].iter().any(|tag| start.starts_with(tag)) {
        return Err(format!("{FOREIGN}, but a page or a picture; use the profile's .pb.gz"));
    }
    if head.len() as u64 == HEAD_BYTES {
        text.rsplit_once('\n').map(|(whole_lines, _)| folded::check(whole_lines)).transpose()?;
    }
    Ok(Shape::Folded)
}

/// UTF-8, or UTF-16 with its byte-order mark. A byte that is not UTF-8 is taken for Latin-1.
fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map(Cow::Borrowed).unwrap_or_else(|_| {
                let chunks = rest.utf8_chunks();
                chunks
                    .flat_map(|chunk| {
                        chunk.valid().chars().chain(chunk.invalid().iter().copied().map(char::from))
                    })
                    .collect()
            })
        }
    }
}
