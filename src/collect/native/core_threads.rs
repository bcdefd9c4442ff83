//! The threads of a core file, and the crash that it was written for.

use std::ops::Range;
use std::sync::Arc;

use super::thread_stacks::describe_wait;
use super::waits::{self, FirstLook};
use crate::collect::failed_thread::word_reader;
use crate::model::crash::{Crash, LoadedModule, Recursion};
use crate::model::{Address, Frame, RawThread, ThreadState};
use crate::probe::crash::SignalFacts;
use crate::sys::native::all_registers::{AllRegisters, Cpu};
use crate::target::{CUT, CoreFile, CoreThread, Image, Interval};
use crate::unwind::{self, Cache, Cursor, DeepStack, End, MAX_FRAMES, Modules, WaitingWalker};

/// The signals that end a process with a core. `gcore` only stops it.
const FATAL: [libc::c_int; 10] = [
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGQUIT,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
    libc::SIGXCPU,
    libc::SIGXFSZ,
];

/// The signal that has ended the process, and the thread that took it.
fn fatal_signal(core: &CoreFile) -> Option<(SignalFacts, &CoreThread)> {
    let (info, thread) = (core.signal?, core.threads.first()?);
    let info = std::array::from_fn(|at| u64::from_ne_bytes(info.as_chunks().0[at]));
    let facts = SignalFacts::new(info, core.pid as u32, thread.registers(), None);
    FATAL.contains(&facts.signal).then_some((facts, thread))
}

/// The threads of a core file, in the order of their ids.
pub(crate) fn threads_of_core(core: &Arc<CoreFile>) -> Vec<RawThread> {
    let image: &dyn Image = &**core;
    let failed = fatal_signal(core).filter(|(facts, _)| !facts.was_sent()).map(|(_, thread)| thread.tid);
    let (modules, mut from_caller) = (Modules::of(image), WaitingWalker::new(core.clone()));
    let (mut cache, mut room, mut read) = (Cache::small(), vec![0; MAX_FRAMES], word_reader(image));
    let mut in_order = Vec::from_iter(&core.threads);
    in_order.sort_by_key(|thread| thread.tid);
    let (mut threads, mut looks) = (Vec::new(), Vec::new());
    for thread in in_order {
        let (at, now) = (core.place_of(thread), Interval::new(&modules, &modules));
        let mut raw = RawThread {
            tid: thread.tid,
            name: thread.name.bytes().map(|name| String::from_utf8_lossy(name).into_owned()),
            state: if failed == Some(thread.tid) { ThreadState::Crashed } else { ThreadState::Running },
            ..RawThread::default()
        };
        if at.call.is_some() && raw.state == ThreadState::Running {
            describe_wait(&mut raw, &at, image);
        }
        let (frames, stack): (Arc<[Frame]>, Range<u64>) = match image.blocked(thread.tid) {
            // The address is in a library that is missing on this machine.
            Ok(Some(caller)) if caller != at => {
                let callers = from_caller.walk(&caller).unwrap_or_default();
                (
                    [now.frame(at.pc)].into_iter().chain(callers.iter().copied()).collect(),
                    at.sp..from_caller.stack_end(),
                )
            }
            _ => {
                let mut highest = at.sp;
                let read = &mut |address: u64| {
                    highest = if address.wrapping_sub(highest) < 1 << 20 { address } else { highest };
                    read(address)
                };
                let (length, end) = unwind::walk(
                    &modules,
                    &mut cache,
                    &mut Cursor::new(thread.all_registers()),
                    read,
                    &mut room,
                );
                let addresses = room[..length].iter().chain((end != End::Root).then_some(&CUT));
                (addresses.map(|address| now.frame(*address)).collect(), at.sp..highest)
            }
        };
        raw.stack = Some(Ok(frames));
        threads.push(raw);
        looks.push(FirstLook { core: None, stack: Some(stack) });
    }
    waits::add_clues(image, &mut threads, &looks);
    threads
}

/// The crash as the signal handler would report it, still without names. `None` if the core was taken of a process that
/// lived on.
pub(crate) fn crash_of_core(core: &CoreFile) -> Option<Crash> {
    let ((facts, thread), image): (_, &dyn Image) = (fatal_signal(core)?, core);
    let mut cause = String::new();
    facts.write_cause(&|address| image.array::<8>(address).is_some(), &mut cause).ok()?;
    let (at, mut from) = (core.place_of(thread), thread.all_registers());
    if let Some(caller) = image.blocked(thread.tid).ok().flatten().filter(|caller| *caller != at) {
        from = AllRegisters::new(caller.pc - 1, [(Cpu::THIS.stack_pointer(), caller.sp)]);
    } else if facts.address() == Some(at.pc) && facts.signal == libc::SIGSEGV {
        from = from.before_jump(word_reader(image)(at.sp).unwrap_or(0));
    }
    let stack =
        DeepStack::walk(&Modules::of(image), &mut Cache::small(), from, &mut word_reader(image), || true);
    let unnamed =
        |(cycle, count): (Range<usize>, u64)| Recursion { count, stack: cycle.clone(), addresses: cycle };
    Some(Crash {
        cause,
        signal: signal_hook::low_level::signal_name(facts.signal).unwrap_or_default().to_owned(),
        code: facts.code,
        address: facts.address().map(Address),
        tid: thread.tid,
        addresses: stack.addresses().iter().copied().map(Address).collect(),
        recursion: stack.recursion.map(unnamed),
        modules: image
            .frame_table()
            .modules
            .iter()
            .map(|module| LoadedModule::new(module, module.bias))
            .collect(),
        ..Crash::default()
    })
}
