//! `symbolize`: names and lines for a stored dump, from files that its service did not have.
//!
//! The result is a new dump. The old one is only read.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::arguments::SymbolizeArguments;
use super::debug_files::{DebugFiles, Matches};
use super::files::{self, Destination, Export, LoadedProfile};
use super::{CommandResult, output, show, top};
use crate::analyze::renaming::CodeFiles;
use crate::model::snapshot::Snapshot;
use crate::model::{Finding, Format, Note};
use crate::render::describe_findings;

use crate::render::read::Content;
use crate::store::{META_EXTENSION, Meta};

/// Stands before the ending of a new file. The service does not take such a name for one of its
/// history, so it never removes the file.
const MARK: &str = "symbolized";

pub(super) fn symbolize(asked: &SymbolizeArguments, json: bool) -> CommandResult {
    // Of a profile's files, only the pprof one has addresses.
    let pprof = show::other_file(&asked.dump, Format::Pprof.extension());
    let path =
        pprof.filter(|file| file.is_file() && asked.dump.is_file()).unwrap_or_else(|| asked.dump.clone());
    if path == Path::new("-") && asked.output.path.is_none() {
        return Err("a dump from stdin has no name to go by; add -o FILE".into());
    }
    let job = Job { asked, debug: DebugFiles::new(&asked.debug.places)?, path, json };
    match files::read(&job.path)? {
        Content::Json(text) if serde_json::from_str::<Meta>(&text).is_ok() => Err(job.no_addresses().into()),
        Content::Json(text) => job.snapshot(&text),
        content => job.profile(LoadedProfile::new(content, &job.path, None)?),
    }
}

struct Job<'a> {
    asked: &'a SymbolizeArguments,
    debug: DebugFiles,
    /// The file that is read.
    path: PathBuf,
    json: bool,
}

