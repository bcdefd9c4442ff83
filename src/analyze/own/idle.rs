//! Telling a worker that waits for work from a thread that waits within its work.

use super::{Home, without_closures};
use crate::analyze::paths;
use crate::model::{OwnCode, Symbol};

/// The crates that keep threads for others' work, and how their names begin in files and in paths.
const RUNTIMES: [&str; 6] = ["tokio", "rayon", "async-io", "async_io", "async-executor", "async_executor"];
/// What they sleep through.
const HELPERS: [&str; 7] =
    ["mio", "parking", "polling", "rustix", "lock_api", "futures-lite", "futures_lite"];
/// The function in which a runtime sleeps has one of these in its path or in its file.
const PARKING: [&str; 10] = [
    "park",
    "driver",
    "loom",
    "sleep",
    "worker",
    "block_on",
    "wait_until",
    "blocking::pool",
    "blocking/pool",
    "reactor",
];

impl OwnCode {
    /// The runtime in which a sleeping thread with this stack has nothing to do, if there is one.
    ///
    /// Own code that has called the runtime waits for something, unless it is `main`, which only runs it.
    pub(crate) fn idle_in<'a>(&self, stack: impl IntoIterator<Item = &'a Symbol>) -> Option<&'a str> {
        let begins = |name: &str, starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        let mut runtime = None;
        for symbol in stack {
            let path = paths::plain(&symbol.function);
            match self.home_of(symbol) {
                Home::Own => {
                    let name = without_closures(&symbol.function);
                    return runtime.filter(|_| name == "main" || name.split("::").skip(1).eq(["main"]));
                }
                // As `blocking_lock` and `blocking_recv` do.
                Home::Crate(_)
                    if path.rsplit("::").next().is_some_and(|last| last.starts_with("blocking_")) =>
                {
                    return None;
                }
                Home::Crate(name) if runtime.is_none() && !begins(name, &HELPERS) => {
                    let file = super::short_file(symbol.file.as_deref().unwrap_or_default());
                    let parks = PARKING.iter().any(|word| path.contains(word) || file.contains(word));
                    runtime = Some(Some(name).filter(|_| parks && begins(name, &RUNTIMES))?);
                }
                _ => {}
            }
        }
        runtime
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
        ] {
            let symbols = Vec::from_iter(stack.split(';').map(Symbol::bare));
            assert_eq!(OwnCode::default().idle_in(&symbols), runtime, "{stack}");
        }
    }
}
