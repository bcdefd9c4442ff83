//! State providers and loggers that misbehave. The command `add NAME` adds one by its name.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use serde::ser::{Error as _, SerializeSeq};
use serde::{Serialize, Serializer};
use serde_json::json;
use sigdump::Dumper;
use sigdump_hosts::*;

static GATE: Mutex<()> = Mutex::new(());
static CALLS: AtomicU64 = AtomicU64::new(0);

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    zone: &'static str,
    rack: u8,
}

struct Ring(OnceLock<Arc<Ring>>);

impl Serialize for Ring {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct("Ring", &self.0.get())
    }
}

/// So many strings of a kilobyte, made as they are written, and then what the function does.
struct Rows(u64, fn() -> Result<(), &'static str>);

impl Serialize for Rows {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (row, mut rows) = ("x".repeat(1021), serializer.serialize_seq(None)?);
        (0..self.0).try_for_each(|_| rows.serialize_element(&row))?;
        self.1().map_err(S::Error::custom)?;
        rows.end()
    }
}

struct StuckLogger;

impl log::Log for StuckLogger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        drop(GATE.lock());
        println!("logged by {}: {}", record.target(), record.args());
    }

    fn flush(&self) {}
}

fn add(dumper: &Dumper, name: &str) {
    let own = dumper.clone();
    match name {
        "blocks" => dumper.add_state(name, || (CALLS.fetch_add(1, Relaxed), GATE.lock().is_ok()).1),
        "blocks_halfway" => dumper.add_state(name, || Rows(300, || GATE.lock().map(drop).map_err(|_| ""))),
        "panics" => dumper.add_state(name, || -> u8 { panic!("no state today") }),
        "fails" => dumper.add_try_state(name, || Err::<u8, _>("the cache is cold")),
        "fails_halfway" => dumper.add_state(name, || Rows(300, || Err("row 301 is broken"))),
        "reenters" => dumper.add_state(name, move || {
            (describe(own.snapshot()), own.history().is_ok(), own.remove_state("none"))
        }),
        "keys" => dumper.add_state(name, || {
            (BTreeMap::from([((1, 2), 3)]), BTreeMap::from([(Place { zone: "a", rack: 4 }, 5)]))
        }),
        "numbers" => dumper.add_state(name, || (f64::NAN, f64::INFINITY, f32::NEG_INFINITY, u128::MAX)),
        "paths" => dumper.add_state(name, || [PathBuf::from("/ok"), OsStr::from_bytes(b"/bad\xff").into()]),
        "cycle" => dumper.add_state(name, || {
            let ring = Arc::new(Ring(OnceLock::new()));
            ring.0.get_or_init(|| Arc::clone(&ring));
            ring
        }),
        "megabytes" | "more_megabytes" => dumper.add_state(name, || Rows(5 << 10, || Ok(()))),
        "gigabyte" => dumper.add_state(name, || Rows(1 << 20, || Ok(()))),
        other => dumper.add_state(other, || "plain"),
    }
}

pub fn main() -> Result<(), sigdump::Error> {
    let mut held = Some(GATE.lock());
    if arg(1) == "stuck-logger" {
        log::set_logger(&StuckLogger).unwrap();
        log::set_max_level(log::LevelFilter::Info);
    }
    let builder = Dumper::builder().label("zone", "code").label("tier", "code").history_size(7);
    let builder = if arg(1) == "volcano" {
        builder.volcano().on_signal(libc::SIGRTMIN() + 1, "memory")
    } else {
        builder
    };
    let dumper = builder.state("good", || [1, 2]).start()?;
    if arg(1) == "named" {
        dumper.add_state(arg(2), || arg(2));
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    serve_with(&dumper, |words| match words {
        ["add", names @ ..] => json!(names.iter().for_each(|name| add(&dumper, name))),
        ["remove", name] => json!(dumper.remove_state(name)),
        ["release"] => json!(held.take().is_some()),
        ["calls"] => json!(CALLS.load(Relaxed)),
        ["spin_workers"] => json!((0..4).for_each(|_| drop(runtime.spawn(async { spin(u64::MAX) })))),
        ["limit_files", bytes] => {
            let limit = libc::rlimit {
                rlim_cur: bytes.parse().unwrap_or(libc::RLIM_INFINITY),
                rlim_max: libc::RLIM_INFINITY,
            };
            json!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) })
        }
        ["burst", count] => {
            (0..count.parse().unwrap()).map(|_: u32| describe(dumper.snapshot())["files"][0].take()).collect()
        }
        _ => panic!("unknown command {words:?}"),
    });
    runtime.shutdown_background();
    Ok(())
}
