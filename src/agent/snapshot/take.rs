//! Taking a snapshot, or only its threads or memory figures.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use crate::agent::Namer;
use crate::agent::logger;
use crate::agent::snapshot::{self, Document, Sections};
use crate::agent::{Core, logged};
use crate::analyze;
use crate::analyze::findings::{self, Facts};
use crate::collect;

use crate::model::error::{Context, Error, Result};
use crate::model::snapshot::{Footer, Header, MemoryFigures, Threads};
use crate::model::{Dump, text};
use crate::model::{FrameTable, RawThread};
use crate::sys::{descriptors, resident};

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
        let taken = resident::submit(move || active.0.snapshot_here(&owned, stacks).map(|(dump, _)| dump))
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
        let header = Header::read(&settings.service, trigger, &settings.labels, settings.extras);
        let (name, draft) = self.store.begin(None)?;
        let document = Document::begin(&header, &self.store, draft).context(self.store.writing())?;
        // State and stacks are both taken first; what is slow, the symbols, comes after.
        let asked = self.providers.ask(Some(Arc::clone(&document.disk)), settings.state);
        let raw = collect::threads::capture(stacks, settings.sampling);
        let sections = asked.wait();
        let mut footer = Footer { own_crates: settings.own.clone(), ..Footer::default() };
        match raw.map(name_threads) {
            Ok(Threads { list, notes, .. }) => (footer.threads, footer.notes) = (Some(list), notes),
            Err(error) => footer.notes.push(error.to_string()),
        }
        self.add_tasks(&mut footer);
        footer.findings = findings::of_moment(Facts {
            process: Some(&header.process),
            memory: Some(&header.memory),
            descriptors: footer.descriptors.as_ref(),
            threads: footer.threads.as_deref().unwrap_or_default(),
            tasks: footer.tasks.as_ref(),
        });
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

    /// Every thread with its stack, whatever the setting for snapshots says.
    pub(crate) fn threads(&self) -> Result<Threads> {
        self.raw_threads().map(name_threads)
    }

    /// Every thread with its stack, as yet without names.
    pub(crate) fn raw_threads(&self) -> Result<(Vec<RawThread>, FrameTable)> {
        descriptors::run(|| collect::threads::capture(true, self.settings.sampling))
    }

    pub(crate) fn memory(&self) -> MemoryFigures {
        descriptors::run(|| MemoryFigures::read(self.settings.extras))
    }
}

fn name_threads((raw, table): (Vec<RawThread>, FrameTable)) -> Threads {
    let names = Namer::default().names(&table, raw.iter().flat_map(RawThread::frames));
    analyze::threads::name(raw, &names)
}
