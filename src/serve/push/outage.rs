//! What the log hears of failures: a line when an outage begins, and one when it is over.

use std::time::{Duration, Instant};

use crate::agent::logger;
use crate::model::text;

/// The longest that pushes must work before an outage counts as over.
const LONGEST_RECOVERY: Duration = Duration::from_secs(600);

/// Each kind is logged once in an outage, since each asks something else of the reader.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Problem {
    /// The problem may pass, so the request is tried again.
    Unavailable,
    /// The server answered with this status, and would do so again.
    Refused(u16),
    /// RequestEncoder were dropped unsent.
    Backlog,
}

pub(super) struct Outages {
    server: String,
    interval: Duration,
    delivered: u64,
    pub(super) dropped: u64,
    current: Option<Outage>,
    /// When the last outage was over, and its `recovery`.
    previous: Option<(Instant, Duration)>,
}

struct Outage {
    began: Instant,
    last_failure: Instant,
    /// The first success since the last failure.
    working_since: Option<Instant>,
    /// How long nothing may fail for it to be over. It grows while a server comes and goes, and
    /// is over an interval, so that one mode that is always refused is one outage.
    recovery: Duration,
    logged: Vec<Problem>,
    dropped_before: u64,
}

impl Outages {
    pub(super) fn new(server: String, interval: Duration) -> Self {
        Self { server, interval, delivered: 0, dropped: 0, current: None, previous: None }
    }

    pub(super) fn failed(&mut self, now: Instant, problem: Problem, why: &str, dropped: u64) {
        let outage = self.current.get_or_insert_with(|| {
            let recent = self.previous.filter(|(ended, _)| now - *ended < LONGEST_RECOVERY);
            let recovery =
                recent.map_or(Duration::ZERO, |(_, recovery)| (recovery * 4).min(LONGEST_RECOVERY));
            Outage {
                began: now,
                last_failure: now,
                working_since: None,
                recovery: recovery.max(self.interval * 3 / 2),
                logged: Vec::new(),
                dropped_before: self.dropped,
            }
        });
        (outage.last_failure, outage.working_since) = (now, None);
        self.dropped += dropped;
        if !outage.logged.contains(&problem) {
            outage.logged.push(problem);
            let server = &self.server;
            logger::warn(match problem {
                Problem::Unavailable => {
                    format!("pyroscope: cannot push to {server}: {why}; profiles are queued and tried again")
                }
                Problem::Refused(_) => {
                    format!("pyroscope: {server} refused a profile: {why}; such profiles are dropped")
                }
                Problem::Backlog => format!("pyroscope: dropping the oldest profiles for {server}: {why}"),
            });
        }
    }

    pub(super) fn delivered(&mut self, now: Instant, caught_up: bool) {
        self.delivered += 1;
        let Some(outage) = &mut self.current else { return };
        let working_since = *outage.working_since.get_or_insert(now);
        if caught_up && now - outage.last_failure >= outage.recovery {
            logger::info(format_args!(
                "pyroscope: pushing to {} works again after {}; {} dropped",
                self.server,
                text::duration(working_since - outage.began),
                text::counted(self.dropped - outage.dropped_before, "profile")
            ));
            (self.previous, self.current) = (Some((now, outage.recovery)), None);
        }
    }

    /// Logs the totals, with `unsent` more as dropped.
    pub(super) fn finish(&mut self, unsent: u64) {
        self.dropped += unsent;
        let (pushed, dropped) = (text::counted(self.delivered, "profile"), text::count(self.dropped));
        let line = format!("pyroscope: stopped; {pushed} pushed, {dropped} dropped");
        if self.dropped == 0 { logger::info(line) } else { logger::warn(line) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_comes_and_goes_is_soon_one_outage() {
        let (start, interval) = (Instant::now(), Duration::from_secs(10));
        let mut outages = Outages::new("server".to_owned(), interval);
        let mut begun = 0;
        // For a day, one push in six fails. Then all is well for a quarter of an hour.
        for window in 0..8640 + 90 {
            let now = start + interval * window;
            if window % 6 == 0 && window < 8640 {
                begun += u32::from(outages.current.is_none());
                outages.failed(now, Problem::Refused(400), "400", 1);
            } else {
                outages.delivered(now, true);
            }
        }
        assert_eq!((begun, outages.dropped, outages.current.is_none()), (2, 1440, true));
    }
}
