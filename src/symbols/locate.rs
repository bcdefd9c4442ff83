//! Finding a module's files. A path is only a hint: a file counts once its build id, inode or
//! checksum shows that it belongs to the code that was loaded.

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::elf::Elf;
use super::packed;
use super::reading::{Problem, Reading};
use crate::model::Module;

const DEBUG_ROOTS: [&str; 2] = ["/usr/lib/debug", "/lib/debug"];

pub(super) struct Files {
    pub(super) loaded: Option<Elf>,
    pub(super) debug: Option<Elf>,
    /// Where the loaded file is or was, and so where its companions may be.
    homes: Vec<PathBuf>,
    /// The directory that stands for `/`, where the module is a container's.
    root: Option<PathBuf>,
}

/// The file that has a module's lines and types.
pub(super) enum Described<'a> {
    Dwarf(&'a Elf),
    Packed(&'a Elf),
}

impl Files {
    /// The loaded file alone, if one of `paths` leads to it.
    pub(super) fn loaded(
        module: &Module,
        paths: impl Iterator<Item = PathBuf>,
        reading: &Rc<Reading>,
    ) -> Self {
        let is_loaded = |file: &Elf| match module.build_id.is_empty() {
            true => file.inode() == module.inode && file.build_id().is_none(),
            false => file.build_id().is_some_and(|id| id == module.build_id),
        };
        let mut paths = paths.peekable();
        let root = paths.peek().and_then(|first| root_above(first, &module.path));
        let loaded = paths.filter_map(|path| Elf::open(&path, reading)).find(is_loaded);
        let mut homes = vec![module.path.clone()];
        homes.extend(behind_links(loaded.as_ref().map_or(&module.path, |file| &file.path)));
        homes.dedup();
        Self { loaded, debug: None, homes, root }
    }

    /// Adds the separate debug file, which a build id finds even when the loaded file is gone.
    pub(super) fn with_debug_file(
        mut self,
        module: &Module,
        offered: Option<PathBuf>,
        reading: &Rc<Reading>,
    ) -> Self {
        let link = self.loaded.as_ref().and_then(Elf::debug_link);
        let belongs = |file: &Elf| match file.build_id() {
            Some(id) if !module.build_id.is_empty() => id == module.build_id,
            _ => link.as_ref().is_some_and(|(_, crc)| file.crc() == Some(*crc)),
        };
        let linked = self.homes.iter().flat_map(|home| {
            let guess = || PathBuf::from(home.file_name().unwrap_or_default()).with_added_extension("debug");
            near(home, &link.as_ref().map_or_else(guess, |(name, _)| name.clone()))
        });
        let mut wrong = None;
        // A link may have the name of the loaded file itself, and mean one in another directory.
        let places = by_id(&module.build_id).chain(linked).filter(|path| !self.homes.contains(path));
        for path in Vec::from_iter(offered.into_iter().chain(self.in_root_too(places))) {
            self.debug = Elf::open(&path, reading).filter(belongs);
            if self.debug.is_some() {
                return self;
            }
            wrong = wrong.or_else(|| path.exists().then_some(path));
        }
        let is_missed =
            self.loaded.as_ref().is_some_and(|file| !file.has(".debug_info") && !file.has(packed::SECTION));
        if let Some(path) = wrong.filter(|_| is_missed && !reading.has(&Problem::ShortOfMemory)) {
            reading.report(Problem::WrongDebugFile(path));
        }
        self
    }

    /// Each path in the container. Ours are searched only by build id, so the container cannot name them.
    fn in_root_too(&self, paths: impl Iterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
        paths.flat_map(|path| {
            let inside =
                self.root.as_ref().zip(path.strip_prefix("/").ok()).map(|(root, rest)| root.join(rest));
            let is_by_id =
                DEBUG_ROOTS.iter().any(|root| path.parent().and_then(Path::parent) == Some(&ids_under(root)));
            let is_for_us = inside.is_none() || is_by_id;
            inside.into_iter().chain(is_for_us.then_some(path))
        })
    }

    /// The files that were found, the one that tells more first.
    pub(super) fn all(&self) -> impl Iterator<Item = &Elf> {
        self.debug.iter().chain(&self.loaded)
    }

    /// DWARF comes first, so that a debug file can stand in for a packed section that cannot be read.
    pub(super) fn described(&self) -> Option<Described<'_>> {
        let with = |section: &str| self.all().find(|file| file.has(section));
        with(".debug_info").map(Described::Dwarf).or_else(|| with(packed::SECTION).map(Described::Packed))
    }

    /// Whether the debug file is one that a package of the system installed.
    pub(super) fn has_system_debug_file(&self) -> bool {
        let is_installed = |file: &Elf| DEBUG_ROOTS.iter().any(|root| file.path.starts_with(ids_under(root)));
        self.debug.as_ref().is_some_and(is_installed)
    }

    /// Where a `.dwp` file may be. Each unit in it has an id of its own to be checked by.
    pub(super) fn package_paths(&self) -> impl Iterator<Item = PathBuf> {
        let owners = self
            .in_root_too(self.homes.iter().cloned())
            .chain(self.debug.iter().map(|file| file.path.clone()));
        owners.map(|path| path.with_added_extension("dwp"))
    }

    /// Where a `.dwo` file may be that the compiler wrote to `written`.
    pub(super) fn split_paths(&self, written: PathBuf) -> impl Iterator<Item = PathBuf> {
        let name = written.file_name().unwrap_or_default().to_owned();
        self.in_root_too(
            [written].into_iter().chain(self.homes.iter().map(move |home| home.with_file_name(&name))),
        )
    }
}

