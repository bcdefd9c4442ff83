//! The measurements that no peer has a counterpart to.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use sigdump::{Builder, Dumper, Mode};
use sigdump_benches::*;

/// Runs the measurement that the arguments name, if it is one of these.
pub fn measure(directory: &Path) -> Option<Value> {
    let builder = Dumper::builder().root_dir(directory);
    Some(match arg(1).as_str() {
        "idle" => idle(builder),
        "threads" => threads(builder, number(2)),
        "findings" => super::findings::measure(builder, number(2), number(3)),
        "state" => state(builder, directory, number(2)),
        "stacks" => stacks(builder, number(2)),
        "files" => files(builder, directory, number(2)),
        "switches" => switches(builder),
        "recent" => recent(builder),
        "push" => push(builder),
        "outage" => outage(builder),
        "open" => open(directory),
        "large" => super::large::measure(directory, number(2)),
        "in_large" => super::large::measure_inside(builder),
        _ => return None,
    })
}

fn idle(builder: Builder) -> Value {
    let before = mebibytes("RssAnon:");
    builder.start().unwrap();
    sleep(0.5);
    let switches = own_switches();
    sleep(5.0);
    json!({ "wakeups": own_switches() - switches, "mib": mebibytes("RssAnon:") - before })
}

/// Two threads on one core wake each other, by turns with and without a `cpu` profile.
fn switches(builder: Builder) -> Value {
    const ROUNDS: u32 = 50_000;
    let dumper = builder.start().unwrap();
    // SAFETY: zeroes are an empty set, and the calls touch only that and this thread's cores.
    unsafe {
        let mut one_core = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut one_core);
        libc::sched_setaffinity(0, size_of_val(&one_core), &one_core);
    }
    let (mut here, mut there) = std::os::unix::net::UnixStream::pair().unwrap();
    std::thread::spawn(move || while there.read_exact(&mut [0]).is_ok() && there.write_all(b".").is_ok() {});
    let mut each = || {
        let round = |_| _ = (here.write_all(b"."), here.read_exact(&mut [0]));
        seconds(|| (0..ROUNDS).for_each(round)) / f64::from(2 * ROUNDS) * 1e6
    };
    let turns = Vec::from_iter((0..5).map(|_| {
        let (bare, profile) = (each(), dumper.profile(Mode::Cpu, Duration::from_secs(60)).unwrap());
        // In the first batches the threads are given perf events, and found to sleep too often for them.
        let added = (each(), each(), each(), each()).3 - bare;
        profile.stop().unwrap();
        (bare, added)
    }));
    json!({ "bare_us": median(turns.iter().map(|turn| turn.0)), "added_us": median(turns.iter().map(|turn| turn.1)) })
}

/// The median time of some snapshots, and how far they raised the peak of resident memory.
fn snapshots(dumper: &Dumper) -> (f64, f64) {
    let before = reset_peak();
    let time = median((0..5).map(|_| seconds(|| assert_eq!(dumper.snapshot().unwrap().message, None))));
    (time * 1e3, mebibytes("VmHWM:") - before)
}

fn threads(builder: Builder, count: usize) -> Value {
    let dumper = builder.start().unwrap();
    let (alone, _) = snapshots(&dumper);
    for _ in 0..count {
        std::thread::Builder::new()
            .stack_size(64 << 10)
            .spawn(|| work::branch::<true>(10, 0, &mut || sleep(1e6)))
            .unwrap();
    }
    sleep(1.0);
    let (all, mib) = snapshots(&dumper);
    let profile = dumper.profile(Mode::Wall, Duration::from_secs(60)).unwrap();
    sleep(1.0);
    let before = others_cpu_seconds();
    sleep(10.0);
    let wall = (others_cpu_seconds() - before) * 10.0;
    profile.stop().unwrap();
    json!({ "ms": all - alone, "mib": mib, "wall_percent": wall })
}

#[derive(serde::Serialize)]
struct Job {
    id: u64,
    name: String,
    weight: f64,
    nodes: [u32; 4],
    ready: bool,
}

struct Shared(Arc<Vec<Job>>);

