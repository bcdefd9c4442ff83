//! A program on musl, read by a command on glibc. `.ci/musl` runs the library's tests on musl.

use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::{WAYS, Way, profile, threads};
use crate::cli::json;
use crate::common::*;

const LINKING: [&str; 2] = ["-static", "-pie"];

fn start(linking: &str, arguments: &[&str]) -> (Child, String) {
    let directory = scratch_dir();
    let (source, program) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/cli/outside/programs/on_musl.c"),
        directory.path().join("on_musl"),
    );
    output(Command::new("musl-gcc").args(["-O1", "-fno-builtin", linking, source, "-o"]).arg(&program));
    let child = Host::at(&program).args(arguments).start();
    let pid = child.pid().to_string();
    (child, pid)
}

#[test]
#[ignore = "needs musl-gcc"]
fn waiting_threads_have_whole_stacks_and_their_locks() {
    for linking in LINKING {
        let (child, pid) = start(linking, &[]);
        child.wait_until_still_for(Duration::from_millis(1250));
        let (seen, line) = (threads(Way::Any, &pid), child.wait_for("locks "));
        for name in ["hold", "want_checked", "want_plain", "want_table", "join"] {
            let stack = functions(thread(&seen, name));
            assert!(
                stack.contains(&format!(";{name};run;")) && !stack.contains("[truncated]"),
                "{linking}: {stack}"
            );
        }
        assert_has(functions(thread(&seen, "on_musl")), &["pause;main;"]);
        let holder = &thread(&seen, "hold")["tid"];
        // Only a checked mutex records its owner.
        let owners = [holder, &Value::Null, &Value::Null];
        for ((name, address), owner) in
            ["want_checked", "want_plain", "want_table"].iter().zip(line.split(' ').skip(1)).zip(owners)
        {
            let lock = &thread(&seen, name)["lock"];
            assert_eq!(
                (&lock["address"], &lock["owner"]),
                (&address.into(), owner),
                "{linking}, {name}: {lock}"
            );
        }
        assert_eq!(&thread(&seen, "join")["joins"], holder, "{linking}");
        assert_has(&seen["findings"][0], &["lock-held", "hold"]);
    }
}

#[test]
#[ignore = "needs musl-gcc"]
fn time_in_musl_goes_under_its_callers() {
    run_alone();
    for (linking, way) in LINKING.into_iter().zip(WAYS) {
        let (_child, pid) = start(linking, &["work"]);
        for_longer_if_noisy(1.5, |seconds| {
            let stacks = profile(way, &pid, "cpu", seconds);
            // A few places in `printf` have no way out but through a table of jumps.
            near("[truncated]", stacks.percent("[truncated]"), 0.0, 5.0)?;
            near("format", stacks.percent("run;format"), 50.0, 15.0)?;
            // A shared musl has no name for the inner part of `memcpy`.
            near(
                "copy",
                stacks.percent(if linking == "-pie" { "run;copy" } else { "run;copy;memcpy" }),
                50.0,
                15.0,
            )
        });
    }
}

#[test]
#[ignore = "needs musl-gcc"]
fn its_malloc_has_rows() {
    for linking in LINKING {
        let (_child, pid) = start(linking, &[]);
        let rows = json(&["memory", &pid])["resident"].take();
        let figures = &rows["allocators"][0];
        assert_eq!(figures["name"], "musl", "{rows:#}");
        for (row, bytes) in [("in_use_bytes", 30e6), ("free_bytes", 60e6)] {
            near(row, figures[row].as_f64().unwrap(), bytes, bytes / 10.0).unwrap();
        }
        assert!(rows["other_bytes"].as_u64() < Some(2 << 20), "{rows:#}");
    }
}
