//! The stacks of all threads at one moment.
//!
//! A waiting thread is read from outside. A running one gets a one-off timer on its own CPU clock,
//! which fires only while it runs; if it goes to sleep first, it is read like the others.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::engine::ENGINE;
use super::waiting_thread::{self, Look};
use super::waits::{self, FirstLook};
use crate::collect::Options;
use crate::layouts::{musl, parking_lot};
use crate::model::error::{Context, Result};
use crate::model::{Access, CallFor, RawThread, ThreadState};
use crate::probe::labels;
use crate::sys::fork::PerProcess;
use crate::sys::native::task;
use crate::sys::native::timer::{Source, Timer};
use crate::sys::pace;
use crate::sys::sync::Lock;
use crate::sys::thread::Tid;
use crate::target::{Image, Live};
use crate::unwind::WaitingWalker;

/// How long running threads have to reach a kernel tick. On a crowded host they must first get a core.
pub(super) const TIMEOUT: Duration = Duration::from_secs(1);
pub(super) const POLL: Duration = Duration::from_millis(2);

/// The engine has one box for probes' answers.
static PROBING: PerProcess<Lock<()>> = PerProcess::new();

pub(crate) fn capture_threads(
    target: &Arc<dyn Live>,
    most: Option<usize>,
    stacks: bool,
    options: Options,
) -> Result<Vec<RawThread>> {
    capture_with(target, most, stacks, options.signal_waiting, &mut |reader, threads, pending| {
        probe(reader, threads, pending, options)
    })
}

/// Gets the stacks of some of the threads, each an index and whether it must be woken.
type Probe<'a> = dyn FnMut(&mut Reader, &mut [RawThread], &[(usize, bool)]) + 'a;

/// With `most`, only that many threads are looked at, the oldest first.
pub(super) fn capture_with(
    target: &Arc<dyn Live>,
    most: Option<usize>,
    stacks: bool,
    may_wake: bool,
    probe: &mut Probe<'_>,
) -> Result<Vec<RawThread>> {
    let tids = most.map_or_else(|| target.threads(), |most| task::oldest(target.process(), most));
    let tids = tids.context(format!("list the threads in {}", target.process().file("task")))?;
    let mut reader = stacks.then(|| Reader {
        walker: WaitingWalker::new(target.clone()),
        target: Arc::clone(target),
        stack: None,
    });
    let mut threads = Vec::with_capacity(tids.len());
    let (mut pending, mut looks) = (Vec::new(), Vec::new());
    for tid in tids {
        pace::rest();
        let Some(cpu_time) = target.cpu_time(tid) else { continue };
        let status = target.status(tid).ok();
        let name = status.as_ref().map(|status| String::from_utf8_lossy(&status.name).into_owned());
        let (state, core) = status.map(|it| (ThreadState::of_letter(it.state), it.core)).unwrap_or_default();
        let mut look = FirstLook { core, stack: None };
        let ours = target.is_ours(tid);
        let mut thread = RawThread {
            tid,
            name,
            state,
            labels: labels::of_thread(tid).set().labels(),
            cpu_time: Some(cpu_time),
            ours,
            waits_in: None,
            futex: None,
            waited: None,
            evidence: Default::default(),
            stack: None,
        };
        if let Some(reader) = reader.as_mut().filter(|_| !ours) {
            let unreadable = reader.read(&mut thread);
            look.stack = reader.stack.take();
            if thread.stack.is_none() || unreadable && may_wake {
                pending.push((threads.len(), unreadable));
            }
        }
        threads.push(thread);
        looks.push(look);
    }
    waits::add_waits(&**target, &mut threads, &looks);
    if let Some(reader) = reader.as_mut().filter(|_| !pending.is_empty()) {
        probe(reader, &mut threads, &pending);
    }
    Ok(threads)
}

pub(super) struct Reader {
    walker: WaitingWalker,
    target: Arc<dyn Live>,
    /// The addresses of the last stack that was read.
    stack: Option<Range<u64>>,
}

impl Reader {
    /// For a thread that ran at the last look. Its CPU time is renewed, since the readers of tasks
    /// compare it with the clock to tell whether the stack is still true.
    pub(super) fn read_again(&mut self, thread: &mut RawThread) -> bool {
        thread.cpu_time = self.target.cpu_time(thread.tid).or(thread.cpu_time);
        self.read(thread)
    }

    /// Leaves the stack unset if the thread has run since its `cpu_time` was read. Returns whether
    /// it waits but cannot be read.
    fn read(&mut self, thread: &mut RawThread) -> bool {
        let look = thread.cpu_time.map_or(Look::Gone, |clock| {
            thread.labels = labels::of_thread(thread.tid).set().labels();
            waiting_thread::look(&*self.target, &mut self.walker, thread.tid, clock)
        });
        let unreadable = matches!(look, Look::Unreadable(_));
        thread.stack = match look {
            Look::Running => None,
            Look::Waiting(at, frames) => {
                self.stack = Some(at.sp..self.walker.stack_end());
                describe_wait(thread, &at, &*self.target);
                Some(Ok(frames))
            }
            Look::Unreadable(why) => Some(Err(why)),
            Look::Gone => Some(Err("the thread has exited".to_owned())),
        };
        unreadable
    }
}

