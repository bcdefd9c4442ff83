//! Making events of the samples of running threads.

use std::time::Duration;

use foldhash::HashMap;

use crate::collect::actor;
use crate::model::{Actor, Event, EventKind, Labels, ThreadName, Tid, Weight};
use crate::probe::labels::LabelSet;
use crate::probe::lanes::Hit;

/// For one batch of samples, most of which share their thread and labels with an earlier one.
#[derive(Default)]
pub(super) struct RunningEvents(HashMap<(Tid, ThreadName, LabelSet), (Actor, Labels)>);

impl RunningEvents {
    /// A sample that stands for `weight` of CPU time. Its count is left to the capture, whose period it depends on.
    pub(super) fn of(&mut self, Hit { tid, thread, entry, time, stack, .. }: Hit, weight: Duration) -> Event {
        let look_up = || (actor(Some(tid), thread), entry.set().labels().on_thread(thread));
        let (actor, labels) = self.0.entry((tid, thread, entry.set())).or_insert_with(look_up).clone();
        let weight = Weight { seen: 1, count: 0.0, amount: weight.as_nanos() as u64 };
        Event { time, lasted: Duration::ZERO, actor, stack, labels, kind: EventKind::Running, weight }
    }
}
