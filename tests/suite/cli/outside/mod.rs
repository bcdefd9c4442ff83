//! Looking at processes that lack the library, or whose library does not answer.

mod changes;
mod containers;
#[cfg(target_arch = "x86_64")]
mod musl;
mod no_harm;
mod published;
mod refusals;
mod stacks;
mod tree;
mod verbs;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{Ran, run_command, sigdump};
use crate::common::{Child, Host, Stacks, output};

/// How running threads are sampled.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    /// By perf events, where the machine allows them.
    Any,
    /// Perf events are refused, as by Docker's default profile.
    Pauses,
}

const WAYS: [Way; 2] = [Way::Any, Way::Pauses];

fn command(way: Way, arguments: &[&str]) -> Host {
    match way {
        Way::Any => sigdump(arguments),
        Way::Pauses => sigdump(arguments)
            .forbidding(libc::SYS_perf_event_open, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    }
}

#[track_caller]
fn succeeds(mut command: Host) -> Ran {
    let ran = run_command(&mut command.command);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran
}

fn stranger_host() -> Host {
    Host::full_debug("stranger")
}

fn stranger(doing: &[&str]) -> (Child, String) {
    let child = stranger_host().args(doing).start();
    let pid = child.pid().to_string();
    (child, pid)
}

/// The stacks and the dump of a `profile` that was asked for with `--json`.
#[track_caller]
fn profile_of(mut command: Host) -> Stacks {
    let ran = run_command(&mut command.command);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    Stacks::of(serde_json::from_str(&ran.out).unwrap())
}

#[track_caller]
fn profile(way: Way, pid: &str, mode: &str, seconds: f64) -> Stacks {
    profile_of(command(way, &["profile", pid, "--json", "-m", mode, "-d", &seconds.to_string()]))
}

#[track_caller]
fn threads(way: Way, pid: &str) -> Value {
    serde_json::from_str(&succeeds(command(way, &["threads", pid, "--json"])).out).unwrap()
}

/// A field of the `status` of each of the process's threads that has this name.
fn status_of(pid: &str, name: &str, key: &str) -> Vec<String> {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let all = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("status")).ok());
    let value =
        |status: String| Some(status.lines().find_map(|line| line.strip_prefix(key))?.trim().to_owned());
    all.filter(|status| status.starts_with(&format!("Name:\t{name}\n"))).filter_map(value).collect()
}

/// Builds a file of `programs`, and returns the path of the result.
fn c_source(directory: &Path, name: &str, flags: &[&str]) -> PathBuf {
    let source = format!("{}/tests/suite/cli/outside/programs/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let built = directory.join(name);
    output(Command::new("cc").args(["-O1", "-w", "-Wl,--build-id", &source, "-o"]).arg(&built).args(flags));
    built
}

/// Builds a C program that spends its argument's milliseconds of CPU time in `function`. It goes by the
/// CPU clock, since `setitimer` counts the kernel's ticks, and is a quarter off on a busy machine.
fn c_program(directory: &Path, function: &str, flags: &[&str]) -> PathBuf {
    let (source, program) = (directory.join("program.c"), directory.join(function));
    let code = format!(
        "#include <signal.h>
         #include <stdlib.h>
         #include <time.h>
         #ifndef RULE
         #define RULE
         #endif
         static volatile sig_atomic_t is_over;
         static void end(int number) {{ is_over = 1; }}
         __attribute__((noinline)) void {function}(void) {{ __asm__(\"\" RULE); while (!is_over) {{}} }}
         int main(int count, char **words) {{
             struct itimerspec length = {{ .it_value.tv_nsec = 1000000 * atol(words[1]) }};
             struct sigevent event = {{ .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGPROF }};
             timer_t timer;
             signal(SIGPROF, end);
             timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
             timer_settime(timer, 0, &length, 0);
             {function}();
             return 0;
         }}"
    );
    std::fs::write(&source, code).unwrap();
    output(
        Command::new("cc").args(["-O1", "-fomit-frame-pointer", "-o"]).args([&program, &source]).args(flags),
    );
    program
}
