//! Frames keep their names whatever happens to the files, and reading those never harms the host.
//! The forms of debug information are tested beside the reader, in `src/symbols`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::common::*;

const SEPARATE: &str = "objcopy --only-keep-debug $0 kept.debug
    objcopy --strip-all --add-gnu-debuglink=kept.debug $0";

fn shell(directory: &Path, script: &str, argument: &str) {
    output(Command::new("sh").args(["-ec", script, argument]).current_dir(directory));
}

/// Builds `lib.so`, whose `enter` calls back from a function `hidden` that only its symbol table and
/// debug information name. `more` are further arguments to the compiler.
fn build_library(directory: &Path, more: &str) {
    let code = "static __attribute__((noinline)) void hidden(void (*back)(void)) { back(); }
                void enter(long rounds, void (*back)(void)) { hidden(back); }";
    fs::write(directory.join("lib.c"), code).unwrap();
    shell(directory, "cc -g -shared -fPIC -o lib.so $0 lib.c", more);
}

fn wait_in(child: &mut Child, library: &str) {
    child.ask(&format!("wait_in {library}"));
    let maps = format!("/proc/{}/maps", child.pid());
    eventually("the library", || fs::read_to_string(&maps).unwrap().contains("lib.so").then_some(()));
    child.wait_until_asleep("waiter", 1);
}

/// The frame of `hidden`, if it has that name.
fn hidden(snapshot: &Value) -> Option<&Value> {
    thread(snapshot, "waiter")["stack"].as_array()?.iter().find(|frame| frame["function"] == "hidden")
}

fn status_bytes(child: &Child, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", child.pid())).unwrap();
    let figure = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    figure.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

#[test]
fn a_library_keeps_its_names_after_chdir_and_after_it_is_moved() {
    for id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let mut child = Host::new("names").start();
        let home = child.home.path().to_owned();
        build_library(&home, id);
        shell(&home, SEPARATE, "lib.so");
        wait_in(&mut child, "./lib.so");
        child.ask("chdir /");
        for step in ["true", "mkdir old; mv lib.so kept.debug old; cp names lib.so"] {
            shell(&home, step, "");
            let snapshot = child.snapshot();
            assert!(hidden(&snapshot).is_some_and(|frame| frame["line"] == 1), "{step}: {snapshot:#}");
            assert!(!snapshot.to_string().contains("deleted or replaced"));
        }
    }
}

/// A thread for each reading would leave a reading's worth of memory in each of glibc's arenas.
#[test]
fn files_are_read_on_one_thread_that_starts_with_the_first_dump_and_stays() {
    let mut child = Host::new("names").start();
    assert!(child.threads_named("sigdump-read").is_empty());
    child.snapshot();
    let readers = child.threads_named("sigdump-read");
    assert_eq!(readers.len(), 1);

    build_library(child.home.path(), "-Wl,--build-id");
    wait_in(&mut child, "./lib.so");
    assert!(hidden(&child.snapshot()).is_some());
    assert_eq!(child.threads_named("sigdump-read"), readers);
}

#[test]
fn a_stripped_executable_that_is_deleted_still_finds_its_debug_file() {
    let host = Host::new("names");
    shell(host.home.path(), SEPARATE, "names");
    let mut child = host.start();
    fs::remove_file(child.home.path().join("names")).unwrap();
    assert_has(functions(thread(&child.snapshot(), "names")), &["names::main"]);
}

#[test]
fn a_debug_file_that_is_overwritten_again_and_again_gives_right_names_or_offsets() {
    let mut child = Host::new("names").start();
    let home = child.home.path().to_owned();
    build_library(&home, "");
    // The other build has everything in the same place, under another name.
    shell(&home, "sed s/hidden/untrue/g lib.c > bad.c; cc -g -shared -fPIC -o other.so bad.c", "");
    shell(&home, "objcopy --only-keep-debug other.so other.debug", "");
    shell(&home, SEPARATE, "lib.so");
    wait_in(&mut child, home.join("lib.so").to_str().unwrap());
    let [right, other] = ["kept.debug", "other.debug"].map(|name| fs::read(home.join(name)).unwrap());
    std::thread::scope(|scope| {
        let dumps = scope.spawn(|| {
            for _ in 0..40 {
                let stack = functions(thread(&child.snapshot(), "waiter"));
                assert!(stack.contains(";hidden;") || stack.contains(";lib.so+0x"), "{stack}");
            }
        });
        for contents in [&right[..], &other, &right, &right[..999]].iter().cycle() {
            fs::write(home.join("kept.debug"), contents).unwrap();
            std::thread::sleep(std::time::Duration::from_micros(200));
            if dumps.is_finished() {
                break;
            }
        }
    });
    fs::write(home.join("kept.debug"), right).unwrap();
    assert!(hidden(&child.snapshot()).is_some());
}

#[cfg(feature = "http")]
#[test]
fn a_debug_file_that_shrinks_between_scrapes_leaves_the_service_running() {
    let host = Host::new("names").set("HTTP", "127.0.0.1:0");
    shell(host.home.path(), SEPARATE, "names");
    let mut child = host.start();
    let (home, port) = (child.home.path().to_owned(), child.http_port());
    let scrape = || assert_eq!(http::request(port, "GET", "/debug/pprof/goroutine", &[], "").status, 200);
    scrape();
    shell(&home, "head -c 5000 names > kept.debug", "");
    build_library(&home, "");
    wait_in(&mut child, "./lib.so");
    scrape();
    child.finish();
}

#[test]
fn a_large_compressed_debug_file_gives_lines_in_little_memory() {
    let mut child = Host::new("names").start();
    let home = child.home.path().to_owned();
    let padding = ".section .debug_line\n.fill 20000000, 8\n.section .note.GNU-stack\n";
    fs::write(home.join("padding.s"), padding).unwrap();
    build_library(&home, "-gz padding.s");
    shell(&home, SEPARATE, "lib.so");
    wait_in(&mut child, "./lib.so");
    let (peak, held) = (status_bytes(&child, "VmHWM:"), status_bytes(&child, "RssAnon:"));
    assert_eq!(hidden(&child.snapshot()).unwrap()["line"], 1);
    let (peak, held) = (status_bytes(&child, "VmHWM:") - peak, status_bytes(&child, "RssAnon:") - held);
    assert!(peak < 20 << 20 && held < 3 << 20, "a peak of {peak} bytes, and {held} left");
}
