//! A service with work for every mode. With the argument `trace`, it logs all that any crate says.

use std::hint::black_box;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;
use sigdump_hosts::{arg, burn, descend, serve_with, spawn};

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

/// Keeps 1 KiB, under a stack that spells out the lowest `bits` of `number`.
#[inline(never)]
fn scatter(number: u32, bits: u32) {
    #[inline(never)]
    fn via<const BIT: u32>(number: u32, bits: u32) {
        scatter(number, bits);
        black_box(BIT);
    }
    match (bits, number % 2) {
        (0, _) => std::mem::forget(black_box(Vec::<u8>::with_capacity(1024))),
        (_, 0) => via::<0>(number / 2, bits - 1),
        _ => via::<1>(number / 2, bits - 1),
    }
}

#[inline(never)]
fn wait_for_lock() {
    drop(black_box(LOCK.lock()));
}

pub fn main() -> Result<(), sigdump::Error> {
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
            ["scatter", stacks] => (0..stacks.parse().unwrap()).for_each(|number| {
                scatter(number, 15);
                // Every allocation is sampled here, so new stacks would outrun their collector.
                if number % 1000 == 999 {
                    dumper
                        .profile_bytes(
                            sigdump::Mode::Alloc,
                            Duration::from_millis(1),
                            sigdump::Format::Folded,
                        )
                        .unwrap();
                }
            }),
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
