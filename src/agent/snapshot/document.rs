//! The snapshot's JSON document, written as a stream.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use serde::Serialize;

use super::Sections;
use super::spool::Disk;
use crate::collect::figures::{Extras, Memory, Process};
use crate::render::json_layout::{item, spread};
use crate::render::threads::Threads;
use crate::store::{Draft, Store};

/// The fields before the state. Their figures are those of the moment of the request.
#[derive(Serialize)]
pub(crate) struct Header<'a> {
    format: u32,
    service: &'a str,
    pid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    hostname: Option<String>,
    time: String,
    trigger: &'a str,
    labels: &'a BTreeMap<String, String>,
    process: Process,
    memory: Memory,
}

impl<'a> Header<'a> {
    pub(crate) fn read(
        service: &'a str,
        trigger: &'a str,
        labels: &'a BTreeMap<String, String>,
        extras: Extras,
    ) -> Self {
        Self {
            format: 1,
            service,
            pid: std::process::id(),
            hostname: crate::sys::hostname(),
            time: crate::model::text::time(std::time::SystemTime::now()),
            trigger,
            labels,
            process: Process::read(extras),
            memory: Memory::read(extras),
        }
    }
}

fn field(name: &str, value: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    item(false, 1, Some(name), out)?;
    spread(&serde_json::to_vec(value)?, 1, out)
}

/// A snapshot that is written up to its first section.
pub(crate) struct Document {
    pub(crate) disk: Arc<Disk>,
    header_bytes: u64,
}

impl Document {
    pub(crate) fn begin(header: &Header<'_>, store: &Arc<Store>, mut draft: Draft) -> io::Result<Self> {
        let mut start = Vec::new();
        spread(&serde_json::to_vec(header)?, 0, &mut start)?;
        draft.write_all(start.strip_suffix(b"\n}").unwrap_or(&start))?;
        draft.write_all(b",\n  \"state\": {")?;
        Ok(Self { header_bytes: draft.length(), disk: Arc::new(Disk::new(Arc::clone(store), draft)) })
    }

    /// `threads` is the list, or why there is none.
    pub(crate) fn finish(self, sections: &Sections, threads: Result<&Threads, &str>) -> io::Result<Draft> {
        let mut draft = self.disk.take_draft()?;
        let has_section = sections.whole().any(|(_, spool)| spool.is_in_snapshot());
        if !has_section {
            draft.truncate(self.header_bytes)?;
        }
        write_rest(sections, threads, has_section, &mut draft).map(|()| draft)
    }
}

fn write_rest(
    sections: &Sections,
    threads: Result<&Threads, &str>,
    has_section: bool,
    draft: &mut Draft,
) -> io::Result<()> {
    let out = &mut BufWriter::with_capacity(64 << 10, draft);
    for (index, (name, spool)) in sections.whole().filter(|(_, spool)| !spool.is_in_snapshot()).enumerate() {
        item(index == 0 && !has_section, 2, Some(name), out)?;
        match spool.rest()? {
            None => spread(&spool.head, 2, out)?,
            Some((file, length)) => {
                out.write_all(&spool.head)?;
                out.flush()?;
                out.get_mut().append(file, length)?;
            }
        }
    }
    out.write_all(b"\n  }")?;
    field("errors", &sections.errors().collect::<BTreeMap<_, _>>(), out)?;

    let notes = threads.map_or_else(|why| vec![why.to_owned()], |threads| threads.notes.clone());
    if !notes.is_empty() {
        field("notes", &notes, out)?;
    }
    if let Ok(threads) = threads {
        out.write_all(b",\n  \"threads\": [")?;
        for (index, thread) in threads.list.iter().enumerate() {
            item(index == 0, 2, None, out)?;
            spread(&serde_json::to_vec(thread)?, 2, out)?;
        }
        out.write_all(b"\n  ]")?;
    }
    out.write_all(b"\n}\n")?;
    out.flush()
}