/// The file that holds what `dwz` moved out of `file`.
pub(super) fn shared_file(file: &Elf) -> Option<Elf> {
    let (link, id) = file.shared_link().filter(|(link, _)| link != Path::new(""))?;
    let belongs = |shared: &Elf| {
        shared.build_id().as_ref() == Some(&id)
            || shared.shared_link().is_some_and(|(path, own)| own == id && path == Path::new(""))
    };
    let homes = [Some(file.path.clone()), behind_links(&file.path)].into_iter().flatten();
    let name = Path::new(link.file_name().unwrap_or_default());
    let paths = homes.flat_map(|home| [near(&home, &link), near(&home, name)]).flatten().chain(by_id(&id));
    let found = paths.filter_map(|path| Elf::open(&path, &file.reading)).find(belongs);
    if found.is_none() {
        file.reading.report(Problem::NoSharedFile(link));
    }
    found
}

/// What `found` has in front of the absolute `path`, if it is that path under another directory.
fn root_above(found: &Path, path: &Path) -> Option<PathBuf> {
    let rest =
        path.strip_prefix("/").ok().filter(|rest| cfg!(outside) && found != path && found.ends_with(rest))?;
    found.ancestors().nth(rest.components().count()).map(Path::to_owned)
}

/// The path that `path` leads to. The kernel's link to a deleted file tells where that was.
fn behind_links(path: &Path) -> Option<PathBuf> {
    let was_at = || Some(fs::read_link(path).ok()?.to_str()?.strip_suffix(" (deleted)")?.into());
    fs::canonicalize(path).ok().or_else(was_at)
}

fn ids_under(root: &str) -> PathBuf {
    Path::new(root).join(".build-id")
}

fn by_id(id: &[u8]) -> impl Iterator<Item = PathBuf> {
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let name = hex.split_at_checked(2).map(|(head, rest)| format!("{head}/{rest}.debug"));
    DEBUG_ROOTS.iter().filter_map(move |root| Some(ids_under(root).join(name.as_ref()?)))
}

/// Where debuggers look for a file `name` that the file at `home` links to.
fn near(home: &Path, name: &Path) -> Vec<PathBuf> {
    let directory = home.parent().unwrap_or(home);
    let mut places = vec![directory.to_owned(), directory.join(".debug")];
    for root in DEBUG_ROOTS.map(Path::new) {
        let above = directory.ancestors().filter_map(|directory| directory.strip_prefix("/").ok());
        places.extend(above.map(|directory| root.join(directory)));
    }
    places.iter().map(|place| place.join(name)).collect()
}