/// Adds what the thread's system call tells.
pub(super) fn describe_wait(thread: &mut RawThread, at: &task::Blocked, target: &dyn Image) {
    thread.waits_in = at.call_name();
    thread.futex = at.futex().map(|word| (word, parking_lot::parked_on(word, |at| target.array(at))));
    thread.evidence.call_for = call_for(at, target);
    if thread.state == ThreadState::Running {
        thread.state = ThreadState::Sleeping;
    }
}

fn call_for(at: &task::Blocked, target: &dyn Image) -> Option<CallFor> {
    let descriptor = at.descriptor(|address| target.array(address));
    // With glibc, a join sleeps on a word that holds the other thread's id.
    let thread = || {
        let word_at = &mut |address| target.array(address).map(u64::from_ne_bytes);
        let in_musl = musl::ThreadRecord::joined_on(at.futex()?, word_at);
        target.thread_called(in_musl.map_or(at.futex_value().filter(|tid| *tid > 0), |it| it.id(word_at))?)
    };
    descriptor
        .map(|(number, is_write)| {
            CallFor::Descriptor(number, if is_write { Access::Write } else { Access::Read })
        })
        .or_else(|| at.child().map(CallFor::Child))
        .or_else(|| thread().map(CallFor::Thread))
}

/// The [`Probe`] of this process.
fn probe(reader: &mut Reader, threads: &mut [RawThread], pending: &[(usize, bool)], options: Options) {
    let _alone = PROBING.get().lock();
    let ready = ENGINE.get().update(|engine| {
        engine.probed = Some(HashMap::new());
        engine.adjust_samplers().map_err(|error| error.to_string())
    });
    let arm = |tid: Tid, wake: bool| {
        ready.clone()?;
        let timer = if wake { Timer::waking(tid) } else { Timer::on_thread_cpu(tid, Source::Probe) };
        timer
            .and_then(|timer| timer.arm(Duration::ZERO, Duration::ZERO).map(|()| timer))
            .map_err(|error| format!("timer_create: {error}"))
    };
    let mut waiting: Vec<_> =
        pending.iter().map(|&(index, wake)| (index, wake, arm(threads[index].tid, wake))).collect();
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline && waiting.iter().any(|(_, _, timer)| timer.is_ok()) {
        std::thread::sleep(POLL);
        let mut answers = ENGINE.get().update(|engine| {
            engine.drain();
            engine.probed.replace(HashMap::new()).unwrap_or_default()
        });
        waiting.retain_mut(|(index, wake, timer)| {
            let thread = &mut threads[*index];
            if let Some((stack, set)) = answers.remove(&thread.tid) {
                (thread.stack, thread.labels) = (Some(Ok(stack)), set.labels());
                return false;
            }
            if !*wake && reader.read_again(thread) && options.signal_waiting {
                (*wake, *timer) = (true, arm(thread.tid, true));
            }
            *wake || thread.stack.is_none()
        });
    }
    for (index, _, timer) in waiting {
        let why = timer.err().unwrap_or_else(|| {
            "it took no signal within a second; it may block SIGURG, or be busy in the kernel".to_owned()
        });
        threads[index].stack = Some(Err(format!("the thread could not be sampled: {why}")));
    }
    ENGINE.get().update(|engine| {
        engine.probed = None;
        // Less is needed than before, so there is nothing to start that could fail.
        drop(engine.adjust_samplers());
    });
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_thread_that_falls_asleep_during_the_look_has_the_cpu_time_of_its_stack() {
        static MAY_SLEEP: AtomicBool = AtomicBool::new(false);
        let ((tell_id, id), (mut pipe, _open_end)) = (mpsc::channel(), std::io::pipe().unwrap());
        std::thread::spawn(move || {
            tell_id.send(crate::sys::thread::current_id().unwrap()).unwrap();
            while !MAY_SLEEP.load(Ordering::Relaxed) {
                std::hint::spin_loop();
            }
            _ = pipe.read_to_end(&mut Vec::new());
        });
        let (tid, target) = (id.recv().unwrap(), crate::target::this_process());
        let mut while_spinning = None;
        let threads = capture_with(&target, None, true, false, &mut |reader, threads, _| {
            let thread = threads.iter_mut().find(|thread| thread.tid == tid).unwrap();
            while_spinning = thread.cpu_time;
            MAY_SLEEP.store(true, Ordering::Relaxed);
            let deadline = Instant::now() + Duration::from_secs(90);
            while thread.waits_in.as_deref() != Some("read") && Instant::now() < deadline {
                reader.read_again(thread);
            }
        });
        let thread = threads.unwrap().into_iter().find(|thread| thread.tid == tid).unwrap();
        assert_eq!(thread.waits_in.as_deref(), Some("read"));
        assert!(thread.cpu_time.unwrap() > while_spinning.unwrap());
    }
}
