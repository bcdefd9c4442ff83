//! The stacks of threads that have failed, and sleep in the signal handler.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::model::crash::LoadedModule;
use crate::model::{Origin, RawThread};
use crate::probe::crash;
use crate::sys::fork::PerProcess;
use crate::sys::native::Registers;
use crate::sys::native::memory::PAGE;
use crate::sys::sync::Lock;
use crate::target::{Interval, this_process};
use crate::unwind::{Cache, DeepStack, Modules};

const TIMEOUT: Duration = Duration::from_secs(1);

/// The addresses, and the cycle among them with its count.
type Walked = (Vec<u64>, Option<(Range<usize>, u64)>);

/// By stack pointer. A failed thread's stack never changes, and an overflowed one is long.
static WALKED: PerProcess<Lock<BTreeMap<u64, Walked>>> = PerProcess::new();

/// The modules that are loaded now, in order of address.
pub(crate) fn modules() -> Vec<LoadedModule> {
    let target = this_process();
    let (code, table) = (target.code(), target.frame_table());
    let now = Interval::new(&code, &code);
    let listed = code.loaded.iter().filter_map(|loaded| match table.origin(now.frame(loaded.code.start)) {
        Origin::Code { module, .. } => Some(LoadedModule::new(module, loaded.bias)),
        Origin::Named(_) => None,
    });
    listed.collect()
}

/// Unlike the handler, this knows the libraries that were loaded later, and has more time.
pub(crate) fn walk(from: Registers) -> Walked {
    WALKED.get().lock().entry(from.sp).or_insert_with(|| walk_anew(from)).clone()
}

fn walk_anew(from: Registers) -> Walked {
    let (target, deadline) = (this_process(), Instant::now() + TIMEOUT);
    let mut page: Option<(u64, [u8; PAGE as usize])> = None;
    let mut read = |address: u64| {
        let start = address / PAGE * PAGE;
        if page.as_ref().is_none_or(|(held, _)| *held != start) {
            page = Some((start, target.array(start)?));
        }
        page.as_ref()?.1[(address - start) as usize..].first_chunk().map(|word| u64::from_ne_bytes(*word))
    };
    let modules = Modules::of(&*target);
    let stack = DeepStack::walk(&modules, &mut Cache::small(), from, &mut read, || Instant::now() < deadline);
    (stack.addresses().to_vec(), stack.recursion)
}

/// Shows any such threads where they failed, rather than asleep in the handler.
pub(super) fn mark(threads: &mut [RawThread]) {
    for (tid, registers) in crash::failures() {
        let Some(thread) = threads.iter_mut().find(|thread| thread.tid == tid) else { continue };
        let code = this_process().code();
        let now = Interval::new(&code, &code);
        (thread.state, thread.waits_in, thread.futex) = ("crashed", None, None);
        thread.stack = Some(Ok(walk(registers).0.iter().map(|address| now.frame(*address)).collect()));
    }
}
