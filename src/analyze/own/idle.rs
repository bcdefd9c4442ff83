//! Telling a worker that waits for work from a thread that waits within its work.

use crate::analyze::waits::Wait;
use crate::layouts::rustc;
use crate::model::{OwnCode, Symbol};

impl OwnCode {
    /// The runtime in which a sleeping thread with this stack has nothing to do, if there is one.
    ///
    /// Own code that has called the runtime waits for something, unless it is `main`, which only runs it.
    pub(crate) fn idle_in<'a>(&self, stack: impl IntoIterator<Item = &'a Symbol>) -> Option<&'a str> {
        let stack = Vec::from_iter(stack);
        let Wait::Idle { runtime } = Wait::of(stack.iter().copied()) else { return None };
        runtime.filter(|_| self.innermost(stack).is_none_or(|caller| rustc::is_main(&caller.function)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_runtimes_own_sleep_is_idle() {
        let (park, pool) =
            ("tokio::runtime::park::Inner::park", "tokio::runtime::blocking::pool::Inner::run");
        for (stack, runtime) in [
            (
                format!("epoll_wait;mio::poll::Poll::poll;tokio::runtime::io::driver::Driver::turn;{pool}"),
                Some("tokio"),
            ),
            (format!("syscall;std::sync::Condvar::wait;{pool}"), Some("tokio")),
            (format!("syscall;{park};shop::main;main"), Some("tokio")),
            ("syscall;rayon_core::sleep::Sleep::sleep".to_owned(), Some("rayon_core")),
            (format!("syscall;{park};shop::export;{pool}"), None),
            (format!("syscall;{park};tokio::sync::Mutex<T>::blocking_lock;{pool}"), None),
            (format!("read;std::fs::read;tokio::fs::read::read::{{{{closure}}}};{pool}"), None),
            (format!("nanosleep;std::thread::sleep;tokio::runtime::task::core::Core<T>::poll;{pool}"), None),
            ("nanosleep;std::thread::sleep;shop::main".to_owned(), None),
            // A task that waits in a function which was inlined into its poll.
            (
                "syscall;std::sync::Condvar::wait;tokio::loom::std::unsafe_cell::UnsafeCell<T>::with_mut"
                    .to_owned(),
                None,
            ),
        ] {
            let symbols = Vec::from_iter(stack.split(';').map(Symbol::bare));
            assert_eq!(OwnCode::default().idle_in(&symbols), runtime, "{stack}");
        }
    }
}
