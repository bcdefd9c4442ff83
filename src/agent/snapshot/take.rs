//! Taking a snapshot, or only its memory figures.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use crate::agent::logger;
use crate::agent::snapshot::{self, Document, Sections};
use crate::agent::{Core, logged};
use crate::collect;

use crate::model::error::{Context, Error, Result};
use crate::model::snapshot::{Header, MemoryFigures};
use crate::model::{Dump, text};
use crate::sys::{descriptors::on_private_thread, resident};

impl Core {
    /// Takes a snapshot on a thread of ours, and waits for it until `deadline`, if any.
    pub(crate) fn snapshot(self: &Arc<Self>, trigger: &str, deadline: Option<Instant>) -> Result<Dump> {
        let active = self.admit()?;
        if snapshot::on_provider_thread() {
            return Err(Error::Failed(
                "a state provider cannot take a snapshot, which would call it again".to_owned(),
            ));
        }
        let (owned, stacks) = (trigger.to_owned(), self.settings.stacks);
        let taken = resident::spawn_on_worker_thread(move || {
            active.0.snapshot_here(&owned, stacks).map(|(dump, _)| dump)
        })
        .join(deadline);
        taken.unwrap_or_else(|| {
            logged(trigger, "snapshot", Err(Error::Failed("it did not finish in time".to_owned())))
        })
    }

    pub(crate) fn snapshot_here(&self, trigger: &str, stacks: bool) -> Result<(Dump, Sections)> {
        logger::info(format_args!("{trigger}: taking a snapshot"));
        logged(trigger, "snapshot", self.write_snapshot(trigger, stacks))
    }

    fn write_snapshot(&self, trigger: &str, stacks: bool) -> Result<(Dump, Sections)> {
        let settings = &self.settings;
        let header = Header::read(settings, trigger);
        let (name, draft) = self.store.begin(None)?;
        let document = Document::begin(&header, &self.store, draft).context(self.store.writing())?;
        // State and stacks are both taken first; what is slow, the symbols, comes after.
        let asked = self.providers.ask(Some(Arc::clone(&document.disk)), settings.state);
        let raw = collect::threads::capture(&self.settings.subject, stacks, settings.sampling);
        let sections = asked.wait();
        let footer = self.footer(&header, raw);
        snapshot::log_findings(&footer.findings);
        footer.tasks.iter().flat_map(|tasks| tasks.headlines()).for_each(logger::info);
        let draft = document.finish(&sections, footer).context(self.store.writing())?;
        let size = text::bytes(draft.length());
        let path = draft.publish().context(self.store.writing())?.path;
        self.roll(&name);

        let errors: Vec<String> =
            sections.errors().map(|(name, error)| format!("state {name} is missing: {error}")).collect();
        errors.iter().for_each(logger::warn);
        logger::info(format_args!("wrote {}: {size}", path.display()));
        let dump = Dump {
            trigger: Some(trigger.to_owned()),
            finished: Some(SystemTime::now()),
            message: Some(errors.join("; ")).filter(|message| !message.is_empty()),
            ..Dump::named(&name, vec![path])
        };
        Ok((dump, sections))
    }

    pub(crate) fn memory(&self) -> MemoryFigures {
        on_private_thread(|| MemoryFigures::read(self.settings.subject.process(), self.settings.extras))
    }
}
