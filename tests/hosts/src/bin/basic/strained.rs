//! A host that is short of memory or descriptors, or that does what a library easily gets in the way of.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};
use sigdump_hosts::*;

static IS_LOGGING: AtomicBool = AtomicBool::new(false);
/// Set by an exit handler that runs before sigdump's, as a C++ destructor would.
static IS_DESTROYED: AtomicBool = AtomicBool::new(false);

fn check_alive(what: &str) {
    if IS_DESTROYED.load(SeqCst) {
        println!("{what} ran after the destructors");
    }
}

/// Writes to a descriptor of the host's, under a lock that it holds for a while.
struct Logger(Mutex<File>);

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record) {
        check_alive("the logger");
        let mut file = self.0.lock().unwrap();
        IS_LOGGING.store(true, SeqCst);
        sleep_ms(5);
        file.write_all(format!("logged {}\n", record.args()).as_bytes()).unwrap();
        IS_LOGGING.store(false, SeqCst);
    }

    fn flush(&self) {}
}

fn set_logger(level: log::LevelFilter) {
    let copy = std::os::fd::AsFd::as_fd(&std::io::stdout()).try_clone_to_owned().unwrap();
    log::set_boxed_logger(Box::new(Logger(Mutex::new(copy.into())))).unwrap();
    log::set_max_level(level);
}

struct Captured;

impl Drop for Captured {
    fn drop(&mut self) {
        check_alive("a closure's destructor");
    }
}

extern "C" fn destroy() {
    // Whatever began before now is not sigdump's doing.
    while IS_LOGGING.load(SeqCst) {
        std::thread::yield_now();
    }
    IS_DESTROYED.store(true, SeqCst);
}

fn limit(resource: i32, most: u64) {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: libc::RLIM_INFINITY };
    let mut old = limit;
    assert_eq!(unsafe { libc::getrlimit(resource as _, &mut old) }, 0);
    assert_eq!(
        unsafe { libc::setrlimit(resource as _, &libc::rlimit { rlim_max: old.rlim_max, ..limit }) },
        0
    );
}

fn status_bytes(name: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

/// Takes every descriptor, and from then on each that is freed.
fn leak_descriptors() {
    limit(libc::RLIMIT_NOFILE as _, 64);
    let take_all = || while unsafe { libc::dup(0) } >= 0 {};
    take_all();
    repeat("leaker", move || _ = (take_all(), std::thread::yield_now()));
}

/// Forks whenever sigdump is inside the logger. Each child logs and starts a thread.
fn fork_while_logging() -> Value {
    let statuses = (0..5).map(|_| {
        unsafe { libc::raise(libc::SIGUSR2) };
        while !IS_LOGGING.load(SeqCst) {
            std::thread::yield_now();
        }
        in_fork(|| {
            unsafe { libc::alarm(20) };
            log::error!("from the child");
            std::thread::spawn(|| ()).join().unwrap();
        })
    });
    statuses.collect()
}

/// Makes stderr a pipe that is full, or that has no reader.
fn break_stderr(how: &str) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    if how == "full" {
        let room = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ) };
        writer.write_all(&vec![0; room as usize]).unwrap();
        std::mem::forget(reader);
    }
    unsafe { (libc::dup2(writer.as_raw_fd(), 2), libc::signal(libc::SIGPIPE, libc::SIG_DFL)) };
}

#[inline(never)]
fn own_work() {
    spin(100_000);
}

pub fn main() -> Result<(), sigdump::Error> {
    let captured = Captured;
    let mut builder = sigdump::Dumper::builder().state("plain", move || (&captured, 1).1);
    match arg(1).as_str() {
        "locked" => {
            assert_eq!(unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_FUTURE) }, 0);
            reply(json!(status_bytes("VmRSS:")));
        }
        "logger" => set_logger(log::LevelFilter::Info),
        "quiet" => set_logger(log::LevelFilter::Error),
        "exiting_hook" => {
            std::panic::set_hook(Box::new(|_| std::process::exit(3)));
            builder = builder.state("broken", || -> u8 { panic!("no state") });
        }
        "ending" => {
            builder = builder.on_signal(libc::SIGTERM, "snapshot").on_signal(libc::SIGINT, "profile:0.2s")
        }
        "stderr" => break_stderr(&arg(2)),
        _ => {}
    }
    let dumper = builder.start()?;
    let mut files = Vec::new();
    serve_with(&dumper, |words| match *words {
        ["busy"] => json!(repeat("busy", own_work)),
        ["bytes", seconds] => {
            let duration = std::time::Duration::from_secs_f64(seconds.parse().unwrap());
            let bytes = dumper.profile_bytes(sigdump::Mode::Cpu, duration, sigdump::Format::Folded);
            json!(bytes.map_or_else(|error| error.to_string(), |bytes| String::from_utf8(bytes).unwrap()))
        }
        // As tokio does, the handler writes to a socket. Only sigdump's threads can take the signal.
        ["hear_on_a_socket", signal] => {
            let (reader, writer) = std::os::unix::net::UnixStream::pair().unwrap();
            signal_hook::low_level::pipe::register(signal.parse().unwrap(), writer).unwrap();
            block(&[signal.parse().unwrap()]);
            json!(repeat("hearer", move || {
                std::io::Read::read_exact(&mut &reader, &mut [0]).unwrap();
                println!("heard");
            }))
        }
        ["deny_threads"] => json!((deny(libc::SYS_clone3), deny(libc::SYS_clone))),
        ["rss"] => json!(status_bytes("VmRSS:")),
        ["spare", mebibytes] => {
            json!(limit(
                libc::RLIMIT_AS as _,
                status_bytes("VmSize:") + (mebibytes.parse::<u64>().unwrap() << 20)
            ))
        }
        ["allocate", mebibytes] => {
            json!(std::hint::black_box(vec![0_u8; mebibytes.parse::<usize>().unwrap() << 20]).len())
        }
        ["leak_descriptors"] => json!(leak_descriptors()),
        ["close_and_reopen"] => {
            unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
            json!(files.extend((0..12).map(|number| File::create(format!("own-{number}")).unwrap())))
        }
        // The length of each, or null if it was closed.
        ["own_files"] => files.iter().map(|file| file.metadata().ok().map(|found| found.len())).collect(),
        ["fork"] => fork_while_logging(),
        ["handle_sigterm"] => {
            json!(unsafe { signal_hook::low_level::register(libc::SIGTERM, || ()) }.is_ok())
        }
        ["panic"] => panic!("in the host"),
        ["exit"] => {
            unsafe { libc::atexit(destroy) };
            std::process::exit(0)
        }
        _ => panic!("unknown command {words:?}"),
    });
    Ok(())
}
