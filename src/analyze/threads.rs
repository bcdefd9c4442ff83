//! Naming the threads' stacks, and finding the lock that each thread waits for.

use std::collections::HashMap;
use std::sync::Arc;

use super::locks::{self, LockAddress, Wait};
use crate::model::snapshot::{NamedStack, Thread, Threads, WaitedLock, seconds};
use crate::model::{Frame, Names, RawThread, Symbol};

pub(crate) fn name(threads: Vec<RawThread>, names: &Names) -> Threads {
    let mut symbols: HashMap<Frame, Vec<Arc<Symbol>>> = HashMap::new();
    let mut name_stack = |frames: &Arc<[Frame]>| {
        let mut stack = Vec::new();
        for &frame in frames.iter() {
            let named = || names.symbols(frame).into_iter().map(Arc::new).collect();
            stack.extend_from_slice(symbols.entry(frame).or_insert_with(named));
        }
        NamedStack(stack.into())
    };
    let mut stacks: HashMap<Arc<[Frame]>, NamedStack> = HashMap::new();
    let thread = |raw: RawThread| {
        let (stack, error) = match raw.stack {
            Some(Ok(frames)) => {
                (Some(stacks.entry(frames).or_insert_with_key(&mut name_stack).clone()), None)
            }
            other => (None, other.and_then(Result::err)),
        };
        Thread {
            tid: raw.tid,
            name: raw.name,
            state: raw.state.into(),
            cpu_seconds: raw.cpu_time.map(seconds),
            own: raw.ours,
            waits_in: raw.waits_in,
            lock: stack.as_ref().zip(raw.futex).and_then(|(stack, futex)| waited_lock(stack, futex)),
            stack,
            error,
        }
    };
    Threads { list: threads.into_iter().map(thread).collect(), notes: names.notes.iter().cloned().collect() }
}

fn waited_lock(stack: &NamedStack, (word, parked_on): (u64, Option<u64>)) -> Option<WaitedLock> {
    let Wait::Lock { kind, .. } = locks::classify(stack.symbols()) else { return None };
    let address = match kind.address {
        LockAddress::WordAt(offset) => word.checked_sub(offset),
        LockAddress::InPthreadRwLock => (word & !7).checked_sub(8).filter(|_| cfg!(target_env = "gnu")),
        LockAddress::ParkedOn => parked_on,
        LockAddress::ParkedOnOrAfter => parked_on.map(|key| key & !1),
        LockAddress::Unknown => None,
    };
    Some(WaitedLock { kind: kind.name.into(), address: address.map(|address| format!("{address:#x}")) })
}
