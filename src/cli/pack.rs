//! The verb `pack`: a program without its DWARF, and with what sigdump reads of it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{XattrFlags, fsetxattr, getxattr, listxattr};
use serde_json::json;

use super::{CommandResult, output};
use crate::model::note::NamingNote;
use crate::model::text;
use crate::symbols::{Refusal, Repacked};

const SETTING: &str = "build it with debug = true and strip = false under [profile.release] in Cargo.toml, or with \
                       CARGO_PROFILE_RELEASE_DEBUG=true CARGO_PROFILE_RELEASE_STRIP=false";

pub(super) fn pack(program: &Path, to: Option<&Path>, json: bool) -> CommandResult {
    let name = program.display();
    let before = fs::metadata(program).map_err(|error| format!("cannot open {name}: {error}"))?;
    if !before.is_file() {
        return Err(format!("{name} is not a file; name the program, such as target/release/shop").into());
    }
    File::open(program).map_err(|error| format!("cannot open {name}: {error}"))?;
    let asked = to.unwrap_or(program);
    if asked == Path::new("-") || asked.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(format!("{} is not a file; give -o the path of the new program", asked.display()).into());
    }
    // A link is followed, so that all its names lead to the packed program.
    let path = fs::canonicalize(asked).unwrap_or_else(|_| asked.to_owned());
    let failed = |error: io::Error| format!("cannot write {}: {error}; nothing was changed", asked.display());
    let draft = tempfile::Builder::new()
        .prefix(".sigdump")
        .make_in(path.parent().unwrap_or(Path::new("")), |it| File::create_new(it));
    drop(draft.map_err(|error| {
        let cause = if error.kind() == io::ErrorKind::NotFound {
            "its directory does not exist".to_owned()
        } else {
            format!("no new file can be made in its directory ({}); give -o a path elsewhere", error.kind())
        };
        failed(io::Error::other(cause))
    })?);

    // Split debug information may be in thousands of files.
    crate::sys::native::other::raise_descriptor_limit();
    let packed = Repacked::of(program).map_err(|why| refusal(why, program))?;
    let (section_bytes, was_packed) = (packed.section_bytes(), packed.was_packed);
    let bytes = write(packed, (program, &before), &path).map_err(failed)?;
    if json {
        return output::json(&json!({
            "file": asked.to_string_lossy(), "bytes": bytes, "bytes_before": before.len(), "section_bytes": section_bytes,
        }));
    }
    let (now, section) = (text::bytes(bytes), text::bytes(section_bytes));
    let was = if was_packed {
        "it was packed already".to_owned()
    } else {
        format!("it was {}", text::bytes(before.len()))
    };
    output::lines([format!(
        "packed {}: {now}, of which lines and types take {section}; {was}",
        asked.display()
    )])
}

/// Returns the size of the new file. It has the program's owner, mode and capabilities, as far as we may give them.
fn write(packed: Repacked, (program, before): (&Path, &fs::Metadata), path: &Path) -> io::Result<u64> {
    let draft =
        tempfile::Builder::new().prefix(".sigdump").tempfile_in(path.parent().unwrap_or(Path::new("")))?;
    let mut out = BufWriter::with_capacity(1 << 20, draft.as_file());
    packed.write(&mut out).and_then(|()| out.flush())?;
    drop(out);
    let file = draft.as_file();
    // Under another owner, `setuid` would give that owner's rights.
    let has_its_owner = fchown(file, Some(before.uid()), Some(before.gid())).is_ok();
    if !has_its_owner && fs::canonicalize(program)? == path {
        return Err(io::Error::other(
            "its owner and group cannot be kept; run this as its owner or as root, or use -o",
        ));
    }
    rustix::fs::fchmod(
        file,
        rustix::fs::Mode::from_raw_mode(before.mode() & if has_its_owner { 0o7777 } else { 0o777 }),
    )?;
    copy_attributes(program, file);
    file.sync_all()?;
    let bytes = file.metadata()?.len();
    draft.persist(path).map(|_| bytes).map_err(|failure| failure.error)
}

fn copy_attributes(from: &Path, to: &File) {
    let (mut names, mut value) = (vec![0_u8; 64 << 10], vec![0_u8; 64 << 10]);
    let length = listxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let copied = getxattr(from, name, &mut value[..])
            .and_then(|length| fsetxattr(to, name, &value[..length], XattrFlags::empty()));
        if let Err(error) = copied {
            output::note(format_args!(
                "the attribute {} was not kept: {error}",
                String::from_utf8_lossy(name)
            ));
        }
    }
}

fn refusal(why: Refusal, program: &Path) -> String {
    let name = program.display();
    let why = match why {
        Refusal::NoProgram => {
            "it is not a program or shared library for Linux on x86-64 or aarch64, or is cut off".to_owned()
        }
        Refusal::NoDebugInformation => format!("it has no debug information; {SETTING}"),
        Refusal::NoTypes => format!("its debug information has no types; {SETTING}"),
        Refusal::NoSymbols => {
            "it has no symbol table; pack it in place of running strip, not after".to_owned()
        }
        Refusal::TrailingData(bytes) => format!(
            "{} were appended to it, which would be lost; pack it before the step that appends them",
            text::bytes(bytes)
        ),
        Refusal::Rearranged => "a tool such as patchelf has put loaded parts behind its debug information; pack it before that step".to_owned(),
        Refusal::TooLarge => {
            "its debug information is damaged, or needs more memory than there is".to_owned()
        }
        Refusal::File(problem) => {
            NamingNote::File { path: name.to_string(), build_id: String::new(), problem }.to_string()
        }
    };
    format!("{name} was not packed: {why}")
}
