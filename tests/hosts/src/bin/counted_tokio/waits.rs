//! Threads that wait, in ways that are known beforehand. The first argument chooses which.

use std::hint::black_box;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, Condvar, Mutex, RwLock, mpsc};
use std::time::{Duration, Instant};

use serde_json::json;
use sigdump_hosts::*;

static LEFT: Mutex<()> = Mutex::new(());
static RIGHT: Mutex<()> = Mutex::new(());
static STD_RW: RwLock<()> = RwLock::new(());
static PARKING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
static PARKING_RW: parking_lot::RwLock<()> = parking_lot::RwLock::new(());
static mut PTHREAD: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;
static mut PTHREAD_RW: libc::pthread_rwlock_t = libc::PTHREAD_RWLOCK_INITIALIZER;
static BOTH_HOLD: Barrier = Barrier::new(2);
static INTERRUPTED: AtomicU64 = AtomicU64::new(0);
static WAITS: AtomicU64 = AtomicU64::new(0);
static WAITED_NANOSECONDS: AtomicU64 = AtomicU64::new(0);
static COMPUTED_NANOSECONDS: AtomicU64 = AtomicU64::new(0);

functions! {
    left_then_right { let _held = (LEFT.lock(), BOTH_HOLD.wait(), RIGHT.lock()); }
    right_then_left { let _held = (RIGHT.lock(), BOTH_HOLD.wait(), LEFT.lock()); }
    std_mutex { drop(LEFT.lock()) }
    std_read { drop(STD_RW.read()) }
    std_write { drop(STD_RW.write()) }
    parking_mutex { drop(PARKING.lock()) }
    parking_read { drop(PARKING_RW.read()) }
    parking_write { drop(PARKING_RW.write()) }
    c_mutex { unsafe { libc::pthread_mutex_lock(&raw mut PTHREAD) } }
    c_read { unsafe { libc::pthread_rwlock_rdlock(&raw mut PTHREAD_RW) } }
    c_write { unsafe { libc::pthread_rwlock_wrlock(&raw mut PTHREAD_RW) } }
    idle_condvar { drop(Condvar::new().wait_while(Mutex::new(()).lock().unwrap(), |()| true)) }
    idle_parking_condvar { parking_lot::Condvar::new().wait(&mut parking_lot::Mutex::new(()).lock()) }
    idle_channel { let (_sender, receiver) = mpsc::channel::<()>(); _ = receiver.recv(); }
    idle_socket { let (mut near, _far) = UnixStream::pair().unwrap(); _ = near.read(&mut [0]); }
    idle_sleep { sleep_ms(1_000_000_000) }
    sleep_part { timed(&WAITED_NANOSECONDS, || sleep_ms(70)) }
    compute_part { timed(&COMPUTED_NANOSECONDS, || compute_for(Duration::from_millis(30))) }
    contend { timed(&WAITED_NANOSECONDS, || drop(LEFT.lock())) }
}

#[inline(always)]
fn timed(total: &AtomicU64, work: impl FnOnce()) {
    let began = Instant::now();
    work();
    total.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
}

fn start(functions: &[(&str, fn())]) {
    functions.iter().for_each(|(name, function)| drop(spawn(name, *function)));
}

/// Repeats a system call that waits, some work and an allocation, and counts the calls that are interrupted.
fn count_interruptions(name: &str, mut call: impl FnMut() -> i32 + Send + 'static) {
    repeat(name, move || wait_and_work(&mut call));
}

#[inline(never)]
fn wait_and_work(call: &mut dyn FnMut() -> i32) {
    let interrupted = call() == -1 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EINTR);
    INTERRUPTED.fetch_add(interrupted.into(), Relaxed);
    WAITS.fetch_add(1, Relaxed);
    spin(300_000);
    black_box(Box::new(0_u64));
}

