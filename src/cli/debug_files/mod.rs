//! Debug files from elsewhere: from `--debug`, or from a debuginfod server.
//!
//! A file counts only by its build id. Only the command does this, so a service never uses the network for it.

mod debuginfod;
mod matches;
mod places;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

pub(super) use matches::Matches;

use self::debuginfod::Servers;
use super::files::LoadedProfile;
use super::{CommandResult, Failure, output};
use crate::agent;
use crate::analyze::renaming::{CodeFile, CodeFiles};
use crate::model::Module;
use crate::render::is_system_library;
use crate::symbols::{DebugFile, Detail};

/// A program or library that a debug file could add to.
struct Needed {
    path: String,
    /// The build id in hex. Empty if the module has none.
    build_id: String,
    /// False if its lines and types are at hand.
    is_lacking: bool,
}

impl Needed {
    fn of(file: &CodeFile) -> Self {
        Self { path: file.path.clone(), build_id: file.build_id.clone(), is_lacking: true }
    }
}

impl fmt::Display for Needed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.build_id.as_str() {
            "" => write!(
                f,
                "{}, which has no build id to match by (link it with -C link-arg=-Wl,--build-id)",
                self.path
            ),
            id => write!(f, "{} (build id {id})", self.path),
        }
    }
}

/// Finds debug files. Keep this alive while the files are in use, as a download may be in a temporary directory.
pub(super) struct DebugFiles {
    places: Vec<PathBuf>,
    servers: Option<Servers>,
}

impl DebugFiles {
    /// Fails now if a place cannot be used, rather than after the work.
    pub(super) fn new(places: &[PathBuf]) -> CommandResult<Self> {
        places.iter().try_for_each(|place| places::check(place).map(drop))?;
        Ok(Self { places: places.to_vec(), servers: Servers::of_environment() })
    }

    /// Whether the user has given `--debug`.
    pub(super) fn are_named(&self) -> bool {
        !self.places.is_empty()
    }

    fn are_none(&self) -> bool {
        self.places.is_empty() && self.servers.is_none()
    }

    /// Each place must hold a file that is needed, so that no mistake goes unseen.
    fn in_places(&self, needed: &[Needed], who: &str) -> CommandResult<Matches> {
        let mut matches = Matches::default();
        for place in &self.places {
            places::files_at(place, needed, who)?.into_iter().for_each(|file| matches.add(file));
        }
        Ok(matches)
    }

    /// The debug information of the system's libraries is large, and tells little.
    fn add_from_servers(&self, needed: &[Needed], matches: &mut Matches) {
        for file in needed.iter().filter(|file| file.is_lacking && !is_system_library(&file.path)) {
            if matches.0.get(&file.build_id).is_none_or(|found| found.detail < Detail::Lines)
                && let Some(fetched) = self.servers.as_ref().and_then(|servers| servers.find(file))
            {
                matches.add(fetched);
            }
        }
    }

    pub(super) fn for_dump(&self, code: &CodeFiles) -> CommandResult<Matches> {
        let needed = Vec::from_iter(code.0.values().map(Needed::of));
        let mut matches = self.in_places(&needed, "the dump")?;
        self.add_from_servers(&needed, &mut matches);
        if matches.0.is_empty() {
            let how = if self.servers.is_some() {
                "no debuginfod server has it, so give --debug"
            } else {
                "give --debug"
            };
            return Err(format!(
                "the dump needs {}; {how} the program from before `strip`, or its debug file",
                places::listed(&needed)
            )
            .into());
        }
        Ok(matches)
    }

    /// The files that have more debug information than the process's own, by build id. Empty if we may not list its
    /// modules.
    pub(super) fn for_process(&self, pid: i32) -> CommandResult<BTreeMap<String, PathBuf>> {
        let modules = if self.are_none() { Vec::new() } else { agent::outside::modules(pid) };
        if modules.is_empty() {
            return Ok(BTreeMap::new());
        }
        let needed = Vec::from_iter(modules.iter().map(|(module, detail)| Needed {
            path: module.path.display().to_string(),
            build_id: module.build_id_hex(),
            is_lacking: *detail < Detail::Lines && module.path.is_absolute(),
        }));
        let mut matches = self.in_places(&needed, "the process")?;
        self.add_from_servers(&needed, &mut matches);
        let is_named = |path: &PathBuf| self.places.iter().any(|place| path.starts_with(place));
        matches.0.retain(|id, file| {
            let tells_more =
                modules.iter().any(|(module, own)| module.build_id_hex() == *id && file.detail > *own);
            if file.detail == Detail::Stripped && is_named(&file.path) {
                output::note(format_args!(
                    "{} is stripped too; give the file from before `strip`",
                    file.path.display()
                ));
            }
            // One with lines may also have types, or stand in for a packed section that cannot be read.
            tells_more || file.detail == Detail::Lines
        });
        Ok(matches.0.into_iter().map(|(id, file)| (id, file.path)).collect())
    }

    /// All files that were found for the modules of a core, by build id, the most informative first. All are needed,
    /// because a stripped program has the code that its debug file lacks.
    pub(super) fn for_core<'a>(
        &self,
        modules: impl Iterator<Item = &'a Module>,
    ) -> CommandResult<BTreeMap<String, Vec<PathBuf>>> {
        let needed = Vec::from_iter(modules.map(|module| Needed {
            path: module.path.display().to_string(),
            build_id: module.build_id_hex(),
            is_lacking: module.is_executable
                && DebugFile::open(&module.path).is_none_or(|file| {
                    file.build_id() != module.build_id_hex() || file.detail < Detail::Lines
                }),
        }));
        let (mut all, mut best) = (Vec::new(), Matches::default());
        for place in &self.places {
            all.extend(places::files_at(place, &needed, "the core")?);
        }
        all.iter().cloned().for_each(|file| best.add(file));
        self.add_from_servers(&needed, &mut best);
        let mut by_id = BTreeMap::<_, Vec<_>>::new();
        best.0
            .into_values()
            .chain(all)
            .for_each(|file| by_id.entry(file.build_id()).or_default().push(file.path));
        Ok(by_id)
    }

    /// Adds what names and lines it can to a profile that has just been taken, and returns whether there were any.
    /// Nothing fails here, so that the profile is never lost.
    pub(super) fn add_names(&self, loaded: &mut LoadedProfile) -> bool {
        let mut code =
            if self.are_none() { CodeFiles::default() } else { CodeFiles::of_profile(&loaded.profile) };
        let (needed, mut matches) = (Vec::from_iter(code.0.values().map(Needed::of)), Matches::default());
        let is_any_nameless =
            code.0.values().any(|file| file.still_nameless() > 0 && !is_system_library(&file.path));
        for place in &self.places {
            match places::files_at(place, &needed, "the profile") {
                Ok(files) => files.into_iter().for_each(|file| matches.add(file)),
                Err(Failure::Because(why)) if is_any_nameless => output::note(why),
                Err(_) => {}
            }
        }
        self.add_from_servers(&needed, &mut matches);
        if matches.0.is_empty() {
            return false;
        }
        match matches.read(&mut code) {
            Ok(notes) if code.0.values().any(|file| file.gained() > 0) => {
                loaded.rename(&code, notes);
                return true;
            }
            Err(Failure::Because(why)) => output::note(why),
            _ => {}
        }
        false
    }
}
