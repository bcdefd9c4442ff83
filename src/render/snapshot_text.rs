//! The threads and the memory figures as text, for the log and the terminal.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;

use crate::model::snapshot::{MemoryFigures, Thread, Threads};
use crate::model::text;

/// The log names this many threads of a group, and shows this many frames of its stack.
const LOGGED_THREADS: usize = 8;
const LOGGED_FRAMES: usize = 100;

impl fmt::Display for MemoryFigures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory stats:")?;
        self.listed().iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

impl Threads {
    /// The host's threads for people, in blocks of lines: a summary, then a block for each lock
    /// that is waited for, then one for each other stack. The text is not escaped.
    pub(crate) fn describe(&self) -> Vec<Vec<String>> {
        let threads: Vec<&Thread> = self.list.iter().filter(|thread| !thread.own).collect();
        let mut alike: HashMap<_, Vec<&Thread>> = HashMap::new();
        for thread in &threads {
            alike
                .entry((&thread.lock, &thread.stack, &thread.state, &thread.waits_in, &thread.error))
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
