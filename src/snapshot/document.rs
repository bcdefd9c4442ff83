//! The snapshot's JSON document, written as a stream.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use super::figures::{Extras, Memory, Process};
use super::layout::{new_line, spread};
use super::{Sections, Threads};
use crate::store::Draft;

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
            time: crate::text::time(std::time::SystemTime::now()),
            trigger,
            labels,
            process: Process::read(extras),
            memory: Memory::read(extras),
        }
    }
}

/// Starts the next item of a list or object at `level`, with its name if it has one.
fn item(is_first: bool, level: usize, name: Option<&str>, out: &mut impl Write) -> io::Result<()> {
    out.write_all(if is_first { b"" } else { b"," })?;
    new_line(level, out)?;
    name.map_or(Ok(()), |name| write!(out, "{}: ", serde_json::Value::from(name)))
}

fn field(name: &str, value: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    item(false, 1, Some(name), out)?;
    spread(&serde_json::to_vec(value)?, 1, out)
}

/// `threads` is the list, or why there is none.
pub(crate) fn write(
    header: &Header<'_>,
    sections: &Sections,
    threads: Result<&Threads, &str>,
    draft: &mut Draft,
) -> io::Result<()> {
    let out = &mut BufWriter::with_capacity(64 << 10, draft);
    let mut start = Vec::new();
    spread(&serde_json::to_vec(header)?, 0, &mut start)?;
    out.write_all(start.strip_suffix(b"\n}").unwrap_or(&start))?;

    out.write_all(b",\n  \"state\": {")?;
    let whole = sections.0.iter().filter_map(|(name, section)| Some((name, section.as_ref().ok()?)));
    for (index, (name, spool)) in whole.enumerate() {
        item(index == 0, 2, Some(name), out)?;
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
