//! The modules of other processes. Each file is read once, however many processes have loaded it.
//!
//! A module's file and its process's root directory are kept open, so that frames can be named after
//! the process has ended, even if its container has gone too.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::layouts::glibc::LOADER_FILE;
use crate::model::{FrameTable, Module};
use crate::sys::native::loader::Changes;
use crate::sys::native::other::{self, Mapping, open_regular, path_to, pin};
use crate::sys::process::Process;
use crate::sys::sync::Lock;
use crate::target::CodeMap;
use crate::target::code_map::{Elsewhere, Loaded, UnwindTables};
use crate::target::module_image::{Image, Segment, Source};

/// Modules past this many bytes of unwind tables get none, so their stacks are cut short.
const MOST_TABLE_BYTES: usize = 512 << 20;
const MOST_MODULES: usize = 8192;

#[derive(Default)]
pub(crate) struct Catalog(Lock<Entries>);

#[derive(Default)]
struct Entries {
    /// Module `n` is at `n - 1`.
    all: Vec<Entry>,
    /// The latest entry for each file, by device and inode.
    latest: HashMap<(u32, u32, u64), usize>,
    table_bytes: usize,
}

struct Entry {
    module: Arc<Module>,
    code: Vec<Segment>,
    data: Vec<Segment>,
    loaders_entry: Option<u64>,
    tables: Option<UnwindTables>,
    /// The open file, and when it was last written.
    file: Option<(File, Option<SystemTime>)>,
    root: Option<File>,
}

impl Catalog {
    /// The code in a process's `mappings`. The process may have ended.
    pub(crate) fn code_map(
        &self,
        process: Process,
        mappings: &[Mapping],
        executable: Option<&Path>,
    ) -> CodeMap {
        let is_executable = |mapping: &Mapping| Some(&*mapping.path) == executable;
        let (mut entries, mut loaded) = (self.0.lock(), Vec::<Loaded>::new());
        // The executable gets the lowest number.
        for mapping in mappings.iter().filter(|mapping| is_executable(mapping)).chain(mappings) {
            let Some(index) = entries.find_or_read(process, mapping, is_executable(mapping)) else {
                continue;
            };
            let (entry, number) = (&entries.all[index], index as u16 + 1);
            let Some(bias) = bias_in(mapping, &entry.code, &entry.data) else { continue };
            let start = entry.module.code.start.wrapping_add(bias).max(mapping.code().start);
            let end = entry.module.code.end.wrapping_add(bias).min(mapping.code().end);
            // Generated code may lie next to a module.
            if start >= end {
                continue;
            }
            match loaded.iter_mut().find(|other| (other.number, other.bias) == (number, bias)) {
                Some(other) => other.code = other.code.start.min(start)..other.code.end.max(end),
                None => loaded.push(Loaded {
                    number,
                    bias,
                    code: start..end,
                    permanent: true,
                    is_vdso: entry.module.is_vdso(),
                    tables: entry.tables.clone(),
                    loaders_entry: entry.loaders_entry,
                }),
            }
        }
        CodeMap {
            elsewhere: (!process.is_this()).then(|| Elsewhere::Process(process.thread())),
            ..CodeMap::new(loaded, Changes::default())
        }
    }

    /// Every module by its number, at no address.
    pub(super) fn all_code(&self) -> CodeMap {
        let loaded = |(entry, number): (&Entry, u16)| Loaded {
            number,
            bias: 0,
            code: 0..0,
            permanent: true,
            is_vdso: entry.module.is_vdso(),
            tables: entry.tables.clone(),
            loaders_entry: entry.loaders_entry,
        };
        CodeMap::new(self.0.lock().all.iter().zip(1..).map(loaded).collect(), Changes::default())
    }

    pub(crate) fn frame_table(&self) -> FrameTable {
        FrameTable::new(self.0.lock().all.iter().map(|entry| Arc::clone(&entry.module)).collect())
    }

    /// The module's path comes first, since its debug file may lie near it.
    pub(super) fn paths(&self, module: &Module) -> Vec<PathBuf> {
        let entries = self.0.lock();
        let is_it = |entry: &&Entry| Module { bias: module.bias, ..Module::clone(&entry.module) } == *module;
        let Some(entry) = entries.all.iter().find(is_it) else { return Vec::new() };
        let named =
            entry.root.as_ref().map_or(module.path.clone(), |root| under(&path_to(root), &module.path));
        let kept = entry.file.as_ref().map(|(file, _)| path_to(file));
        module.path.is_absolute().then_some(named).into_iter().chain(kept).collect()
    }
}

/// What is added to the file's addresses. Code that was moved off its file has the bias of the file's data.
fn bias_in(mapping: &Mapping, code: &[Segment], data: &[Segment]) -> Option<u64> {
    let segments = if mapping.moved_code.is_some() { data } else { code };
    segments.iter().find_map(|segment| segment.bias_in(mapping))
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn written(file: &File) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}

