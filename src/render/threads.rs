//! The threads with named stacks: as a snapshot holds them, and as the log shows them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::analyze::locks;
use crate::collect::figures::seconds;
use crate::collect::threads::RawThread;
use crate::model::{Frame, Symbol, text};
use crate::symbols;
use crate::symbols::Names;

/// The log names this many threads of a group, and shows this many frames of its stack.
const LOGGED_THREADS: usize = 8;
const LOGGED_FRAMES: usize = 100;

pub(crate) struct Threads {
    pub(crate) list: Vec<Thread>,
    /// What a reader should know about missing names.
    pub(crate) notes: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Thread {
    pub(crate) tid: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    pub(crate) state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_seconds: Option<f64>,
    /// One of sigdump's own threads.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) own: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    waits_in: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock: Option<WaitedLock>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stack: Option<Stack>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct WaitedLock {
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<String>,
}

/// The innermost first. Threads with the same frames share one.
#[derive(Clone)]
pub(crate) struct Stack(pub(crate) Arc<[Symbol]>);

impl Serialize for Stack {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter())
    }
}

impl Threads {
    /// Names the frames, waiting at most `patience` for symbols.
    pub(crate) fn name(raw: Vec<RawThread>, patience: Duration) -> Self {
        let mut stacks: HashMap<Arc<[Frame]>, Option<Stack>> = raw
            .iter()
            .filter_map(|thread| Some((Arc::clone(thread.stack.as_ref()?.as_ref().ok()?), None)))
            .collect();
        let frames = stacks.keys().flat_map(|frames| frames.iter().copied());
        let names =
            if stacks.is_empty() { Names::default() } else { symbols::resolve_once(frames, patience) };
        for (frames, stack) in &mut stacks {
            *stack = Some(Stack(frames.iter().flat_map(|frame| names.symbols(*frame)).collect()));
        }
        let thread = |raw: RawThread| {
            let (stack, error) = match raw.stack {
                Some(Ok(frames)) => (stacks.get(&frames).cloned().flatten(), None),
                other => (None, other.and_then(Result::err)),
            };
            let lock = stack.as_ref().zip(raw.futex).and_then(|(stack, futex)| WaitedLock::of(stack, futex));
            let RawThread { tid, name, state, ours, waits_in, .. } = raw;
            Thread {
                tid,
                name,
                state,
                cpu_seconds: raw.cpu_time.map(seconds),
                own: ours,
                waits_in,
                lock,
                stack,
                error,
            }
        };
        Self { list: raw.into_iter().map(thread).collect(), notes: names.notes.into_iter().collect() }
    }

    /// The host's threads for people, in blocks of lines: a summary, then a block for each lock
    /// that is waited for, then one for each other stack. The text is not escaped.
    pub(crate) fn describe(&self) -> Vec<Vec<String>> {
        let threads: Vec<&Thread> = self.list.iter().filter(|thread| !thread.own).collect();
        let mut alike: BTreeMap<_, Vec<&Thread>> = BTreeMap::new();
        for thread in &threads {
            let stack = thread.stack.as_ref().map(|stack| stack.0.as_ptr());
            alike
                .entry((&thread.lock, stack, thread.state, &thread.waits_in, &thread.error))
                .or_default()
                .push(thread);
        }
        let mut groups: Vec<Vec<&Thread>> = alike.into_values().collect();
        groups.sort_by_key(|group| {
            (group[0].lock.is_none(), &group[0].lock, Reverse(group.len()), group[0].tid)
        });
        let count = |wanted: fn(&Thread) -> bool| threads.iter().filter(|thread| wanted(thread)).count();
        let (running, locking) =
            (count(|thread| thread.state == "running"), count(|thread| thread.lock.is_some()));
        let summary = format!(
            "{}: {running} running, {locking} waiting for a lock",
            text::counted(threads.len() as u64, "thread")
        );
        let same_lock = |one: &Vec<&Thread>, other: &Vec<&Thread>| {
            one[0].lock == other[0].lock && one[0].lock.as_ref().is_some_and(|lock| lock.address.is_some())
        };
        let block = |groups: &[Vec<&Thread>]| {
            let heading = groups[0][0].lock.as_ref().map(|lock| {
                let waiters = text::counted(groups.iter().map(|group| group.len() as u64).sum(), "thread");
                let place = lock.address.as_ref().map(|address| format!(" at {address}")).unwrap_or_default();
                format!("{}{place} is waited for by {waiters}:", lock.kind)
            });
            heading.into_iter().chain(groups.iter().flat_map(|group| describe_group(group))).collect()
        };
        let summary: Vec<String> = [summary].into_iter().chain(self.notes.iter().cloned()).collect();
        [summary].into_iter().chain(groups.chunk_by(same_lock).map(block)).collect()
    }
}

fn describe_group(group: &[&Thread]) -> Vec<String> {
    let first = group[0];
    let named = group
        .iter()
        .take(LOGGED_THREADS)
        .map(|thread| format!("{} ({})", thread.name.as_deref().unwrap_or("?"), thread.tid));
    let more = (group.len() > LOGGED_THREADS).then(|| format!("and {} more", group.len() - LOGGED_THREADS));
    let call = first.waits_in.as_ref().map(|call| format!(" in {call}")).unwrap_or_default();
    let who = named.chain(more).collect::<Vec<_>>().join(", ");
    let mut lines =
        vec![format!("{} {}{call}: {who}", text::counted(group.len() as u64, "thread"), first.state)];
    lines.extend(first.error.as_ref().map(|error| format!("    no stack: {error}")));
    let stack = first.stack.as_ref().map_or(&[][..], |stack| &stack.0);
    lines.extend(stack.iter().take(LOGGED_FRAMES).map(|symbol| {
        // The standard library's paths begin with the compiler's commit.
        let file = symbol.file.as_deref().map(|file| {
            file.strip_prefix("/rustc/").and_then(|rest| rest.split_once('/')).map_or(file, |(_, rest)| rest)
        });
        match (text::shorten(&symbol.function, 300), file, symbol.line) {
            (function, Some(file), Some(line)) => format!("    {function} at {file}:{line}"),
            (function, _, _) => format!("    {function}"),
        }
    }));
    lines.extend(
        (stack.len() > LOGGED_FRAMES)
            .then(|| format!("    … and {} more frames", stack.len() - LOGGED_FRAMES)),
    );
    lines
}

impl WaitedLock {
    fn of(stack: &Stack, (word, parked_on): (u64, Option<u64>)) -> Option<Self> {
        let kind = stack.0.iter().find_map(locks::slow_path)?.name;
        let has = |name: &str| stack.0.iter().any(|symbol| symbol.function.contains(name));
        // Readers and writers of one lock sleep on different words of it.
        let address = match kind {
            "parking_lot::Mutex" => parked_on,
            "parking_lot::RwLock" => parked_on.map(|key| key & !1),
            "std::sync::RwLock" if has("::write_contended") => word.checked_sub(4),
            "pthread_rwlock" => {
                Some(word & !7).and_then(|word| word.checked_sub(8)).filter(|_| cfg!(target_env = "gnu"))
            }
            _ => Some(word),
        };
        Some(Self { kind, address: address.map(|address| format!("{address:#x}")) })
    }
}
