//! A running child: its output, its commands and its files.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use super::turns::take_turn;
use super::{DEADLINE, Stacks, eventually, read_json};

#[derive(Default)]
struct Output {
    lines: Vec<String>,
    closed: usize,
}

/// Killed when dropped.
pub struct Child {
    process: std::process::Child,
    output: Arc<(Mutex<Output>, Condvar)>,
    replies: usize,
    pub home: Arc<TempDir>,
    pub dumps: PathBuf,
}

impl Child {
    pub fn spawn(mut command: Command, home: Arc<TempDir>, dumps: PathBuf) -> Self {
        take_turn();
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let output: Arc<(Mutex<Output>, Condvar)> = Arc::default();
        let streams: [Box<dyn Read + Send>; 2] =
            [Box::new(process.stdout.take().unwrap()), Box::new(process.stderr.take().unwrap())];
        for stream in streams {
            let output = Arc::clone(&output);
            std::thread::spawn(move || {
                for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
                    output.0.lock().unwrap().lines.push(String::from_utf8_lossy(&line).into_owned());
                    output.1.notify_all();
                }
                output.0.lock().unwrap().closed += 1;
                output.1.notify_all();
            });
        }
        Self { process, output, replies: 0, home, dumps }
    }

    pub fn pid(&self) -> i32 {
        self.process.id() as i32
    }

    pub fn signal(&self, signal: i32) {
        assert_eq!(unsafe { libc::kill(self.pid(), signal) }, 0);
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        self.output.0.lock().unwrap().lines.join("\n")
    }

    /// The first line that holds `text`, once there is one.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_for_nth(text, 1)
    }

    #[track_caller]
    pub fn wait_for_nth(&self, text: &str, n: usize) -> String {
        self.wait_for_line(text, n, |line| line.contains(text))
    }

    #[track_caller]
    pub fn wait_for_line(&self, what: &str, n: usize, wanted: impl Fn(&str) -> bool) -> String {
        let find = |output: &Output| output.lines.iter().filter(|line| wanted(line)).nth(n - 1).cloned();
        let pending = |output: &mut Output| output.closed < 2 && find(output).is_none();
        let found = find(
            &self.output.1.wait_timeout_while(self.output.0.lock().unwrap(), DEADLINE, pending).unwrap().0,
        );
        let Some(found) = found else {
            let log = self.log();
            panic!(
                "no line {n} with {what:?} in:\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(6000))..]
            );
        };
        found
    }

    /// The port of its built-in server.
    #[track_caller]
    pub fn http_port(&self) -> u16 {
        let line = self.wait_for("open http://127.0.0.1:");
        line.split("127.0.0.1:").nth(1).unwrap().split('/').next().unwrap().parse().unwrap()
    }

    pub fn send(&mut self, command: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{command}").unwrap();
    }

    /// The next answer.
    #[track_caller]
    pub fn reply(&mut self) -> Value {
        self.replies += 1;
        serde_json::from_str(
            &self.wait_for_line("reply", self.replies, |line| line.starts_with("reply "))[6..],
        )
        .unwrap()
    }

    #[track_caller]
    pub fn ask(&mut self, command: &str) -> Value {
        self.send(command);
        self.reply()
    }

    /// A snapshot, taken from code.
    #[track_caller]
    pub fn snapshot(&mut self) -> Value {
        let dump = self.ask("snapshot");
        read_json(dump["files"][0].as_str().unwrap_or_else(|| panic!("{dump}")))
    }

    /// A profile, taken from code.
    #[track_caller]
    pub fn profile(&mut self, mode: &str, seconds: f64) -> Stacks {
        Stacks::of(self.ask(&format!("profile {mode} {seconds}")))
    }

    /// The files in the dump directory whose names end so, in order.
    pub fn files(&self, ending: &str) -> Vec<PathBuf> {
        let paths = std::fs::read_dir(&self.dumps).into_iter().flatten().map(|entry| entry.unwrap().path());
        let mut files: Vec<PathBuf> = paths.filter(|path| path.to_string_lossy().ends_with(ending)).collect();
        files.sort();
        files
    }

    pub fn snapshots(&self) -> Vec<PathBuf> {
        self.files(".json")
            .into_iter()
            .filter(|path| !path.to_string_lossy().ends_with(".meta.json"))
            .collect()
    }

    /// The `n`th snapshot in the directory, once it is there.
    #[track_caller]
    pub fn wait_for_snapshot(&self, n: usize) -> Value {
        read_json(eventually("a snapshot", || self.snapshots().get(n - 1).cloned()))
    }

    /// The `n`th finished profile in the directory, once it is there.
    #[track_caller]
    pub fn wait_for_profile(&self, n: usize) -> Stacks {
        let finished = |path: &PathBuf| read_json(path)["status"] == "FINISHED";
        let path =
            eventually("a profile", || self.files(".meta.json").into_iter().filter(finished).nth(n - 1));
        Stacks::read(&path.to_string_lossy().replace(".meta.json", ".folded"), read_json(&path))
    }

    /// Waits for it to end by itself, and for the last of its output.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = eventually("the child to exit", || self.process.try_wait().unwrap());
        eventually("its output to end", || (self.output.0.lock().unwrap().closed == 2).then_some(()));
        status
    }

    /// Closes its input, at which it must exit with success.
    #[track_caller]
    pub fn finish(&mut self) {
        self.process.stdin = None;
        let status = self.wait();
        assert!(status.success(), "{status}\n{}", self.log());
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Child {
    /// The directories in `/proc` of the threads with this name.
    pub fn threads_named(&self, name: &str) -> Vec<PathBuf> {
        let has_name = |task: &PathBuf| {
            std::fs::read_to_string(task.join("comm")).is_ok_and(|comm| comm.trim_end() == name)
        };
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        tasks.map(|task| task.path()).filter(has_name).collect()
    }

    /// Waits until all threads but sigdump's have slept for this long without waking.
    #[track_caller]
    pub fn wait_until_still_for(&self, time: Duration) {
        wait_until_still(time, || threads_of(self.pid()));
    }

    /// The same for all processes that it has started.
    #[track_caller]
    pub fn wait_until_children_are_still_for(&self, time: Duration) {
        fn below(threads: Vec<PathBuf>) -> Vec<PathBuf> {
            let pids =
                threads.iter().filter_map(|thread| std::fs::read_to_string(thread.join("children")).ok());
            let children =
                |pid: &str| [threads_of(pid.parse().unwrap()), below(threads_of(pid.parse().unwrap()))];
            pids.collect::<String>().split_whitespace().flat_map(children).flatten().collect()
        }
        wait_until_still(time, || below(threads_of(self.pid())));
    }

    /// All of its threads, to the same core for every child.
    pub fn move_to_one_core(&self) {
        threads_of(self.pid()).iter().for_each(|thread| move_to_core(thread, 0));
    }

    /// Puts the host's threads on one core and sigdump's on another. The kernel does not always keep them apart.
    pub fn give_sigdump_its_own_core(&self) {
        // A thread names itself, and these two start all that a snapshot needs.
        ["sigdump-signal", "sigdump-work"]
            .into_iter()
            .for_each(|name| _ = eventually(name, || self.threads_named(name).pop()));
        for thread in threads_of(self.pid()) {
            let name = std::fs::read_to_string(thread.join("comm")).unwrap_or_default();
            move_to_core(&thread, name.starts_with("sigdump-").into());
        }
    }

    /// Waits until `count` threads whose names begin so are asleep in the kernel.
    #[track_caller]
    pub fn wait_until_asleep(&self, name: &str, count: usize) {
        let is_asleep = |task: &std::fs::DirEntry| {
            let stat = String::from_utf8_lossy(&std::fs::read(task.path().join("stat")).unwrap_or_default())
                .into_owned();
            stat.contains(&format!("({name}")) && stat.contains(") S ")
        };
        let asleep = || {
            std::fs::read_dir(format!("/proc/{}/task", self.pid()))
                .unwrap()
                .flatten()
                .filter(is_asleep)
                .count()
        };
        eventually("threads to sleep", || (asleep() >= count).then_some(()));
    }
}

/// `thread` is a directory in `/proc`, and `nth` counts the cores that the tests may use.
fn move_to_core(thread: &std::path::Path, nth: usize) {
    let mut cores: libc::cpu_set_t = unsafe { std::mem::zeroed() };
    assert_eq!(unsafe { libc::sched_getaffinity(0, size_of_val(&cores), &mut cores) }, 0);
    let mut allowed =
        (0..libc::CPU_SETSIZE as usize).filter(|core| unsafe { libc::CPU_ISSET(*core, &cores) });
    let core = allowed.nth(nth).expect("this test needs two cores");
    unsafe { (libc::CPU_ZERO(&mut cores), libc::CPU_SET(core, &mut cores)) };
    let tid = thread.file_name().unwrap().to_str().unwrap().parse().unwrap();
    unsafe { libc::sched_setaffinity(tid, size_of_val(&cores), &cores) };
}

/// Their directories in `/proc`.
fn threads_of(pid: i32) -> Vec<PathBuf> {
    std::fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|task| task.path())
        .collect()
}

#[track_caller]
fn wait_until_still(time: Duration, threads: impl Fn() -> Vec<PathBuf>) {
    let progress = || {
        let statuses =
            threads().into_iter().filter_map(|task| std::fs::read_to_string(task.join("status")).ok());
        let hosts = statuses.filter(|status| !status.starts_with("Name:\tsigdump-")).collect::<String>();
        let lines =
            hosts.lines().filter(|line| line.starts_with("State:") || line.contains("ctxt_switches:"));
        lines.collect::<String>()
    };
    let (mut last, mut since) = (String::new(), Instant::now());
    eventually("the threads to stand still", || {
        let now = progress();
        if now != last || now.contains("(running)") {
            (last, since) = (now, Instant::now());
        }
        (since.elapsed() >= time).then_some(())
    });
}
