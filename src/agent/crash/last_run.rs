//! Telling at the start that the last run crashed, and completing what it could not.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::names::name_file;
use crate::agent::{Core, logger};
use crate::model::{Dump, text};
use crate::store::{Name, crashes};
use crate::sys::{descriptors::on_private_thread, resident};

/// The start waits this long for names, since in a crash loop the process has little time.
const TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn tell(core: &Arc<Core>) {
    let news = on_private_thread(|| core.store.untold_crashes());
    let Some(active) = core.admit().ok().filter(|_| !news.is_empty()) else { return };
    resident::spawn_on_worker_thread(move || tell_of(&active.0, &news)).join(Some(Instant::now() + TIMEOUT));
}

/// `news` has the newest first.
fn tell_of(core: &Core, news: &[Name]) {
    // A process that got no further than the raw report has not rolled the history.
    news.first().inspect(|newest| core.roll(newest));
    for (index, name) in news.iter().enumerate() {
        let path = core.store.policy.directory.join(name.file("json"));
        name_file(&path);
        if index == 0 {
            let summary = crashes::summary(&path).unwrap_or_else(|| "its report cannot be read".to_owned());
            let (pid, time) = (name.pid, text::time(name.time));
            let who =
                if crashes::is_of_a_child(&path) { "a forked child of the last run" } else { "the last run" };
            logger::warn(format_args!(
                "{who} (pid {pid}) crashed at {time}: {summary}; run: sigdump show {}",
                path.display()
            ));
        }
        core.store.mark_as_told(name);
    }
    let is_news = |dump: &&Dump| {
        news.iter().any(|name| (name.kind, name.time, name.pid) == (dump.kind, dump.started, dump.pid))
    };
    core.store
        .history()
        .unwrap_or_default()
        .iter()
        .rev()
        .filter(is_news)
        .for_each(|dump| core.tell_of(dump, &[]));
}
