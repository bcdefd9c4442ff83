//! Async tasks as text, for the log, the terminal and the page. Nothing here is escaped.

use std::time::Duration;

use crate::model::order::Order;
use crate::model::tasks::{Await, Awaited, Guard, TaskGroup, TaskKind, TaskState, Tasks};
use crate::model::{Access, Address, Finding, OwnCode, Primitive, Verdict, text};

/// Unless all frames are wanted, these limits apply to the groups that are shown, and to the awaits of each.
const GROUPS: usize = 100;
const AWAITS: usize = 4;

impl Verdict {
    /// What `sigdump tasks --json` and the HTTP route give.
    #[cfg(any(feature = "cli", feature = "http"))]
    pub(crate) fn tasks_as_json(&self) -> serde_json::Value {
        serde_json::json!({ "findings": self.findings, "tasks": self.seen.tasks })
    }

    /// The findings, and then the tasks.
    pub(crate) fn describe_tasks(&self, own: &OwnCode, all_frames: bool) -> Vec<Vec<String>> {
        let tasks = self.seen.tasks.iter().flat_map(|tasks| tasks.describe(own, all_frames));
        self.findings.iter().map(Finding::lines).chain(tasks).collect()
    }
}

impl Tasks {
    /// `1,204 tasks: 2 running, 0 ready, 1,202 waiting`, and the notes.
    pub(crate) fn headlines(&self) -> Vec<String> {
        let counts = [TaskState::Running, TaskState::Ready, TaskState::Waiting].map(|state| {
            let count = self.groups.iter().filter(|group| group.state == state).map(|group| group.count);
            format!("{} {}", text::count(count.fold(0, u64::saturating_add)), state.name())
        });
        let at_least = if self.complete { "" } else { "incomplete: " };
        let summary = format!("{at_least}{}: {}", text::counted(self.total, "task"), counts.join(", "));
        [summary].into_iter().chain(super::sentences(&self.notes)).collect()
    }

    /// Blocks of lines: a summary, and then one block for each group. Groups in the user's code come first.
    pub(crate) fn describe(&self, own: &OwnCode, all_frames: bool) -> Vec<Vec<String>> {
        let mut blocks = vec![self.headlines()];
        let mut groups = Vec::from_iter(self.all());
        groups.order_by_cached_key(|group| group.own_place(own).is_none());
        let left_out = groups.split_off(if all_frames { groups.len() } else { groups.len().min(GROUPS) });
        blocks.extend(groups.iter().map(|group| describe_group(group, own, all_frames)));
        if !left_out.is_empty() {
            let count = text::counted(left_out.len() as u64, "more group");
            blocks.push(vec![format!("… and {count}, which `sigdump tasks --all-frames` and the JSON have")]);
        }
        blocks
    }
}

fn describe_group(group: &TaskGroup, own: &OwnCode, all_frames: bool) -> Vec<String> {
    let mut lines = vec![heading(group)];
    let labels = Vec::from_iter(group.labels.iter().map(|(key, value)| format!("{key}={value}")));
    lines.extend((!labels.is_empty()).then(|| format!("    labels: {}", labels.join(", "))));
    lines.extend(group.holds.iter().map(|guard| format!("    {}", holding(guard))));
    let shown = if all_frames { group.awaits.len() } else { AWAITS };
    for (index, branch) in group.awaits.iter().take(shown).enumerate() {
        if index > 0 {
            let place = own.innermost(branch.stack.symbols());
            let place = place.filter(|_| !all_frames).map(|symbol| format!(", in {}", symbol.place()));
            lines.push(format!("    also waiting{}{}", waiting_for(branch), place.unwrap_or_default()));
        }
        if index == 0 || all_frames {
            lines.extend(
                own.describe(branch.stack.symbols(), all_frames).iter().map(|line| format!("  {line}")),
            );
        }
    }
    let more = group.awaits.len().saturating_sub(shown);
    lines.extend((more > 0).then(|| format!("    … and {}", text::counted(more as u64, "more await"))));
    lines
}

