//! The measurements of sigdump. Settings come from the environment.

mod features;
mod findings;
mod large;

use std::path::Path;

use sigdump::{Dumper, Status};
use sigdump_benches::profiler::{self, Profiler};
use sigdump_benches::*;

struct Ours(Dumper);

impl Profiler for Ours {
    const SIGNAL: i32 = libc::SIGURG;

    fn prepare(directory: &Path) -> Self {
        Self(Dumper::builder().root_dir(directory).usr1("profile:5m").start().unwrap())
    }

    fn start(&mut self) {
        // SAFETY: the signal is handled.
        unsafe { libc::raise(libc::SIGUSR1) };
        while std::fs::read("/proc/self/timers").unwrap().is_empty() {
            std::thread::yield_now();
        }
    }

    fn finish(&mut self, _: &Path) {
        self.0.shutdown();
        let dump = self.0.history().unwrap().remove(0);
        let meta =
            std::fs::read_to_string(dump.files[0].to_str().unwrap().replace("pb.gz", "meta.json")).unwrap();
        assert!(dump.status == Status::Finished && meta.contains("\"lost_samples\": 0,"), "{meta}");
    }
}

fn main() -> std::process::ExitCode {
    if arg(1) == "top" {
        return sigdump::cli::main();
    }
    let directory = tempfile::tempdir().unwrap();
    let measure = || features::measure(directory.path()).unwrap_or_else(profiler::measure::<Ours>);
    println!(
        "{}",
        if arg(3) == "labelled" { sigdump::with_labels([("tenant", "acme")], measure) } else { measure() }
    );
    std::process::ExitCode::SUCCESS
}
