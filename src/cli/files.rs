//! The files that the command reads and writes.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::arguments::OutputOptions;
use super::{CommandResult, output};
use crate::agent::settings::{parse, refuse};
use crate::analyze::Merger;
use crate::model::note::{Note, ViewNote};
use crate::model::profile::{Profile, ValueType};
use crate::model::{Format, Label, OwnCode, text};
use crate::render::read::{self, Content, MAX_BYTES};
use crate::render::{About, OWN_FACT};

pub(super) const DEFAULT_GRAPH: &str = "flamegraph.svg";

pub(super) fn read(path: &Path) -> CommandResult<Content> {
    let content = if path == "-" {
        read::read(io::stdin().lock(), MAX_BYTES)
    } else {
        let file = File::open(path).map_err(|error| format!("cannot open {}: {error}", path.display()))?;
        match file.metadata()? {
            found if found.is_dir() => {
                Err("is a directory; `sigdump list` and `sigdump show` tell of the dumps in it".to_owned())
            }
            _ if super::source::is_core(path) => {
                Err("is a core file; `sigdump diagnose` reads it".to_owned())
            }
            found if found.len() > MAX_BYTES => Err(read::too_large(MAX_BYTES)),
            _ => read::read(file, MAX_BYTES),
        }
    };
    Ok(content.map_err(|why| format!("{} {why}", path.display()))?)
}

/// A profile, and the facts that its file states.
pub(super) struct LoadedProfile {
    pub(super) profile: Profile,
    pub(super) facts: Vec<(String, String)>,
    pub(super) own: OwnCode,
}

impl LoadedProfile {
    /// `path` gives the name, and the place of the dump's `.meta.json`. `value` names the type to show.
    pub(super) fn new(content: Content, path: &Path, value: Option<&str>) -> CommandResult<Self> {
        let name =
            path.file_name().and_then(|name| name.to_str()).filter(|name| name.starts_with("profile-"));
        let mut loaded = Self::of_mode(content, path, name.and_then(|name| name.rsplit('-').nth(2)), value)?;
        // Folded stacks hold no findings, and neither do the pprof files of sigdump 0.1.0.
        if loaded.profile.at_end.is_none() && loaded.profile.findings.is_empty() {
            loaded.profile.findings =
                super::show::meta_beside(path).map(|meta| meta.findings).unwrap_or_default();
        }
        Ok(loaded)
    }

    /// Copies the labels that have one of the `keys` to each sample. A file states the labels of `SIGDUMP_LABELS` only
    /// once, as facts.
    pub(super) fn with_labels(mut self, keys: &[&str], path: &Path) -> CommandResult<Self> {
        if !keys.is_empty() && format_of(path) == Some(Format::Folded) {
            return Err(format!(
                "{} has no labels; folded stacks never do, so use the .pb.gz",
                path.display()
            )
            .into());
        }
        for (key, value) in self.facts.iter().filter(|(name, _)| keys.contains(&name.as_str())) {
            let label = Label::new(key.as_str(), value.as_str());
            for sample in self.profile.samples.iter_mut().filter(|sample| sample.labels.get(key).is_none()) {
                sample.labels = sample.labels.iter().cloned().chain([label.clone()]).collect();
            }
        }
        Ok(self)
    }

    /// Gives it the names that were found. Returns whether it still has all its samples.
    #[cfg(native)]
    pub(super) fn rename(&mut self, code: &crate::analyze::renaming::CodeFiles, notes: Vec<Note>) -> bool {
        let mut renamed = code.rename_profile(&self.profile, &self.own);
        renamed.notes.extend(notes);
        let is_whole = renamed.samples.len() == self.profile.samples.len();
        if !is_whole {
            let kind = renamed.shown_type();
            self.facts.retain(|(name, _)| name != "samples");
            let totals = self.facts.iter_mut().filter(|(name, _)| *name == kind.name);
            totals.for_each(|(_, total)| *total = kind.show(renamed.total()));
        }
        self.profile = renamed;
        is_whole
    }

