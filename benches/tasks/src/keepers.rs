//! What it costs to find the keepers of memory: `keepers MEBIBYTES`. It prints one JSON object.

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sigdump::{Format, Mode};
use sigdump_benches::{mebibytes, median, number, own_switches, reset_peak, seconds, sleep};

#[global_allocator]
static ALLOC: sigdump::Allocator = sigdump::Allocator::system();

struct Store {
    entries: HashMap<String, Vec<u8>>,
    log: BTreeMap<usize, String>,
}

static STORE: Mutex<Option<Store>> = Mutex::new(None);

/// The longest time, in milliseconds, that a thread which allocates all the while has to wait for anything.
fn longest_gap_during(work: impl FnOnce() + Send) -> f64 {
    std::thread::scope(|scope| {
        let (worker, mut last, mut longest) = (scope.spawn(work), Instant::now(), Duration::ZERO);
        while !worker.is_finished() {
            drop(black_box(vec![1_u8; 5000]));
            longest = longest.max(std::mem::replace(&mut last, Instant::now()).elapsed());
        }
        longest.as_secs_f64() * 1e3
    })
}

fn main() {
    let directory = tempfile::tempdir().unwrap();
    let dumper = sigdump::Dumper::builder().root_dir(&directory).start().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(std::future::pending::<()>());
    // Items are of uneven sizes, and about 1 KiB on average.
    let mut store = Store { entries: HashMap::new(), log: BTreeMap::new() };
    for key in 0..number(1) * 1024 {
        store.entries.insert(format!("key {key}"), vec![1; 100 + key * 7919 % 1400]);
        store.log.insert(key, "x".repeat(key % 150));
    }
    *black_box(&STORE).lock().unwrap() = Some(store);

    let profile = |mode: Mode| drop(dumper.profile_bytes(mode, Duration::ZERO, Format::Pprof).unwrap());
    let time = |mode: Mode| median([(); 3].map(|()| seconds(|| profile(mode)))) * 1e3;
    let before = reset_peak();
    let mut result = json!({ "ms": time(Mode::Retained), "mib": mebibytes("VmHWM:") - before });
    result["tasks_ms"] = time(Mode::Tasks).into();
    result["gap_ms"] = longest_gap_during(|| profile(Mode::Retained)).into();
    result["quiet_gap_ms"] = longest_gap_during(|| sleep(2.0)).into();
    let snapshot: Value =
        serde_json::from_slice(&std::fs::read(&dumper.snapshot().unwrap().files[0]).unwrap()).unwrap();
    let [reached, live] = [&snapshot["keepers"]["bytes"], &snapshot["memory"]["heap"]["live_bytes"]]
        .map(|it| it.as_f64().unwrap());
    result["percent"] = (100.0 * reached / live).into();
    sleep(1.0);
    let switches = own_switches();
    sleep(2.0);
    result["wakeups"] = (own_switches() - switches).into();
    println!("{result}");
    drop(directory);
    std::process::exit(0);
}
