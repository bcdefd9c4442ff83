//! Threads as text, for the log, the terminal and the page. Nothing here is escaped.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::model::order::{Order, set_of};
use crate::model::snapshot::{NamedStack, Thread, WaitedLock};
use crate::model::{Address, Finding, OwnCode, ThreadState, Verdict, text};

/// This many threads of a group are named.
const NAMED_THREADS: usize = 8;

impl Verdict {
    /// The findings, and then [`describe`].
    pub(crate) fn describe_threads(&self, own: &OwnCode, all_frames: bool) -> Vec<Vec<String>> {
        let findings = self.findings.iter().map(Finding::lines);
        findings.chain(describe(self.seen.threads(), &self.seen.notes, own, all_frames)).collect()
    }

    /// What `sigdump threads --json` and the HTTP route give.
    #[cfg(any(feature = "cli", feature = "http"))]
    pub(crate) fn threads_as_json(&self) -> impl serde::Serialize {
        #[derive(serde::Serialize)]
        struct Document<'a> {
            findings: &'a [Finding],
            threads: &'a [Thread],
            notes: &'a [crate::model::Note],
        }
        Document { findings: &self.findings, threads: self.seen.threads(), notes: &self.seen.notes }
    }
}

/// What is said of one stack.
#[derive(Default, PartialEq, Eq, Hash)]
struct StackText<'a> {
    lines: Vec<String>,
    /// The innermost own function.
    place: Option<String>,
    idle_in: Option<&'a str>,
}

struct Group<'a> {
    threads: Vec<&'a Thread>,
    stack: &'a StackText<'a>,
}

