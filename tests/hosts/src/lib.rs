//! What the test programs share: workloads, and commands on standard input.

pub mod blocks;
pub mod heap;
pub mod programs;

use std::hint::black_box;
use std::io::BufRead;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sigdump::{Dump, Dumper, Error};

/// Declares functions that are neither inlined nor merged, so that each is seen in a stack.
#[macro_export]
macro_rules! functions {
    ($($name:ident $body:block)*) => {$(
        #[inline(never)]
        fn $name() {
            $body;
            std::hint::black_box(stringify!($name));
        }
    )*};
}

/// Prints the answer that the test waits for.
pub fn reply(value: Value) {
    println!("reply {value}");
}

/// The `n`th argument of the program, or nothing.
pub fn arg(n: usize) -> String {
    std::env::args().nth(n).unwrap_or_default()
}

/// Returns once the thread has its name.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::thread::JoinHandle<()> {
    let (named, is_named) = std::sync::mpsc::channel::<()>();
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(move || _ = (drop(named), work()));
    _ = is_named.recv();
    thread.unwrap()
}

fn clock(id: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    assert_eq!(unsafe { libc::clock_gettime(id, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn process_cpu() -> Duration {
    clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

pub fn thread_cpu() -> Duration {
    clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// Pure arithmetic, inlined so that its time is the caller's own.
#[inline(always)]
pub fn spin(rounds: u64) {
    let mut state = black_box(1_u64);
    for round in 0..rounds {
        state = (state ^ round).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(7);
    }
    black_box(state);
}

/// Uses this much CPU time, however long that takes.
#[inline(always)]
pub fn burn(cpu: Duration) {
    let end = thread_cpu() + cpu;
    while thread_cpu() < end {
        spin(50_000);
    }
}

/// Computes for this much real time.
#[inline(always)]
pub fn compute_for(time: Duration) {
    let end = Instant::now() + time;
    while Instant::now() < end {
        spin(20_000);
    }
}

/// Calls `leaf` under `depth` frames of this function.
#[inline(never)]
pub fn descend(depth: usize, leaf: &dyn Fn()) {
    if depth <= 1 {
        leaf()
    } else {
        descend(black_box(depth - 1), leaf)
    }
    black_box(depth);
}

/// What the process holds of the things that can leak.
pub fn resources() -> Value {
    let status = String::from_utf8_lossy(&std::fs::read("/proc/self/status").unwrap()).into_owned();
    let figure = |name: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    let timers = std::fs::read_to_string("/proc/self/timers").unwrap_or_default().matches("ClockID:").count();
    let fds = std::fs::read_dir("/proc/self/fd").unwrap().count();
    json!({ "threads": figure("Threads:"), "fds": fds, "timers": timers, "anon_bytes": figure("RssAnon:") * 1024 })
}

pub fn describe(outcome: Result<Dump, Error>) -> Value {
    match outcome {
        Err(error) => json!({ "error": error.to_string() }),
        Ok(dump) => json!({
            "kind": format!("{:?}", dump.kind),
            "mode": dump.mode.map(|mode| mode.to_string()),
            "status": format!("{:?}", dump.status),
            "trigger": dump.trigger,
            "seconds": dump.duration.map(|duration| duration.as_secs_f64()),
            "samples": dump.samples,
            "message": dump.message,
            "files": dump.files,
        }),
    }
}

/// Says `ready`, then answers a command for each line until standard input closes.
pub fn serve(dumper: &Dumper) {
    serve_with(dumper, |words| panic!("unknown command {words:?}"));
}

/// Like [`serve`], with `other` for the program's own commands.
pub fn serve_with(dumper: &Dumper, mut other: impl FnMut(&[&str]) -> Value) {
    println!("ready");
    let mut running = None;
    let start = |mode: &str, seconds: &str| {
        dumper.profile(mode.parse()?, Duration::from_secs_f64(seconds.parse().unwrap()))
    };
    for line in std::io::stdin().lock().lines() {
        let line = line.unwrap();
        reply(match line.split(' ').collect::<Vec<_>>()[..] {
            ["snapshot"] => describe(dumper.snapshot()),
            ["recent"] => describe(dumper.recent()),
            ["profile", mode, seconds] => describe(start(mode, seconds).and_then(|profile| profile.wait())),
            ["start", mode, seconds] => match start(mode, seconds) {
                Ok(profile) => json!({ "replaced": running.replace(profile).is_some() }),
                Err(error) => describe(Err(error)),
            },
            ["wait"] => describe(running.take().unwrap().wait()),
            ["stop"] => describe(running.take().unwrap().stop()),
            ["history"] => dumper.history().unwrap().into_iter().map(|dump| describe(Ok(dump))).collect(),
            ["shutdown"] => json!(dumper.shutdown()),
            ["cpu"] => json!(process_cpu().as_secs_f64()),
            ["resources"] => resources(),
            ref words => other(words),
        });
    }
}

/// A shared library, unloaded when dropped.
pub struct Library(*mut libc::c_void);

impl Library {
    pub fn open(path: &str) -> Self {
        let path = std::ffi::CString::new(path).unwrap();
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
        assert!(!handle.is_null(), "cannot load {path:?}");
        Self(handle)
    }

    /// Calls its `enter`, which spins for `rounds` and then calls `back`.
    pub fn enter(&self, rounds: u64, back: extern "C" fn()) {
        let enter = unsafe { libc::dlsym(self.0, c"enter".as_ptr()) };
        let enter =
            unsafe { std::mem::transmute::<*mut libc::c_void, extern "C" fn(u64, extern "C" fn())>(enter) };
        enter(rounds, back);
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        assert_eq!(unsafe { libc::dlclose(self.0) }, 0);
    }
}

pub extern "C" fn nothing() {}

/// Starts a thread that repeats `work` for good.
pub fn repeat(name: &str, mut work: impl FnMut() + Send + 'static) {
    spawn(name, move || {
        loop {
            work();
        }
    });
}

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

pub fn block(signals: &[i32]) {
    unsafe {
        let mut set = std::mem::zeroed();
        signals.iter().for_each(|signal| _ = libc::sigaddset(&mut set, *signal));
        assert_eq!(libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()), 0);
    }
}

/// The signals that the calling thread blocks, a bit for each.
pub fn signal_mask() -> u64 {
    let mut mask = 0_u64;
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, 0_usize, &raw mut mask, 8_usize) };
    mask
}

/// Runs `work` in the child of a `fork`, and returns the child's wait status.
pub fn in_fork(work: impl FnOnce()) -> i32 {
    let (pid, mut status) = (unsafe { libc::fork() }, -1);
    if pid == 0 {
        work();
        unsafe { libc::_exit(0) };
    }
    while unsafe { libc::waitpid(pid, &mut status, 0) } != pid {}
    status
}

/// Makes a system call fail with `EPERM` in all threads, as a container's seccomp profile would.
pub fn deny(call: libc::c_long) {
    answer_call(call, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
}

/// Gives a system call this verdict of seccomp's in all threads.
pub fn answer_call(call: libc::c_long, verdict: u32) {
    let step = |code: u32, skip_if_not: u8, k: u32| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_not,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET, 0, verdict),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                libc::SECCOMP_FILTER_FLAG_TSYNC,
                &program
            ),
            0
        );
    }
}
