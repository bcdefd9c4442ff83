//! The snapshot's JSON document, written as a stream.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use super::Sections;
use super::spool::Disk;
use crate::agent::settings::Settings;
use crate::model::snapshot::{FORMAT, Footer, Header, MemoryFigures, ProcessFigures};
use crate::render::json_layout::{begin_section, write_fields, write_section};
use crate::store::{Draft, Store};

impl Header {
    pub(crate) fn read(settings: &Settings, trigger: &str) -> Self {
        let of = settings.subject.process();
        Self {
            format: FORMAT,
            service: settings.service.clone(),
            pid: of.id().unsigned_abs(),
            hostname: crate::sys::hostname(),
            time: crate::model::text::time(std::time::SystemTime::now()),
            trigger: trigger.to_owned(),
            crash: None,
            labels: settings.labels.clone(),
            process: ProcessFigures::read(of, settings.extras),
            memory: MemoryFigures::read(of, settings.extras),
        }
    }
}

/// A snapshot that is written up to its first section.
pub(crate) struct Document {
    pub(crate) disk: Arc<Disk>,
    header_bytes: u64,
}

impl Document {
    pub(crate) fn begin(header: &Header, store: &Arc<Store>, mut draft: Draft) -> io::Result<Self> {
        let mut start = b"{".to_vec();
        write_fields(header, &mut start)?;
        start.extend(b",\n  \"state\": {");
        draft.write_all(&start)?;
        Ok(Self { header_bytes: draft.length(), disk: Arc::new(Disk::new(Arc::clone(store), draft)) })
    }

    /// Fills in the footer's `errors`.
    pub(crate) fn finish(self, sections: &Sections, footer: Footer) -> io::Result<Draft> {
        let mut draft = self.disk.take_draft()?;
        let has_section = sections.whole().any(|(_, spool)| spool.is_in_snapshot());
        if !has_section {
            draft.truncate(self.header_bytes)?;
        }
        let errors = sections.errors().map(|(name, why)| (name.to_owned(), why.to_owned())).collect();
        write_rest(sections, &Footer { errors, ..footer }, has_section, &mut draft).map(|()| draft)
    }
}

fn write_rest(sections: &Sections, footer: &Footer, has_section: bool, draft: &mut Draft) -> io::Result<()> {
    let out = &mut BufWriter::with_capacity(64 << 10, draft);
    for (index, (name, spool)) in sections.whole().filter(|(_, spool)| !spool.is_in_snapshot()).enumerate() {
        begin_section(index == 0 && !has_section, name, out)?;
        match spool.rest()? {
            None => write_section(&spool.head, out)?,
            Some((file, length)) => {
                out.write_all(&spool.head)?;
                out.flush()?;
                out.get_mut().append(file, length)?;
            }
        }
    }
    out.write_all(b"\n  },")?;
    write_fields(footer, out)?;
    out.write_all(b"\n}\n")?;
    out.flush()
}
