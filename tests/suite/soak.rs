//! Everything at once, on a host that churns threads and labelled tasks, allocates, panics, forks and loads libraries.
//!
//! `SOAK_SECONDS` sets the length, a minute by default. It goes on until each mode also has its
//! share of samples, so that a sampler that has stopped cannot hide behind the others. `SOAK_CPU_SAMPLES`
//! has it also go on until so many `cpu` samples have come in scrapes that do not overlap.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use crate::common::pyroscope::{Mood, Server};
use crate::common::{Child, Host, eventually, http, library, read_json};
use serde_json::Value;

const SCRAPES: [&str; 7] =
    ["profile?seconds=1", "wall?seconds=1", "heap", "allocs", "allocs?seconds=1", "mutex", "goroutine"];

/// The samples that each mode must give for each second of the soak. In all they must give 600.
const LEAST_SAMPLES: [(&str, f64); 5] =
    [("alloc", 300.0), ("wall", 20.0), ("cpu", 5.0), ("itimer", 0.2), ("lock", 1.0)];

fn unzip(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(bytes).read_to_end(&mut plain).unwrap();
    plain
}

fn scrape(port: u16, path: &str) -> Vec<u8> {
    let response = http::request(port, "GET", &format!("/debug/pprof/{path}"), &[], "");
    assert_eq!(response.status, 200, "{path}: {}", response.text());
    unzip(&response.body)
}

/// The count in the comments of a profile.
fn samples_taken(pprof: &[u8]) -> u64 {
    let text = String::from_utf8_lossy(pprof);
    // A weighted count may stand before it.
    let (_, count) = text.split_once("(weighted; ").or(text.split_once("samples: ")).unwrap();
    count.split(' ').next().unwrap().replace(',', "").parse().unwrap()
}

/// Every file that has its name is whole; one may roll out while we look. Adds to `metas`.
fn check_files(child: &Child, metas: &mut BTreeMap<PathBuf, Value>) {
    for path in child.files("").into_iter().filter(|path| !path.to_string_lossy().ends_with(".tmp")) {
        let Ok(bytes) = std::fs::read(&path) else { continue };
        match path.extension().unwrap().to_str().unwrap() {
            "json" => {
                let document: Value = serde_json::from_slice(&bytes).unwrap();
                if document["status"].is_string() {
                    assert_ne!(document["status"], "FAILED", "{document}");
                    metas.insert(path, document);
                }
            }
            "gz" => drop(unzip(&bytes)),
            "html" => assert!(bytes.ends_with(b"</html>\n"), "{path:?}"),
            _ => assert!(bytes.is_empty() || bytes.ends_with(b"\n"), "{path:?}"),
        }
    }
}

/// The samples by mode. Profiles of the heap and of the recent past repeat theirs, and are left out.
fn samples(metas: &BTreeMap<PathBuf, Value>) -> BTreeMap<&str, u64> {
    let mut samples = BTreeMap::new();
    for meta in metas.values() {
        let mode = meta["mode"].as_str().unwrap();
        if mode != "heap" && (mode != "cpu" || meta["trigger"] == "SIGUSR1") {
            *samples.entry(mode).or_default() += meta["samples"].as_u64().unwrap_or(0);
        }
    }
    samples
}

fn has_enough(samples: &BTreeMap<&str, u64>, seconds: u64) -> bool {
    let count = |mode| samples.get(mode).copied().unwrap_or(0) as f64;
    samples.values().sum::<u64>() >= 600 * seconds
        && LEAST_SAMPLES.iter().all(|(mode, rate)| count(mode) >= rate * seconds as f64)
}

