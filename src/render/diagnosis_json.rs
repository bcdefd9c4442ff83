//! A diagnosis as JSON, and what JSON says of a profile.

use serde_json::{Value, json};

use crate::analyze::diagnosis::{Diagnosis, Grown, Growth};
use crate::analyze::own::hot::OwnShare;
use crate::model::profile::Profile;
use crate::model::snapshot::Header;
use crate::model::{OwnCode, text};

impl Profile {
    pub(crate) fn totals_as_json(&self) -> Value {
        let (kind, seconds) =
            (self.shown_type(), Some(self.duration.as_secs_f64()).filter(|seconds| *seconds > 0.0));
        json!({
            "value": kind.name, "unit": kind.unit, "total": self.total(), "duration_seconds": seconds,
            "notes": self.notes_for_readers(),
        })
    }

    /// The profile's totals, and the user's own functions.
    pub(crate) fn own_functions_as_json(&self, own: &OwnCode) -> Value {
        let (mut document, top) = (self.totals_as_json(), self.own_top(own, self.lead(own), false));
        let row = |row: &OwnShare<'_>| json!({ "name": row.key.0, "place": row.label, "self": row.own, "total": row.total });
        document["functions"] = top.rows.iter().map(row).collect();
        document["outside"] = top.rest().map_or(0, |(value, _)| value).into();
        document
    }
}

impl Diagnosis {
    /// The fields that a snapshot does not have.
    pub(super) fn watched_as_json(&self, own: &OwnCode) -> Value {
        let table = |profile: &Option<Profile>| profile.as_ref().map(|it| it.own_functions_as_json(own));
        json!({
            "duration_seconds": self.span.as_secs_f64(), "growth": self.growth, "cores": self.cores,
            "ready_threads": self.ready_threads, "cpu": table(&self.cpu), "waits": table(&self.waits),
            "awaits": table(&self.awaits), "heap": table(&self.heap), "task_waits": self.task_waits,
            "held_in_core": crate::analyze::findings::chains_of_core(&self.latest, own).iter().map(|chain| {
                let words = chain.in_words();
                json!({ "summary": words.summary, "places": words.places })
            }).collect::<Value>(),
        })
    }

    pub(crate) fn to_json(&self, header: &Header, own: &OwnCode) -> Value {
        let (mut document, seen) = (self.watched_as_json(own), &self.latest);
        let more = json!({
            "service": header.service, "pid": header.pid, "crash": header.crash, "findings": self.findings,
            "silent_peers": seen.silent_peers, "panics": seen.panics, "memory": seen.memory, "keepers": seen.keepers,
            "resident": seen.resident, "descriptors": seen.descriptors, "notes": self.notes,
        });
        more.as_object().into_iter().flatten().for_each(|(name, value)| document[name] = value.clone());
        document
    }
}

impl Growth {
    /// The growth's name for scripts, and its sentence.
    pub(super) fn in_words(&self) -> (&'static str, String) {
        let (gain, span) = (text::bytes(self.gain), format!("{:.0}s", self.span.as_secs_f64()));
        let counts = format!("grew by {} in {span}, to {}", text::count(self.gain), text::count(self.now));
        match &self.of {
            Grown::Tasks { place } => ("tasks", format!("tasks in {place} {counts}")),
            Grown::Descriptors(most) => {
                let most = most.as_ref().map(|group| format!("; there are now {group}")).unwrap_or_default();
                ("descriptors", format!("open descriptors {counts}{most}"))
            }
            Grown::Threads => ("threads", format!("threads {counts}")),
            Grown::Kept(keeper) => {
                let limit = if keeper.bounded { "; it has a limit" } else { "" };
                let (size, items) = (keeper.size_in_words(), keeper.items_in_words());
                (
                    "keeper",
                    format!("{} gained {gain} in {span}, and keeps {size}{items}{limit}", keeper.field),
                )
            }
            Grown::Heap { function } => {
                let now = text::bytes(self.now);
                (
                    "heap",
                    format!(
                        "the memory allocated by {function} grew by about {gain} in {span}, to about {now}"
                    ),
                )
            }
            Grown::OutsideHeap => (
                "memory-outside-heap",
                format!(
                    "memory outside Rust's heap grew by {gain} in {span}; that may be C code's malloc, or a mapping"
                ),
            ),
            Grown::Memory => ("memory", format!("memory grew by {gain} in {span}")),
        }
    }
}

impl serde::Serialize for Growth {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (kind, summary) = self.in_words();
        serde_json::json!({ "kind": kind, "amount": self.gain, "summary": summary }).serialize(serializer)
    }
}
