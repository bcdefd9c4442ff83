//! What findings add to a snapshot. They cannot be turned off, so sigdump profiles its own dumps.

use std::net::{TcpListener, TcpStream};
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use sigdump::{Builder, Format, Mode};
use sigdump_benches::*;

/// The functions that do nothing but work for the findings. None is ever inlined.
const JUDGING: [&str; 5] =
    ["analyze::findings::", "waits::add_clues", "lock_types::", "thread_types::", "log_findings"];
/// Those that read how long threads have waited, and the descriptors.
const READING: [&str; 3] = ["waits::add_waits", "core_clocks::", "collect::descriptors::"];

/// A service with a deadlock, a lock that is held for good, idle threads and open sockets.
pub fn measure(builder: Builder, idle_threads: usize, sockets: usize) -> Value {
    static LOCKS: [Mutex<()>; 3] = [const { Mutex::new(()) }; 3];
    static BOTH_HAVE_ONE: Barrier = Barrier::new(2);
    let dumper = builder.frequency(999).formats([Format::Folded]).start().unwrap();
    let _held = LOCKS[2].lock();
    for first in 0..2 {
        std::thread::spawn(move || {
            drop((LOCKS[first].lock(), BOTH_HAVE_ONE.wait(), LOCKS[1 - first].lock()))
        });
        std::thread::spawn(|| drop(LOCKS[2].lock()));
    }
    (0..idle_threads).for_each(|_| _ = std::thread::spawn(std::thread::park));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect =
        |_| (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap());
    let _connections = Vec::from_iter((0..sockets / 2).map(connect));
    sleep(1.1);

    let profile = dumper.profile(Mode::Cpu, Duration::from_secs(60)).unwrap();
    let mut times = Vec::new();
    while times.iter().sum::<f64>() < 5.0 {
        times.push(seconds(|| _ = dumper.snapshot().unwrap()));
    }
    let last = std::fs::read_to_string(&dumper.snapshot().unwrap().files[0]).unwrap();
    assert!(last.contains("\"deadlock\"") && last.contains("\"lock-held\""), "{last}");
    let folded = std::fs::read_to_string(&profile.stop().unwrap().files[0]).unwrap();
    let under = |functions: &[&str]| {
        let stacks = folded.lines().filter_map(|line| line.rsplit_once(' '));
        let wanted = stacks.filter(|(stack, _)| functions.iter().any(|function| stack.contains(function)));
        wanted.map(|(_, time)| time.parse::<f64>().unwrap()).sum::<f64>()
    };
    // The profiler's own thread is no part of a dump. A dump's waits for the disk are left out too.
    let dumps = under(&[""]) - under(&["engine::Engine", "[unsampled]"]);
    let (judging, both) = (under(&JUDGING), under(&[&JUDGING[..], &READING].concat()));
    assert!(judging > 0.0, "the functions have other names now");
    json!({
        "ms": median(times) * 1e3,
        "judging_percent": 100.0 * judging / (dumps - judging),
        "reading_percent": 100.0 * (both - judging) / (dumps - both),
    })
}
