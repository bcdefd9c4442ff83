//! Which function a wait or an allocation is charged to, however the program was compiled.

use std::path::Path;
use std::process::Command;

use crate::common::*;

/// The host with no debug information, a moved module of std, `debug = 1`, line tables only, and v0 names. Its
/// dependencies are those of the release build: what matters is generic, and so compiled with it.
fn builds() -> impl Iterator<Item = Host> {
    let others: [&[&str]; 3] = [
        &["-Cdebuginfo=1"],
        &["-Cdebuginfo=line-tables-only"],
        &["-Csymbol-mangling-version=v0", "-Cdebuginfo=0", "-Cstrip=debuginfo"],
    ];
    let built_with = |flags: &[&str]| Host::at(&build("leaves", &[&["--release", "--"], flags].concat()));
    // As in Rust 1.99, where `futex_wait` is in `std::sys::sync::futex::unix`.
    let moved = Host::full_debug("leaves").with_bytes_replaced(&[("3pal4unix5futex", "4sync5futex3nix")]);
    [Host::new("leaves"), moved].into_iter().chain(others.map(built_with))
}

fn leaves(profile: &Stacks) -> Vec<&str> {
    let mut leaves = Vec::from_iter(profile.lines.iter().filter_map(|(stack, _)| stack.rsplit(';').next()));
    leaves.sort_unstable();
    leaves.dedup();
    leaves
}

#[test]
fn waits_for_an_initializer_or_a_map_are_counted_and_the_initializer_is_not() {
    for host in builds() {
        let mut child = host.start();
        for prefix in ["i_", "w_"] {
            child.ask(&format!("onces {prefix}"));
            child.wait_until_asleep(prefix, 5);
        }
        child.ask("map");
        child.wait_until_asleep("w_", 7);
        let (snapshot, profile) = (child.snapshot(), child.profile("lock", 0.3));
        let waiters = [
            ("lazy_lock", "std::sync::Once"),
            ("map_read", "dashmap::DashMap"),
            ("map_write", "dashmap::DashMap"),
            ("once", "std::sync::Once"),
            ("once_cell", "once_cell::OnceCell"),
            ("once_lock", "std::sync::Once"),
            ("parking_once", "parking_lot::Once"),
        ];
        assert_eq!(leaves(&profile), waiters.map(|(name, _)| format!("leaves::{name}")), "{profile:?}");
        assert_eq!(profile.under("leaves::initialize"), 0.0);
        let lock = |name: &str| &thread(&snapshot, name)["lock"];
        for (name, kind) in waiters {
            assert_eq!(lock(&format!("w_{name}"))["kind"], kind);
            assert!(kind.starts_with("dashmap") || lock(&format!("i_{name}")).is_null());
        }
        assert!(lock("w_map_read")["address"].is_string() && lock("w_map_read") == lock("w_map_write"));
    }
}

#[test]
fn idle_waits_stay_out_and_an_unknown_futex_is_no_all_clear() {
    for host in builds() {
        let mut child = host.start();
        child.ask("idle");
        child.wait_until_asleep("idle_", 13);
        let profile = child.profile("lock", 0.3);
        assert_eq!(profile.total(), 0.0, "{profile:?}");
        assert_has(profile.message(), &["no thread was seen waiting for a lock"]);

        child.ask("futex");
        child.wait_until_asleep("own_futex", 1);
        let profile = child.profile("lock", 0.3);
        let unknown =
            profile.sum(|stack| stack.starts_with("[unknown wait];") && stack.contains("own_futex"));
        assert!(unknown > 0.0 && unknown == profile.total(), "{profile:?}");
        assert_has(profile.message(), &["neither a known lock nor a known idle wait"]);
        assert!(!profile.message().contains("no thread was seen"));
    }
}

#[test]
fn a_threads_closure_is_charged_for_its_own_wait() {
    for host in builds() {
        let mut child = host.start();
        child.ask("closure");
        child.wait_until_asleep("closure", 1);
        let profile = child.profile("lock", 0.3);
        assert!(matches!(leaves(&profile)[..], [leaf] if leaf.contains("closure")), "{profile:?}");
    }
}

#[test]
fn memory_from_the_standard_library_is_charged_to_its_caller() {
    for host in builds() {
        let mut child = host.start();
        child.ask("keep");
        let mut profile = child.profile("heap", 0.0);
        profile.lines.retain(|(_, bytes)| *bytes > 8e6);
        let callers = ["collected", "copied", "formatted", "lowercase", "repeated"];
        assert_eq!(leaves(&profile), callers.map(|name| format!("leaves::keep_{name}")), "{profile:?}");
    }
}

