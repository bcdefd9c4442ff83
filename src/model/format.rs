//! The file formats of a profile.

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
}
