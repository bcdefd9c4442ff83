//! Workloads whose profiles are known beforehand. The first argument chooses one.

use std::hint::black_box;
use std::time::{Duration, Instant};

use serde_json::json;
use sigdump_hosts::*;

macro_rules! spinners {
    ($($name:ident $rounds:literal)*) => {$(
        #[inline(never)]
        fn $name() {
            spin($rounds);
        }
    )*};
}

spinners!(sixty 600_000 thirty 300_000 ten 100_000 leaf 200_001);

#[inline(never)]
fn copy_much(from: &[u8], to: &mut [u8]) {
    black_box(&mut *to).copy_from_slice(black_box(from));
    black_box(to);
}

#[inline(never)]
fn read_the_clock() {
    (0..1000).for_each(|_| _ = black_box(Instant::now()));
}

#[inline(never)]
fn brief() {
    burn(Duration::from_millis(5));
}

#[inline(never)]
fn born_late() {
    burn(Duration::from_millis(1500));
}

#[inline(never)]
fn spike() {
    burn(Duration::from_millis(2000));
}

#[inline(never)]
fn old_spike() {
    burn(Duration::from_millis(1000));
}

#[inline(never)]
fn large_frames(depth: u32, at_the_end: fn()) {
    let mut room = [0_u8; 200_000];
    black_box(&mut room);
    if depth > 1 {
        large_frames(depth - 1, at_the_end)
    } else {
        at_the_end()
    }
    black_box(&room);
}

fn spin_for_good() {
    loop {
        leaf();
    }
}

fn sleep_for_good() {
    loop {
        sleep_ms(1_000_000);
    }
}

pub fn main() -> Result<(), sigdump::Error> {
    let dumper = sigdump::init()?;
    let number = arg(2).parse().unwrap_or(1);
    let at_the_end = if arg(3) == "waiting" { sleep_for_good } else { spin_for_good };
    match arg(1).as_str() {
        "split" => (0..number).for_each(|_| repeat("split", || _ = (sixty(), thirty(), ten()))),
        "memcpy" => {
            let (from, mut to) = (vec![1; 1 << 20], vec![0; 1 << 20]);
            repeat("copy", move || copy_much(&from, &mut to));
        }
        "vdso" => repeat("clock", read_the_clock),
        "brief" => repeat("spawner", || spawn("brief", brief).join().unwrap()),
        "deaf" => drop(spawn("deaf", || _ = (block(&[libc::SIGURG]), spin_for_good()))),
        "deep" => drop(spawn("deep", move || descend(number, &at_the_end))),
        "large" => drop(spawn("deep", move || large_frames(5, at_the_end))),
        "named" => drop(spawn(&arg(2), spin_for_good)),
        "idle" => {}
        other => panic!("no workload {other}"),
    }
    serve_with(&dumper, |words| match words {
        ["late"] => json!(spawn("late", born_late).join().is_ok()),
        ["spike"] => json!(spike()),
        ["old_spike"] => json!(old_spike()),
        // The clock is read as close to the sampling as a caller can.
        ["clocked", mode, seconds] => {
            let profile = dumper.profile(mode.parse().unwrap(), Duration::from_secs(200)).unwrap();
            let before = process_cpu();
            std::thread::sleep(Duration::from_secs_f64(seconds.parse().unwrap()));
            let used = process_cpu() - before;
            let mut dump = describe(profile.stop());
            dump["clock_nanoseconds"] = json!(used.as_nanos() as u64);
            dump
        }
        _ => panic!("unknown command {words:?}"),
    });
    Ok(())
}
