//! A host that shares signals, forks, and loses what it needs from the system.

use std::os::unix::process::CommandExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::{Value, json};
use sigdump::Mode;
use sigdump_hosts::*;

static SEEN: [AtomicU64; 65] = [const { AtomicU64::new(0) }; 65];

extern "C" fn count(signal: i32) {
    SEEN[signal as usize].fetch_add(1, Relaxed);
}

/// Makes the host handle `signal` too.
fn handle(how: &str, signal: i32) {
    match how {
        "raw" => _ = unsafe { libc::signal(signal, count as *const () as usize) },
        "hook" => _ = unsafe { signal_hook::low_level::register(signal, move || count(signal)) }.unwrap(),
        "tokio" => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let mut stream = runtime.block_on(async { tokio::signal::unix::signal(signal.into()).unwrap() });
            repeat("tokio", move || runtime.block_on(stream.recv()).map_or((), |()| count(signal)));
        }
        "block" => block(&[signal]),
        other => panic!("no way called {other}"),
    }
}

#[inline(never)]
fn own_work() {
    spin(100_000);
}

#[inline(never)]
fn in_the_child() {
    burn(Duration::from_millis(300));
}

fn cycle() {
    let dumper = sigdump::init().unwrap();
    assert!(matches!(sigdump::init(), Err(sigdump::Error::AlreadyStarted)));
    unsafe { (libc::raise(libc::SIGUSR1), libc::raise(libc::SIGUSR2)) };
    dumper.shutdown();
    unsafe { (libc::raise(libc::SIGUSR1), libc::raise(libc::SIGUSR2)) };
}

/// What a forked child sees of the parent's dumper, and whether it can start its own.
fn report_from_child(parents: &sigdump::Dumper) -> Value {
    unsafe { (libc::raise(libc::SIGUSR1), libc::raise(libc::SIGUSR2)) };
    let (inherited, mask, refused) = (resources(), signal_mask(), describe(parents.snapshot()));
    parents.shutdown();
    let own = sigdump::Dumper::builder().service("child").start().unwrap();
    let profile = own.profile(Mode::Cpu, Duration::from_secs(60)).unwrap();
    in_the_child();
    json!({ "inherited": inherited, "mask": mask, "refused": refused, "profile": describe(profile.stop()) })
}

pub fn main() -> Result<(), sigdump::Error> {
    if arg(1) == "after-exec" {
        burn(Duration::from_millis(200));
        reply(json!({ "resources": resources(), "mask": signal_mask() }));
        return Ok(());
    }
    if let Ok(signal) = arg(2).parse() {
        handle(&arg(1), signal);
    }
    let dumper = sigdump::Dumper::builder().state("plain", || 1).start()?;
    let again = || std::process::Command::new("/proc/self/exe");
    let (mut own_profiler, mut loaded) = (None, None);
    serve_with(&dumper, |words| match *words {
        ["busy"] => json!(repeat("busy", own_work)),
        ["handle", how, signal] => json!(handle(how, signal.parse().unwrap())),
        ["seen", signal] => json!(SEEN[signal.parse::<usize>().unwrap()].load(Relaxed)),
        ["cycles", count] => json!((0..count.parse().unwrap()).for_each(|_: u32| cycle())),
        ["restart"] => json!(sigdump::init().is_ok()),
        ["own_profiler"] => json!(own_profiler.replace(pprof::ProfilerGuard::new(99).unwrap()).is_none()),
        ["own_samples"] => json!(
            own_profiler.take().unwrap().report().build_unresolved().unwrap().data.values().sum::<isize>()
        ),
        ["spawn"] => json!(again().arg("after-exec").status().unwrap().success()),
        ["exec"] => panic!("{}", again().arg("after-exec").exec()),
        ["fork"] => json!(in_fork(|| reply(report_from_child(&dumper)))),
        ["daemonise"] => {
            assert_eq!(unsafe { libc::daemon(0, 1) }, 0);
            reply(report_from_child(&dumper));
            std::process::exit(0)
        }
        ["deny", "timers"] => json!(deny(libc::SYS_timer_create)),
        ["deny", "reading"] => json!(deny(libc::SYS_process_vm_readv)),
        ["deny", "threads"] => json!((deny(libc::SYS_clone3), deny(libc::SYS_clone))),
        ["load", library] => json!(loaded.replace(Library::open(library)).is_none()),
        ["enter"] => json!(loaded.as_ref().unwrap().enter(300_000_000, nothing)),
        ["unload"] => json!(loaded.take().is_some()),
        // Each library is called from a function of its own, so that a wrong name shows.
        ["swap", first, second] => json!((0..150).for_each(|_| _ = (via_first(first), via_second(second)))),
        _ => panic!("unknown command {words:?}"),
    });
    Ok(())
}

#[inline(never)]
fn via_first(library: &str) {
    Library::open(library).enter(2_000_000, nothing);
}

#[inline(never)]
fn via_second(library: &str) {
    Library::open(library).enter(2_000_001, nothing);
}
