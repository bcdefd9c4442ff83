//! The threads of a process that has crashed: the failed thread, and the threads that were halted.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::model::crash::LoadedModule;
use crate::model::order::set_of;
use crate::model::{Origin, RawThread, ThreadName, ThreadState, Tid};
use crate::probe::crash::{self, last_runs};
use crate::probe::labels;
use crate::sys::fork::PerProcess;
use crate::sys::halt::{self, Halted};
use crate::sys::native::all_registers::AllRegisters;
use crate::sys::native::memory::PAGE;
use crate::sys::sync::Lock;
use crate::target::{CUT, Image, Interval, this_process};
use crate::unwind::{self, Cache, Cursor, DeepStack, End, MAX_FRAMES, Modules};

const TIMEOUT: Duration = Duration::from_secs(1);

/// The addresses, and the cycle among them with its count.
type Walked = (Vec<u64>, Option<(Range<usize>, u64)>);

/// The stacks that were already walked, by stack pointer. A failed thread's stack never changes, and an overflowed one
/// is slow to walk.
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
pub(crate) fn walk(from: AllRegisters) -> Walked {
    WALKED.get().lock().entry(from.sp()).or_insert_with(|| walk_anew(from)).clone()
}

fn walk_anew(from: AllRegisters) -> Walked {
    let (target, deadline) = (this_process(), Instant::now() + TIMEOUT);
    let (modules, read) = (Modules::of(&*target), &mut word_reader(&*target));
    let stack = DeepStack::walk(&modules, &mut Cache::small(), from, read, || Instant::now() < deadline);
    (stack.addresses().to_vec(), stack.recursion)
}

/// Reads words of memory that does not change, a page at a time.
pub(super) fn word_reader(image: &dyn Image) -> impl FnMut(u64) -> Option<u64> {
    let mut page: Option<(u64, [u8; PAGE as usize])> = None;
    move |address| {
        let start = address / PAGE * PAGE;
        if page.as_ref().is_none_or(|(held, _)| *held != start) {
            page = Some((start, image.array(start)?));
        }
        page.as_ref()?.1[(address - start) as usize..].first_chunk().map(|word| u64::from_ne_bytes(*word))
    }
}

/// After a crash, shows each thread as it was when the signal came, rather than asleep in our handler.
pub(super) fn mark(threads: &mut [RawThread]) {
    let Some((owner, failed_at)) = crash::owner() else { return };
    let target = this_process();
    let halted = HashMap::<Tid, Halted>::from_iter(halt::threads().map(|thread| (thread.tid, thread)));
    let (modules, waits) = (Modules::of(&*target), waits_before(&halted));
    let (mut cache, mut room, read) = (Cache::small(), vec![0; MAX_FRAMES], &mut word_reader(&*target));
    let now = Interval::new(&modules, &modules);
    for thread in threads {
        let addresses = match halted.get(&thread.tid) {
            Some(halted) if !halted.has_failed => {
                (thread.state, thread.waited) = (crash::state_of(halted), waits.get(&thread.tid).copied());
                let from = &mut Cursor::new(halted.all_registers());
                let (length, end) = unwind::walk(&modules, &mut cache, from, read, &mut room);
                room[..length].iter().copied().chain((end != End::Root).then_some(CUT)).collect()
            }
            None if thread.tid != owner => continue,
            failed => {
                (thread.state, thread.waits_in, thread.futex, thread.waited) =
                    (ThreadState::Crashed, None, None, None);
                walk(failed.map_or(failed_at, Halted::all_registers)).0
            }
        };
        thread.stack = Some(Ok(addresses.iter().map(|address| now.frame(*address)).collect()));
    }
}

/// How long each thread had waited at least, where that was read before the threads were halted.
fn waits_before(halted: &HashMap<Tid, Halted>) -> HashMap<Tid, Duration> {
    let has_slept_on = |run: &last_runs::LastRun| {
        halted.get(&run.tid).is_some_and(|thread| {
            crash::state_of(thread) == ThreadState::Sleeping && thread.sleeps == run.sleeps
        })
    };
    let runs = Vec::from_iter(last_runs::all().filter(|run| has_slept_on(run) && !run.time.is_zero()));
    if runs.is_empty() {
        return HashMap::new();
    }
    let clocks = this_process().core_clocks(&set_of(runs.iter().map(|run| run.core)));
    let age = last_runs::age();
    let wait =
        |run: &last_runs::LastRun| Some((run.tid, clocks.get(&run.core)?.saturating_sub(run.time + age)));
    runs.iter().filter_map(wait).collect()
}

/// After a crash, the host's threads as far as they are known without `/proc`. [`mark`] gives them their stacks.
pub(super) fn list_without_proc() -> Option<Vec<RawThread>> {
    let thread = |tid, halted: Option<Halted>| {
        let (name, blocked) = halted.map(|halted| (ThreadName(halted.name), halted.blocked())).unzip();
        RawThread {
            tid,
            name: name
                .or_else(crash::name_of_owner)
                .and_then(|name| Some(String::from_utf8_lossy(name.bytes()?).into_owned())),
            labels: labels::of_thread(tid).set().labels(),
            waits_in: blocked.and_then(|at| at.call_name()),
            futex: blocked.and_then(|at| Some((at.futex()?, None))),
            ..RawThread::default()
        }
    };
    let others = halt::threads().map(|halted| thread(halted.tid, Some(halted)));
    Some(std::iter::once(thread(crash::owner()?.0, None)).chain(others).collect())
}
