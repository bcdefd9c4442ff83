//! What any build shows of a stall: the peers that are silent, and the threads that sleep. Nothing here is escaped.

use std::time::Duration;

#[cfg(feature = "cli")]
use crate::model::order::Order;
use crate::model::stuck::{Peer, Silence};
use crate::model::{Observation, text};

/// At most this many peers, and this many threads, get a line.
const LINES: usize = 4;

fn span(seconds: f64) -> String {
    text::duration(Duration::try_from_secs_f64(seconds.floor()).unwrap_or_default())
}

impl Silence {
    fn in_words(&self) -> String {
        let (peer, since) = (&self.peer, span(self.peer.silent_seconds));
        let on = text::counted(peer.connections, "connection");
        let what = match peer {
            Peer { child: Some(_), .. } if self.is_due => {
                format!("has been blocked on a full pipe for {since}")
            }
            Peer { child: Some(_), .. } => format!("has not run for {since}, and may be idle"),
            Peer { takes_nothing: true, .. } => {
                format!(
                    "has taken nothing for {since}, on {on} with {} queued",
                    text::bytes(peer.queued_bytes)
                )
            }
            _ if self.is_due => format!("has not answered for {since}, on {on}"),
            _ => format!("has sent nothing for {since}, on {on}, and may be idle"),
        };
        format!(
            "    {}{} {what}",
            peer.name(),
            if peer.is_itself { ", which is this service itself," } else { "" }
        )
    }
}

impl Observation {
    /// A heading and some lines, or nothing.
    pub(crate) fn describe_silent_peers(&self) -> Vec<String> {
        under("silent peers:", self.silent_peers.iter().map(Silence::in_words).collect())
    }

    /// Lines for the threads of a stripped build that have slept for `least`, grouped by the address or peer that they wait for.
    #[cfg(feature = "cli")]
    pub(super) fn describe_sleepers(&self, least: Duration) -> Vec<String> {
        use crate::model::snapshot::Thread;

        let mut alike: std::collections::BTreeMap<String, Vec<&Thread>> = Default::default();
        for thread in self.threads().iter().filter(|thread| !thread.own && thread.waited() >= least) {
            let Some(call) = &thread.waits_in else { continue };
            let on = thread.unknown_word().map(|word| format!(" on {word}"));
            let peer = thread.peer.as_ref().map(|peer| format!(" for {}", peer.name()));
            alike.entry(format!("in {call}{}", peer.or(on).unwrap_or_default())).or_default().push(thread);
        }
        // A pool's idle threads each have an address of their own, and would crowd out the rest.
        let (mut alone, mut groups): (Vec<_>, Vec<_>) = alike
            .into_iter()
            .partition(|(_, threads)| threads.len() == 1 && threads[0].unknown_word().is_some());
        alone.order_by_key(|(_, threads)| &threads[0].name);
        groups.extend(alone.chunk_by(|one, other| one.1[0].name == other.1[0].name).map(|namesakes| {
            match namesakes {
                [only] => only.clone(),
                _ => (
                    "in futex, each on another address".to_owned(),
                    namesakes.iter().map(|(_, threads)| threads[0]).collect(),
                ),
            }
        }));
        groups.order_by_key(|(_, threads)| {
            let (first, count) = (threads[0], threads.len());
            let is_shared = count > 1
                && first.unknown_word().is_some()
                && first.unknown_word() == threads[1].unknown_word();
            let is_worker =
                first.name.as_ref().is_some_and(|name| crate::layouts::tokio::is_its_thread(name.as_bytes()));
            std::cmp::Reverse((first.peer.is_some(), is_shared, !is_worker, count, first.waited()))
        });
        let line = |(wait, threads): (String, Vec<&Thread>)| {
            let longest = threads.iter().map(|thread| thread.waited()).max().unwrap_or_default();
            let (count, more) = (threads.len(), if threads.len() > 1 { ", …" } else { "" });
            let (noun, who) =
                (if count == 1 { "thread" } else { "threads" }, super::threads_text::who(&threads[..1]));
            format!("{count:>9} {noun:7}  {wait}, for {}: {who}{more}", span(longest.as_secs_f64()))
        };
        under(
            "threads that have slept long (`sigdump threads` has all):",
            groups.into_iter().map(line).collect(),
        )
    }
}

fn under(heading: &str, mut lines: Vec<String>) -> Vec<String> {
    let more = lines.split_off(lines.len().min(LINES)).len();
    lines.extend((more > 0).then(|| format!("    … and {more} more")));
    (!lines.is_empty()).then(|| heading.to_owned()).into_iter().chain(lines).collect()
}
