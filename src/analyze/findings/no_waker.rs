//! `stalled`: tasks wait in a future that has kept no waker, so nothing can ever wake them.

use super::describe;
use crate::model::finding::{Certainty, Facts, NoWaker};
use crate::model::tasks::TaskGroup;
use crate::model::{Finding, Observation, OwnCode};

pub(super) fn find(seen: &Observation, own: &OwnCode) -> Vec<Finding> {
    let finding = |group: &TaskGroup| {
        let branch = group.awaits.first()?;
        // Inside a library's combinator, there may be a `pending()` that is not seen.
        let future = branch.waits_on.as_ref()?.kind.name().to_owned();
        own.has(&future, "").then_some(())?;
        let place = describe::place_of_task(&group.future, Some(&branch.stack), own);
        let subject = describe::subject(&place);
        Some(Finding::new(
            Facts::NoWaker(NoWaker { place, future, count: group.count }),
            Certainty::Certain,
            subject,
        ))
    };
    seen.tasks
        .iter()
        .flat_map(|tasks| &tasks.groups)
        .filter(|group| group.has_no_waker)
        .filter_map(finding)
        .collect()
}
