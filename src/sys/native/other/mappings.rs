//! The files and the code in another process's memory, from its `maps`.
//!
//! Not by `procfs-core`, which needs every path to be UTF-8.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

use crate::sys::process::Process;

/// A part of a file in a process's memory.
#[derive(Clone, PartialEq)]
pub(crate) struct Mapping {
    pub(crate) range: Range<u64>,
    pub(crate) offset: u64,
    /// The device's two numbers, and the inode.
    pub(crate) file: (u32, u32, u64),
    /// The path as the process sees it. The vDSO is `[vdso]`.
    pub(crate) path: PathBuf,
    /// Set if this mapping is of the file's data, and stands for anonymous code beside it. A program that
    /// wants huge pages copies its code to such memory, at the same address.
    pub(crate) moved_code: Option<Range<u64>>,
}

impl Mapping {
    pub(crate) fn path_of(name: &[u8]) -> PathBuf {
        OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into()
    }

    /// Where the code is, for one of the [`code_mappings`].
    pub(crate) fn code(&self) -> &Range<u64> {
        self.moved_code.as_ref().unwrap_or(&self.range)
    }

    /// False for anonymous memory, which has a path too if it is in huge pages or shared.
    pub(crate) fn has_module(&self) -> bool {
        let is_anonymous = ["/anon_hugepage", "/dev/zero"].iter().any(|path| self.path.as_os_str() == *path);
        self.path.is_absolute() && !is_anonymous || self.path.as_os_str() == "[vdso]"
    }
}

/// The process's mappings of files and of the vDSO.
pub(crate) fn file_mappings(process: Process) -> io::Result<Vec<Mapping>> {
    let all = parse(&fs::read(process.file("maps"))?);
    Ok(all.into_iter().map(|(mapping, _)| mapping).filter(Mapping::has_module).collect())
}

/// The process's mappings that may hold the code of a module.
pub(crate) fn code_mappings(process: Process) -> io::Result<Vec<Mapping>> {
    Ok(code_among(&parse(&fs::read(process.file("maps"))?)))
}

fn code_among(all: &[(Mapping, bool)]) -> Vec<Mapping> {
    /// A module has only a few mappings.
    const NEAR: usize = 6;
    let mut found = Vec::new();
    for (index, (code, _)) in all.iter().enumerate().filter(|(_, (_, is_code))| *is_code) {
        if code.has_module() {
            found.push(code.clone());
            continue;
        }
        // The file is the next one below or above. Its lowest mapping of data tells where it is loaded.
        let near = &all[index.saturating_sub(NEAR)..all.len().min(index + NEAR)];
        let files = || near.iter().filter(|(mapping, _)| mapping.path.is_absolute() && mapping.has_module());
        let below = files().rfind(|(mapping, _)| mapping.range.start < code.range.start);
        let above = files().find(|(mapping, _)| mapping.range.start > code.range.start);
        for (neighbour, _) in below.into_iter().chain(above) {
            let data = files().find(|(mapping, is_code)| mapping.file == neighbour.file && !is_code);
            found.extend(
                data.map(|(data, _)| Mapping { moved_code: Some(code.range.clone()), ..data.clone() }),
            );
        }
    }
    found.dedup();
    found
}

/// The mappings of files and of code, each with whether it holds code.
fn parse(maps: &[u8]) -> Vec<(Mapping, bool)> {
    let of_line = |line: &[u8]| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (range, rights, offset, device, inode) = (text()?, text()?, text()?, text()?, text()?);
        let hex = |field: &str| u64::from_str_radix(field, 16).ok();
        let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
        let mapping = Mapping {
            range: hex(start)?..hex(end)?,
            offset: hex(offset)?,
            file: (hex(major)? as u32, hex(minor)? as u32, inode.parse().ok()?),
            path: Mapping::path_of(fields.next().unwrap_or_default().trim_ascii_start()),
            moved_code: None,
        };
        (mapping.has_module() || rights.contains('x')).then_some((mapping, rights.contains('x')))
    };
    maps.split(|byte| *byte == b'\n').filter_map(of_line).collect()
}
