//! What a profile holds beside its samples, in a field of pprof that other readers skip.
//!
//! It is one JSON object, cut into pieces so that it is never in memory whole. With it, a `.pb.gz` alone has
//! the findings, and `symbolize` can judge the profile again.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use prost::Message;
use serde::{Deserialize, Serialize};

use super::proto;
use crate::model::profile::Profile;
use crate::model::{Finding, NamedPollSpan, Note, Observation};

const PIECE_BYTES: usize = 16 << 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored<'a> {
    findings: Cow<'a, [Finding]>,
    /// The fields of each note. The notes' sentences are the last of the profile's comments.
    note_details: Vec<serde_json::Value>,
    polls: Cow<'a, [NamedPollSpan]>,
    at_end: Option<Cow<'a, Observation>>,
}

/// Makes each write an entry of the field.
struct Pieces<'a>(&'a mut dyn Write);

impl Write for Pieces<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        let entry = proto::Profile { observation: vec![piece.to_vec()], ..Default::default() };
        self.0.write_all(&entry.encode_to_vec()).map(|()| piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn encode(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Profile { findings, notes, polls, at_end, .. } = profile;
    if findings.is_empty() && notes.is_empty() && polls.is_empty() && at_end.is_none() {
        return Ok(());
    }
    let stored = Stored {
        findings: findings.into(),
        note_details: notes.iter().map(Note::details).collect(),
        polls: polls.into(),
        at_end: at_end.as_deref().map(Cow::Borrowed),
    };
    let mut out = BufWriter::with_capacity(PIECE_BYTES, Pieces(out));
    serde_json::to_writer(&mut out as &mut dyn Write, &stored)?;
    out.flush()
}

/// Fills in `profile`, and gives it its `comments` as notes. `None` if the field is damaged.
#[cfg(feature = "cli")]
pub(super) fn decode(pieces: &[Vec<u8>], comments: Vec<String>, profile: &mut Profile) -> Option<()> {
    let stored: Stored<'_> =
        if pieces.is_empty() { Stored::default() } else { serde_json::from_slice(&pieces.concat()).ok()? };
    let first_note = comments.len().saturating_sub(stored.note_details.len());
    let details = |at: usize| stored.note_details.get(at.checked_sub(first_note)?);
    profile.notes =
        comments.into_iter().enumerate().map(|(at, text)| Note::with_details(text, details(at))).collect();
    profile.findings = stored.findings.into_owned();
    profile.polls = stored.polls.into_owned();
    profile.at_end = stored.at_end.map(|seen| Box::new(seen.into_owned()));
    Some(())
}