/// The host's threads in blocks of lines: a summary, the holders of locks, a block for each lock that
/// is waited for, one for each other stack with the user's code first, and the idle workers.
pub(crate) fn describe(
    list: &[Thread],
    notes: &[crate::model::Note],
    own: &OwnCode,
    all_frames: bool,
) -> Vec<Vec<String>> {
    let threads = Vec::from_iter(list.iter().filter(|thread| !thread.own));
    let mut texts: HashMap<Option<&NamedStack>, StackText<'_>> = HashMap::new();
    for stack in threads.iter().map(|thread| thread.stack.as_ref()) {
        texts.entry(stack).or_insert_with(|| {
            stack.map_or_else(StackText::default, |stack| StackText {
                lines: own.describe(stack.symbols(), all_frames),
                place: own.innermost(stack.symbols()).map(|symbol| symbol.place()),
                idle_in: own.idle_in(stack.symbols()),
            })
        });
    }
    let (mut alike, mut idle) = (HashMap::<_, Group<'_>>::new(), BTreeMap::<_, Vec<&Thread>>::new());
    for &thread in &threads {
        let stack = &texts[&thread.stack.as_ref()];
        let is_free = thread.state == ThreadState::Sleeping && thread.lock.is_none() && !thread.is_holder();
        match stack.idle_in.filter(|_| is_free && !all_frames) {
            Some(runtime) => idle.entry((&stack.place, runtime)).or_default().push(thread),
            None => {
                let locks = (&thread.lock, &thread.holds, &thread.may_hold);
                let key = (locks, stack, &thread.state, &thread.waits_in, &thread.error);
                alike.entry(key).or_insert(Group { threads: Vec::new(), stack }).threads.push(thread);
            }
        }
    }
    let mut groups = Vec::from_iter(alike.into_values());
    groups.order_by_key(|Group { threads, stack }| {
        let first = threads[0];
        let rank = if first.lock.is_some() { 1 } else { 2 * u8::from(!first.is_holder()) };
        (rank, &first.lock, stack.place.is_none(), !first.is_running(), Reverse(threads.len()), first.tid)
    });
    let count = |wanted: fn(&Thread) -> bool| threads.iter().filter(|thread| wanted(thread)).count();
    let summary = format!(
        "{}: {} running, {} waiting for a lock",
        text::counted(threads.len() as u64, "thread"),
        count(Thread::is_running),
        count(|thread| thread.lock.is_some())
    );
    let same_lock = |one: &Group<'_>, other: &Group<'_>| {
        let lock = &one.threads[0].lock;
        *lock == other.threads[0].lock && lock.as_ref().is_some_and(|lock| lock.address.is_some())
    };
    let mut blocks = vec![[summary].into_iter().chain(super::sentences(notes)).collect()];
    blocks.extend(groups.chunk_by(same_lock).map(describe_block));
    let idle = Vec::from_iter(idle.iter().map(|((place, runtime), threads)| {
        let under = place.as_ref().map(|place| format!(", under {place}")).unwrap_or_default();
        format!(
            "{} idle in {runtime}{under}: {}",
            text::counted(threads.len() as u64, "thread"),
            who(threads)
        )
    }));
    blocks.extend(Some(idle).filter(|lines| !lines.is_empty()));
    blocks
}

fn lock_name(lock: &WaitedLock) -> String {
    format!(
        "{}{}",
        lock.kind,
        lock.address.as_ref().map(|address| format!(" at {address}")).unwrap_or_default()
    )
}

fn describe_block(groups: &[Group<'_>]) -> Vec<String> {
    let heading = groups[0].threads[0].lock.as_ref().map(|lock| {
        let waiters = groups.iter().map(|group| group.threads.len() as u64).sum();
        format!("{} is waited for by {}:", lock_name(lock), text::counted(waiters, "thread"))
    });
    heading.into_iter().chain(groups.iter().flat_map(describe_group)).collect()
}

pub(super) fn who(threads: &[&Thread]) -> String {
    let named = threads.iter().take(NAMED_THREADS);
    let named = named.map(|thread| {
        let labels = String::from_iter(thread.labels.iter().map(|(key, value)| format!(", {key}={value}")));
        format!("{} ({}{labels})", thread.name.as_deref().unwrap_or("thread"), thread.tid)
    });
    let more = (threads.len() > NAMED_THREADS).then(|| format!("and {} more", threads.len() - NAMED_THREADS));
    named.chain(more).collect::<Vec<_>>().join(", ")
}

fn describe_group(Group { threads, stack }: &Group<'_>) -> Vec<String> {
    let first = threads[0];
    let call = first.waits_in.as_ref().map(|call| format!(" in {call}")).unwrap_or_default();
    let mut lines = vec![format!(
        "{} {}{call}: {}",
        text::counted(threads.len() as u64, "thread"),
        first.state,
        who(threads)
    )];
    let longest = threads.iter().filter_map(|thread| thread.waited_seconds).reduce(f64::max);
    // Shorter waits are a healthy thread's.
    if let Some(span) = longest
        .filter(|seconds| *seconds >= 1.0)
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
    {
        lines[0] += &format!(
            "; {} {}",
            if threads.len() > 1 { "the longest for" } else { "for" },
            text::duration(span)
        );
    }
    lines.extend(shared_words(threads));
    let peers = set_of(threads.iter().filter_map(|thread| Some(thread.peer.as_ref()?.name())));
    lines.extend(peers.iter().take(NAMED_THREADS).map(|peer| format!("    for {peer}, which is silent")));
    lines.extend(first.holds.iter().map(|lock| format!("    holds {}", lock_name(lock))));
    lines.extend(first.may_hold.iter().map(|lock| format!("    may hold {}", lock_name(lock))));
    lines.extend(first.error.as_ref().map(|error| format!("    no stack: {error}")));
    lines.extend(stack.lines.iter().map(|line| format!("  {line}")));
    lines
}

impl Thread {
    /// The address that it sleeps on, if its stack does not tell what that is.
    pub(super) fn unknown_word(&self) -> Option<Address> {
        self.evidence.futex.map(|(word, parked_on)| Address(parked_on.unwrap_or(word)))
    }
}

/// A line for each address that several of these threads sleep on. If there is only one thread, a line for its address.
fn shared_words(threads: &[&Thread]) -> Vec<String> {
    let mut counts: BTreeMap<Address, u64> = BTreeMap::new();
    threads
        .iter()
        .filter_map(|thread| thread.unknown_word())
        .for_each(|word| *counts.entry(word).or_default() += 1);
    let mut shared = Vec::from_iter(counts.into_iter().filter(|(_, count)| *count > 1 || threads.len() == 1));
    shared.order_by_key(|(_, count)| Reverse(*count));
    shared.into_iter().take(NAMED_THREADS).map(|(word, count)| format!("    {count} on {word}")).collect()
}
