//! A snapshot as JSON. It is written in pieces, since its state can be large.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::mem::take;

use serde::Serialize;

use super::json_layout::write_fields;
use crate::model::snapshot::{Header, MemoryFigures, ProcessFigures};
use crate::model::{Finding, Notes, Observation, Verdict};

/// Writes all that comes before the first section of the state. Of `seen`, that is the figures.
pub(crate) fn write_start(header: &Header, seen: &Observation, out: &mut dyn Write) -> io::Result<()> {
    #[derive(Serialize)]
    struct Start<'a> {
        #[serde(flatten)]
        header: &'a Header,
        process: &'a ProcessFigures,
        memory: &'a MemoryFigures,
    }
    out.write_all(b"{")?;
    write_fields(&Start { header, process: &seen.process, memory: &seen.memory }, out)?;
    out.write_all(b",\n  \"state\": {")
}

/// Writes all that comes after the last section, but for the closing brace.
pub(crate) fn write_rest(
    verdict: Verdict,
    errors: &BTreeMap<String, String>,
    out: &mut dyn Write,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Rest<'a> {
        findings: Vec<Finding>,
        errors: &'a BTreeMap<String, String>,
        #[serde(flatten)]
        notes: Notes,
        #[serde(flatten)]
        seen: Observation,
    }
    let Verdict { findings, mut seen } = verdict;
    (seen.process, seen.memory) = Default::default();
    out.write_all(b"\n  },")?;
    write_fields(&Rest { findings, errors, notes: Notes(take(&mut seen.notes)), seen }, out)
}

pub(crate) const END: &[u8] = b"\n}\n";

#[cfg(feature = "cli")]
mod whole {
    use serde::Deserialize;
    use serde_json::value::RawValue;

    use super::*;
    use crate::analyze::findings;
    use crate::model::note::Missing;
    use crate::model::snapshot::{FORMAT, Snapshot};
    use crate::render::json_layout::begin_section;

    /// The flattened fields take their keys in this order.
    #[derive(Deserialize)]
    struct Stored {
        state: BTreeMap<String, Box<RawValue>>,
        #[serde(default)]
        errors: BTreeMap<String, String>,
        findings: Option<Vec<Finding>>,
        #[serde(flatten)]
        header: Header,
        #[serde(flatten)]
        notes: Notes,
        #[serde(flatten)]
        seen: Observation,
        #[serde(flatten)]
        added: BTreeMap<String, serde_json::Value>,
    }

    impl Snapshot {
        /// Parses a snapshot, and returns whether the file has `findings`. An error completes a sentence that starts
        /// with the file's name.
        fn read(json: &str) -> Result<(Self, bool), String> {
            let foreign = format!("is JSON, but not a snapshot of format {FORMAT}");
            let stored = serde_json::from_str(json).map_err(|error| match error.is_data() {
                true => format!("{foreign} ({error})"),
                false => format!("is cut off or damaged ({error}); copy it again"),
            })?;
            let Stored { state, errors, findings, header, notes, seen, added } = stored;
            if header.format != FORMAT {
                return Err(foreign);
            }
            let (is_judged, findings) = (findings.is_some(), findings.unwrap_or_default());
            let mut seen = Observation { notes: notes.0, ..seen };
            crate::model::crash::fill_in_shared_stacks(seen.threads.as_deref_mut().unwrap_or_default());
            Ok((Self { header, state, errors, findings, seen, added }, is_judged))
        }

        /// An error completes a sentence that starts with the file.
        pub(crate) fn parse(json: &str) -> Result<Self, String> {
            Ok(Self::read(json)?.0)
        }

        /// As [`parse`](Self::parse). If the file has no findings, they are worked out from its observation.
        pub(crate) fn parse_for_reading(json: &str) -> Result<Self, String> {
            let (mut snapshot, is_judged) = Self::read(json)?;
            if !is_judged {
                snapshot.findings = findings::of_observation(&snapshot.seen, &snapshot.seen.own_crates);
                snapshot.seen.notes.push(Missing::StoredFindings.into());
            }
            Ok(snapshot)
        }

        /// Writes the snapshot in the same layout as the service does, with its state byte for byte.
        pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
            write_start(&self.header, &self.seen, out)?;
            for (index, (name, section)) in self.state.iter().enumerate() {
                begin_section(index == 0, name, out)?;
                out.write_all(section.get().as_bytes())?;
            }
            write_rest(
                Verdict { findings: self.findings.clone(), seen: self.seen.clone() },
                &self.errors,
                out,
            )?;
            if !self.added.is_empty() {
                out.write_all(b",")?;
                write_fields(&self.added, out)?;
            }
            out.write_all(END)
        }
    }
}
