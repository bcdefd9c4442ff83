//! What crash reports cost: idle memory, and the time to the raw report and to the process's end.

use std::hint::black_box;
use std::process::{Command, Stdio};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use sigdump_benches::*;

const RUNS: usize = 9;

#[inline(never)]
fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(recurse(depth + 1)) + 1 }
}

fn crash(kind: &str) {
    // SAFETY: it is not, on purpose.
    black_box(if kind == "null" {
        unsafe { black_box(std::ptr::without_provenance::<u64>(8)).read_volatile() }
    } else {
        recurse(0)
    });
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// Prints one figure.
fn measure(what: &str, kind: &str) {
    sigdump::init().unwrap();
    sleep(0.1);
    match what {
        "idle" => println!("{}", mebibytes("RssAnon:")),
        // A forked child writes only the raw report, and then dies at once.
        "raw" => {
            let start = Instant::now();
            // SAFETY: the child only crashes, and the wait writes nothing.
            unsafe {
                match libc::fork() {
                    0 => crash(kind),
                    child => _ = libc::waitpid(child, std::ptr::null_mut(), 0),
                }
            }
            println!("{}", start.elapsed().as_secs_f64() * 1e3);
        }
        _ => {
            println!("{}", now());
            crash(kind);
        }
    }
}

/// The median of several processes.
fn median(what: &str, kind: &str, on_crash: bool) -> f64 {
    let run = |_| {
        let (directory, mut command) =
            (tempfile::tempdir().unwrap(), Command::new(std::env::current_exe().unwrap()));
        command.env("SIGDUMP_DIR", directory.path()).env("SIGDUMP_ON_CRASH", on_crash.to_string());
        let output = command.args([what, kind]).stderr(Stdio::null()).output().unwrap();
        let (figure, ended): (f64, _) =
            (String::from_utf8_lossy(&output.stdout).trim().parse().unwrap(), now());
        assert_eq!(directory.path().read_dir().unwrap().count(), usize::from(what != "idle"));
        if what == "end" { (ended - figure) * 1e3 } else { figure }
    };
    sigdump_benches::median((0..RUNS).map(run))
}

fn main() {
    if !arg(1).is_empty() {
        return measure(&arg(1), &arg(2));
    }
    let added = median("idle", "", true) - median("idle", "", false);
    let mut result = serde_json::json!({ "idle_mib": added });
    for (what, kind) in [("raw", "null"), ("raw", "overflow"), ("end", "null"), ("end", "overflow")] {
        result[format!("{what}_{kind}_ms")] = median(what, kind, true).into();
    }
    println!("{result}");
}
