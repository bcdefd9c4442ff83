//! Looking at another process, beside `perf`, `eu-stack` and gdb. This program also plays the
//! process that is looked at, and the `sigdump` command.

use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitCode, Stdio};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sigdump_benches::work::branch;
use sigdump_benches::{arg, median, seconds, sleep};

/// The times for which the spinning thread was kept from running, in microseconds.
static GAPS: Mutex<Vec<f64>> = Mutex::new(Vec::new());
static WAITS: AtomicU64 = AtomicU64::new(0);
static INTERRUPTED: AtomicU64 = AtomicU64::new(0);

fn notice_gaps() {
    let mut last = Instant::now();
    loop {
        let now = Instant::now();
        if now - last > Duration::from_micros(1) {
            GAPS.lock().unwrap().push((now - last).as_secs_f64() * 1e6);
        }
        last = now;
    }
}

#[inline(never)]
fn share<const PERCENT: u64>() {
    (0..PERCENT * 7_000).fold(PERCENT, |sum, step| black_box(sum.wrapping_mul(31) ^ step));
}

fn split() {
    loop {
        share::<60>();
        black_box(thirty as fn())();
        black_box(ten as fn())();
    }
}

fn thirty() {
    share::<30>();
    black_box(30);
}

fn ten() {
    share::<10>();
    black_box(10);
}

/// An event loop that runs and waits in quick turns, which is the worst case for `EINTR`.
fn poll() {
    let (mut event, soon) =
        (libc::epoll_event { events: 0, u64: 0 }, libc::timespec { tv_sec: 0, tv_nsec: 20_000 });
    // SAFETY: the call takes no memory.
    let epoll = unsafe { libc::epoll_create1(0) };
    loop {
        share::<10>();
        // SAFETY: the call reads `soon`, and writes at most one event.
        let failed =
            unsafe { libc::syscall(libc::SYS_epoll_pwait2, epoll, &raw mut event, 1, &raw const soon, 0, 8) }
                < 0;
        INTERRUPTED.fetch_add(failed.into(), Relaxed);
        WAITS.fetch_add(1, Relaxed);
    }
}

/// Answers each line of its input with what has happened since the last.
fn play(role: &str) {
    // SAFETY: the call touches no memory. It lets our siblings read us under Yama.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY, 0, 0, 0) };
    let (count, depth, work): (u64, usize, fn()) = match role {
        "idle" => (1000, 10, || sleep(1e6)),
        "spin" => (1, 35, notice_gaps),
        "split" => (1, 35, split),
        _ => (1, 35, poll),
    };
    (0..count)
        .for_each(|path| _ = std::thread::spawn(move || branch::<true>(depth, path % 16, &mut || work())));
    for _ in std::io::stdin().lines() {
        let gaps = std::mem::take(&mut *GAPS.lock().unwrap());
        println!(
            "{}",
            json!({ "gaps": gaps, "waits": WAITS.swap(0, Relaxed), "interrupted": INTERRUPTED.swap(0, Relaxed) })
        );
    }
}

struct Subject(Child, BufReader<ChildStdout>);

