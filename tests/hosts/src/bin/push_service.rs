//! A service with work for every mode. With the argument `trace`, it logs all that any crate says.

use std::hint::black_box;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;
use sigdump_hosts::{arg, burn, descend, serve_with, spawn};

#[global_allocator]
static ALLOC: sigdump::Allocator = sigdump::Allocator::system();
static LOCK: Mutex<()> = Mutex::new(());

struct Everything;

impl log::Log for Everything {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        eprintln!("[{}] {}", record.target(), record.args());
    }

    fn flush(&self) {}
}

#[inline(never)]
fn crunch(seconds: f64) {
    burn(Duration::from_secs_f64(seconds));
}

/// Each block is so large that it is sure to be sampled.
#[inline(never)]
fn hoard(blocks: usize) {
    for _ in 0..blocks {
        std::mem::forget(black_box(Vec::<u8>::with_capacity(32 << 20)));
    }
}

#[inline(never)]
fn wait_for_lock() {
    drop(black_box(LOCK.lock()));
}

fn main() -> Result<(), sigdump::Error> {
    if arg(1) == "trace" {
        log::set_logger(&Everything).unwrap();
        log::set_max_level(log::LevelFilter::Trace);
    }
    let before = sigdump_hosts::resources();
    let dumper = sigdump::Dumper::builder()
        .pyroscope_application("shop")
        .pyroscope_interval(Duration::from_millis(200))
        .start()?;
    serve_with(&dumper, |words| {
        match words {
            ["before"] => return before.clone(),
            ["crunch", seconds] => crunch(seconds.parse().unwrap()),
            ["deep", seconds] => descend(2000, &|| crunch(seconds.parse().unwrap())),
            ["hoard", blocks] => hoard(blocks.parse().unwrap()),
            ["contend"] => {
                std::mem::forget(LOCK.lock());
                spawn("waiter", wait_for_lock);
            }
            _ => panic!("unknown command {words:?}"),
        }
        json!(null)
    });
    Ok(())
}
