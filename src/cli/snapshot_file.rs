//! Reading a stored snapshot.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::analyze::findings::{self, Facts};
use crate::model::snapshot::{FORMAT, Snapshot};

impl Snapshot {
    /// An error completes a sentence that starts with the file.
    pub(crate) fn parse(json: &str) -> Result<Self, String> {
        let foreign = format!("is JSON, but not a snapshot of format {FORMAT}");
        let snapshot: Self = serde_json::from_str(json).map_err(|error| match error.is_data() {
            true => format!("{foreign} ({error})"),
            false => format!("is cut off or damaged ({error}); copy it again"),
        })?;
        if snapshot.header.format == FORMAT { Ok(snapshot) } else { Err(foreign) }
    }

    /// As [`parse`](Self::parse). A snapshot from before there were findings gets those that it shows.
    pub(crate) fn parse_for_reading(json: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Fields {
            findings: Option<IgnoredAny>,
        }
        let mut snapshot = Self::parse(json)?;
        if let Ok(Fields { findings: None }) = serde_json::from_str(json) {
            let Self { header, footer, .. } = &mut snapshot;
            footer.findings = findings::of_moment(Facts::of(header, footer), &footer.own_crates);
            footer.notes.push(crate::model::note::Missing::StoredFindings.into());
        }
        Ok(snapshot)
    }
}