#[test]
fn a_tcp_read_is_not_named_after_the_udp_function_that_shares_its_code() {
    for host in builds() {
        let mut child = host.start();
        child.ask("tcp");
        let reader = eventually("the read", || {
            let snapshot = child.snapshot();
            let mut threads = snapshot["threads"].as_array().unwrap().iter();
            threads.find(|thread| thread["name"] == "tcp_read" && thread["waits_in"] == "recvfrom").cloned()
        });
        assert_has(functions(&reader), &["[read or recv];", "leaves::tcp_read"]);
        assert!(!reader["stack"].to_string().to_lowercase().contains("udp"), "{reader:#}");
    }
}

/// Starts a thread that calls `enter(rounds, …)` in the library, and waits until it sleeps.
fn sleep_in(child: &mut Child, library: &Path, rounds: u32, sleepers: usize) {
    child.ask(&format!("library {} {rounds}", library.display()));
    child.wait_until_asleep("library", sleepers);
}

#[test]
fn a_stripped_library_gets_the_note_that_a_stripped_program_does() {
    let host = Host::new("leaves");
    let [source, library] = ["plugin.rs", "libplugin.so"].map(|file| host.home.path().join(file));
    let code = "static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
                #[no_mangle] pub extern \"C\" fn enter() { drop((LOCK.lock(), LOCK.lock())) }";
    std::fs::write(&source, code).unwrap();
    output(
        Command::new("rustc")
            .args(["--crate-type=cdylib", "-O", "-Cstrip=symbols", "-o"])
            .args([&library, &source]),
    );
    let mut child = host.start();
    sleep_in(&mut child, &library, 0, 1);
    let profile = child.profile("lock", 0.3);
    assert!(profile.under("[unknown wait: no symbols]") > 0.0, "{profile:?}");
    assert_has(profile.message(), &["without symbols a wait for a lock cannot be told from an idle one"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_wait_in_code_without_an_unwind_table_has_its_whole_stack() {
    // As in musl: `framed` has a frame that it hardly writes to, and `nested` calls a bare system call.
    let stubs = r#"
        #define CALL(number) ({ long result; __asm__ volatile("syscall" : "=a"(result) : "a"(number) : "rcx", "r11"); result; })
        long bare(long number) { return CALL(number); }
        long framed(long number) { volatile char unused[400]; unused[0] = 0; return CALL(number) + unused[0]; }
        long nested(long number) { volatile char unused[400]; unused[0] = 0; return bare(number) + unused[0]; }"#;
    // `earlier` calls getpid, and leaves return addresses where the frame that calls pause will be.
    let caller = "
        long bare(long), framed(long), nested(long);
        long earlier(void) { volatile char room[200]; room[0] = 0; return bare(39) + room[0]; }
        long waiter(long kind) { earlier(); return 1 + (kind == 0 ? bare(34) : kind == 1 ? framed(34) : nested(34)); }
        __attribute__((visibility(\"default\"))) long enter(long kind) { return 1 + waiter(kind); }";
    let host = Host::new("leaves");
    let cc = |arguments: &str| {
        let common = ["-O1", "-fno-inline", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector"];
        output(Command::new("cc").current_dir(host.home.path()).args(common).args(arguments.split(' ')))
    };
    for (file, code) in [("stubs.c", stubs), ("caller.c", caller)] {
        std::fs::write(host.home.path().join(file), code).unwrap();
    }
    cc("-c -fno-asynchronous-unwind-tables -fno-unwind-tables stubs.c");
    cc("-shared -o libstubs.so stubs.o caller.c");
    let library = host.home.path().join("libstubs.so");
    let mut child = host.start();
    (0..3).for_each(|kind| sleep_in(&mut child, &library, kind, kind as usize + 1));
    let stacks = eventually("three threads in pause", || {
        let snapshot = child.snapshot();
        let threads = snapshot["threads"].as_array().unwrap().iter();
        let stacks = Vec::from_iter(threads.filter(|thread| thread["waits_in"] == "pause").map(functions));
        (stacks.len() == 3).then_some(stacks)
    });
    for innermost in ["bare;waiter;enter;", "framed;waiter;enter;", "bare;nested;waiter;enter;"] {
        let is_whole = |stack: &String| stack.contains("thread_start") && !stack.contains("[truncated]");
        assert!(stacks.iter().any(|stack| stack.starts_with(innermost) && is_whole(stack)), "{stacks:#?}");
    }
}
