//! The program and the libraries of a core file, and their files on this machine.
//!
//! A core has the first page of each, with its headers and its build id.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::headers::LIMIT;
use super::notes::Notes;
use super::segments::Segments;
use crate::layouts::glibc::LOADER_FILE;
use crate::model::Module;
use crate::sys::native::memory::PAGE;
use crate::sys::native::other::open_regular;
use crate::target::code_map::Loaded;
use crate::target::module_image::{Image, Segment, Source};

const MAX_MODULES: usize = 1024;
/// Once the modules' unwind tables take this much, further ones go without.
pub(super) const MAX_TABLE_BYTES: usize = 512 << 20;

pub(super) struct CoreModule {
    pub(super) module: Arc<Module>,
    /// The address of its first byte.
    start: u64,
    /// The pages that are mapped from its file.
    pub(super) ranges: Vec<Range<u64>>,
    /// A file of the same build that has its code, and one that may tell more.
    pub(super) program: Option<PathBuf>,
    pub(super) debug_file: Option<PathBuf>,
    file: Option<Arc<File>>,
}

/// The executable comes first.
pub(super) fn find(segments: &Segments, notes: &Notes) -> Vec<CoreModule> {
    let of_files = notes.mappings.iter().filter(|mapping| mapping.is_start_of_file);
    let mut starts = Vec::from_iter(of_files.map(|mapping| (mapping.range.start, mapping.path.as_path())));
    // `gcore` writes the notes last, so a core of its that is cut off has none.
    if starts.is_empty() {
        starts.extend(segments.starts().map(|start| (start, Path::new("unnamed"))));
    }
    starts.extend(notes.vdso.map(|start| (start, Path::new("linux-vdso.so.1"))));
    let mut seen = BTreeSet::new();
    starts.retain(|(start, _)| seen.insert(*start));
    let open = |(start, path)| Some((start, path, Image::open(Source::Core(segments, start))?));
    let images = starts.into_iter().filter_map(open).take(MAX_MODULES);
    let mut all =
        Vec::from_iter(images.filter_map(|(start, path, image)| CoreModule::at(start, path, &image)));
    // A linker may begin a later segment in the file's first page, which is then mapped twice.
    all.dedup_by(|later, first| {
        later.module.path == first.module.path && first.ranges.iter().any(|it| it.contains(&later.start))
    });
    let is_executable = |found: &CoreModule| {
        notes.in_executable.is_none_or(|entry| found.module.code_in_memory().contains(&entry))
    };
    if let Some(at) = all.iter().position(is_executable) {
        all[..=at].rotate_right(1);
        Arc::make_mut(&mut all[0].module).is_executable = true;
    }
    all
}

impl CoreModule {
    fn at(start: u64, path: &Path, image: &Image<'_>) -> Option<Self> {
        let (bias, code) =
            (start.checked_sub(image.first_address()?).filter(|it| *it < LIMIT)?, image.code());
        let module = Module {
            path: path.to_owned(),
            is_executable: false,
            build_id: image.build_id().unwrap_or_default(),
            inode: None,
            code: code.first()?.addresses.start..code.iter().map(|it| it.addresses.end).max()?,
            code_offset: code.first()?.offset,
            bias,
        };
        let ranges = code.iter().chain(&image.data()).map(|segment| pages_of(segment, bias).0).collect();
        Some(Self { module: Arc::new(module), start, ranges, program: None, debug_file: None, file: None })
    }

    /// Matches each module with its files. `offered` gives the most informative file first. Fails if nothing is found
    /// of the executable, and the error then completes a sentence that starts with the core.
    pub(super) fn match_files(
        &mut self,
        directory: &Path,
        offered: Vec<PathBuf>,
        segments: &mut Segments,
    ) -> Result<(), String> {
        let Module { path, build_id, bias, is_executable, .. } = Module::clone(&self.module);
        let beside = path.file_name().map(|name| directory.join(name));
        let own = path.is_absolute().then(|| path.clone());
        self.debug_file = offered.first().cloned();
        let mut other_build = None;
        for candidate in own.into_iter().chain(beside).chain(offered) {
            let Some(file) = open_regular(&candidate).map(Arc::new) else { continue };
            let Some(image) = Image::open(Source::File(&file)) else { continue };
            let in_core = Image::open(Source::Core(segments, self.start));
            let is_same_build = image.build_id().unwrap_or_default() == build_id
                && (!build_id.is_empty() || in_core.is_some_and(|loaded| image.has_segments_of(&loaded)));
            if !is_same_build {
                other_build.get_or_insert(candidate);
            } else if image.has_its_code() {
                for (range, offset) in image.code().iter().chain(&image.data()).map(|it| pages_of(it, bias)) {
                    segments.add_part_of_module(range, &file, offset);
                }
                let inode = file.metadata().ok().filter(|_| build_id.is_empty()).map(|found| found.ino());
                Arc::make_mut(&mut self.module).inode = inode;
                (self.program, self.file) = (Some(candidate), Some(file));
                break;
            } else {
                self.debug_file.get_or_insert(candidate);
            }
        }
        if !is_executable || self.program.is_some() || self.debug_file.is_some() {
            return Ok(());
        }
        let (needed, fix) = match self.module.build_id_hex().as_str() {
            "" => ("no build id".to_owned(), "put that very program beside the core"),
            id => (format!("the build id {id}"), "give --debug that program or its debug file"),
        };
        let here = other_build.map_or("which is not on this machine".to_owned(), |other| {
            format!("but {} is from another build", other.display())
        });
        Err(format!("is of {} with {needed}, {here}; {fix}", path.display()))
    }

    pub(super) fn has_code(&self, segments: &Segments) -> bool {
        self.file.is_some()
            || segments.read(self.module.code_in_memory().end.saturating_sub(1), &mut [0]) == 1
    }

    /// The module as the unwinder needs it. The size of its unwind tables is subtracted from `room`.
    pub(super) fn loaded(&self, number: u16, segments: &Segments, room: &mut usize) -> Loaded {
        let source = self.file.as_deref().map_or(Source::Core(segments, self.start), Source::File);
        let image = Image::open(source).filter(|_| self.has_code(segments));
        let is_loader = self.module.file_name().starts_with(LOADER_FILE);
        let tables = image.as_ref().filter(|_| *room > 0).and_then(Image::unwind_tables);
        *room = room.saturating_sub(tables.as_ref().map_or(0, |it| it.index.1.len() + it.frames.1.len()));
        Loaded {
            number,
            bias: self.module.bias,
            code: self.module.code_in_memory(),
            permanent: true,
            is_vdso: self.module.is_vdso(),
            tables,
            loaders_entry: image.filter(|_| is_loader).map(|image| image.entry_point()),
        }
    }
}

/// The whole pages in memory that a segment is loaded to, and the offset of the first in the file.
fn pages_of(Segment { addresses, offset }: &Segment, bias: u64) -> (Range<u64>, u64) {
    let before = (addresses.start % PAGE).min(*offset);
    (bias + addresses.start - before..(bias + addresses.end).next_multiple_of(PAGE), offset - before)
}
