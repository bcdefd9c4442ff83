//! `SIGDUMP_WATCH`: what a service in production should have on, as one setting.

use std::time::Duration;

use super::{Metric, Rule, Settings, refuse};
use crate::model::error::Result;
use crate::model::text;
use crate::sys::process::Process;
use crate::sys::{cgroup, process};

const RECENT: Duration = Duration::from_secs(60);
/// The share of memory and of descriptors at which there is still room for a dump.
const PERCENT: u64 = 80;

impl Settings {
    /// Fills in what was not set by its own name. A rule of the user's replaces ours for its metric.
    pub(super) fn add_watch(&mut self) -> Result<()> {
        if !self.given.contains(&"RECENT") {
            self.recent = Some(RECENT);
        }
        if !self.given.contains(&"ON_PANIC") {
            self.on_panic = true;
        }
        if self.given.contains(&"DUMP_WHEN") && self.rules.is_empty() {
            return Ok(());
        }
        let usual = usual_rules().join(";");
        let mut rules = Rule::parse_list(&usual).map_err(|cause| refuse("WATCH", "true", cause))?;
        let taken: Vec<Metric> = self.rules.iter().map(|rule| rule.metric).collect();
        rules.retain(|rule| !taken.contains(&rule.metric));
        self.rules.append(&mut rules);
        Ok(())
    }
}

/// A rule for each limit that exists and can be measured against, and the one for stalls.
fn usual_rules() -> Vec<String> {
    let memory = match cgroup::memory(Process::THIS).and_then(|memory| memory.limit_bytes) {
        Some(_) => Some(format!("rss > {PERCENT}%")),
        None => {
            process::machine_memory().map(|bytes| format!("rss > {}", text::bytes(bytes / 100 * PERCENT)))
        }
    };
    let open =
        Process::THIS.descriptor_limit().and(Process::THIS.open_fds()).map(|_| format!("fds > {PERCENT}%"));
    let stalled = cfg!(native).then(|| "stalled".to_owned());
    [Process::THIS.rss().and(memory), open, Some("cpu > 90%".to_owned()), stalled]
        .into_iter()
        .flatten()
        .collect()
}
