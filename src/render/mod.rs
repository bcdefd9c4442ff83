//! The files and the text that profiles and snapshots are written as, and their readers.

pub(crate) mod any_json;
mod box_label;
mod crash_text;
mod descriptors_text;
#[cfg(any(feature = "cli", feature = "http"))]
mod diagnosis_json;
#[cfg(feature = "cli")]
mod diagnosis_text;
mod findings;
mod folded;
pub(crate) mod html;
pub(crate) mod json_layout;
mod keepers_text;
mod memory_text;
mod notes;
mod pprof;
mod pprof_observation;
mod pprof_time;
mod proto;
#[cfg(feature = "cli")]
pub(crate) mod read;
mod silence_text;
pub(crate) mod snapshot_json;
#[cfg(any(feature = "cli", feature = "http"))]
mod snapshot_text;
#[cfg(feature = "cli")]
pub(crate) mod stored_diagnosis;
mod svg;
mod tasks_text;
mod threads_text;

use std::io::{self, Write};

pub(crate) use self::notes::sentences;
pub(crate) use self::pprof::encode as encode_pprof;
#[cfg(feature = "cli")]
pub(crate) use self::pprof::is_system_library;
#[cfg(feature = "cli")]
pub(crate) use self::snapshot_text::describe_findings;
#[cfg(feature = "cli")]
pub(crate) use self::svg::write_difference;
use crate::model::profile::Profile;
use crate::model::{Format, OwnCode};

impl Format {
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

/// The fact by which a stored profile tells its readers of `SIGDUMP_OWN`.
pub(crate) const OWN_FACT: &str = "SIGDUMP_OWN";

/// What a report says besides the samples.
#[derive(Clone, Debug, Default)]
pub(crate) struct About {
    pub(crate) title: String,
    pub(crate) own: OwnCode,
    /// Names and values: what, where and when.
    pub(crate) facts: Vec<(String, String)>,
}

/// `text` for HTML or XML, as content or in a quoted attribute.
fn escape(text: &str) -> String {
    let text = crate::model::text::printable(text).replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
}
