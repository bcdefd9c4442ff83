//! Naming the threads' stacks, and finding the lock that each thread waits for.

use std::collections::HashMap;
use std::sync::Arc;

use super::locks;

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
    let kind = stack.symbols().find_map(locks::slow_path)?.name;
    let has = |name: &str| stack.symbols().any(|symbol| symbol.function.contains(name));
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
    Some(WaitedLock { kind: kind.into(), address: address.map(|address| format!("{address:#x}")) })
}
