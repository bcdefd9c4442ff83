//! The child processes that do not run, or are blocked on a pipe to the service.

use std::time::Duration;

use super::{Peers, Silent};
use crate::model::order::set_of;
use crate::model::snapshot::seconds;
use crate::model::stuck::{ChildProcess, Peer, Stream};
use crate::sys::children::{self, Child, ChildThread};
use crate::sys::process::Process;
use crate::target::Live;

/// No more names of `/proc` are read.
const MOST_NAMES: usize = 4096;

pub(super) struct StillChild {
    child: Child,
    /// For how long none of its threads has run, or one has been blocked on its output.
    quiet: Duration,
    /// The link of the pipe that it waits to write to.
    blocked_on: Option<String>,
}

/// The children that have not run, or have been blocked on a pipe, for `least`.
pub(super) fn list(target: &dyn Live, least: Duration, most_names: usize) -> Vec<StillChild> {
    let all = children::list(target.process(), most_names.min(MOST_NAMES));
    let threads = all.iter().flat_map(|child| &child.threads);
    let cores = set_of(threads.filter_map(|thread| Some(thread.last_ran?.0)));
    let clocks = if cores.is_empty() { Default::default() } else { target.core_clocks(&cores) };
    let waited = |thread: &ChildThread| {
        thread.last_ran.and_then(|(core, time)| clocks.get(&core)?.checked_sub(time)).unwrap_or_default()
    };
    let judge = |child: Child| {
        let blocked = child.threads.iter().filter(|thread| waited(thread) >= least).find_map(|thread| {
            let (link, _) = thread.waits_for.as_ref().filter(|(_, is_write)| *is_write)?;
            child.links.iter().flatten().any(|own| own == link).then(|| (link.clone(), waited(thread)))
        });
        let (blocked_on, since) = blocked.unzip();
        let quiet = since.or_else(|| child.threads.iter().map(waited).min())?;
        (quiet >= least).then_some(StillChild { child, quiet, blocked_on })
    };
    all.into_iter().filter_map(judge).collect()
}

/// Finds the descriptors that lead to children which stand still. `links` has each descriptor of the service and what
/// it links to.
pub(super) fn at_descriptors(all: &[StillChild], links: &[(u32, String)], of: Process) -> Peers {
    // A child inherits the service's own standard streams, whose other ends are somebody else's.
    let is_inherited =
        |link: &String| links.iter().take_while(|(number, _)| *number < 3).any(|it| it.1 == *link);
    let pipes =
        Vec::from_iter(links.iter().filter(|(_, link)| link.starts_with("pipe:") && !is_inherited(link)));
    let handles = links.iter().filter(|(_, link)| !all.is_empty() && link.contains("pidfd"));
    let handles =
        Vec::from_iter(handles.map(|(number, _)| (*number, children::behind_descriptor(of, *number))));
    let mut peers = Peers::default();
    for StillChild { child, quiet, blocked_on } in all {
        let own_ends = pipes.iter().filter(|(_, link)| child.links.iter().flatten().any(|it| it == link));
        let blocked_on = blocked_on.as_ref().filter(|full| own_ends.clone().any(|(_, link)| link == *full));
        let [input, _, errors, ..] = child.links.each_ref().map(Option::as_ref);
        let reads_its_input =
            |thread: &ChildThread| thread.waits_for.as_ref().is_some_and(|(link, _)| Some(link) == input);
        let stream =
            blocked_on.map(|full| if Some(full) == errors { Stream::Stderr } else { Stream::Stdout });
        let silent = Silent {
            peer: Peer {
                address: format!("{} ({})", child.name, child.pid),
                connections: 1,
                is_called: true,
                silent_seconds: seconds(*quiet),
                child: Some(ChildProcess { blocked_on: stream, is_left_unread: false }),
                ..Peer::default()
            },
            says_nothing: true,
            takes_nothing: false,
            has_sent_last: blocked_on.is_some(),
            may_have_sent_last: true,
            is_full_pipe: false,
        };
        let takes_nothing = !child.threads.iter().any(reads_its_input);
        peers.by_descriptor.extend(own_ends.map(|(number, link)| {
            let (takes_nothing, is_full_pipe) =
                (Some(link) == input && takes_nothing, Some(link) == blocked_on);
            ((*number).into(), Silent { takes_nothing, is_full_pipe, ..silent.clone() })
        }));
        let own_handles = handles.iter().filter(|(_, pid)| *pid == Some(child.pid));
        peers.by_descriptor.extend(own_handles.map(|(number, _)| ((*number).into(), silent.clone())));
        peers.by_pid.insert(child.inner_pid, silent);
    }
    peers
}
