//! The keepers of memory and the rows of what is resident, as text. Nothing here is escaped.

use std::fmt::{self, Display, Formatter};

use crate::model::keepers::{FrameKind, Keepers, KeptIn, MemoryKeeper, NOTABLE_BYTES};
use crate::model::order::Order;
use crate::model::resident::{AllocatorName, Resident};
use crate::model::text::{bytes, counted};

/// A keeper with less than this part of all gets no line.
const LEAST_SHARE: u64 = 1000;

/// `App.pending (HashMap<u64, Event>)`.
impl Display for KeptIn {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.kind {
            FrameKind::Tasks if self.items == 1 => write!(f, "the task {}", self.name)?,
            FrameKind::Tasks => write!(f, "a group of {} in {}", counted(self.items, "task"), self.name)?,
            FrameKind::Thread => write!(f, "the thread {}", self.name)?,
            FrameKind::ThreadLocal => write!(f, "the thread-local {}", self.name)?,
            FrameKind::Static | FrameKind::Field | FrameKind::Remark => f.write_str(&self.name)?,
        }
        self.type_name.iter().try_for_each(|name| write!(f, " ({name})"))
    }
}

impl KeptIn {
    pub(super) fn with_items(&self) -> String {
        if self.items > 0 {
            format!("{self}, with {}", counted(self.items, "item"))
        } else {
            self.to_string()
        }
    }
}

impl MemoryKeeper {
    pub(super) fn size_in_words(&self) -> String {
        format!("{}{}", if self.error_bytes.is_some() { "about " } else { "" }, bytes(self.field.bytes))
    }

    /// ` in 44,801 items`, or nothing.
    pub(super) fn items_in_words(&self) -> String {
        let has_items = self.field.items > 0 && self.field.kind != FrameKind::Tasks;
        if has_items { format!(" in {}", counted(self.field.items, "item")) } else { String::new() }
    }

    /// `±3%`.
    pub(super) fn error_in_words(&self) -> Option<String> {
        Some(format!(
            "±{:.0}%",
            (100.0 * self.error_bytes? as f64 / self.field.bytes.max(1) as f64).ceil().max(1.0)
        ))
    }

    /// `the static shop::CACHE`.
    pub(super) fn root_in_words(&self) -> String {
        let kind = match self.root_kind {
            FrameKind::Static => "the static",
            FrameKind::ThreadLocal => "the thread-local",
            FrameKind::Tasks => "the task",
            _ => "the thread",
        };
        format!("{kind} {}", self.root)
    }

    pub(super) fn way_from_root(&self) -> String {
        let through = if self.through.is_empty() {
            String::new()
        } else {
            format!(", through {}", self.through.join(", then "))
        };
        format!("reached from {}{through}", self.root_in_words())
    }

    fn line(&self) -> String {
        let details = [
            (self.field.items > 0 && self.field.kind != FrameKind::Tasks)
                .then(|| counted(self.field.items, "item")),
            self.mostly_in.as_ref().map(|inner| format!("mostly in {}", inner.with_items())),
            (self.unused_bytes > self.field.bytes / 2)
                .then(|| format!("{} of unused capacity", bytes(self.unused_bytes))),
            self.bounded.then(|| "has a limit".to_owned()),
        ];
        let details = Vec::from_iter(details.into_iter().flatten()).join("; ");
        let (name, colon) = (&self.field, if details.is_empty() { "" } else { ": " });
        format!(
            "{:>10} {:4}  {name}{colon}{details}",
            bytes(self.field.bytes),
            self.error_in_words().unwrap_or_default()
        )
    }
}

impl Keepers {
    /// A heading, and a line for each of the largest and for the rest. `None` if nothing was reached.
    pub(crate) fn describe(&self, most: usize, resident: Option<&Resident>) -> Option<Vec<String>> {
        let shown = self
            .largest
            .iter()
            .take(most)
            .take_while(|keeper| keeper.field.bytes >= self.bytes / LEAST_SHARE);
        let rest = shown.clone().fold(self.bytes, |rest, keeper| rest.saturating_sub(keeper.field.bytes));
        let not_reached = resident.map_or(0, |rows| rows.not_reached_bytes);
        let heading = format!("who keeps the heap's {}:", bytes(self.bytes.saturating_add(not_reached)));
        let others = [(rest, "other keepers"), (not_reached, "not reached from any root")];
        let others = others.into_iter().filter(|(size, _)| *size > self.bytes / LEAST_SHARE);
        let others = others.map(|(size, what)| format!("{:>10}       {what}", bytes(size)));
        (self.bytes > 0)
            .then(|| [heading].into_iter().chain(shown.map(MemoryKeeper::line)).chain(others).collect())
    }

