//! The stacks of another process's threads at one moment.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::pauses;
use crate::collect::native::thread_stacks::{self, POLL, Reader, TIMEOUT};
use crate::model::error::{Error, Result};
use crate::model::{RawThread, Tid};
use crate::sys::native::other::events::{Events, News, Scope};
use crate::sys::native::other::rights;
use crate::target::{Live, OtherProcess};
use crate::unwind::{CopyWalker, Modules};

const PERIOD: Duration = Duration::from_millis(1);
/// A thread that perf events have not met by then is in the kernel, where they may not see it, and is paused.
const EVENT_TIMEOUT: Duration = Duration::from_millis(300);

pub(crate) fn capture_threads(
    other: &Arc<OtherProcess>,
    most: Option<usize>,
    stacks: bool,
) -> Result<Vec<RawThread>> {
    other.check_memory().map_err(Error::Failed)?;
    let target: Arc<dyn Live> = other.clone();
    let mut threads =
        thread_stacks::capture_with(&target, most, stacks, false, &mut |reader, threads, pending| {
            sample(other, reader, threads, pending.iter().map(|(index, _)| *index).collect());
        })?;
    if other.has_ended() {
        // What was read after an `exec` lies in code that is not known.
        let unknown =
            threads.iter_mut().filter(|thread| thread.frames().next() == Some(crate::model::Frame::UNKNOWN));
        unknown.for_each(|thread| {
            thread.stack = Some(Err("the process exited or called exec meanwhile".to_owned()))
        });
    }
    Ok(threads)
}

/// Gets the stacks of the threads at the indices `pending`, which were running.
fn sample(target: &OtherProcess, reader: &mut Reader, threads: &mut [RawThread], mut pending: Vec<usize>) {
    let tids: Vec<Tid> = pending.iter().map(|index| threads[*index].tid).collect();
    let mut events = Events::open(Scope::Only(&tids), PERIOD).ok().filter(|events| !events.is_empty());
    let (modules, mut walker, (ask, answers)) = (Modules::of(target), CopyWalker::default(), mpsc::channel());
    let (began, is_filtered, mut refusal, mut failure) = (Instant::now(), target.is_filtered(), None, None);
    let mut next_ask = if events.is_some() { began + EVENT_TIMEOUT } else { began };
    let mut cut_stacks = HashMap::new();
    while !pending.is_empty() && began.elapsed() < TIMEOUT {
        if Instant::now() >= next_ask {
            next_ask = Instant::now() + 10 * POLL;
            if refusal.get_or_insert_with(|| rights::why_not_traceable(target.process())).is_none() {
                let asked = pending
                    .iter()
                    .try_for_each(|index| pauses::ask(target, threads[*index].tid, None, is_filtered, &ask));
                failure = asked.err().or(failure);
            } else if events.is_none() {
                break;
            }
        }
        std::thread::sleep(POLL);
        let sampled = events.iter_mut().flat_map(Events::drain).filter_map(|record| match record.news {
            News::Sample(copy) => Some((record.tid, copy?)),
            _ => None,
        });
        let paused = answers.try_iter().filter_map(|answer| {
            Some((answer.tid, answer.outcome.map_err(|error| failure = Some(error)).ok()?.stack))
        });
        let copies = HashMap::<Tid, _>::from_iter(sampled.chain(paused));
        pending.retain(|index| {
            let thread = &mut threads[*index];
            match copies.get(&thread.tid) {
                Some(copy) => match walker.walk(&modules, copy) {
                    walked if walked.needs_later_sample => _ = cut_stacks.insert(*index, walked.frames),
                    walked => thread.stack = Some(Ok(walked.frames)),
                },
                None => _ = reader.read_again(thread),
            }
            thread.stack.is_none()
        });
    }
    let why = refusal.flatten().or(failure.map(|error| format!("ptrace: {error}")));
    let why = why.unwrap_or_else(|| "it got no core within a second, or is busy in the kernel".to_owned());
    pending.into_iter().for_each(|index| {
        threads[index].stack =
            Some(cut_stacks.remove(&index).ok_or_else(|| format!("the thread could not be sampled: {why}")))
    });
}
