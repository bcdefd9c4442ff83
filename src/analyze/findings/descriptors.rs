//! `descriptors`: nearly all that the limit allows are open, or ever more of a kind that healthy services keep few of.

use crate::model::Finding;
use crate::model::descriptors::{
    DescriptorGroup, DescriptorKind as Kind, DescriptorState as State, Descriptors,
};
use crate::model::finding::{Certainty, Facts, ManyDescriptors};

const NEAR_LIMIT: f64 = 0.8;
/// This many descriptors of one file, or sockets that lead nowhere, look like a leak.
const MANY_USELESS: u64 = 200;
/// This many pipes, timers and the like look like a leak. Files and connections can be many for good reasons.
const MANY_OTHERS: u64 = 1000;

pub(super) fn find(descriptors: &Descriptors, earlier: Option<&Descriptors>) -> Option<Finding> {
    let Descriptors { open, limit, groups, .. } = descriptors;
    let is_near_limit = limit.is_some_and(|limit| *open as f64 >= NEAR_LIMIT * limit as f64);
    let has_grown = |group: &DescriptorGroup| {
        earlier.is_some_and(|earlier| earlier.open < *open && earlier.count_like(group) < group.count)
    };
    let leak = groups.iter().position(|group| has_grown(group) && looks_leaked(group, descriptors));
    let main = if is_near_limit { Some(0) } else { Some(leak?) };
    let facts =
        ManyDescriptors { descriptors: descriptors.clone(), is_near_limit, main, looks_leaked: leak == main };
    Some(Finding::new(
        Facts::Descriptors(Box::new(facts)),
        Certainty::certain_if(is_near_limit),
        String::new(),
    ))
}

fn looks_leaked(group: &DescriptorGroup, all: &Descriptors) -> bool {
    match (&group.kind, &group.state) {
        // Descriptors in these states may be spread over many peers or paths.
        (_, Some(state @ (State::CloseWait | State::Unconnected | State::Deleted))) => {
            all.states.get(state).is_some_and(|count| *count >= MANY_USELESS)
        }
        (Kind::File, _) => {
            group.count >= MANY_USELESS && group.path.as_ref().is_some_and(|path| !path.ends_with("/*"))
        }
        (Kind::Tcp | Kind::Unix | Kind::Socket, _) => false,
        _ => group.count >= MANY_OTHERS,
    }
}
