//! The snapshot's JSON document, written as a stream.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use super::Sections;
use super::spool::Disk;
use crate::agent::settings::Settings;
use crate::model::snapshot::{FORMAT, Header};
use crate::model::{Observation, Verdict, text};
use crate::render::json_layout::{begin_section, write_section};
use crate::render::snapshot_json::{END, write_rest, write_start};
use crate::store::{Draft, Store};

impl Header {
    pub(crate) fn new(settings: &Settings, trigger: &str) -> Self {
        let header = Self {
            format: FORMAT,
            service: settings.service.clone(),
            pid: settings.subject.pid().unsigned_abs(),
            hostname: crate::sys::hostname(),
            time: text::time(std::time::SystemTime::now()),
            trigger: trigger.to_owned(),
            crash: None,
            labels: settings.labels.clone(),
        };
        #[cfg(outside)]
        let header = crate::agent::core_file::amend(header, settings);
        header
    }
}

/// A snapshot that is written up to its first section.
pub(crate) struct Document {
    pub(crate) disk: Arc<Disk>,
    start_bytes: u64,
}

impl Document {
    pub(crate) fn begin(
        header: &Header,
        figures: &Observation,
        store: &Arc<Store>,
        mut draft: Draft,
    ) -> io::Result<Self> {
        let mut start = Vec::new();
        write_start(header, figures, &mut start)?;
        draft.write_all(&start)?;
        Ok(Self { start_bytes: draft.length(), disk: Arc::new(Disk::new(Arc::clone(store), draft)) })
    }

    pub(crate) fn finish(self, sections: &Sections, verdict: Verdict) -> io::Result<Draft> {
        let mut draft = self.disk.take_draft()?;
        let has_section = sections.whole().any(|(_, spool)| spool.is_in_snapshot());
        if !has_section {
            draft.truncate(self.start_bytes)?;
        }
        let mut out = BufWriter::with_capacity(64 << 10, &mut draft);
        for (index, (name, spool)) in
            sections.whole().filter(|(_, spool)| !spool.is_in_snapshot()).enumerate()
        {
            begin_section(index == 0 && !has_section, name, &mut out)?;
            match spool.rest()? {
                None => write_section(&spool.head, &mut out)?,
                Some((file, length)) => {
                    out.write_all(&spool.head)?;
                    out.flush()?;
                    out.get_mut().append(file, length)?;
                }
            }
        }
        write_rest(verdict, &errors(sections), &mut out)?;
        out.write_all(END)?;
        out.into_inner()?;
        Ok(draft)
    }

    /// A whole snapshot for when the disk takes none. `sections` were made without a disk.
    pub(super) fn in_memory(header: &Header, sections: &Sections, verdict: Verdict) -> io::Result<Vec<u8>> {
        let (mut out, mut errors) = (Vec::new(), errors(sections));
        write_start(header, &verdict.seen, &mut out)?;
        let (cut, whole): (Vec<_>, Vec<_>) = sections.whole().partition(|(_, spool)| spool.cut);
        for (index, (name, spool)) in whole.into_iter().enumerate() {
            begin_section(index == 0, name, &mut out)?;
            write_section(&spool.head, &mut out)?;
        }
        errors.extend(cut.into_iter().map(|(name, spool)| {
            let size = text::bytes(spool.head.len() as u64);
            (name.to_owned(), format!("over {size}, which takes room in the dump directory"))
        }));
        write_rest(verdict, &errors, &mut out)?;
        out.extend(END);
        Ok(out)
    }
}

fn errors(sections: &Sections) -> BTreeMap<String, String> {
    sections.errors_in_full().collect()
}