    /// Folded stacks name no unit, but the `mode` of the dump that they are from tells it.
    pub(super) fn of_mode(
        content: Content,
        path: &Path,
        mode: Option<&str>,
        value: Option<&str>,
    ) -> CommandResult<Self> {
        let file = path.display();
        let Content::Profile(profile) = content else {
            return Err(
                format!("{file} is JSON, not a profile; `sigdump show` prints a snapshot, and `sigdump diff` compares two").into()
            );
        };
        let mut profile = *profile;
        if profile.types == [ValueType::new("weight", "count")] {
            match mode.and_then(folded_type) {
                Some(kind) => profile.types = vec![kind],
                None if profile.samples.is_empty()
                    && path.extension().is_none_or(|ending| ending != "folded") =>
                {
                    return Err(format!("{file} is empty").into());
                }
                None => {}
            }
        }
        if let Some(value) = value {
            let names: Vec<&str> = profile.types.iter().map(|kind| kind.name.as_str()).collect();
            let found = names.iter().position(|name| name.eq_ignore_ascii_case(value));
            profile.show(
                found.ok_or_else(|| format!("{file} has no value {value:?}, only {}", names.join(", ")))?,
            );
        }
        let fact = |note: &Note| {
            let Note::Text(comment) = note else { return None };
            let (name, value) = comment.split_once(": ").filter(|(name, _)| !name.contains(' '))?;
            Some((name.to_owned(), value.to_owned()))
        };
        let facts: Vec<_> = profile.notes.iter().filter_map(fact).collect();
        profile.notes.retain(|note| fact(note).is_none());
        let stored =
            facts.iter().find(|(name, _)| name == OWN_FACT).and_then(|(_, own)| parse::own_code(own).ok());
        Ok(Self { own: own_code(stored.unwrap_or_default())?, profile, facts })
    }
}

/// The crates that the command's `SIGDUMP_OWN` names. Without that variable, the crates that the service's named.
pub(super) fn own_code(of_service: OwnCode) -> CommandResult<OwnCode> {
    let value = std::env::var_os("SIGDUMP_OWN").unwrap_or_default();
    match parse::bare(&value.to_string_lossy()) {
        "" => Ok(of_service),
        text => Ok(parse::own_code(text).map_err(|accepted| refuse("OWN", text, accepted))?),
    }
}

fn folded_type(mode: &str) -> Option<ValueType> {
    let (name, unit) = match mode {
        "cpu" | "itimer" => ("cpu", "nanoseconds"),
        "wall" | "await" => (mode, "nanoseconds"),
        "lock" => ("delay", "nanoseconds"),
        "alloc" => ("alloc_space", "bytes"),
        "heap" => ("inuse_space", "bytes"),
        _ => return None,
    };
    Some(ValueType::new(name, unit))
}

pub(super) fn different_kinds(files: [(&Path, &ValueType); 2]) -> String {
    let [one, other] = files.map(|(path, kind)| match kind.name.as_str() {
        "weight" => format!("{} has folded stacks of no stated unit", path.display()),
        name => format!("{} measures {name} ({})", path.display(), kind.unit),
    });
    format!("{one}, but {other}; use profiles of one kind")
}

/// Loads one profile as it is, or the sum of several. `keys` are the label keys that the user asks about.
pub(super) fn load(paths: &[PathBuf], value: Option<&str>, keys: &[&str]) -> CommandResult<LoadedProfile> {
    let one = |path: &Path| LoadedProfile::new(read(path)?, path, value)?.with_labels(keys, path);
    if let [path] = paths {
        return one(path);
    }
    let (mut merger, mut own) = (Merger::default(), None);
    for path in paths {
        let LoadedProfile { mut profile, own: of_file, .. } = one(path)?;
        own.get_or_insert(of_file);
        // A remark about one host, such as that it was idle, is not true of the sum.
        profile.notes.iter_mut().for_each(|note| {
            *note = ViewNote::InFile { path: path.display().to_string(), note: Box::new(note.clone()) }.into()
        });
        let (file, count) = (path.display().to_string(), profile.findings.len() as u64);
        profile.notes.extend((count > 0).then(|| ViewNote::FindingsInFile { path: file, count }.into()));
        merger
            .add(&profile, None)
            .map_err(|kind| different_kinds([(&paths[0], &kind), (path, profile.shown_type())]))?;
    }
    let profile = merger.finish().ok_or("no file was given")?;
    read::check_sums([&profile]).map_err(|why| format!("the sum {why}"))?;
    let total = (profile.shown_type().name.clone(), profile.shown_type().show(profile.total()));
    Ok(LoadedProfile {
        facts: vec![("merged".to_owned(), text::counted(paths.len() as u64, "profile")), total],
        own: own.unwrap_or_default(),
        profile,
    })
}