impl Entries {
    fn find_or_read(&mut self, process: Process, mapping: &Mapping, is_executable: bool) -> Option<usize> {
        let is_unchanged = |index: &usize| match &self.all[*index] {
            Entry { file: Some((file, then)), .. } => written(file) == *then,
            // Nothing keeps its inode from going to another file.
            Entry { module, .. } => module.path == mapping.path || !mapping.path.is_absolute(),
        };
        if let Some(index) = self.latest.get(&mapping.file).copied().filter(is_unchanged) {
            return Some(index);
        } else if self.all.len() >= MOST_MODULES {
            return None;
        }
        let entry = Entry::read(process, mapping, is_executable, self.table_bytes < MOST_TABLE_BYTES);
        self.table_bytes +=
            entry.tables.as_ref().map_or(0, |tables| tables.index.1.len() + tables.frames.1.len());
        self.latest.insert(mapping.file, self.all.len());
        self.all.push(entry);
        Some(self.all.len() - 1)
    }
}

impl Entry {
    fn read(process: Process, mapping: &Mapping, is_executable: bool, wants_tables: bool) -> Self {
        let is_vdso = !mapping.path.is_absolute();
        let root = foreign_root(process).filter(|_| !is_vdso);
        let file = (!is_vdso).then(|| open_mapped(process, mapping, is_executable, root.as_ref())).flatten();
        // Reading the tables from memory would make them resident in the process, so that comes last.
        let source = match &file {
            Some(file) => Some(Source::File(file)),
            None if is_vdso => Some(Source::Memory(std::process::id() as i32, other::own_vdso())),
            None => first_byte(process, mapping).map(|start| Source::Memory(process.thread(), start)),
        };
        let image = source.and_then(Image::open);
        let length = mapping.range.end - mapping.range.start;
        let as_mapped = || {
            vec![Segment {
                addresses: mapping.offset..mapping.offset.saturating_add(length),
                offset: mapping.offset,
            }]
        };
        let code = image.as_ref().map(Image::code).filter(|code| !code.is_empty()).unwrap_or_else(as_mapped);
        let data = image.as_ref().map(Image::data).unwrap_or_default();
        let is_loader = mapping
            .path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(LOADER_FILE.as_bytes()));
        let loaders_entry = image.as_ref().map(Image::entry_point).filter(|_| is_loader);
        let build_id = image.as_ref().and_then(Image::build_id).unwrap_or_default();
        let inode =
            file.as_ref().and_then(|file| file.metadata().ok()).map_or(mapping.file.2, |found| found.ino());
        let module = Module {
            path: if is_vdso { "linux-vdso.so.1".into() } else { mapping.path.clone() },
            is_executable,
            inode: build_id.is_empty().then_some(inode),
            build_id,
            code: code[0].addresses.start..code.iter().fold(0, |end, code| code.addresses.end.max(end)),
            code_offset: code[0].offset,
            bias: bias_in(mapping, &code, &data).unwrap_or(0),
        };
        let tables = image.filter(|_| wants_tables).and_then(|image| image.unwind_tables());
        let file = file.map(|file| (written(&file), file)).map(|(written, file)| (file, written));
        Self { module: Arc::new(module), code, data, loaders_entry, tables, file, root }
    }
}

/// The process's root directory, unless it sees the same files as we do.
fn foreign_root(process: Process) -> Option<File> {
    let identity = |process: Process, file: &str| {
        std::fs::metadata(process.file(file)).ok().map(|found| (found.dev(), found.ino()))
    };
    let differs = |file: &&str| identity(process, file) != identity(Process::THIS, file);
    ["root", "ns/mnt"].iter().any(differs).then(|| pin(process.file("root")).ok())?
}

/// The very file that is mapped. The first two ways reach it even after a deploy has replaced it.
fn open_mapped(
    process: Process,
    mapping: &Mapping,
    is_executable: bool,
    root: Option<&File>,
) -> Option<File> {
    let mapped = process.file(format_args!("map_files/{:x}-{:x}", mapping.range.start, mapping.range.end));
    let named = root.map_or(mapping.path.clone(), |root| under(&path_to(root), &mapping.path));
    let open_link = |link: String| {
        // The process may have mapped or run something else since. The kernel marks a deleted file.
        let leads_to = std::fs::read_link(&link).ok()?.into_os_string().into_encoded_bytes();
        let rest = leads_to.strip_prefix(mapping.path.as_os_str().as_encoded_bytes())?;
        matches!(rest, b"" | b" (deleted)").then(|| open_regular(link.as_ref()))?
    };
    let has_its_inode = |file: &File| file.metadata().is_ok_and(|found| found.ino() == mapping.file.2);
    open_link(mapped)
        .or_else(|| is_executable.then(|| open_link(process.file("exe")))?)
        .or_else(|| open_regular(&named).filter(has_its_inode))
}

/// Where the start of the mapping's file lies in memory.
fn first_byte(process: Process, mapping: &Mapping) -> Option<u64> {
    let is_start = |other: &Mapping| {
        other.file == mapping.file && other.offset == 0 && other.range.start <= mapping.range.start
    };
    other::file_mappings(process).ok()?.into_iter().rfind(is_start).map(|start| start.range.start)
}
