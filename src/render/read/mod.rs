//! Reading profiles, ours and other tools'. An error completes a sentence that starts with the file.

mod folded;
mod pprof;
mod report;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::io::{self, Read};

use encoding_rs::UTF_8;
use flate2::read::MultiGzDecoder;

pub(crate) use self::pprof::decode as decode_pprof;
pub(crate) use self::report::hottest_in_report;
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
enum FileKind {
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
    let kind = file_kind(&bytes)?;
    source.read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > limit {
        return Err(too_large(limit));
    }
    let profile = match kind {
        FileKind::Json => return Ok(Content::Json(decode(&bytes)?.into_owned())),
        FileKind::Folded => folded::parse(&decode(&bytes)?)?,
        FileKind::Pprof => pprof::decode(&bytes)?,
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

fn file_kind(head: &[u8]) -> Result<FileKind, String> {
    if let Some(format) = older_format(head) {
        return Err(format!(
            "is {format}; convert it with `go tool pprof -proto PROGRAM FILE > profile.pb.gz`"
        ));
    }
    // Every pprof message has a zero byte, the length of its first string, or else small tags.
    let is_binary = |text: &str| text.contains(|c| matches!(c, '\0'..='\x08' | '\x0e'..='\x19'));
    let (text, ..) = UTF_8.decode(head);
    if is_binary(&text) {
        let foreign = || format!("{FOREIGN}, but binary data, or UTF-16 without a byte-order mark");
        return pprof::could_start(head).then_some(FileKind::Pprof).ok_or_else(foreign);
    }
    let start = text.trim_start();
    if start.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '}'])) {
        return Ok(FileKind::Json);
    }
    if ["<!DOCTYPE", "<!doctype", "<html", "<?xml", "<svg"].iter().any(|tag| start.starts_with(tag)) {
        return Err(format!("{FOREIGN}, but a page or a picture; use the profile's .pb.gz"));
    }
    if head.len() as u64 == HEAD_BYTES {
        text.rsplit_once('\n').map(|(whole_lines, _)| folded::check(whole_lines)).transpose()?;
    }
    Ok(FileKind::Folded)
}

/// Names the older formats that only `go tool pprof` reads. They hold addresses, so it may need the program.
fn older_format(head: &[u8]) -> Option<&'static str> {
    let line = head.split(|byte| *byte == b'\n').next()?;
    let has = |part: &str| line.windows(part.len()).any(|window| window == part.as_bytes());
    let starts = |starts: &[&str]| starts.iter().any(|start| line.starts_with(start.as_bytes()));
    let words =
        |word_bytes: usize| [0_u64, 3, 0].map(|word| word.to_le_bytes()[..word_bytes].to_vec()).concat();
    if starts(&["heap profile:"]) {
        Some(if has("@ heap/") {
            "Go's heap profile as text (debug=1)"
        } else {
            "a heap profile of gperftools"
        })
    } else if starts(&[
        "goroutine profile: total",
        "threadcreate profile: total",
        "--- mutex:",
        "--- contention:",
    ]) {
        Some("a Go profile as text (debug=1)")
    } else if head.starts_with(&words(8)) || head.starts_with(&words(4)) {
        Some("a CPU profile of gperftools")
    } else {
        starts(&["--- contentionz", "--- threadz"]).then_some("a text profile of gperftools")
    }
}

/// UTF-8, or what a byte-order mark says.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (text, _, has_errors) = UTF_8.decode(bytes);
    if !has_errors {
        return Ok(text);
    }
    let line =
        1 + text.chars().take_while(|c| *c != char::REPLACEMENT_CHARACTER).filter(|c| *c == '\n').count();
    Err(format!(
        "is not UTF-8 text: line {line} has bytes of another encoding, or is damaged; \
         save it as UTF-8, as with `iconv -f WINDOWS-1252 -t UTF-8`"
    ))
}