/// A file that appears only when whole, or stdout.
pub(super) struct Destination {
    pub(super) path: PathBuf,
    /// Before the umask.
    mode: u32,
}

impl Destination {
    /// Fails now if the file could not be written, rather than after the work.
    pub(super) fn new(path: &Path, mode: u32, json: bool) -> CommandResult<Self> {
        let destination = Self { path: path.to_owned(), mode };
        if destination.is_stdout() && json {
            return Err("-o - and --json both need stdout; leave one out".into());
        } else if path.is_dir() {
            return Err(format!("{} is a directory; name a file", path.display()).into());
        } else if !destination.is_stdout() && !destination.is_special() {
            destination.draft().map_err(|error| destination.failed(&error))?;
        }
        Ok(destination)
    }

    pub(super) fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }

    /// A device, a pipe or a link is written to, not replaced.
    fn is_special(&self) -> bool {
        self.path.symlink_metadata().is_ok_and(|found| !found.is_file())
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let directory = self.path.parent().unwrap_or(Path::new(""));
        let draft = tempfile::Builder::new()
            .prefix(".sigdump")
            .permissions(Permissions::from_mode(self.mode))
            .tempfile_in(directory);
        // The draft's name would only confuse.
        draft.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::other("its directory does not exist"),
            kind => kind.into(),
        })
    }

    fn failed(&self, error: &io::Error) -> String {
        format!("cannot write {}: {error}", self.path.display())
    }

    pub(super) fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> CommandResult {
        if self.is_stdout() {
            return output::stdout(write);
        }
        let fill = |file: &File| {
            let mut out = BufWriter::new(file);
            write(&mut out).and_then(|()| out.flush())
        };
        let written = match self.is_special() {
            true => File::create(&self.path).and_then(|file| fill(&file)),
            false => self
                .draft()
                .and_then(|draft| fill(draft.as_file()).and_then(|()| Ok(_ = draft.persist(&self.path)?))),
        };
        Ok(written.map_err(|error| self.failed(&error))?)
    }
}

/// Where a profile goes, and as what.
pub(super) struct Export {
    pub(super) to: Destination,
    pub(super) format: Format,
}

impl Export {
    pub(super) fn new(path: &Path, format: Option<Format>, json: bool) -> CommandResult<Self> {
        let format = format.or_else(|| format_of(path)).ok_or_else(|| {
            format!(
                "{} names no format; end it in .svg, .html, .pb.gz or .folded, or add --format",
                path.display()
            )
        })?;
        if path == "-" && format == Format::Pprof && io::stdout().is_terminal() {
            return Err("pprof is not text; name a file, or redirect stdout".into());
        }
        Ok(Self { to: Destination::new(path, 0o666, json)?, format })
    }

    /// The output that was asked for, or else `flamegraph` with the format's ending.
    pub(super) fn or_default(output: &OutputOptions, json: bool) -> CommandResult<Self> {
        let default =
            Path::new(DEFAULT_GRAPH).with_extension(output.format.unwrap_or(Format::Svg).extension());
        Self::new(output.path.as_ref().unwrap_or(&default), output.format, json)
    }

    pub(super) fn write(&self, loaded: &LoadedProfile, title: String) -> CommandResult {
        let about = About { title, facts: loaded.facts.clone(), own: loaded.own.clone() };
        self.to.write(|out| self.format.write(&loaded.profile, &about, out))
    }
}

pub(super) fn format_of(path: &Path) -> Option<Format> {
    match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "svg" => Some(Format::Svg),
        "html" | "htm" => Some(Format::Html),
        "folded" | "collapsed" | "txt" => Some(Format::Folded),
        "pb" | "pprof" | "prof" => Some(Format::Pprof),
        "gz" => format_of(path.file_stem()?.as_ref()).filter(|inner| *inner == Format::Pprof),
        _ => None,
    }
}
