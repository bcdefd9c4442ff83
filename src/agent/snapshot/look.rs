//! What a snapshot holds besides the state: threads, descriptors and findings.

use crate::agent::{Core, Namer, logger};
use crate::analyze::findings::{self, Facts};
use crate::analyze::{self, holders};
use crate::collect;
use crate::model::error::Result;
use crate::model::snapshot::{Footer, Header, Thread, Threads};
use crate::model::{Finding, FrameTable, Names, RawThread};
use crate::sys::descriptors::on_private_thread;

/// Threads as they are captured, and what their frames stand for.
pub(crate) type RawThreads = (Vec<RawThread>, FrameTable);

impl Core {
    /// A snapshot without a file or state. It has stacks, whatever the setting says.
    pub(crate) fn look(&self, trigger: &str) -> (Header, Footer) {
        let settings = &self.settings;
        on_private_thread(|| {
            let header = Header::read(settings, trigger);
            let footer = self.footer(&header, self.raw_threads());
            (header, footer)
        })
    }

    /// All of a footer but its `errors`. To be called on a thread of ours.
    pub(crate) fn footer(&self, header: &Header, raw: Result<RawThreads>) -> Footer {
        let own = &self.settings.own;
        let mut footer = Footer {
            own_crates: own.clone(),
            descriptors: collect::descriptors::read(self.settings.subject.process()),
            ..Footer::default()
        };
        match raw.map(|raw| self.name_threads(raw)) {
            Ok(Threads { list, notes, modules, .. }) => {
                (footer.threads, footer.notes, footer.modules) = (Some(list), notes, modules)
            }
            Err(error) => {
                footer.notes.push(crate::model::note::Missing::Threads { cause: error.to_string() }.into())
            }
        }
        self.add_tasks(&mut footer);
        let stuck = footer
            .tasks
            .as_ref()
            .map(|tasks| collect::locks::find_stuck(&self.settings.subject, findings::async_locks(tasks)));
        footer.findings =
            findings::of_moment(Facts { stuck: stuck.as_ref(), ..Facts::of(header, &footer) }, own);
        footer
    }

    /// Every thread with its stack, whatever the setting for snapshots says.
    pub(crate) fn threads(&self) -> Result<Threads> {
        let threads = self.name_threads(self.raw_threads()?);
        let facts = Facts { threads: &threads.list, ..Facts::default() };
        Ok(Threads { findings: findings::of_moment(facts, &self.settings.own), ..threads })
    }

    /// Every thread with its stack, as yet without names.
    pub(crate) fn raw_threads(&self) -> Result<RawThreads> {
        on_private_thread(|| collect::threads::capture(&self.settings.subject, true, self.settings.sampling))
    }

    fn name_threads(&self, (raw, table): RawThreads) -> Threads {
        let names = Namer::of(&self.settings.subject).names(&table, raw.iter().flat_map(RawThread::frames));
        self.threads_with(raw, &names)
    }

    /// The threads with these names, and with the holders of their locks.
    pub(in crate::agent) fn threads_with(&self, raw: Vec<RawThread>, names: &Names) -> Threads {
        let mut threads = analyze::threads::name(raw, names);
        self.mark_holders(&mut threads.list, names);
        threads
    }

    #[inline(never)]
    fn mark_holders(&self, threads: &mut [Thread], names: &Names) {
        let locks = holders::waited_for(threads);
        // Once names are added, any wait that is not understood now may turn out to be for a lock.
        let unknown = threads.iter().filter_map(|thread| thread.evidence.futex);
        let mut words = locks.clone();
        words.extend(unknown.map(|(word, parked_on)| parked_on.unwrap_or(word)));
        if !words.is_empty() {
            let sought = holders::sought_in_code(threads, words, names, &self.settings.own);
            on_private_thread(|| collect::locks::find_in_code(&self.settings.subject, threads, &sought));
            holders::mark(threads, &locks, &self.settings.own);
        }
    }
}

/// A record for each, to come before all else that a dump logs.
#[inline(never)]
pub(in crate::agent) fn log_findings(findings: &[Finding]) {
    findings.iter().for_each(|finding| logger::warning_block(&finding.lines()));
}