    /// The lines of [`describe`](Self::describe), if the heap is large enough to matter beside other things.
    pub(crate) fn describe_if_large(&self, most: usize, resident: Option<&Resident>) -> Vec<String> {
        self.describe(most, resident).filter(|_| self.bytes >= NOTABLE_BYTES).unwrap_or_default()
    }
}

impl Display for AllocatorName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Glibc => "glibc's malloc",
            Self::Jemalloc => "jemalloc",
            Self::Mimalloc => "mimalloc",
            Self::Musl => "musl's malloc",
            Self::Unknown => "the allocator",
        })
    }
}

impl Resident {
    /// Each row that has any bytes, the largest first.
    pub(crate) fn in_words(&self) -> Vec<(u64, String)> {
        let keeps_most = self.allocators.iter().max_by_key(|allocator| allocator.free_bytes);
        let not_reached = match (self.reached_bytes > 0, self.c_bytes) {
            (true, Some(_)) => "live in Rust's heap, but not reached",
            (true, None) => "in use by Rust or C, but not reached",
            (false, Some(_)) => "live in Rust's heap",
            (false, None) => "in use by Rust or C",
        };
        let rows = [
            (self.reached_bytes, "reached from a root"),
            (self.not_reached_bytes, not_reached),
            (self.c_bytes.unwrap_or(0), "in use by C code, or cached for a thread"),
            (self.overhead_bytes, "the allocator's headers, rounding and records"),
            (
                self.free_bytes,
                &format!("free, but kept by {}", keeps_most.map(|it| it.name).unwrap_or_default()),
            ),
            (self.stack_bytes, "threads' stacks"),
            (self.file_bytes, "mapped files and shared memory"),
            (self.dump_bytes, "this dump, and the watch"),
            (self.other_bytes, "other: statics, direct mappings, or an unknown allocator"),
        ];
        let mut rows = Vec::from_iter(
            rows.into_iter().filter(|(size, _)| *size > 0).map(|(size, what)| (size, what.to_owned())),
        );
        rows.order_by_key(|(size, _)| std::cmp::Reverse(*size));
        rows
    }

    /// `rss_before` is the resident size that the same report shows elsewhere. It was read before the rows.
    #[cfg(any(feature = "cli", feature = "http"))]
    pub(crate) fn describe(&self, rss_before: Option<u64>) -> Vec<String> {
        let line = |(size, what): (u64, String)| {
            format!("{:>10} {:3.0}%  {what}", bytes(size), 100.0 * size as f64 / self.rss_bytes.max(1) as f64)
        };
        let size = bytes(self.rss_bytes);
        let heading = match rss_before.map(bytes).filter(|before| *before != size) {
            Some(before) => {
                format!("what the resident {size} is (it was {before} when sigdump began to read):")
            }
            None => format!("what the resident {size} is:"),
        };
        [heading].into_iter().chain(self.in_words().into_iter().map(line)).collect()
    }
}

impl crate::model::profile::Profile {
    /// For a `retained` profile as it was taken, the lines that stand in the place of the hottest functions.
    pub(crate) fn describe_keepers(&self) -> Option<Vec<String>> {
        let seen = self.at_end.as_ref()?;
        let unread =
            || vec!["no keeper could be read, so the profile does not tell who keeps the heap".to_owned()];
        Some(seen.keepers.as_ref()?.describe(5, seen.resident.as_ref()).unwrap_or_else(unread))
    }
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use super::*;

    #[test]
    fn a_resident_size_that_differs_from_the_earlier_one_is_explained() {
        let heading =
            |before| Resident { rss_bytes: 12 << 20, ..Resident::default() }.describe(before).remove(0);
        assert!(heading(Some(10 << 20)).contains("it was 10.0 MiB when"));
        for same in [None, Some((12 << 20) - 1)] {
            assert_eq!(heading(same), "what the resident 12.0 MiB is:");
        }
    }
}
