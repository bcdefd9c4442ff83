//! Go's `/debug/pprof/`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use prost::Message;

use super::{Service, host};
use crate::common::{eventually, for_longer_if_noisy, go_pprof, near};

/// As much of `profile.proto` as the tests read.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(uint64, tag = "14")]
    default_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    stack: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "2")]
    text: u64,
}

impl Profile {
    fn type_names(&self) -> Vec<&str> {
        self.types.iter().map(|kind| self.strings[kind.name as usize].as_str()).collect()
    }

    fn total(&self, name: &str) -> i64 {
        let column = self.type_names().iter().position(|known| *known == name).unwrap();
        self.samples.iter().map(|sample| sample.values[column]).sum()
    }

    /// The sum of one column for each thread name.
    fn by_thread(&self, column: usize) -> BTreeMap<String, i64> {
        let mut sums = BTreeMap::new();
        for sample in &self.samples {
            for label in &sample.labels {
                *sums.entry(self.strings[label.text as usize].clone()).or_default() += sample.values[column];
            }
        }
        sums
    }

    fn mentions(&self, words: &str) -> bool {
        self.strings.iter().any(|text| text.contains(words))
    }
}

#[track_caller]
fn scrape(service: &Service, path: &str) -> Profile {
    let response = service.get(&format!("/debug/pprof/{path}"));
    assert_eq!(response.status, 200, "{}", response.text());
    let attachment = format!("attachment; filename=\"{}\"", path.split('?').next().unwrap());
    assert_eq!(
        ["content-type", "content-disposition", "x-content-type-options", "content-encoding"]
            .map(|name| response.header(name)),
        [Some("application/octet-stream"), Some(&*attachment), Some("nosniff"), None]
    );
    decode(&response.body)
}

fn decode(file: &[u8]) -> Profile {
    let mut message = Vec::new();
    flate2::read::GzDecoder::new(file).read_to_end(&mut message).unwrap();
    Profile::decode(&*message).unwrap()
}

#[test]
fn each_profile_has_gos_headers_and_types_and_stays_out_of_the_history() {
    let service = Service::start(host());
    let memory = ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"];
    for (path, types, default) in [
        ("profile?seconds=1", &["samples", "cpu"][..], "cpu"),
        ("wall?seconds=1", &["wall"], "wall"),
        ("heap?gc=1", &memory, "inuse_space"),
        ("allocs?debug=0", &memory, "alloc_space"),
        ("mutex", &["contentions", "delay"], "delay"),
        ("block?seconds=1", &["contentions", "delay"], "delay"),
        ("goroutine", &["goroutine"], "goroutine"),
        ("goroutine?seconds=1", &["goroutine"], "goroutine"),
    ] {
        let profile = scrape(&service, path);
        assert_eq!(
            (&*profile.type_names(), &*profile.strings[profile.default_type as usize]),
            (types, default)
        );
        assert_eq!(profile.duration_nanos > 0, path.contains("seconds"), "{path}");
        assert!(
            service
                .get("/debug/pprof/")
                .text()
                .contains(&format!("href=\"{}?", path.split('?').next().unwrap()))
        );
    }
    assert_eq!(scrape(&service, "goroutine").total("goroutine"), 3);
    assert_eq!(service.child.files(".json").len(), 0);
}

#[test]
fn seconds_and_errors_are_as_in_go() {
    let service = Service::start(host().set("MAX_DURATION", "1s"));
    for query in ["", "?seconds=soon", "?seconds=-1"] {
        assert!(scrape(&service, &format!("profile{query}")).duration_nanos >= 1_000_000_000);
    }
    for (path, status, words) in [
        ("profile?seconds=2", 400, "SIGDUMP_MAX_DURATION"),
        ("wall?seconds=99999999999999", 400, "SIGDUMP_MAX_DURATION"),
        ("heap?seconds=2", 400, "SIGDUMP_MAX_DURATION"),
        ("mutex?seconds=2", 400, "SIGDUMP_MAX_DURATION"),
        ("goroutine?seconds=2", 400, "SIGDUMP_MAX_DURATION"),
        ("allocs?seconds=0", 400, "above zero"),
        ("block?seconds=1&debug=1", 400, "together"),
        ("cmdline", 404, "unknown profile"),
        ("trace", 404, "unknown profile"),
    ] {
        let response = service.get(&format!("/debug/pprof/{path}"));
        assert!(response.status == status && response.text().contains(words), "{path}: {}", response.text());
        let headers = ["content-type", "x-go-pprof"].map(|name| response.header(name));
        assert_eq!(headers, [Some("text/plain; charset=utf-8"), Some("1")]);
    }
}

#[test]
fn allocations_count_from_the_start_and_live_bytes_follow_the_heap() {
    let mut service = Service::start(host());
    let mebibytes = |service: &Service, path| {
        let profile = scrape(service, path);
        ["alloc_space", "inuse_space"]
            .map(|name| (profile.total(name) as f64 / f64::from(32 << 20)).round() as i64 * 32)
    };
    service.child.ask("allocate 64");
    assert_eq!(mebibytes(&service, "allocs"), [64, 64]);
    service.child.ask("allocate 32");
    assert_eq!(mebibytes(&service, "heap"), [96, 96]);
    assert!(service.get("/debug/pprof/heap?debug=1").text().contains("allocate_block"));
    service.child.ask("free");
    assert_eq!(mebibytes(&service, "allocs"), [96, 0]);
    assert_eq!(mebibytes(&service, "allocs?seconds=1"), [0, 0]);
}

