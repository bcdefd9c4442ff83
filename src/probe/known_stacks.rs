//! What earlier walks have learnt of each thread, so that later ones need no system call for it.
//! All but the constructor runs in the handler or the hook.
//!
//! A thread's own stack stays mapped for as long as the thread lives, and as a rule has a gap or a guard
//! page below it. So pages that were once readable without a break, up to the stack's top, are that stack,
//! and need no second check. A coroutine's stack is checked page by page. It could join them only right
//! below a stack without a guard, and a fault would then also take its unmapping, and a wrong frame.

use std::ops::Range;

use super::own_stack::{is_readable, top};
use crate::sys::native::memory::PAGE;
use crate::sys::native::task;
use crate::sys::thread::{self, Tid};

/// Threads that share a place push each other out, and then pay about what they would without it.
const PLACES: usize = 64;
/// One walk checks no more than this.
const MOST_NEW_BYTES: u64 = 64 * PAGE;

pub(super) struct KnownStacks {
    threads: [Known; PLACES],
    first_thread: Tid,
    top_of_first_stack: u64,
}

#[derive(Clone, Copy, Default)]
struct Known {
    /// Where libc's record of the thread is, and the id in it. A later thread may reuse either.
    key: (u64, Tid),
    /// The thread's id from the kernel. After a raw `clone`, libc still has the parent's id.
    tid: Tid,
    low: u64,
    high: u64,
    /// A break was met, so the thread also runs on other stacks.
    is_final: bool,
}

impl KnownStacks {
    pub(super) fn new() -> Self {
        Self {
            threads: [Known::default(); PLACES],
            first_thread: std::process::id() as Tid,
            // SAFETY: only reads a value. The kernel puts these bytes above the first thread's frames.
            top_of_first_stack: unsafe { libc::getauxval(libc::AT_RANDOM) },
        }
    }

    fn own(&mut self) -> &mut Known {
        let key = (top(), task::recorded_id().unwrap_or_default());
        let known = &mut self.threads[key.1 as usize % PLACES];
        if known.key != key {
            let tid = thread::current_id().unwrap_or_default();
            let high = if tid == self.first_thread { self.top_of_first_stack } else { key.0 };
            *known = Known { key, tid, low: high, high, is_final: false };
        }
        known
    }

    /// The calling thread's id.
    pub(super) fn thread_id(&mut self) -> Tid {
        self.own().tid
    }

    /// The calling thread's id, and the part of its own stack that can be read unchecked. Changes `errno`.
    pub(super) fn readable(&mut self, sp: u64) -> (Tid, Range<u64>) {
        let (known, page) = (self.own(), sp / PAGE * PAGE);
        if page < known.low && known.low - page <= MOST_NEW_BYTES && !known.is_final {
            known.is_final = !(page..known.low).step_by(PAGE as usize).all(is_readable);
            known.low = if known.is_final { known.low } else { page };
        }
        (known.tid, known.low..known.high)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::native::Registers;
    use crate::sys::native::memory::Pages;

    #[test]
    fn a_threads_own_stack_is_learnt_and_another_is_not() {
        let mut stacks = KnownStacks::new();
        // The second thread gets the stack and the record of the first.
        for _ in 0..2 {
            let learn = || {
                let sp = Registers::here().sp;
                let own = stacks.readable(sp);
                assert!(own.1.contains(&sp) && own.0 == stacks.thread_id());
                assert_eq!(Some(stacks.thread_id()), thread::current_id());
                let mut other = Pages::new(1).unwrap();
                assert_eq!(stacks.readable(other.words().as_ptr() as u64), own);
                // Just below the guard page.
                assert_eq!(stacks.readable(top() - (160 << 10)), own);
            };
            let small = std::thread::Builder::new().stack_size(128 << 10);
            std::thread::scope(|scope| small.spawn_scoped(scope, learn).unwrap().join().unwrap());
        }
    }
}
