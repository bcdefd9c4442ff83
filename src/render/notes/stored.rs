//! Notes in JSON. `notes` has their sentences, and `note_details` has their fields in the same order.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::model::note::{NamingNote, Note, Notes, Remark, TaskNote};
use crate::model::tasks::NoTasks;

impl Serialize for Note {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Note {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from_sentence)
    }
}

impl Note {
    /// Opens a note of a file that has no `note_details`. `symbolize` must drop those that names make
    /// untrue, so they are known here by the words that sigdump 0.1.0 wrote. These never change.
    pub(crate) fn from_sentence(text: String) -> Self {
        let build_id = text.split_once("(build id ").and_then(|(_, rest)| rest.split_once(')'));
        let build_id = build_id.map(|(id, _)| id.to_owned());
        if build_id.is_some() || text.contains("so frames are shown as module and offset") {
            NamingNote::Stored { text, build_id }.into()
        } else if text.starts_with("names were added by sigdump symbolize") {
            NamingNote::JudgedWithoutThreads.into()
        } else if text.starts_with("without symbols a wait for a lock cannot be told") {
            Remark::WaitsWithoutSymbols.into()
        } else if text.starts_with("waits on a futex that is neither") {
            Remark::WaitsOnUnknownFutex.into()
        } else if text.starts_with("tasks cannot be found in a stripped executable") {
            TaskNote::None(NoTasks::Stripped).into()
        } else {
            Self::Text(text)
        }
    }

    /// The note's fields as JSON, from which [`with_details`](Self::with_details) makes the note again.
    pub(in crate::render) fn details(&self) -> Value {
        Self::serialize(self, serde_json::value::Serializer).unwrap_or_default()
    }

    /// The note that `details` stands for. One from a later version is left as its sentence.
    pub(in crate::render) fn with_details(sentence: String, details: Option<&Value>) -> Self {
        match details {
            Some(details) => Self::deserialize(details).unwrap_or(Self::Text(sentence)),
            None => Self::from_sentence(sentence),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    note_details: Vec<Value>,
}

impl Serialize for Notes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (notes, note_details) = self.iter().map(|note| (note.to_string(), note.details())).unzip();
        Stored { notes, note_details }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Notes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Stored { notes, mut note_details } = Stored::deserialize(deserializer)?;
        // Someone has edited one of the lists.
        if notes.len() != note_details.len() {
            note_details.clear();
        }
        let note = |(at, sentence)| Note::with_details(sentence, note_details.get(at));
        Ok(Self(notes.into_iter().enumerate().map(note).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::note::FileProblem;

    #[test]
    fn notes_come_back_typed_and_unknown_ones_as_their_sentences() {
        let (path, build_id) = ("/srv/shop".to_owned(), "ab12".to_owned());
        let stripped = Note::from(NamingNote::File { path, build_id, problem: FileProblem::Stripped });
        let notes = Notes(vec![stripped.clone(), Remark::NoTask.into()]);
        let mut stored = serde_json::to_value(&notes).unwrap();
        assert_eq!(stored["notes"][1], "no task was seen");
        assert_eq!(Notes::deserialize(&stored).unwrap(), notes);

        stored["note_details"][1] = serde_json::json!({ "remark": "of_a_later_version" });
        let text = Note::Text("no task was seen".to_owned());
        assert_eq!(Notes::deserialize(&stored).unwrap().0, [stripped.clone(), text]);

        stored.as_object_mut().unwrap().remove("note_details");
        let old = NamingNote::Stored { text: stripped.to_string(), build_id: Some("ab12".to_owned()) };
        assert_eq!(Notes::deserialize(&stored).unwrap()[0], old.into());
    }
}