fn interruptible() {
    count_interruptions("poll", || unsafe { libc::poll(std::ptr::null_mut(), 0, 2) });
    let epoll = unsafe { libc::epoll_create1(0) };
    count_interruptions("epoll", move || unsafe {
        libc::epoll_wait(epoll, &mut libc::epoll_event { events: 0, u64: 0 }, 1, 2)
    });
    count_interruptions("nanosleep", || unsafe {
        libc::nanosleep(&libc::timespec { tv_sec: 0, tv_nsec: 2_000_000 }, std::ptr::null_mut())
    });
    let mut pair = UnixStream::pair().unwrap();
    pair.0.set_read_timeout(Some(Duration::from_millis(2))).unwrap();
    count_interruptions("read", move || black_box(&mut pair).0.read(&mut [0]).map_or(-1, |_| 0));
}

pub fn main() -> Result<(), sigdump::Error> {
    let dumper = sigdump::Dumper::builder().state("left", || LEFT.lock().is_ok()).start()?;
    let mut runtime = None;
    match arg(1).as_str() {
        "deadlock" => start(&[("one", left_then_right), ("two", right_then_left)]),
        "locks" => {
            std::mem::forget((LEFT.lock(), STD_RW.write(), PARKING.lock(), PARKING_RW.write()));
            unsafe {
                (libc::pthread_mutex_lock(&raw mut PTHREAD), libc::pthread_rwlock_wrlock(&raw mut PTHREAD_RW))
            };
            start(&[
                ("std_mutex", std_mutex),
                ("std_mutex", std_mutex),
                ("std_read", std_read),
                ("std_write", std_write),
            ]);
            start(&[
                ("parking_mutex", parking_mutex),
                ("parking_read", parking_read),
                ("parking_write", parking_write),
            ]);
            start(&[("c_mutex", c_mutex), ("c_read", c_read), ("c_write", c_write)]);
        }
        "idle" => {
            start(&[
                ("idle_condvar", idle_condvar),
                ("idle_parking", idle_parking_condvar),
                ("idle_channel", idle_channel),
            ]);
            start(&[("idle_socket", idle_socket), ("idle_sleep", idle_sleep)]);
            runtime = Some(
                tokio::runtime::Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap(),
            );
        }
        "seventy" => repeat("worker", || _ = (sleep_part(), compute_part())),
        "contended" => {
            repeat("holder", || _ = (drop((LEFT.lock(), sleep_ms(60))), sleep_ms(40)));
            repeat("waiter", || _ = (contend(), sleep_ms(10)));
        }
        "interruptible" => interruptible(),
        "many" => (0..arg(2).parse().unwrap()).for_each(|_| start(&[("idle_sleep", idle_sleep)])),
        other => panic!("no scenario {other}"),
    }
    if arg(1) != "deadlock" {
        dumper.remove_state("left");
    }
    serve_with(&dumper, |words| match words {
        ["counts"] => json!({
            "interrupted": INTERRUPTED.load(Relaxed),
            "waits": WAITS.load(Relaxed),
            "waited": WAITED_NANOSECONDS.load(Relaxed),
            "computed": COMPUTED_NANOSECONDS.load(Relaxed),
        }),
        ["interrupt", tid] => json!(unsafe {
            libc::syscall(libc::SYS_tgkill, libc::getpid(), tid.parse::<i32>().unwrap(), libc::SIGURG)
        }),
        ["addresses"] => json!({
            "std_mutex": format!("{:p}", &LEFT),
            "std_read": format!("{:p}", &STD_RW),
            "parking_mutex": format!("{:p}", &PARKING),
            "parking_read": format!("{:p}", &PARKING_RW),
            "c_mutex": format!("{:p}", &raw const PTHREAD),
            "c_read": format!("{:p}", &raw const PTHREAD_RW),
        }),
        ["undumpable"] => {
            // Root may read any file, so it takes the place of an ordinary user first.
            unsafe { (libc::geteuid() == 0).then(|| libc::setuid(65534)) };
            json!(unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) })
        }
        _ => panic!("unknown command {words:?}"),
    });
    drop(runtime);
    Ok(())
}
