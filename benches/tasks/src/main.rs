//! What it costs to read async tasks: `tasks COUNT MEBIBYTES IS_STUCK`. It prints one JSON object.

use std::hint::black_box;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sigdump_benches::{mebibytes, median, number, own_switches, reset_peak, seconds, sleep};
use tokio::runtime::Runtime;
use tokio::sync::{Mutex, Notify, mpsc};

/// So many tasks wait for each lock.
const WAITERS: usize = 10;
/// How long a snapshot watches a lock that does not move, in seconds. It sleeps for nearly all of that.
const WATCHED: f64 = 2.0;

static NEWS: Notify = Notify::const_new();

fn is_stuck() -> bool {
    static IS_STUCK: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| number(3) == 1);
    *IS_STUCK
}

async fn charge(ledger: &Mutex<u64>) {
    *ledger.lock().await += 1;
}

/// What the tasks do instead where nothing is stuck.
async fn idle(news: &Notify) {
    news.notified().await;
}

async fn audit(ledger: &Mutex<u64>) {
    let _guard = black_box(Box::new(ledger.lock().await));
    std::future::pending().await
}

/// Like a connection: a boxed handler that waits for a lock, beside a channel and a timeout.
async fn serve(ledger: &'static Mutex<u64>, mut stop: mpsc::Receiver<()>) {
    let handler: Pin<Box<dyn Future<Output = ()> + Send>> =
        black_box(if is_stuck() { Box::pin(charge(ledger)) } else { Box::pin(idle(&NEWS)) });
    tokio::select! {
        () = handler => {}
        _ = stop.recv() => {}
        () = tokio::time::sleep(Duration::from_secs(3600)) => {}
    }
}

/// The 99th percentile, in milliseconds, of requests that are due every 200 µs while `work` runs.
/// Each counts from when it was due, so that a stall delays all that fall into it.
fn p99_during(runtime: &Runtime, work: impl FnOnce()) -> f64 {
    let is_done = AtomicBool::new(false);
    let mut delays = std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let (mut due, mut requests) = (Instant::now(), Vec::new());
            while !is_done.load(Relaxed) {
                due += Duration::from_micros(200);
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                requests.push(runtime.spawn(async move { due.elapsed().as_secs_f64() * 1e3 }));
            }
            Vec::from_iter(requests.into_iter().map(|request| runtime.block_on(request).unwrap()))
        });
        work();
        is_done.store(true, Relaxed);
        client.join().unwrap()
    });
    delays.sort_by(f64::total_cmp);
    delays[delays.len() * 99 / 100]
}

/// Returns how many tasks ended each second while `work` ran.
fn churn_during(runtime: &Runtime, work: impl FnOnce()) -> f64 {
    static ENDED: AtomicU64 = AtomicU64::new(0);
    let churn = runtime.spawn(async {
        loop {
            for task in Vec::from_iter((0..500).map(|_| tokio::spawn(tokio::task::yield_now()))) {
                ENDED.fetch_add(task.await.is_ok().into(), Relaxed);
            }
        }
    });
    let time = seconds(work);
    churn.abort();
    ENDED.load(Relaxed) as f64 / time
}

fn main() {
    let (count, directory) = (number(1), tempfile::tempdir().unwrap());
    let dumper = sigdump::Dumper::builder().root_dir(&directory).start().unwrap();
    let runtime = Runtime::new().unwrap();
    let ledgers = Vec::from_iter((0..count / WAITERS).map(|_| Mutex::new(0))).leak();
    ledgers.iter().for_each(|ledger| drop(runtime.spawn(audit(ledger))));
    sleep(1.0);
    let spawn = |number: usize| {
        let (stop, stopped) = mpsc::channel(1);
        runtime.spawn(serve(&ledgers[number / WAITERS], stopped));
        stop
    };
    let _stops = Vec::from_iter((0..count).map(spawn));
    sleep(2.0);
    let mut filling = Vec::new();
    while mebibytes("RssAnon:") < number(2) as f64 {
        filling.extend((0..4096).map(|_| black_box(vec![7_u8; 1000])));
    }
    // Each returns how long it took.
    let files = std::cell::RefCell::new(Vec::new());
    let dump = || {
        let time = seconds(|| files.borrow_mut().extend(dumper.snapshot().unwrap().files));
        (time - if is_stuck() { WATCHED } else { 0.0 }) * 1e3
    };
    // Parsing a snapshot takes more memory than making it, so that is done only after the measurement.
    let check = || {
        for file in files.take() {
            let tasks = &serde_json::from_slice::<Value>(&std::fs::read(&file).unwrap()).unwrap()["tasks"];
            let groups =
                tasks["groups"].as_array().unwrap().iter().filter(|it| it["future"] == "tasks::serve");
            let served: u64 = groups.map(|group| group["count"].as_u64().unwrap()).sum();
            assert!(tasks["complete"] == true && served == count as u64, "{}", tasks["notes"]);
            assert_eq!(tasks["stuck"]["complete"] == true, is_stuck());
        }
    };
    let before = reset_peak();
    let ms = median([dump(), dump(), dump()]);
    let mut result = json!({ "ms": ms, "mib": mebibytes("VmHWM:") - before });
    check();
    sleep(0.5);
    let switches = own_switches();
    result["quiet_p99_ms"] = p99_during(&runtime, || sleep(2.0)).into();
    result["wakeups"] = (own_switches() - switches).into();
    result["p99_ms"] = p99_during(&runtime, || _ = dump()).into();
    result["churn"] = churn_during(&runtime, || _ = [dump(), dump(), dump()]).into();
    check();
    #[cfg(feature = "taskdump")]
    {
        let (before, mut time) = (reset_peak(), 0.0);
        let dump = || time = seconds(|| drop(runtime.block_on(runtime.handle().dump())));
        result["tokio_p99_ms"] = p99_during(&runtime, dump).into();
        (result["tokio_ms"], result["tokio_mib"]) =
            ((time * 1e3).into(), (mebibytes("VmHWM:") - before).into());
    }
    println!("{result}");
    drop(directory);
    std::process::exit(0);
}
