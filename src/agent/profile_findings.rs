//! A profile with its findings: those of its samples, and those of the process at its end.
//!
//! A CPU profile of a deadlocked service is empty, so its samples alone would not say what is wrong.

use std::time::Instant;

use super::{Core, Named, Namer};
use crate::analyze::findings::{self, Facts};
use crate::collect::{self, figures::Extras};
use crate::model::snapshot::{MemoryFigures, ProcessFigures, Throttling};
use crate::model::{Capture, Mode, RawThread};
use crate::probe::exit;
use crate::sys::descriptors::on_private_thread;

/// The moment at which a profile began to sample.
#[derive(Clone, Copy)]
pub(super) struct Beginning {
    at: Instant,
    throttling: Option<Throttling>,
}

impl Beginning {
    /// `None` for a profile that is immediate, to which a look at the process would add much time.
    pub(super) fn now(core: &Core, mode: Mode) -> Option<Self> {
        (mode != Mode::Heap).then(|| Self {
            at: Instant::now(),
            throttling: on_private_thread(|| Throttling::read(core.settings.subject.process())),
        })
    }
}

impl Core {
    /// To be called on a thread of ours. Without a `beginning`, only the memory is looked at.
    pub(super) fn judged_profile(&self, mut capture: Capture, beginning: Option<Beginning>) -> Named {
        let (mode, settings) = (capture.mode, &self.settings);
        let beginning = beginning.filter(|_| !self.stopping.is_set() && !exit::is_under_way());
        let of = settings.subject.process();
        let extras = Extras { mallinfo: settings.extras.mallinfo, ..Extras::default() };
        let (mut process, memory) = (ProcessFigures::read(of, extras), MemoryFigures::read(of, extras));
        let throttling_before = beginning.and_then(|began| Some((began.throttling?, began.at.elapsed())));
        process.throttling.take_if(|_| throttling_before.is_none());
        let mut raw = Vec::new();
        if let Some((threads, table)) =
            beginning.filter(|_| settings.stacks).and_then(|_| self.raw_threads().ok())
        {
            (raw, capture.frame_table.modules) = (threads, table.modules);
        }
        let open = beginning.and_then(|_| collect::descriptors::read(of));
        let (mut named, names) =
            Namer::of(&settings.subject).profile_and(capture, raw.iter().flat_map(RawThread::frames));
        let facts = Facts {
            process: Some(&process),
            memory: Some(&memory),
            descriptors: open.as_ref(),
            threads: &self.threads_with(raw, &names).list,
            throttling_before,
            ..Facts::default()
        };
        let mut at_end = findings::of_moment(facts, &settings.own);
        findings::add_hottest(&mut at_end, mode, &named.profile, &settings.own);
        let sampled = findings::of_profile(mode, &named.profile, &settings.own);
        named.profile.findings = findings::ranked(at_end.into_iter().chain(sampled));
        named
    }
}
