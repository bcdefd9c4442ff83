//! Naming the threads' stacks, and finding the lock that each thread waits for.

use std::collections::HashMap;
use std::sync::Arc;

use super::locks::{self, LockAddress, LockKind, Wait};
use crate::model::snapshot::{NamedStack, Thread, Threads, WaitedLock, seconds};
use crate::model::{Clues, Frame, Names, RawThread, Symbol};

pub(crate) fn name(threads: Vec<RawThread>, names: &Names) -> Threads {
    let mut symbols: HashMap<Frame, Vec<Arc<Symbol>>> = HashMap::new();
    let mut name_stack = |frames: &Arc<[Frame]>| {
        let mut stack = Vec::new();
        for &frame in frames.iter() {
            let named = || names.symbols(frame).into_iter().map(Arc::new).collect();
            stack.extend_from_slice(symbols.entry(frame).or_insert_with(named));
        }
        let stack = NamedStack(stack.into());
        let lock = match locks::classify(stack.symbols()) {
            Wait::Lock { kind, .. } => Some(kind),
            _ => None,
        };
        (stack, lock)
    };
    let mut stacks: HashMap<Arc<[Frame]>, (NamedStack, Option<LockKind>)> = HashMap::new();
    let thread = |raw: RawThread| {
        let clues = Clues { frames: raw.stack.clone().and_then(Result::ok).unwrap_or_default(), ..raw.clues };
        let (named, error) = match raw.stack {
            Some(Ok(frames)) => {
                (Some(stacks.entry(frames).or_insert_with_key(&mut name_stack).clone()), None)
            }
            other => (None, other.and_then(Result::err)),
        };
        let (stack, kind) = named.unzip();
        Thread {
            tid: raw.tid,
            name: raw.name,
            state: raw.state.into(),
            cpu_seconds: raw.cpu_time.map(seconds),
            own: raw.ours,
            labels: raw.labels.to_map(),
            waits_in: raw.waits_in,
            lock: kind.flatten().zip(raw.futex).map(|(kind, futex)| waited_lock(kind, futex, &clues)),
            waited_seconds: raw.waited.map(|waited| waited.as_millis() as f64 / 1e3),
            clues,
            stack,
            error,
            ..Thread::default()
        }
    };
    Threads {
        findings: Vec::new(),
        list: threads.into_iter().map(thread).collect(),
        notes: names.notes.iter().cloned().collect(),
    }
}

fn waited_lock(kind: LockKind, (word, parked_on): (u64, Option<u64>), clues: &Clues) -> WaitedLock {
    let address = match kind.address {
        LockAddress::WordAt(offset) => word.checked_sub(offset),
        LockAddress::InPthreadRwLock => (word & !7).checked_sub(8).filter(|_| cfg!(target_env = "gnu")),
        LockAddress::ParkedOn => parked_on,
        LockAddress::ParkedOnOrAfter => parked_on.map(|key| key & !1),
        LockAddress::Unknown => None,
    };
    WaitedLock {
        owner: match kind.name {
            "pthread_mutex" => clues.mutex_owner,
            "pthread_rwlock" => clues.writer,
            _ => None,
        },
        kind: kind.name.into(),
        address: address.map(|address| format!("{address:#x}")),
    }
}
