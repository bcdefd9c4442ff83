//! A program that has never heard of sigdump. Its arguments say what it does.
//!
//! `stranger N` does N milliseconds of work and exits. Otherwise it starts each thing that is named,
//! says `ready`, and obeys the lines of its input.

use std::hint::black_box;
use std::io::{BufRead, Write};
use std::os::unix::process::CommandExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

static ROUNDS: AtomicU64 = AtomicU64::new(0);
static SIGNALS: AtomicU64 = AtomicU64::new(0);
static INTERRUPTED: AtomicU64 = AtomicU64::new(0);
static WAITS: AtomicU64 = AtomicU64::new(0);

/// One loop for all, since copies of it differ in speed by where they lie.
#[inline(never)]
fn spin(steps: u64, seed: u64) {
    (0..steps).fold(seed, |sum, step| black_box(sum.wrapping_mul(31) ^ step));
}

macro_rules! jobs {
    ($($name:ident $share:literal)*) => {$(
        #[inline(never)]
        fn $name() {
            spin($share * 7_000, $share);
            black_box($share);
        }
    )*};
}
jobs!(sixty 60 thirty 30 ten 10);

#[inline(never)]
fn one_round() {
    sixty();
    thirty();
    ten();
    ROUNDS.fetch_add(1, SeqCst);
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().name(name.to_owned()).stack_size(256 << 10).spawn(work).unwrap();
}

#[inline(never)]
fn sleep_for_good() {
    loop {
        std::thread::sleep(Duration::from_secs(1000));
    }
}

#[inline(never)]
fn wait_for_ledger(ledger: &Mutex<u32>) {
    *ledger.lock().unwrap() += 1;
}

/// Runs and waits in turns, in a call that the kernel does not repeat after a stop.
fn poll_for_good() {
    let (epoll, mut event) = (unsafe { libc::epoll_create1(0) }, libc::epoll_event { events: 0, u64: 0 });
    let soon = libc::timespec { tv_sec: 0, tv_nsec: 20_000 };
    loop {
        // A pause meets the longer runs in their work, and the shorter ones as they begin to wait.
        spin(5_000 << (WAITS.load(SeqCst) % 8), 1);
        let failed =
            unsafe { libc::syscall(libc::SYS_epoll_pwait2, epoll, &raw mut event, 1, &raw const soon, 0, 8) }
                < 0;
        INTERRUPTED.fetch_add(failed.into(), SeqCst);
        WAITS.fetch_add(1, SeqCst);
    }
}

/// Two threads that each hold one pthread mutex, and want the other's.
fn deadlock() {
    static mut LOCKS: [libc::pthread_mutex_t; 2] = [libc::PTHREAD_MUTEX_INITIALIZER; 2];
    let both_hold = Arc::new(std::sync::Barrier::new(2));
    for first in 0..2 {
        let both_hold = Arc::clone(&both_hold);
        spawn("deadlocked", move || unsafe {
            libc::pthread_mutex_lock(&raw mut LOCKS[first]);
            both_hold.wait();
            libc::pthread_mutex_lock(&raw mut LOCKS[1 - first]);
        });
    }
}

async fn charge(accounts: Arc<tokio::sync::Mutex<u32>>) -> String {
    println!("charging at line {}", line!() + 1);
    let balance = accounts.lock().await;
    balance.to_string()
}

/// A web service whose handler hangs, and one request to it.
fn hang_a_handler() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let accounts = Arc::new(tokio::sync::Mutex::new(0));
    let held = Arc::clone(&accounts).try_lock_owned().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let routes = axum::Router::new().route("/", axum::routing::get(move || charge(accounts)));
    runtime.spawn(async { axum::serve(listener, routes).await });
    client.write_all(b"GET / HTTP/1.1\r\nHost: shop\r\n\r\n").unwrap();
    std::mem::forget((runtime, held, client));
}

extern "C" fn count_signal(_: i32) {
    SIGNALS.fetch_add(1, SeqCst);
}

fn start(what: &str) {
    match what {
        "busy" => spawn("busy", || {
            let mut ours = unsafe { std::mem::zeroed() };
            unsafe { libc::sigaddset(&mut ours, libc::SIGRTMIN()) };
            unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &ours, std::ptr::null_mut()) };
            loop {
                one_round();
            }
        }),
        "sleeper" => spawn("sleeper", sleep_for_good),
        "odd" => spawn("\x1b[2J\n) R <b>", sleep_for_good),
        "poller" => spawn("poller", poll_for_good),
        "contended" => {
            let ledger = Arc::new(Mutex::new(0));
            std::mem::forget(ledger.lock());
            spawn("waiter", move || wait_for_ledger(&ledger));
        }
        "deadlock" => deadlock(),
        "handler" => hang_a_handler(),
        "undumpable" => _ = unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0, 0, 0, 0) },
        other => panic!("cannot {other}"),
    }
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if let Some(Ok(milliseconds)) = arguments.first().map(|first| first.parse::<i64>()) {
        let length = libc::timespec { tv_sec: milliseconds / 1000, tv_nsec: milliseconds % 1000 * 1_000_000 };
        let (times, mut timer) =
            (libc::itimerspec { it_interval: length, it_value: length }, std::ptr::null_mut());
        unsafe {
            libc::signal(libc::SIGALRM, count_signal as *const () as usize);
            libc::timer_create(libc::CLOCK_THREAD_CPUTIME_ID, std::ptr::null_mut(), &mut timer);
            libc::timer_settime(timer, 0, &times, std::ptr::null_mut());
        }
        while SIGNALS.load(SeqCst) == 0 {
            one_round();
        }
        return;
    }
    // Only the busy threads take the counted signal, so that it meets their pauses.
    unsafe {
        let mut ours = std::mem::zeroed();
        libc::sigaddset(&mut ours, libc::SIGRTMIN());
        libc::pthread_sigmask(libc::SIG_BLOCK, &ours, std::ptr::null_mut());
        libc::signal(libc::SIGRTMIN(), count_signal as *const () as usize);
        // So that a test's command may read it under Yama.
        libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY, 0, 0, 0);
    }
    arguments.iter().for_each(|what| start(what));
    println!("ready");
    for line in std::io::stdin().lock().lines().map_while(Result::ok) {
        match line.as_str() {
            "counts" => {
                let [rounds, signals, interrupted, waits] =
                    [&ROUNDS, &SIGNALS, &INTERRUPTED, &WAITS].map(|count| count.load(SeqCst));
                println!(
                    r#"reply {{"rounds": {rounds}, "signals": {signals}, "interrupted": {interrupted}, "waits": {waits}}}"#
                );
            }
            "exec" => panic!("{}", std::process::Command::new("cat").exec()),
            "leave" => _ = unsafe { libc::syscall(libc::SYS_exit, 0) },
            what => start(what),
        }
    }
}
