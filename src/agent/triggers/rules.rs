//! Checking threshold rules.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::limiter::Limiter;
use crate::agent::settings::{self, Action, Metric, Rule, Settings, Threshold};
use crate::agent::{Core, DumpRequest};
use crate::collect;
use crate::model::error::Result;
use crate::model::{Mode, text};
use crate::sys::process::Process;
use crate::sys::{cgroup, process};

/// A leak of 400 MiB a second gains 100 MiB between two checks.
pub(super) const INTERVAL: Duration = Duration::from_millis(250);
/// CPU use is judged over this long, which evens out a cgroup's throttling.
const CPU_SPAN: Duration = Duration::from_millis(950);
/// Limits can be changed while the service runs, but are costly to read.
const LIMIT_AGE: Duration = Duration::from_secs(30);

/// One rule, and what it has seen.
pub(super) struct WatchedRule {
    rule: Rule,
    /// What a share is a share of, in bytes, descriptors or cores, and when that was read.
    whole: (f64, Instant),
    /// The CPU clock at some time, and the cores used before that time.
    cpu: (Duration, Instant, f64),
    above_since: Option<Instant>,
    limiter: Limiter,
}

fn whole(metric: Metric) -> Option<f64> {
    match metric {
        Metric::Rss => cgroup::memory(Process::THIS)?.limit_bytes.map(|limit| limit as f64),
        Metric::Fds => Process::THIS.descriptor_limit().map(|limit| limit as f64),
        _ => Some(cgroup::cpu_quota().unwrap_or(f64::INFINITY).min(process::cores() as f64)),
    }
}

/// The resident memory without mapped files, which the kernel drops before it kills anything.
fn unreclaimable_rss() -> Option<u64> {
    let sizes = process::sizes(&Process::THIS.file("status"));
    let private = sizes.get("RssAnon").map(|anonymous| anonymous + sizes.get("RssShmem").unwrap_or(&0));
    private.or_else(|| Process::THIS.rss())
}

/// The rule with the actions that it is to have.
pub(super) fn with_actions(rule: &Rule, settings: &Settings) -> Rule {
    let actions =
        if rule.actions.is_empty() { usual_actions(rule.metric, settings) } else { rule.actions.clone() };
    Rule { actions, ..rule.clone() }
}

fn usual_actions(metric: Metric, settings: &Settings) -> Vec<Action> {
    let profile = |mode: Mode| Action::Profile { mode: Some(mode), duration: None };
    match metric {
        // The heap profile is small and quick, so it comes first, while there is time.
        Metric::Rss if collect::check(Mode::Heap).is_ok() => vec![profile(Mode::Heap), Action::Snapshot],
        Metric::Cpu if settings.recent.is_some() => vec![Action::Recent],
        Metric::Cpu => vec![profile(Mode::Cpu)],
        Metric::Rss | Metric::Threads | Metric::Fds | Metric::Stalled => vec![Action::Snapshot],
    }
}

impl WatchedRule {
    pub(super) fn new(rule: &Rule, settings: &Settings) -> Result<Self> {
        let refuse = |cause: &str| settings::refuse("DUMP_WHEN", &rule.condition, cause);
        let whole = match rule.threshold {
            Threshold::Amount(_) => 1.0,
            Threshold::Share(_) => whole(rule.metric).ok_or_else(|| {
                refuse(match rule.metric {
                    Metric::Fds => "this process has no limit on descriptors to take a share of; give a count",
                    _ => "this process's cgroup has no memory limit to take a share of; give a size, as in \"rss > 2GiB\"",
                })
            })?,
        };
        let now = Instant::now();
        let mut watched = Self {
            rule: with_actions(rule, settings),
            whole: (whole, now),
            cpu: (process::cpu_time().unwrap_or_default(), now, 0.0),
            above_since: None,
            limiter: Limiter::new(rule.cooldown, rule.per_hour),
        };
        watched
            .measure(now)
            .ok_or_else(|| refuse("that cannot be measured without /proc; a rule like \"cpu > 90%\" can"))?;
        Ok(watched)
    }

    fn measure(&mut self, now: Instant) -> Option<f64> {
        let count = match self.rule.metric {
            Metric::Rss => unreclaimable_rss(),
            Metric::Stalled => None,
            Metric::Threads => Process::THIS.thread_count(),
            Metric::Fds => Process::THIS.open_fds(),
            Metric::Cpu => {
                let (clock, at, _) = self.cpu;
                if now - at >= CPU_SPAN {
                    let read = process::cpu_time()?;
                    self.cpu = (read, now, read.saturating_sub(clock).div_duration_f64(now - at));
                }
                return Some(self.cpu.2);
            }
        };
        count.map(|count| count as f64)
    }

    pub(super) fn check(&mut self, number: usize, core: &Arc<Core>) {
        let now = Instant::now();
        let threshold = match self.rule.threshold {
            Threshold::Amount(amount) => amount as f64,
            Threshold::Share(share) => {
                if now - self.whole.1 > LIMIT_AGE {
                    self.whole = (whole(self.rule.metric).unwrap_or(self.whole.0), now);
                }
                share * self.whole.0
            }
        };
        // A reading that fails, for want of a descriptor say, changes nothing.
        let Some(value) = self.measure(now) else { return };
        self.above_since = (value > threshold).then(|| self.above_since.unwrap_or(now));
        if self.above_since.is_some_and(|since| now - since >= self.rule.hold) && self.limiter.allows(now) {
            let show = |value: f64| match self.rule.metric {
                Metric::Rss => text::bytes(value as u64),
                Metric::Cpu => format!("{value:.2} cores"),
                Metric::Threads | Metric::Fds | Metric::Stalled => text::count(value as u64),
            };
            let mut trigger = format!("rule {} at {}", self.rule.condition, show(value));
            if matches!(self.rule.threshold, Threshold::Share(_)) {
                trigger += &format!(", {:.0}% of {}", 100.0 * value / self.whole.0, show(self.whole.0));
            }
            core.submit(
                &format!("rule {number}"),
                DumpRequest { trigger, actions: self.rule.actions.clone(), by_operator: false },
            );
        }
    }
}