impl serde::Serialize for Shared {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

fn state(builder: Builder, directory: &Path, megabytes: usize) -> Value {
    let job = |id: u64| Job {
        id,
        name: format!("namespace/job-{id:012}"),
        weight: id as f64 / 8.0,
        nodes: [1, 22, 333, 4444],
        ready: true,
    };
    let jobs = Arc::new((0..megabytes as u64 * 9300).map(job).collect::<Vec<_>>());
    let provided = Arc::clone(&jobs);
    let dumper = builder
        .stacks(false)
        .history_size(100)
        .history_bytes(1 << 40)
        .state("jobs", move || Shared(Arc::clone(&provided)))
        .start()
        .unwrap();
    let bare = |round: u32| {
        let mut out = BufWriter::with_capacity(
            64 << 10,
            File::create(directory.join(format!("bare-{round}"))).unwrap(),
        );
        serde_json::to_writer(&mut out, &*jobs).unwrap();
        out.into_inner().unwrap().sync_data().unwrap();
    };
    let (ms, mib) = snapshots(&dumper);
    let ratio =
        median((0..5).map(|round| seconds(|| drop(dumper.snapshot().unwrap())) / seconds(|| bare(round))));
    json!({ "ms": ms, "mib": mib, "ratio": ratio })
}

/// Writing a heap profile of this many distinct stacks.
fn stacks(builder: Builder, count: usize) -> Value {
    use std::alloc::{GlobalAlloc, Layout};
    // SAFETY: the size is not zero. The blocks are never freed.
    let mut allocate =
        || _ = std::hint::black_box(unsafe { sigdump::Allocator::system().alloc(Layout::new::<[u8; 64]>()) });
    allocate();
    let dumper = builder.alloc_interval(1).start().unwrap();
    (0..count as u64).for_each(|path| work::branch::<true>(20, path, &mut allocate));
    let before = reset_peak();
    let write = || {
        assert!(
            dumper.profile(Mode::Heap, Duration::ZERO).unwrap().wait().unwrap().samples >= Some(count as u64)
        )
    };
    json!({ "ms": 1e3 * median((0..3).map(|_| seconds(write))), "mib": mebibytes("VmHWM:") - before })
}

fn files(builder: Builder, directory: &Path, count: usize) -> Value {
    (0..count).for_each(|pid| {
        fs::write(directory.join(format!("snapshot-ours-20200101T000000.000Z-{pid}.json")), "{}").unwrap()
    });
    let (ms, mib) = snapshots(&builder.stacks(false).history_size(1_000_000).start().unwrap());
    json!({ "ms": ms, "mib": mib })
}

fn recent(builder: Builder) -> Value {
    work::serve(0.3, || ());
    let before = mebibytes("RssAnon:");
    let rules = "rss > 100G; cpu > 99% for 1h; threads > 9999; fds > 9999";
    builder.recent(Duration::from_secs(10)).dump_when(rules).start().unwrap();
    work::serve(12.0, || ());
    let full = mebibytes("RssAnon:");
    let mut result = profiler::added_cpu(libc::SIGURG, 19.0, 20.0);
    (result["mib"], result["growth_mib"]) = (json!(full - before), json!(mebibytes("RssAnon:") - full));
    result
}

fn push(builder: Builder) -> Value {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (pushed, pushes) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let length = head
                .filter_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok())
                .last();
            std::io::copy(&mut reader.take(length.unwrap_or(0)), &mut std::io::sink()).unwrap();
            (&stream)
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                .unwrap();
            _ = pushed.send(());
        }
    });
    builder.pyroscope_url(&url).start().unwrap();
    // The first push reads the symbols, once.
    work::serve(12.0, || ());
    let result = profiler::added_cpu(libc::SIGURG, 99.0, 30.0);
    assert!(pushes.try_iter().count() >= 3);
    result
}

/// Ten minutes with nothing at the server's port, and windows so short that the queue is full after five.
fn outage(builder: Builder) -> Value {
    let url = format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    builder.pyroscope_url(&url).pyroscope_interval(Duration::from_millis(500)).start().unwrap();
    let after = |seconds: u32| {
        (0..seconds * 10).for_each(|_| _ = (work::serve(0.02, || ()), sleep(0.08)));
        mebibytes("RssAnon:")
    };
    let (first, full) = (after(10), after(290));
    json!({ "filling_mib": full - first, "growth_mib": after(300) - full })
}

/// `sigdump top` on 100,000 distinct stacks of 30 frames, among 5,000 functions.
fn open(directory: &Path) -> Value {
    let (path, mut random) = (directory.join("large.folded"), 1_u64);
    let mut frame = |_| {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        format!("service::module::function_{}", (random >> 33) % 5000)
    };
    fs::write(
        &path,
        (0..100_000)
            .map(|_| (0..30).map(&mut frame).collect::<Vec<_>>().join(";") + " 1\n")
            .collect::<String>(),
    )
    .unwrap();
    let top = || {
        assert!(
            Command::new("/proc/self/exe")
                .arg("top")
                .arg(&path)
                .stdout(Stdio::null())
                .status()
                .unwrap()
                .success()
        )
    };
    json!({ "ms": 1e3 * median((0..3).map(|_| seconds(top))) })
}