impl Job<'_> {
    fn no_addresses(&self) -> String {
        format!(
            "{} has no addresses to look up; of a profile's files only the .pb.gz has them (keep pprof in \
             SIGDUMP_FORMATS)",
            self.path.display()
        )
    }

    fn profile(&self, mut loaded: LoadedProfile) -> CommandResult {
        let mut code = CodeFiles::of_profile(&loaded.profile);
        // The profile of a service that hangs may have no samples, but it has the threads at its end.
        if code.0.is_empty() && loaded.profile.samples.is_empty() {
            return Err(format!("{} has no samples, so there is nothing to name", self.path.display()).into());
        } else if code.0.is_empty() && loaded.profile.mappings.is_empty() {
            return Err(self.no_addresses().into());
        }
        let (matches, notes) = self.look_up(&mut code)?;
        let paths = match (&self.asked.output.path, self.asked.output.format) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(format)) => vec![self.new_path(format.extension())],
            (None, None) => {
                [Format::Html, Format::Pprof].map(|format| self.new_path(format.extension())).into()
            }
        };
        let export = |path: &PathBuf| {
            let export = Export::new(path, self.asked.output.format, self.json)?;
            Ok(Export { to: self.destination(path, &matches)?, ..export })
        };
        let exports: Vec<Export> = paths.iter().map(export).collect::<CommandResult<_>>()?;

        let meta = show::meta_beside(&self.path);
        let is_whole = loaded.rename(&code, notes);

        let name = self.path.file_name().unwrap_or_default().display().to_string();
        let title = meta.as_ref().map_or(name, |meta| format!("{}: {} profile", meta.service, meta.mode));
        exports.iter().try_for_each(|export| export.write(&loaded, title.clone()))?;
        let (profile, mut written) = (&loaded.profile, paths);
        if let Some(old) = meta.filter(|_| self.asked.output.path.is_none()) {
            let meta = Meta {
                files: written
                    .iter()
                    .map(|path| path.file_name().unwrap_or_default().display().to_string())
                    .collect(),
                message: Some(crate::render::sentences(&profile.notes).join("; "))
                    .filter(|message| !message.is_empty()),
                findings: profile.findings.clone(),
                samples: old.samples.filter(|_| is_whole),
                truncated_samples: old.truncated_samples.filter(|_| is_whole),
                ..old
            };
            let (to, text) = (
                self.destination(&self.new_path(META_EXTENSION), &matches)?,
                serde_json::to_string_pretty(&meta)?,
            );
            to.write(|out| writeln!(out, "{text}"))?;
            written.push(to.path);
        }
        self.tell((&matches, &code), &written, &profile.findings, &profile.notes, || {
            let findings = (!profile.findings.is_empty()).then(|| describe_findings(&profile.findings));
            let hottest = top::hottest_of(&loaded, show::FUNCTIONS, self.asked.frames.all);
            show::blocks(&Vec::from_iter(findings.into_iter().flatten().chain([hottest])))?;
            profile.notes_for_readers().iter().for_each(output::note);
            Ok(())
        })
    }

    fn snapshot(&self, text: &str) -> CommandResult {
        let name = self.path.display();
        let mut snapshot = Snapshot::parse(text).map_err(|why| format!("{name} {why}"))?;
        let Snapshot { header, seen, .. } = &snapshot;
        let path = self.asked.output.path.clone().unwrap_or_else(|| self.new_path("json"));
        if self.asked.output.format.or(files::format_of(&path)).is_some() {
            return Err(format!(
                "{name} is a snapshot, and stays JSON; leave out --format, and end -o in .json"
            )
            .into());
        } else if header.crash.is_none() && seen.threads().iter().all(|thread| thread.stack.is_none()) {
            return Err(format!("{name} has no stacks, so there is nothing to name").into());
        } else if header.crash.is_none() && seen.modules.is_empty() {
            return Err(format!(
                "{name} lists no modules, as a snapshot from an older sigdump does; `addr2line -Cfe DEBUG_FILE \
                 0x1a2b0` gives the function of a frame that reads service+0x1a2b0"
            )
            .into());
        }
        let mut code = CodeFiles::of_snapshot(&snapshot);
        let (matches, notes) = self.look_up(&mut code)?;
        let to = self.destination(&path, &matches)?;
        let own = files::own_code(seen.own_crates.clone())?;
        code.rename_snapshot(&mut snapshot, &own);
        snapshot.seen.notes.extend(notes);
        snapshot.header.crash.iter_mut().for_each(|crash| crash.conclude(&own));
        to.write(|out| snapshot.write(out))?;

        self.tell((&matches, &code), &[path], &snapshot.findings, &snapshot.seen.notes, || {
            show::blocks(&snapshot.describe(&own, self.asked.frames.all))
        })
    }

    /// Fills in `code`. Returns the files that were read, and notes on what they lack.
    fn look_up(&self, code: &mut CodeFiles) -> CommandResult<(Matches, Vec<Note>)> {
        if code.0.is_empty() {
            return Err(format!(
                "{} has no frame with an address but no line, so there is nothing to name",
                self.path.display()
            )
            .into());
        }
        let matches = self.debug.for_dump(code)?;
        let notes = matches.read(code)?;
        Ok((matches, notes))
    }

    /// Beside the dump, and named after it.
    fn new_path(&self, extension: &str) -> PathBuf {
        let ending = format!("{MARK}.{extension}");
        show::other_file(&self.path, &ending).unwrap_or_else(|| match self.path.extension() {
            Some(old) if old == "json" => self.path.with_extension(ending),
            _ => self.path.with_added_extension(ending),
        })
    }

    /// Refuses the dump's own files and the debug files, by whatever link they are reached.
    fn destination(&self, path: &Path, matches: &Matches) -> CommandResult<Destination> {
        let identity = |path: &Path| {
            path.metadata().ok().filter(fs::Metadata::is_file).map(|file| (file.dev(), file.ino()))
        };
        let dump = if self.path == Path::new("-") { Path::new("/dev/stdin") } else { &self.path };
        let endings = Format::ALL.map(Format::extension).into_iter().chain([META_EXTENSION, "json"]);
        let stem = show::other_file(dump, "json").unwrap_or_else(|| dump.to_owned());
        let mut kept = Vec::from_iter(endings.map(|ending| stem.with_extension(ending)));
        kept.extend(
            matches
                .paths()
                .chain([dump])
                .chain(self.asked.debug.places.iter().map(PathBuf::as_path))
                .map(Path::to_owned),
        );
        if identity(path).is_some_and(|target| kept.iter().any(|file| identity(file) == Some(target))) {
            return Err(format!(
                "{} is the dump or its debug file, which is never overwritten; name another with -o",
                path.display()
            )
            .into());
        }
        // A snapshot may hold secrets, so no more people may read the new file than the old.
        let mode = dump.metadata().map_or(0o600, |file| file.mode() & 0o666 | 0o600);
        Destination::new(path, mode, self.json)
    }

    /// Prints the result, unless it has gone to stdout already.
    fn tell(
        &self,
        (matches, code): (&Matches, &CodeFiles),
        written: &[PathBuf],
        findings: &[Finding],
        notes: &[Note],
        print: impl FnOnce() -> CommandResult,
    ) -> CommandResult {
        let files = Vec::from_iter(written.iter().map(|path| path.to_string_lossy()));
        if self.json {
            let modules = matches.to_json(code);
            return output::json(
                &json!({ "files": files, "modules": modules, "findings": findings, "notes": notes }),
            );
        }
        let is_in_files = files != ["-"];
        let printed = if is_in_files { print() } else { Ok(()) };
        matches.lines(code).into_iter().for_each(output::say);
        files.iter().filter(|_| is_in_files).for_each(|file| output::say(format_args!("wrote {file}")));
        printed
    }
}
