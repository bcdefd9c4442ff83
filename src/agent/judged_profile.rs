//! A profile with its findings. Some come from its samples, and some from a look at the process when it ends.
//!
//! A CPU profile of a deadlocked service is empty, so its samples alone would not say what is wrong.

use super::observer::Beginning;
use super::{Core, Named, Namer};
use crate::analyze::findings;
use crate::collect;
use crate::model::{Capture, RawThread};
use crate::probe::exit;

/// To be called on a private thread. Without a `beginning`, only the memory is looked at.
pub(super) fn judged_profile(core: &Core, mut capture: Capture, beginning: Option<Beginning>) -> Named {
    let (mode, settings, observer) = (capture.mode, &core.settings, core.observer());
    let beginning = beginning.filter(|_| !core.stopping.is_set() && !exit::is_under_way());

    let mut seen = observer.plain_figures();
    seen.throttling_before = beginning.and_then(Beginning::throttling);
    seen.cores_used = beginning.and_then(|it| it.cores_used(settings.subject.process()?));
    if seen.throttling_before.is_none() {
        seen.process.throttling = None;
    }
    let threads = beginning.filter(|_| settings.stacks).and_then(|_| observer.raw_threads(true).ok());
    let (raw, table) = threads.unzip();
    table.into_iter().for_each(|table| capture.frame_table.modules = table.modules);
    seen.descriptors = beginning.and_then(|_| collect::descriptors::read(settings.subject.process()?));
    seen.tasks = capture.tasks.take();
    if let Some(report) = capture.memory.take() {
        (seen.keepers, seen.resident) = (report.keepers, report.resident);
    }

    let frames = raw.iter().flatten().flat_map(RawThread::frames);
    let (mut named, names) = Namer::of(&settings.subject).profile_and(capture, frames);
    raw.into_iter().for_each(|raw| observer.add_threads(&mut seen, raw, &names));
    named.profile.at_end = Some(Box::new(seen));
    named.profile.findings = findings::of_profile(mode, &named.profile, &settings.own);
    named
}
