//! The thread for what happens by the clock. It exists only if a setting asks for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Stop, rules};
use crate::agent::settings::Metric;
use crate::agent::{Core, logger, trend};
use crate::model::error::{Context, Result};
use crate::model::text;
use crate::sys::thread;

struct PeriodicJob {
    every: Duration,
    due: Instant,
    work: Work,
}

type Work = Box<dyn FnMut(&Arc<Core>) + Send>;

pub(crate) fn start(core: &Arc<Core>) -> Result<Option<Stop>> {
    let (settings, mut jobs, began) = (&core.settings, Vec::new(), Instant::now());
    // All jobs count from the same moment, so jobs that fall due together share a wake-up.
    let mut add = |every: Duration, work| jobs.push(PeriodicJob { every, due: began + every, work });
    let of_figures = settings.rules.iter().filter(|rule| rule.metric != Metric::Stalled);
    let mut rules: Vec<_> =
        of_figures.map(|rule| rules::WatchedRule::new(rule, settings)).collect::<Result<_>>()?;
    for rule in &settings.rules {
        logger::info(format_args!("watching: {}", rules::with_actions(rule, settings)));
    }
    if !rules.is_empty() {
        add(
            rules::INTERVAL,
            Box::new(move |core| {
                rules.iter_mut().enumerate().for_each(|(number, rule)| rule.check(number, core))
            }),
        );
    }
    if settings.watch {
        add(trend::STEP, Box::new(trend::add_reading));
    }
    if let Some(every) = settings.memory_log_interval {
        add(every, Box::new(|core| logger::info(core.observer().memory())));
    }
    if let Some(window) = settings.recent {
        match core.recent_past().keep(window) {
            Ok(every) => {
                logger::info(format_args!(
                    "keeping the last {} of CPU profile in memory",
                    text::duration(window)
                ));
                add(every, Box::new(|core| core.recent_past().turn()));
            }
            Err(error) => logger::warn(format_args!("the recent past is not kept: {error}")),
        }
    }
    if jobs.is_empty() {
        return Ok(None);
    }
    let core = Arc::clone(core);
    let worker = thread::spawn("watch", move || {
        while jobs.iter().map(|job| job.due).min().is_some_and(|due| !core.stopping.wait(due)) {
            let now = Instant::now();
            for job in jobs.iter_mut().filter(|job| job.due <= now) {
                (job.work)(&core);
                // After a pause, what was missed is not made up for.
                job.due = Some(job.due + job.every).filter(|due| *due > now).unwrap_or(now + job.every);
            }
        }
    });
    let worker = worker.context("start a thread")?;
    Ok(Some(Box::new(move |deadline| _ = worker.join(Some(deadline)))))
}