/// `25 tasks of shop::serve waiting for a tokio::sync::Mutex at 0x55d0: ids 41, 42, …`.
fn heading(group: &TaskGroup) -> String {
    let (noun, state) = match group.kind {
        TaskKind::Task => ("task", group.state.name()),
        TaskKind::BlockOn => ("block_on call", group.state.name()),
        TaskKind::SpawnBlocking => ("spawn_blocking call", "waiting for a thread"),
    };
    let subject = group.awaits.first().map(waiting_for).unwrap_or_default();
    let listed = |noun: &str, numbers: Vec<String>| {
        let more = if (numbers.len() as u64) < group.count { ", …" } else { "" };
        let plural = if group.count > 1 { "s" } else { "" };
        (!numbers.is_empty()).then(|| format!("{noun}{plural} {}{more}", numbers.join(", ")))
    };
    let ids = listed("id", group.ids.iter().map(u64::to_string).collect());
    let threads = listed("on thread", group.threads.iter().map(i32::to_string).collect());
    let who = Vec::from_iter(ids.into_iter().chain(threads)).join("; ");
    let (count, future) = (text::counted(group.count, noun), text::shorten(&group.future, 200));
    let age = group.waited_seconds.map(|seconds| {
        let span = text::duration(Duration::from_secs(seconds));
        format!(", {}for at least {span}", if group.count > 1 { "the longest " } else { "" })
    });
    let subject = subject + &age.unwrap_or_default();
    format!("{count} of {future} {state}{subject}{}{who}", if who.is_empty() { "" } else { ": " })
}

fn waiting_for(branch: &Await) -> String {
    let futures =
        branch.count.map(|count| format!(" ({})", text::counted(count, "future"))).unwrap_or_default();
    branch.waits_on.as_ref().map(|awaited| format!(" {}{futures}", in_words(awaited))).unwrap_or_default()
}

fn at(address: Option<Address>) -> String {
    address.map(|address| format!(" at {address}")).unwrap_or_default()
}

/// What follows the word "waiting".
fn in_words(awaited: &Awaited) -> String {
    let (name, at) = (awaited.kind.name(), at(awaited.address));
    match (awaited.kind.known(), awaited.to) {
        (Some(Primitive::Timer), _) => {
            match awaited.ends_in_ms.map(|ms| (ms, text::duration(Duration::from_millis(ms.unsigned_abs()))))
            {
                Some((0.., span)) => format!("for a timer that ends in {span}"),
                Some((_, span)) => format!("for a timer that ended {span} ago"),
                None => "for a timer".to_owned(),
            }
        }
        (Some(Primitive::Task), _) => {
            awaited.task.map_or("for other tasks".to_owned(), |id| format!("for task {id}"))
        }
        (Some(Primitive::Socket), Some(Access::Read)) => "to read from a socket".to_owned(),
        (Some(Primitive::Socket), Some(_)) => "to write to a socket".to_owned(),
        (Some(Primitive::TokioRwLock), Some(to)) => format!("to {} a {name}{at}", to.name()),
        (_, Some(Access::Send)) if !at.is_empty() => {
            format!("to send to a full {name} channel{at}{}", with_queued(awaited.queued))
        }
        (_, Some(Access::Receive)) => format!("to receive from a {name} channel{at}"),
        (Some(Primitive::Mpsc | Primitive::Watch), _) => format!("for a {name} channel{at}"),
        _ => format!("for a {}{at}", text::shorten(name, 200)),
    }
}

fn holding(guard: &Guard) -> String {
    let verb = if guard.maybe { "may hold" } else { "holds" };
    let (kind, at) = (&guard.kind, at(guard.address));
    let function = guard.function.as_ref().map(|function| format!(", in {function}")).unwrap_or_default();
    let what = match guard.to {
        Some(Access::Receive) => format!("the receiver of a {kind} channel{at}{}", with_queued(guard.queued)),
        Some(to) => format!("a {kind}{at} to {}", to.name()),
        None if *kind == Primitive::Semaphore => format!("a permit of a {kind}{at}"),
        None => format!("a {kind}{at}"),
    };
    format!("{verb} {what}{function}")
}

fn with_queued(messages: Option<u64>) -> String {
    messages.map(|messages| format!(" ({} queued)", text::count(messages))).unwrap_or_default()
}
