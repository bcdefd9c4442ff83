//! `busy-poll`: tasks are polled again and again, and get nowhere. `collect::tasks::busy` has the evidence.

use std::collections::BTreeMap;
use std::time::Duration;

use super::describe;
use crate::model::finding::{BusyPoll, Certainty, Doing, Facts, Party, Who};
use crate::model::stuck::Busy;
use crate::model::{Finding, Observation, OwnCode};

pub(super) fn find(seen: &Observation, own: &OwnCode) -> Vec<Finding> {
    let mut by_place = BTreeMap::<String, BusyPoll>::new();
    for Busy { watched_seconds, future, id, waits, has_closed_channel } in
        seen.tasks.iter().flat_map(|tasks| &tasks.busy)
    {
        let wait = waits.iter().min_by_key(|wait| wait.rank(own));
        let place = describe::place_of_task(future, wait.map(|wait| &wait.stack), own);
        // If the task has several waits, we do not know which one wakes it.
        let awaited = wait.filter(|_| waits.len() == 1).and_then(|wait| wait.kind.clone());
        let facts = by_place.entry(describe::subject(&place)).or_insert_with(|| BusyPoll {
            tasks: Party {
                who: Who::Tasks { count: 0, ids: Vec::new(), future: future.clone() },
                place,
                doing: Doing::Awaits(awaited),
                waited: Duration::ZERO,
            },
            watched: Duration::try_from_secs_f64(*watched_seconds).unwrap_or_default(),
            has_closed_channel: *has_closed_channel,
            hottest: None,
        });
        if let Who::Tasks { count, ids, .. } = &mut facts.tasks.who {
            *count += 1;
            ids.push(*id);
        }
    }
    // The task may keep its progress somewhere that we did not look, such as in a static.
    let finding =
        |(subject, facts)| Finding::new(Facts::BusyPoll(Box::new(facts)), Certainty::Inferred, subject);
    by_place.into_iter().map(finding).collect()
}
