//! Naming the threads' stacks, and finding the lock that each thread waits for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::waits::Wait;
use crate::layouts::sigdump;
use crate::layouts::waits::{self, LockAddress};
use crate::model::crash::LoadedModule;
use crate::model::snapshot::{NamedStack, Thread, WaitedLock, seconds};
use crate::model::{
    Address, CallFor, Frame, Names, Observation, RawEvidence, RawThread, Symbol, ThreadState,
};

/// An observation of the threads alone, with their modules and the notes on their names.
pub(crate) fn name(threads: Vec<RawThread>, names: &Names) -> Observation {
    let mut symbols: HashMap<Frame, Vec<Arc<Symbol>>> = HashMap::new();
    let mut modules = BTreeMap::new();
    let mut name_stack = |frames: &Arc<[Frame]>| {
        let (mut stack, mut addresses) = (Vec::new(), Vec::new());
        for &frame in frames.iter() {
            let named = || names.symbols(frame).into_iter().map(Arc::new).collect();
            let (symbols, module) = (symbols.entry(frame).or_insert_with(named), names.module(frame));
            modules.extend(module.map(|module| (frame.module(), module)));
            let address = module.map_or(0, |module| frame.address().wrapping_add(module.bias));
            addresses.extend(kept_addresses(symbols.iter().map(Arc::as_ref), address));
            stack.extend_from_slice(symbols);
        }
        let stack = NamedStack(stack.into());
        let wait = Wait::of(stack.symbols());
        (stack, (Arc::from(addresses), wait))
    };
    let mut stacks = HashMap::new();
    let thread = |raw: RawThread| {
        let mut evidence = RawEvidence {
            frames: raw.stack.clone().and_then(Result::ok).unwrap_or_default(),
            ..raw.evidence
        };
        let (named, error) = match raw.stack {
            Some(Ok(frames)) => {
                (Some(stacks.entry(frames).or_insert_with_key(&mut name_stack).clone()), None)
            }
            other => (None, other.and_then(Result::err)),
        };
        let (stack, rest) = named.unzip();
        let (addresses, wait) = rest.unwrap_or((Arc::default(), Wait::Idle { runtime: None }));
        (evidence.addresses, evidence.futex) = (addresses, raw.futex);
        let lock = waited_lock(wait, &evidence);
        // The futex is kept only if better names could still tell what the wait is.
        evidence.futex.take_if(|_| !matches!(wait, Wait::Unnamed | Wait::Unknown));
        let is_join = || stack.iter().flat_map(NamedStack::symbols).any(|it| waits::JOINS.has_symbol(it));
        Thread {
            joins: if let Some(CallFor::Thread(tid)) = evidence.call_for {
                is_join().then_some(tid)
            } else {
                None
            },
            tid: raw.tid,
            name: raw.name,
            state: raw.state,
            cpu_seconds: raw.cpu_time.map(seconds),
            own: raw.ours,
            labels: raw.labels.to_map(),
            waits_in: raw.waits_in,
            lock,
            waited_seconds: raw.waited.map(|waited| waited.as_millis() as f64 / 1e3),
            evidence,
            stack,
            error,
            ..Thread::default()
        }
    };
    Observation {
        threads: Some(threads.into_iter().map(thread).collect()),
        modules: modules.into_values().map(|module| LoadedModule::new(module, module.bias)).collect(),
        notes: names.notes.iter().cloned().collect(),
        ..Observation::default()
    }
}

/// A core file has neither the times of waits nor the names of threads, so ours are known by their stacks.
pub(crate) fn mark_as_of_core(threads: &mut [Thread]) {
    for thread in threads {
        thread.of_core = true;
        thread.own = thread.state != ThreadState::Crashed
            && thread.symbols().any(|symbol| sigdump::OWN_THREAD.has_symbol(symbol))
            && !thread.symbols().any(|symbol| sigdump::ASKS_OUR_THREADS.has_symbol(symbol));
        if thread.own {
            (thread.stack, thread.lock, thread.waits_in, thread.evidence) = Default::default();
        }
    }
}

/// One for each of a frame's functions. Only a frame without a line has anything to gain from its address.
pub(super) fn kept_addresses<'a>(
    symbols: impl ExactSizeIterator<Item = &'a Symbol>,
    address: u64,
) -> impl Iterator<Item = u64> {
    let is_alone = symbols.len() == 1;
    symbols.map(move |symbol| if is_alone && symbol.line.is_none() { address } else { 0 })
}

pub(super) fn waited_lock(wait: Wait, evidence: &RawEvidence) -> Option<WaitedLock> {
    let (Wait::Lock { kind, .. }, Some((word, parked_on))) = (wait, evidence.futex) else { return None };
    let address = kind.address.of(word, parked_on);
    Some(WaitedLock {
        owner: match kind.address {
            LockAddress::PthreadMutex => evidence.mutex_owner,
            LockAddress::PthreadRwLock => evidence.writer,
            _ => None,
        },
        kind: kind.name.into(),
        address: address.map(Address),
    })
}
