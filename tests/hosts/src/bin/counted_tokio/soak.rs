//! A host that churns threads and labelled tasks, allocates, panics, forks, and loads the library that its argument
//! names. `tests/suite/soak.rs` turns everything on at once and judges it.

use std::hint::black_box;
use std::time::Duration;

use serde_json::json;
use sigdump::Labelled;
use sigdump_hosts::*;
use tracing::Instrument;
use tracing_subscriber::prelude::*;

type Work = Box<dyn FnMut() + Send>;

/// Batches of short tasks, under ever new request ids.
async fn churn_tasks() {
    static LEDGER: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    for batch in 0_u64.. {
        let request = |number: u64| {
            let work = async {
                drop((LEDGER.lock().await, tokio::task::yield_now().await));
                spin(20_000);
            };
            let span = tracing::info_span!("request", tenant = number % 7);
            tokio::spawn(work.instrument(span).labelled([("id", (batch * 100 + number).to_string())]))
        };
        for task in Vec::from_iter((0..100).map(request)) {
            task.await.unwrap();
        }
    }
}

pub fn main() -> Result<(), sigdump::Error> {
    std::panic::set_hook(Box::new(|info| {
        // The host's own panics are meant; any other is ours.
        if info.payload_as_str() != Some("meant") {
            println!("UNEXPECTED {info}");
        }
    }));
    let mut builder = sigdump::Dumper::builder().state("rows", || vec![(1, f64::NAN); 500]);
    for (offset, actions) in (0..).zip([
        "profile:wall:1s",
        "profile:lock:1s",
        "profile:alloc:1s",
        "profile:heap",
        "recent",
        "threads",
        "tasks",
        "profile:tasks",
        "profile:itimer:1s",
    ]) {
        builder = builder.on_signal(libc::SIGRTMIN() + offset, actions);
    }
    let dumper = builder.start()?;
    tracing_subscriber::registry().with(sigdump::span_labels(["tenant"])).init();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    runtime.spawn(churn_tasks());
    let heartbeat = dumper.heartbeat("churn", Duration::from_secs(30))?;
    static CONTENDED: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let contend = || drop((CONTENDED.lock(), spin(100_000)));
    let works: [(&str, Work); 6] = [
        ("churn", Box::new(move || _ = (spawn("brief", contend).join(), heartbeat.tick()))),
        ("locks", Box::new(contend)),
        (
            "allocs",
            Box::new(|| drop(black_box((1..100).map(|size| vec![1_u8; size * 100]).collect::<Vec<_>>()))),
        ),
        ("panics", Box::new(|| drop(std::panic::catch_unwind(|| descend(20, &|| panic!("meant")))))),
        (
            "forks",
            Box::new(|| _ = (assert_eq!(in_fork(|| drop(black_box(vec![1_u8; 1 << 20]))), 0), sleep_ms(200))),
        ),
        ("loads", Box::new(|| Library::open(&arg(1)).enter(100_000, nothing))),
    ];
    // Threads that each hold a lock for longer than they rest, so that some always wait.
    static BUSY: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    for _ in 0..6 {
        repeat("queue", || _ = (drop((BUSY.lock(), sleep_ms(20))), sleep_ms(2)));
    }
    for (name, mut work) in works {
        repeat(name, move || _ = (work(), sleep_ms(2)));
    }
    serve_with(&dumper, |_| json!(null));
    Ok(())
}
