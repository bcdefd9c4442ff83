//! How the command has changed a dump.

use std::fmt::{self, Display, Formatter};

use crate::model::note::{Portion, ViewNote};
use crate::model::text;

impl Display for ViewNote {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::InFile { path, note } => write!(f, "in {path}: {note}"),
            Self::FindingsInFile { path, count } => {
                write!(f, "{path} has {}; `sigdump show` prints them", text::counted(*count, "finding"))
            }
            Self::Rounded { values } => {
                write!(f, "{} had a fraction, which was rounded", text::counted(*values, "value"))
            }
            Self::TooManyStacks => {
                f.write_str("there were too many distinct stacks; the later ones are under [overflow]")
            }
            Self::Negatives { kind, whole } => write!(
                f,
                "some values are negative, as in a difference; shares are of {}, the sizes of all changes added up",
                kind.show(*whole)
            ),
            Self::Focused { texts, portion } => {
                write!(f, "only the stacks with {} {portion}", texts.join(" or "))
            }
            Self::Hidden { text, is_found: true } => {
                write!(f, "the functions with {text} are hidden, and their callers charged")
            }
            Self::Hidden { text, is_found: false } => {
                write!(f, "nothing is hidden for {text}, which no function or file contains")
            }
            Self::NoLines => {
                f.write_str("this profile has no lines; they need debug information, and pprof's format")
            }
            Self::TimeRange { range, portion } => write!(f, "only the samples {range} {portion}"),
            Self::Labelled { labels, what, portion } => write!(f, "only the {what} with {labels} {portion}"),
        }
    }
}

impl Display for Portion {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "are shown, which are {} of {}", self.kind.show(self.kept), self.kind.show(self.all))
    }
}
