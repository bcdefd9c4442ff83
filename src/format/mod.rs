//! The files that a profile is written as.

mod folded;
mod html;
mod pprof;
mod proto;
#[cfg(feature = "cli")]
pub(crate) mod read;
mod svg;

use std::io::{self, Write};

pub(crate) use self::pprof::encode as encode_pprof;
#[cfg(feature = "cli")]
pub(crate) use self::svg::write_difference;
use crate::profile::Profile;

/// A file format for profiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Gzipped pprof (`.pb.gz`), for `go tool pprof`, speedscope and Pyroscope.
    Pprof,
    /// A report that works offline (`.html`), with a flame graph and the top functions.
    Html,
    /// A flame graph (`.svg`).
    Svg,
    /// Folded stacks (`.folded`), one line for each stack.
    Folded,
}

impl Format {
    pub(crate) const ALL: [Self; 4] = [Self::Pprof, Self::Html, Self::Svg, Self::Folded];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Pprof => "pprof",
            other => other.extension(),
        }
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Pprof => "pb.gz",
            Self::Html => "html",
            Self::Svg => "svg",
            Self::Folded => "folded",
        }
    }

    /// `out` gets many small writes, so it should be buffered.
    pub(crate) fn write(self, profile: &Profile, about: &About, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Pprof => pprof::write(profile, about, out),
            Self::Html => html::write(profile, about, out),
            Self::Svg => svg::write(profile, about, out),
            Self::Folded => folded::write(profile, out),
        }
    }
}

/// What a report says besides the samples.
#[derive(Clone, Debug, Default)]
pub(crate) struct About {
    pub(crate) title: String,
    /// Names and values: what, where and when.
    pub(crate) facts: Vec<(String, String)>,
    pub(crate) timeline: Vec<Point>,
}

/// The process's use of CPU and memory in one slice of a profile.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub(crate) struct Point {
    /// The slice's end, from the profile's start.
    pub(crate) seconds: f64,
    pub(crate) cores: f64,
    pub(crate) rss_bytes: Option<u64>,
}

/// `text` for HTML or XML, as content or in a quoted attribute.
fn escape(text: &str) -> String {
    let text = crate::text::printable(text).replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
}
