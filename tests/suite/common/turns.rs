//! Which tests run together. Most tests spend their time waiting, so several share the machine. A test
//! that measures time calls [`run_alone`] and has the machine to itself.
//!
//! `.cargo/config.toml` starts more test threads than may run. The tests that need to be alone thus
//! queue up while the others go on, and the machine has to be emptied for them only a few times.

use std::cell::OnceCell;
use std::fs::File;
use std::io::Write;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard};
use std::thread::Thread;
use std::time::Instant;

/// How many tests share a core.
const TESTS_PER_CORE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Shared,
    Alone,
}

struct Queue {
    /// The way of the tests that are admitted now.
    way: Way,
    running: usize,
    /// Indexed by [`Way`].
    waiting: [usize; 2],
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { way: Way::Shared, running: 0, waiting: [0; 2] });
static CHANGED: Condvar = Condvar::new();

thread_local! {
    /// Each test has a thread of its own, so its turn ends when the test does.
    static TURN: OnceCell<Turn> = const { OnceCell::new() };
}

/// Waits until no other test runs, and keeps the others waiting until this one ends. It must be the
/// test's first statement, or the programs that the test has started would disturb another's turn.
#[track_caller]
pub fn run_alone() {
    let way = TURN.with(|turn| turn.get_or_init(|| Turn::wait_for(Way::Alone)).way);
    assert!(way == Way::Alone, "`run_alone()` must be the first statement of a test");
}

/// Waits for a turn beside other tests, unless this test has its turn. The harness calls it before
/// it starts any program.
pub(super) fn take_turn() {
    // A test's thread is named by the test's path. Threads that it spawns run in its turn.
    if std::thread::current().name().is_some_and(|name| name.contains("::")) {
        TURN.with(|turn| _ = turn.get_or_init(|| Turn::wait_for(Way::Shared)));
    }
}

struct Turn {
    test: Thread,
    way: Way,
    began: Instant,
}

impl Turn {
    fn wait_for(way: Way) -> Self {
        let room = match way {
            Way::Shared => TESTS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from),
            Way::Alone => 1,
        };
        let must_wait = |queue: &mut Queue| match queue.way == way {
            true => queue.running >= room,
            false => queue.running + queue.waiting[queue.way as usize] > 0,
        };
        let mut queue = queue();
        queue.waiting[way as usize] += 1;
        queue = CHANGED.wait_while(queue, must_wait).unwrap();
        queue.waiting[way as usize] -= 1;
        queue.running += 1;
        queue.way = way;
        CHANGED.notify_all();
        Self { test: std::thread::current(), way, began: Instant::now() }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // The times that the test runner can print include the wait for a turn, so they are of no use.
        static TIMES: LazyLock<std::io::Result<File>> =
            LazyLock::new(|| File::create(concat!(env!("CARGO_TARGET_TMPDIR"), "/test-times.txt")));
        let (seconds, name) = (self.began.elapsed().as_secs_f64(), self.test.name().unwrap_or_default());
        if let Ok(mut times) = TIMES.as_ref() {
            _ = times.write_all(format!("{seconds:.1} {:?} {name}\n", self.way).as_bytes());
        }
        queue().running -= 1;
        CHANGED.notify_all();
    }
}

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap()
}
