//! Why frames lack names or lines.

use std::fmt::{self, Display, Formatter};

use crate::model::note::{FileProblem, NamingNote, Reading, Unread, WhyUnread};
use crate::model::text;

pub(super) fn module(path: &str, build_id: &str) -> String {
    if build_id.is_empty() { path.to_owned() } else { format!("{path} (build id {build_id})") }
}

impl Display for NamingNote {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&match self {
            Self::Unread(unread) => {
                format!("{unread}, so frames are shown as module and offset; `sigdump symbolize` can name them if the program has a build id")
            }
            Self::File { path, build_id, problem } if build_id.is_empty() => {
                without_build_id(path, problem).unwrap_or_else(|| of_file(path, problem))
            }
            Self::File { path, build_id, problem } => of_file(&module(path, build_id), problem),
            Self::ShortOfMemory => "memory is short, so debug information was skipped: frames lack files, lines \
                                    and inlined functions, and any whose name did not fit is shown as an offset"
                .to_owned(),
            Self::Resting { path } => format!(
                "the debug information of {path} is compressed and costly to read, so code that is new lacks \
                 lines and inlined functions for a while; objcopy --decompress-debug-sections avoids that"
            ),
            Self::Stored { text, .. } => text.clone(),
            Self::JudgedWithoutThreads => {
                "names were added by sigdump symbolize. This profile does not hold the threads at its end or \
                 single polls, so a deadlock, a held lock or a long poll may be missing from its findings; \
                 symbolize a snapshot to see the threads"
                    .to_owned()
            }
        })
    }
}

/// A debug file is matched by build id, so without one neither `symbolize` nor `--debug` can help.
fn without_build_id(path: &str, problem: &FileProblem) -> Option<String> {
    let (cause, fix) = match problem {
        FileProblem::Gone => ("was deleted or replaced, or cannot be read", ""),
        FileProblem::OutsideRoot => (
            "is out of reach since the process changed its root directory (chroot)",
            "run the command with --outside, or ",
        ),
        FileProblem::Stripped => {
            ("is stripped", "run `sigdump pack` in place of strip when you build it, or ")
        }
        _ => return None,
    };
    Some(format!(
        "{path} {cause}, so its frames are shown as offsets, and it has no build id to match a debug file by; \
         {fix}link it with -C link-arg=-Wl,--build-id"
    ))
}

fn of_file(module: &str, problem: &FileProblem) -> String {
    match problem {
        FileProblem::Gone => format!(
            "{module} was deleted or replaced, or cannot be read, so its frames are shown as offsets; \
             name them with `sigdump symbolize DUMP --debug FILE` and a copy of that build"
        ),
        FileProblem::OutsideRoot => format!(
            "{module} is out of reach since the process changed its root directory (chroot), so its frames \
             are shown as offsets; name them with `sigdump symbolize DUMP --debug FILE`, or run the command \
             with --outside"
        ),
        FileProblem::Stripped => format!(
            "{module} is stripped, so its frames are shown as offsets; to see functions, locks and tasks, run `sigdump pack` \
             in place of strip when you build it, or give its debug file to --debug; `sigdump symbolize DUMP --debug FILE` \
             adds functions and locks to a stored dump"
        ),
        FileProblem::Changed => format!(
            "a file of {module} changed while it was read, so its frames may lack lines or names; \
             take the dump again"
        ),
        FileProblem::Unreadable { cause } => format!(
            "some symbols of {module} cannot be read, so frames may lack lines or names: {cause}; \
             install the file and its debug file again"
        ),
        FileProblem::WrongDebugFile { path } => {
            format!(
                "{path} is not the debug file of {module}: it is from another build, damaged or unreadable"
            )
        }
        FileProblem::DamagedPack => format!(
            "the section that `sigdump pack` put into {module} is damaged, so lines and types are missing; \
             install the file again, or give the build from before it was packed to --debug"
        ),
        FileProblem::NewerPack { version } => format!(
            "{module} was packed by a newer sigdump, in format {version}, so lines and types are missing; upgrade \
             this sigdump, or pack with the command of its version"
        ),
        FileProblem::NoSplitFile => format!(
            "the split debug information of {module} is missing, so frames lack files, lines and inlined \
             functions; put its .dwp file beside it, or build it with split-debuginfo = \"off\""
        ),
        FileProblem::NoSharedFile { path } => format!(
            "the debug information of {module} refers to {path}, which is missing or from another build, so \
             frames may lack files and inlined functions; install that file, which dwz made"
        ),
    }
}

impl Display for Unread {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let what = match self.what {
            Reading::Symbols => "symbols",
            Reading::Tasks => "tasks",
            Reading::Keepers => "the keepers of memory",
        };
        match self.why {
            WhyUnread::TimedOut(limit) => write!(f, "reading {what} took over {}", text::duration(limit)),
            WhyUnread::Failed => write!(f, "reading {what} failed"),
            WhyUnread::ShortOfMemory => write!(f, "memory is short, so {what} were not read"),
            WhyUnread::Exited => write!(f, "the process exited before {what} were read"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbolize_is_advised_only_for_a_file_with_a_build_id() {
        for problem in [FileProblem::Gone, FileProblem::OutsideRoot, FileProblem::Stripped] {
            let note = |build_id: &str| {
                NamingNote::File {
                    path: "/srv/shop".to_owned(),
                    build_id: build_id.to_owned(),
                    problem: problem.clone(),
                }
                .to_string()
            };
            assert!(note("ab12").contains("sigdump symbolize"));
            assert!(!note("").contains("symbolize") && note("").contains("--build-id"));
        }
    }
}