#[test]
#[ignore = "needs a minute and a C compiler"]
fn everything_at_once() {
    let seconds: u64 = std::env::var("SOAK_SECONDS").map_or(60, |seconds| seconds.parse().unwrap());
    let least_cpu_samples =
        std::env::var("SOAK_CPU_SAMPLES").map_or(100 * seconds, |count| count.parse().unwrap());
    let cpu_samples = AtomicU64::new(0);
    let server = Server::start(Mood::Well);
    let host = Host::full_debug("soak");
    let plugin = library(host.home.path(), "plugin.so", "plugin_work");
    let settings = [
        ("FREQUENCY", "1000"),
        ("DURATION", "1s"),
        ("ALLOC_INTERVAL", "16KiB"),
        ("RECENT", "10s"),
        ("ON_PANIC", "true"),
        ("DUMP_WHEN", "rss > 1MiB cooldown 7s max 3600/h; cpu > 1% for 1s cooldown 11s max 3600/h"),
        ("HTTP", ":0"),
        ("EXPORT_LABELS", "tenant,id"),
        ("PYROSCOPE_URL", &format!("http://127.0.0.1:{}", server.port)),
        ("PYROSCOPE_MODES", "cpu,wall,lock,alloc,heap"),
        ("PYROSCOPE_INTERVAL", "2s"),
    ];
    let mut child =
        settings.iter().fold(host, |host, (name, value)| host.set(name, value)).args([plugin]).start();
    let port = child.http_port();

    let (done, mut held, mut metas, mut pushes) = (AtomicBool::new(false), Vec::new(), BTreeMap::new(), 0);
    let scrapes = std::thread::scope(|scope| {
        let began = Instant::now();
        let time = || began.elapsed().as_secs_f64() / seconds as f64;
        let progress = || time().min(cpu_samples.load(Relaxed) as f64 / least_cpu_samples as f64);
        let scraper = scope.spawn(|| {
            let paths = SCRAPES.iter().cycle().take_while(|_| !done.load(Relaxed));
            paths.map(|path| scrape(port, path)).filter(|profile| !profile.is_empty()).count()
        });
        scope.spawn(|| {
            while !done.load(Relaxed) {
                cpu_samples.fetch_add(samples_taken(&scrape(port, "profile?seconds=10")), Relaxed);
            }
        });
        let signals = Vec::from_iter(
            [libc::SIGUSR1, libc::SIGUSR2].into_iter().chain((0..9).map(|n| libc::SIGRTMIN() + n)),
        );
        let mut random = fastrand::Rng::with_seed(1);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            while progress() < 1.0 || !has_enough(&samples(&metas), seconds) {
                assert!(time() < 5.0, "too few samples: {cpu_samples:?} scraped, {:?}", samples(&metas));
                // The `pprof` crate keeps much memory for good, so `itimer` joins in once that is measured.
                let with_itimer = progress() > 0.85;
                for _ in 0..3 {
                    child.signal(signals[random.usize(..signals.len() - usize::from(!with_itimer))]);
                    std::thread::sleep(Duration::from_millis(random.u64(0..500)));
                }
                held.extend((!with_itimer).then(|| child.ask("resources")));
                check_files(&child, &mut metas);
                pushes += server.forget();
            }
        }));
        done.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        scraper.join().unwrap()
    });

    // Dumps come and go, so what is held at the quietest is compared: in the second and the last quarter.
    let quarters: Vec<&[Value]> = held.chunks(held.len().div_ceil(4)).collect();
    for (name, slack) in [("anon_bytes", 8 << 20), ("fds", 3), ("timers", 4), ("threads", 3)] {
        let least =
            |quarter: &&[Value]| quarter.iter().map(|held| held[name].as_u64().unwrap()).min().unwrap();
        let least: Vec<u64> = quarters.iter().map(least).collect();
        println!("least {name} in each quarter: {least:?}");
        assert!(least[3] <= least[1] + slack, "{name} grew");
    }

    child.ask("shutdown");
    eventually("no timers", || (child.ask("resources")["timers"] == 0).then_some(()));
    child.finish();
    check_files(&child, &mut metas);
    assert_eq!(child.files(".tmp"), [] as [PathBuf; 0]);
    assert!(child.files(".meta.json").iter().all(|meta| read_json(meta)["status"] == "FINISHED"));
    let log = child.log();
    let bad = |line: &&str| {
        line.contains("UNEXPECTED") || line.contains(" ERROR ") || line.contains("heartbeat churn")
    };
    assert_eq!(Vec::from_iter(log.lines().filter(bad)), [""; 0]);
    let samples = samples(&metas);
    println!(
        "{} dumps, {scrapes} scrapes, {pushes} pushes; scraped cpu samples: {cpu_samples:?}; in files: {samples:?}",
        log.matches("] wrote ").count()
    );
    assert!(log.contains("soak::churn_tasks") && pushes > 0 && scrapes > SCRAPES.len());
}
