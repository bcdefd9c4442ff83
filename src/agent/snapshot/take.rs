//! Taking a snapshot.

use std::sync::Arc;
#[cfg(native)]
use std::time::Duration;
use std::time::{Instant, SystemTime};

use crate::agent::snapshot::{self, Document, Sections};
use crate::agent::{Core, Delivery, log_findings, logged, logger};
use crate::analyze::findings;
use crate::model::error::{Context, Error, Result};
use crate::model::progress::SecondLook;
use crate::model::snapshot::Header;
use crate::model::trigger::{is_panic, public_part};
use crate::model::{Dump, Observation, Verdict, text};
use crate::store::Name;
use crate::sys::resident;

const LOGGED_KEEPERS: usize = 3;

#[derive(Clone, Copy)]
pub(crate) struct Snapshots<'a>(pub(in crate::agent) &'a Arc<Core>);

impl Snapshots<'_> {
    /// Waits for the snapshot until `deadline`, if there is one.
    pub(crate) fn take_on_worker_thread(self, trigger: &str, deadline: Option<Instant>) -> Result<Dump> {
        let active = self.0.admit()?;
        if snapshot::on_provider_thread() {
            return Err(Error::Failed(
                "a state provider cannot take a snapshot, which would call it again".to_owned(),
            ));
        }
        let (owned, stacks) = (trigger.to_owned(), self.0.settings.stacks);
        let take = move || active.0.snapshots().take_here(&owned, stacks).map(|(dump, _)| dump);
        resident::spawn_on_worker_thread(take).join(deadline).unwrap_or_else(|| {
            logged(
                public_part(trigger),
                "snapshot",
                Err(Error::Failed("it did not finish in time".to_owned())),
            )
        })
    }

    /// A snapshot for the command. If it wants a copy and the directory takes none, that is made in memory.
    pub(crate) fn deliver(self, trigger: &str, extensions: &[String]) -> Result<Delivery> {
        match self.take_on_worker_thread(trigger, None) {
            Err(why @ Error::Io { .. }) if !extensions.is_empty() => {
                let _active = self.0.admit()?;
                let copy =
                    resident::on_worker_thread(resident::LARGE_WORK_TIMEOUT, || self.in_memory(trigger))?;
                let dump = Dump {
                    trigger: Some(trigger.to_owned()),
                    ..Dump::named(&self.0.store.unused_name(None), Vec::new())
                };
                Ok(Delivery::of_unstored(dump, &why, vec![copy]))
            }
            taken => Delivery::of_stored(taken?, extensions),
        }
    }

    /// To be called on a private thread.
    pub(in crate::agent) fn take_here(self, trigger: &str, stacks: bool) -> Result<(Dump, Sections)> {
        logger::info(format_args!("{}: taking a snapshot", public_part(trigger)));
        logged(public_part(trigger), "snapshot", self.write(trigger, stacks))
    }

    /// A snapshot of a look that has been taken already, and whose findings have been logged.
    #[cfg(native)]
    pub(in crate::agent) fn store_on_worker_thread(
        self,
        trigger: &str,
        mut seen: Observation,
    ) -> Result<Dump> {
        let _active = self.0.admit()?;
        let store = move || {
            let answered = self.begin(trigger, &seen).map(|(name, document)| {
                let asked = self.0.providers.ask(Some(Arc::clone(&document.disk)), self.0.settings.state);
                self.0.observer().add_keepers(&mut seen, None);
                (name, asked.wait(), document)
            });
            self.finish(trigger, answered?, findings::judge(seen))
        };
        logged(trigger, "snapshot", resident::on_worker_thread(Duration::ZERO, store)).map(|(dump, _)| dump)
    }

    fn begin(self, trigger: &str, figures: &Observation) -> Result<(Name, Document)> {
        let (header, store) = (Header::new(&self.0.settings, trigger), &self.0.store);
        let (name, draft) = store.begin(None)?;
        Ok((name, Document::begin(&header, figures, store, draft).context(store.writing())?))
    }

    fn write(self, trigger: &str, stacks: bool) -> Result<(Dump, Sections)> {
        let (core, observer) = (self.0, self.0.observer());
        let figures = observer.figures();
        let begun = self.begin(trigger, &figures);

        // State and stacks are both taken first; what is slow, the symbols, comes after.
        let ask =
            |document: &Document| core.providers.ask(Some(Arc::clone(&document.disk)), core.settings.state);
        let asked = begun.map(|(name, document)| (name, ask(&document), document));
        let threads = observer.raw_threads(stacks);
        let answered = asked.map(|(name, asked, document)| (name, asked.wait(), document));
        // A thread that panics waits for its snapshot.
        let verdict = findings::judge(match is_panic(trigger) {
            true => observer.complete(figures, threads, SecondLook::Later),
            false => observer.complete_with_keepers(figures, threads),
        });
        // This is logged even when no file can be written, because the log is then all that the operator gets.
        log_findings(&verdict.findings);
        verdict.seen.tasks.iter().flat_map(|tasks| tasks.headlines()).for_each(logger::info);
        let Observation { keepers, resident, notes, silent_peers, .. } = &verdict.seen;
        if silent_peers.iter().any(|silence| silence.is_due) {
            logger::block(&verdict.seen.describe_silent_peers());
        }
        // Without findings, the log would else read as if all were well.
        notes
            .iter()
            .filter(|_| verdict.findings.is_empty())
            .filter(|note| !note.is_said_by(notes))
            .for_each(logger::info);
        let keepers =
            keepers.iter().map(|keepers| keepers.describe_if_large(LOGGED_KEEPERS, resident.as_ref()));
        keepers.filter(|lines| !lines.is_empty()).for_each(|lines| logger::block(&lines));

        self.finish(trigger, answered?, verdict)
    }

    fn finish(
        self,
        trigger: &str,
        answered: (Name, Sections, Document),
        verdict: Verdict,
    ) -> Result<(Dump, Sections)> {
        let (core, (name, sections, document), findings) = (self.0, answered, verdict.findings.clone());
        let draft = document.finish(&sections, verdict).context(core.store.writing())?;
        let size = text::bytes(draft.length());
        let path = draft.publish().context(core.store.writing())?.path;
        core.roll(&name);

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
        core.tell_of(&dump, &findings);
        Ok((dump, sections))
    }

    fn in_memory(self, trigger: &str) -> Result<Vec<u8>> {
        let (settings, observer) = (&self.0.settings, self.0.observer());
        let (header, figures) = (Header::new(settings, trigger), observer.figures());
        let asked = self.0.providers.ask(None, settings.state);
        let threads = observer.raw_threads(settings.stacks);
        let sections = asked.wait();
        Document::in_memory(
            &header,
            &sections,
            findings::judge(observer.complete_with_keepers(figures, threads)),
        )
        .context("make the snapshot")
    }
}