impl Subject {
    fn start(role: &str) -> Self {
        let mut child =
            us().args(["play", role]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let out = BufReader::new(child.stdout.take().unwrap());
        let mut subject = Self(child, out);
        subject.news();
        sleep(0.3);
        subject
    }

    fn pid(&self) -> String {
        self.0.id().to_string()
    }

    fn news(&mut self) -> Value {
        writeln!(self.0.stdin.as_ref().unwrap()).unwrap();
        serde_json::from_str(&(&mut self.1).lines().next().unwrap().unwrap()).unwrap()
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn us() -> Command {
    Command::new(std::env::current_exe().unwrap())
}

/// Refuses perf events to the command, as Docker does.
fn without_perf_events(command: &mut Command) {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, libc::SYS_perf_event_open as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    // SAFETY: the closure makes only system calls, which read `program` and its steps.
    unsafe {
        command.pre_exec(move || {
            let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize);
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program);
            Ok(())
        })
    };
}

/// Runs `during` while the tool samples the subject. Its result is in `directory`.
fn sampled<T>(
    tool: &str,
    subject: &mut Subject,
    rate: &str,
    directory: &Path,
    during: impl FnOnce(&mut Subject) -> T,
) -> Option<T> {
    let mut command = if tool == "perf" { Command::new("perf") } else { us() };
    match tool {
        "none" => return Some(during(subject)),
        "perf" => command.args([
            "record",
            "-qNB",
            "--call-graph",
            "dwarf",
            "-F",
            rate,
            "-o",
            "perf.data",
            "-p",
            &subject.pid(),
        ]),
        _ => command
            .args(["profile", &subject.pid(), "-d", "60s", "-o", "stacks.folded"])
            .env("SIGDUMP_FREQUENCY", rate),
    };
    if tool == "ptrace" {
        without_perf_events(&mut command);
    }
    let mut child =
        command.current_dir(directory).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?;
    sleep(0.4);
    let result = during(subject);
    let was_running = child.try_wait().unwrap().is_none();
    // SAFETY: the call touches no memory, and the child has not been waited for.
    was_running.then(|| unsafe { libc::kill(child.id() as i32, libc::SIGINT) });
    child.wait().ok().filter(|_| was_running).map(|_| result)
}

fn stacks() -> Value {
    let subject = Subject::start("idle");
    let pid = subject.pid();
    let time = |command: &mut Command, runs: usize| {
        let run = |_| {
            let mut output = None;
            let took = seconds(|| output = command.output().ok());
            output
                .filter(|output| String::from_utf8_lossy(&output.stdout).contains("branch"))
                .map_or(f64::NAN, |_| 1e3 * took)
        };
        median((0..runs).map(run))
    };
    json!({
        "sigdump": time(us().args(["threads", "--all-frames", &pid]), 5),
        "eu-stack": time(Command::new("eu-stack").args(["-p", &pid]), 3),
        "gdb": time(Command::new("gdb").args(["-nx", "-batch", "-ex", "thread apply all bt", "-p", &pid]), 1),
    })
}

/// The share of its time that a thread loses, and in what pieces.
fn slowdown(directory: &Path) -> Value {
    const TOOLS: [&str; 4] = ["none", "events", "ptrace", "perf"];
    let mut subject = Subject::start("spin");
    let window = |subject: &mut Subject| {
        subject.news();
        let length = seconds(|| sleep(0.25));
        let gaps: Vec<f64> = serde_json::from_value(subject.news()["gaps"].take()).unwrap();
        (gaps.iter().sum::<f64>() / length / 1e4, gaps.into_iter().fold(0.0, f64::max))
    };
    let mut windows = TOOLS.map(|_| Vec::new());
    for (index, tool) in TOOLS.iter().enumerate().cycle().take(12) {
        windows[index].extend(
            sampled(tool, &mut subject, "99", directory, |subject| [(); 5].map(|()| window(subject)))
                .into_iter()
                .flatten(),
        );
    }
    let usual = |windows: &[(f64, f64)], part: fn(&(f64, f64)) -> f64| {
        if windows.is_empty() { f64::NAN } else { median(windows.iter().map(part)) }
    };
    let bare = usual(&windows[0], |window| window.0);
    let figures = |windows: &Vec<_>| {
        let percent = usual(windows, |window| window.0) - bare;
        json!({ "percent": percent, "sample_us": percent * 1e4 / 99.0, "longest_us": usual(windows, |window| window.1) })
    };
    Value::from_iter(TOOLS.into_iter().zip(windows.iter().map(figures)))
}

/// By how many points the worst of 60, 30 and 10 percent is missed.
fn accuracy(directory: &Path) -> Value {
    let mut subject = Subject::start("split");
    let error = |tool: &'static str| {
        let folded = sampled(tool, &mut subject, "499", directory, |_| sleep(6.0)).map(|()| match tool {
            "perf" => {
                let script = Command::new("perf")
                    .args(["script", "--no-inline", "-F", "ip,sym"])
                    .current_dir(directory)
                    .output()
                    .unwrap();
                String::from_utf8_lossy(&script.stdout)
                    .split("\n\n")
                    .map(|stack| stack.replace('\n', ";") + " 1\n")
                    .collect()
            }
            _ => std::fs::read_to_string(directory.join("stacks.folded")).unwrap_or_default(),
        });
        let under = |name: &str| {
            let lines = folded.iter().flat_map(|text| text.lines()).filter(|line| line.contains(name));
            lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>()
        };
        let [thirty, ten] =
            ["outside::thirty", "outside::ten"].map(|name| 100.0 * under(name) / under("outside::share"));
        (tool, (thirty - 30.0).abs().max((ten - 10.0).abs()).max((thirty + ten - 40.0).abs()))
    };
    Value::from_iter(["events", "ptrace", "perf"].map(error))
}

fn interruptions(directory: &Path) -> Value {
    let mut subject = Subject::start("poll");
    subject.news();
    sampled("ptrace", &mut subject, "1000", directory, |_| sleep(5.0));
    subject.news()
}

fn main() -> ExitCode {
    let directory = || tempfile::tempdir().unwrap();
    let result = match arg(1).as_str() {
        "threads" | "profile" => return sigdump::cli::main(),
        "play" => {
            play(&arg(2));
            return ExitCode::SUCCESS;
        }
        "stacks" => stacks(),
        "slowdown" => slowdown(directory().path()),
        "accuracy" => accuracy(directory().path()),
        _ => interruptions(directory().path()),
    };
    println!("{result}");
    ExitCode::SUCCESS
}
