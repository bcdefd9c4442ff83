//! A process's mappings, read a line at a time.
//!
//! Not by `procfs-core`, which holds the whole list in memory and needs every path to be UTF-8.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::{ControlFlow, Range};

use super::process::Process;

/// One line of `/proc/PID/maps`.
pub(crate) struct Map<'a> {
    pub(crate) range: Range<u64>,
    /// Such as `rw-p`.
    pub(crate) rights: &'a str,
    pub(crate) inode: u64,
    /// A path, a word such as `[stack]`, or nothing.
    pub(crate) name: &'a [u8],
}

impl<'a> Map<'a> {
    pub(crate) fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.strip_suffix(b"\n").unwrap_or(line).splitn(6, |byte| *byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (range, rights, _offset, _device, inode) = (text()?, text()?, text()?, text()?, text()?);
        let (start, end) = range.split_once('-')?;
        Some(Self {
            range: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
            rights,
            inode: inode.parse().ok()?,
            name: fields.next().unwrap_or_default().trim_ascii_start(),
        })
    }
}

/// Calls `each` for the mappings in the order of their addresses, until it breaks with a value.
pub(crate) fn for_each<T>(
    process: Process,
    mut each: impl FnMut(Map<'_>) -> ControlFlow<T>,
) -> io::Result<Option<T>> {
    let (mut file, mut line) = (BufReader::new(File::open(process.file("maps"))?), Vec::new());
    while file.read_until(b'\n', &mut line)? > 0 {
        let map = Map::parse(&line).ok_or_else(|| io::Error::other("the list of its mappings is damaged"))?;
        if let ControlFlow::Break(found) = each(map) {
            return Ok(Some(found));
        }
        line.clear();
    }
    Ok(None)
}