#[test]
fn with_seconds_a_heap_profile_is_the_change() {
    let mut service = Service::start(host());
    for_longer_if_noisy(2.0, |seconds| {
        service.child.ask("allocate 64");
        let scraping = service.begin(&format!("/debug/pprof/heap?seconds={seconds}"));
        std::thread::sleep(std::time::Duration::from_secs_f64(seconds / 2.0));
        service.child.ask("free");
        let answer = Vec::from_iter(std::io::BufReader::new(scraping).bytes().map(Result::unwrap));
        let start = answer.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4;
        near("the change", decode(&answer[start..]).total("inuse_space") as f64, -f64::from(64 << 20), 8e6)
    });
}

#[test]
fn counters_never_go_down() {
    let mut service = Service::start(host());
    assert!(scrape(&service, "mutex").mentions("from the first scrape on"));
    let mut last = [0; 4];
    for round in 0..12 {
        service.child.ask("allocate 8");
        service.child.ask("free");
        if round % 4 == 0 {
            scrape(&service, "mutex?seconds=0.1");
        }
        let locks = scrape(&service, ["mutex", "block"][round % 2]);
        let allocations = scrape(&service, ["allocs", "heap"][round % 2]);
        let now = [
            locks.total("contentions"),
            locks.total("delay"),
            allocations.total("alloc_objects"),
            allocations.total("alloc_space"),
        ];
        assert!(now.iter().zip(last).all(|(now, last)| *now >= last), "{last:?} became {now:?}");
        last = now;
    }
    assert!(last[1] >= 300_000_000 && last[3] >= 96 << 20, "{last:?}");
}

#[test]
fn scrapes_overlap_each_other_and_a_signalled_profile() {
    let service = Service::start(host().set("DURATION", "300s"));
    service.child.signal(libc::SIGUSR1);
    service.child.wait_for("profile started");
    let service = &service;
    std::thread::scope(|scope| {
        for (name, seconds) in [("profile", 1), ("profile", 3), ("profile", 2), ("wall", 2)] {
            scope.spawn(move || {
                let profile = scrape(service, &format!("{name}?seconds={seconds}"));
                assert!(profile.duration_nanos >= seconds * 1_000_000_000 && !profile.samples.is_empty());
            });
        }
    });
    let list = service.get("/profiler").json()["profilingList"].take();
    assert!(list[0]["status"] == "RUNNING" && list[0]["trigger"] == "SIGUSR1" && list[1].is_null(), "{list}");
}

#[test]
fn symbol_names_addresses_from_the_query_or_the_body() {
    let mut service = Service::start(host());
    let address = format!("{:#x}", service.child.ask("address").as_u64().unwrap());
    let expected = format!("num_symbols: 1\n{address} counted_tokio::http_service::busy_loop\n");
    let asked = format!("0x1+{address}+junk+0xffffffffffffffff");
    assert_eq!(service.get(&format!("/debug/pprof/symbol?{asked}")).text(), expected);
    assert_eq!(service.post("/debug/pprof/symbol", &asked).text(), expected);
    assert_eq!(service.get("/debug/pprof/symbol").text(), "num_symbols: 1\n");
}

#[test]
#[ignore = "needs go"]
fn go_tool_pprof_fetches_every_profile() {
    for mut service in
        [Service::start(host().set("HTTP_TOKEN", "s3cret")), Service::mounted(host(), "/ops/profiler")]
    {
        service.child.ask("allocate 64");
        for (path, function) in [
            ("profile?seconds=1", "busy_loop"),
            ("wall?seconds=1", "wait_for_the_lock"),
            ("heap", "allocate_block"),
            ("allocs", "allocate_block"),
            ("mutex?seconds=1", "wait_for_the_lock"),
            ("mutex", "wait_for_the_lock"),
            ("block", "wait_for_the_lock"),
            ("goroutine", "wait_for_the_lock"),
        ] {
            let url = service.url(&format!("/debug/pprof/{path}")).replace("//", "//any:s3cret@");
            eventually(path, || go_pprof(&["-top", &url]).contains(function).then_some(()));
        }
    }
}

#[test]
fn numbered_threads_make_a_bounded_set_of_series_whose_totals_only_go_up() {
    let mut service = Service::start(host());
    let (mut before, mut names) = (BTreeMap::new(), BTreeSet::new());
    for round in 1..=3 {
        service.child.ask(&format!("numbered {} {}", (round - 1) * 50, round * 50));
        let now = scrape(&service, "allocs").by_thread(1);
        assert!(before.iter().all(|(name, sum)| now.get(name) >= Some(sum)), "{before:?}\n{now:?}");
        assert!(now.values().sum::<i64>() >= round * 50 * (32 << 20));
        names.extend(now.keys().cloned());
        before = now;
    }
    for path in ["heap", "goroutine", "wall?seconds=0.3", "mutex"] {
        names.extend(scrape(&service, path).by_thread(0).into_keys());
    }
    assert!(names.len() == 65 && names.contains("[other]"), "{names:?}");
}
