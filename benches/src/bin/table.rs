//! Runs the measurements, each in a process of its own, and prints them as Markdown tables.

use std::process::Command;

use serde_json::Value;

const GROUPS: [(&str, fn()); 14] = [
    ("peers", peers),
    ("allocator", allocator),
    ("service", service),
    ("tasks", tasks),
    ("keepers", keepers),
    ("published", published),
    ("labels", labels),
    ("crashes", crashes),
    ("report", report),
    ("features", features),
    ("findings", findings),
    ("outside", outside),
    ("scaling", scaling),
    ("outage", outage),
];

fn run(command: &str) -> Value {
    run_with(command, "")
}

fn run_with(command: &str, jemalloc_options: &str) -> Value {
    let mut words = command.split(' ');
    let program = std::env::current_exe().unwrap().with_file_name(words.next().unwrap());
    let output =
        Command::new(program).args(words).env("_RJEM_MALLOC_CONF", jemalloc_options).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        eprintln!("{command}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
        Value::Null
    })
}

fn figure(result: &Value, key: &str) -> f64 {
    result[key].as_f64().unwrap_or(f64::NAN)
}

fn heading(columns: &[&str]) {
    println!("\n| | {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len()));
}

fn row(what: &str, figures: &[f64]) {
    let show = |figure: &f64| match figure.abs() {
        size if size.is_nan() => "–".to_owned(),
        size if size >= 100.0 => format!("{figure:.0}"),
        size if size >= 10.0 => format!("{figure:.1}"),
        _ => format!("{figure:.2}"),
    };
    println!("| {what} | {} |", figures.iter().map(show).collect::<Vec<_>>().join(" | "));
}

fn peers() {
    let each =
        |what: &str| ["ours", "with_pprof", "with_rpprof"].map(|program| run(&format!("{program} {what}")));
    let of = |results: &[Value; 3], key: &str| results.each_ref().map(|result| figure(result, key));
    heading(&["sigdump", "pprof", "rpprof"]);
    row("A sample at 40 frames, µs", &of(&each("sample 40"), "microseconds"));
    row("A sample at 110 frames, µs", &of(&each("sample 110"), "microseconds"));
    let added = each("added");
    row("CPU added to a busy thread at 99 Hz, %", &of(&added, "percent"));
    row("Of that, the kernel's delivery of the signal, %", &of(&added, "kernel_percent"));
    let life = each("life");
    row("Size of the binary, MB", &of(&life, "binary_mb"));
    row("Request to sampling, ms", &of(&life, "start_ms"));
    row("Memory while sampling, MiB", &of(&life, "sampling_mib"));
    row("End of sampling to files, ms", &of(&life, "finish_ms"));
    row("Peak memory of the whole profile, MiB", &of(&life, "peak_mib"));
    row("Anonymous memory left, MiB", &of(&life, "left_mib"));
}

fn allocator() {
    let [ours, peer, bare] = ["ours", "rpprof", "jemalloc"].map(|name| run(&format!("allocators {name}")));
    let profiling = run_with("allocators jemalloc", "prof:true");
    let of = |key: &str| {
        [
            figure(&ours, key),
            figure(&peer, key),
            (figure(&profiling, key) - figure(&bare, key)) * figure(&ours, "bare_ns"),
        ]
    };
    heading(&["sigdump", "rpprof", "jemalloc's profiler"]);
    row("Added to a 64-byte allocate and free, one thread, ns", &of("one_ns"));
    row("The same with two threads, ns", &of("two_ns"));
    row("Added to JSON work, %", &of("json_percent"));
    let ratio = |result: Value| figure(&result, "ratio");
    let profiler = ratio(run_with("over_jemalloc alone", "prof:true")) / ratio(run("over_jemalloc alone"));
    let over_jemalloc = [ratio(run("over_jemalloc ours")), f64::NAN, profiler];
    row("Added to JSON work over jemalloc, %", &over_jemalloc.map(|ratio| 100.0 * (ratio - 1.0)));
    row("Tables for a 10 GiB heap, MiB", &of("tables_mib"));
}

fn features() {
    let [idle, threads, state, recent, push, open, switches] =
        ["idle", "threads 1000", "state 100", "recent", "push", "open", "switches"]
            .map(|what| run(&format!("ours {what}")));
    heading(&["sigdump"]);
    for (what, result, key) in [
        ("Idle: wake-ups in 5 s", &idle, "wakeups"),
        ("Idle: anonymous memory, MiB", &idle, "mib"),
        ("1,000 waiting threads add to a snapshot, ms", &threads, "ms"),
        ("`wall` over 1,000 idle threads, % of a core", &threads, "wall_percent"),
        ("Snapshot of 100 MB, times bare `serde_json`", &state, "ratio"),
        ("Snapshot of 100 MB: memory, MiB", &state, "mib"),
        ("`recent` and four rules: CPU added, %", &recent, "percent"),
        ("`recent` and four rules: memory, MiB", &recent, "mib"),
        ("`recent`: growth over two more windows, MiB", &recent, "growth_mib"),
        ("Pushing `cpu`: CPU added, %", &push, "percent"),
        ("A context switch between two threads, µs", &switches, "bare_us"),
        ("Added to that by a `cpu` profile, µs", &switches, "added_us"),
        ("`sigdump top` on 100,000 stacks, ms", &open, "ms"),
    ] {
        row(what, &[figure(result, key)]);
    }
}

fn service() {
    let result = sigdump_benches::service::measure(24);
    heading(&["Lower quartile", "Median", "Upper quartile"]);
    row("Requests for each second of CPU, without sigdump", &[f64::NAN, figure(&result, "bare"), f64::NAN]);
    row(
        "Change with the watch, labels and the allocator, %",
        &["low", "change", "high"].map(|key| figure(&result, key)),
    );
}

fn crashes() {
    let result = run("crash");
    heading(&["A null pointer", "A stack overflow"]);
    for (what, key) in
        [("To the raw report, ms", "raw"), ("To the process's end, with the whole report, ms", "end")]
    {
        row(what, &["null", "overflow"].map(|kind| figure(&result, &format!("{key}_{kind}_ms"))));
    }
    row("Memory added to an idle service, MiB", &[figure(&result, "idle_mib"); 2]);
}

fn report() {
    assert!(
        Command::new(std::env::current_exe().unwrap().with_file_name("report")).status().unwrap().success()
    );
}

fn tasks() {
    // Ten times the tasks, in ten times the heap.
    let [few, many, free] = ["tasks 10000 102 1", "tasks 100000 1024 1", "tasks 100000 1024 0"].map(run);
    heading(&["sigdump", "tokio's own dump"]);
    for (what, key) in [
        ("100,000 tasks in a 1 GiB heap, ms", "ms"),
        ("Its memory, MiB", "mib"),
        ("p99 of requests meanwhile, ms", "p99_ms"),
        ("p99 of requests between dumps, ms", "quiet_p99_ms"),
        ("Wake-ups between dumps, in 2 s", "wakeups"),
        ("Tasks that came and went each second during three exact dumps", "churn"),
    ] {
        row(what, &[figure(&many, key), figure(&many, &format!("tokio_{key}"))]);
    }
    for (what, key) in
        [("The same with nothing stuck, ms", "ms"), ("Its memory with nothing stuck, MiB", "mib")]
    {
        row(what, &[figure(&free, key), figure(&free, &format!("tokio_{key}"))]);
    }
    let factor = |key: &str| figure(&many, key) / figure(&few, key);
    row("10,000 to 100,000 tasks, factor of time", &[factor("ms"), factor("tokio_ms")]);
}

fn keepers() {
    let both = ["keepers 410", "keepers 4096"].map(run);
    heading(&["A heap of 410 MiB", "4 GiB"]);
    for (what, key) in [
        ("A `retained` profile, ms", "ms"),
        ("Of that, the search of the heap for tasks, ms", "tasks_ms"),
        ("Its memory, MiB", "mib"),
        ("Reached, of the allocator's exact count, %", "percent"),
        ("The longest delay of a thread that allocates meanwhile, ms", "gap_ms"),
        ("The same between dumps, ms", "quiet_gap_ms"),
        ("Wake-ups between dumps, in 2 s", "wakeups"),
    ] {
        row(what, &both.each_ref().map(|result| figure(result, key)));
    }
    heading(&["sigdump"]);
    let hooks = run("track_malloc");
    row("Added by `track_malloc!` to a 64-byte `malloc` and `free`, ns", &[figure(&hooks, "added_ns")]);
    row("Added by it and the allocator to the same from Rust, ns", &[figure(&hooks, "rust_ns")]);
}

fn published() {
    heading(&["Live, MiB", "Reached, %", "The largest keeper", "Its share, %", "`sigdump memory`, ms"]);
    for service in ["mini-redis", "rumqttd", "aquatic_udp"] {
        let result = run(&format!("published {service}"));
        let [live, reached, share, ms] =
            ["live_mib", "percent", "keeper_percent", "ms"].map(|key| figure(&result, key));
        println!(
            "| {service} | {live:.0} | {reached:.1} | {} | {share:.1} | {ms:.0} |",
            result["keeper"].as_str().unwrap_or("–")
        );
    }
}

fn findings() {
    heading(&["A snapshot, ms", "Added by findings, %", "Added by reading waits and descriptors, %"]);
    for (what, sizes) in
        [("32 threads, 100 sockets", "28 100"), ("1,000 threads", "996 0"), ("10,000 sockets", "28 10000")]
    {
        let result = run(&format!("ours findings {sizes}"));
        row(what, &["ms", "judging_percent", "reading_percent"].map(|key| figure(&result, key)));
    }
}

fn outside() {
    let [stacks, slowdown, accuracy, waits] =
        ["stacks", "slowdown", "accuracy", "interruptions"].map(|what| run(&format!("outside {what}")));
    heading(&["sigdump", "eu-stack", "gdb"]);
    let times = ["sigdump", "eu-stack", "gdb"].map(|tool| figure(&stacks, tool));
    row("All stacks of 1,000 threads, ms", &times);
    heading(&["sigdump, perf events", "sigdump, pauses", "perf record"]);
    let tools = ["events", "ptrace", "perf"];
    for (what, key) in [
        ("Slowdown of a busy thread at 99 Hz, %", "percent"),
        ("Time that a sample takes from it, µs", "sample_us"),
        ("Its longest delay in a quarter of a second, µs", "longest_us"),
    ] {
        row(what, &tools.map(|tool| figure(&slowdown[tool], key)));
    }
    row("Worst error in a 60/30/10 split, points", &tools.map(|tool| figure(&accuracy, tool)));
    heading(&["sigdump, pauses"]);
    row("Waits of an event loop that is sampled at 1,000 Hz", &[figure(&waits, "waits")]);
    row("Of those, failed with `EINTR`", &[figure(&waits, "interrupted")]);
}

fn scaling() {
    heading(&["Time", "Memory"]);
    for (what, name, least) in [
        ("1,000 to 10,000 threads", "threads", 1000),
        ("2,000 to 20,000 distinct stacks", "stacks", 2000),
        ("10 to 100 MB of state", "state", 10),
        ("1,000 to 10,000 files", "files", 1000),
    ] {
        let [small, large] = [least, least * 10].map(|size| run(&format!("ours {name} {size}")));
        // Less than a mebibyte is within what the kernel's counters can tell.
        let memory = figure(&large, "mib").max(1.0) / figure(&small, "mib").max(1.0);
        row(&format!("{what}, factor"), &[figure(&large, "ms") / figure(&small, "ms"), memory]);
    }
    let sizes = ["ours large 45", "ours large 450"].map(run);
    heading(&["A large program", "Ten times that"]);
    for (what, key) in [("Its size, MB", "mb"), ("Peak memory of a profile and a snapshot, MiB", "mib")] {
        row(what, &sizes.each_ref().map(|result| figure(result, key)));
    }
}

fn labels() {
    let (ours, tag) = (run("labels"), figure(&run("with_pyroscope"), "tag"));
    heading(&["sigdump", "pyroscope"]);
    row("Added to a poll, ns", &[figure(&ours, "poll"), tag]);
    row("The same inside other labels, ns", &[figure(&ours, "nested_poll"), tag]);
    row("Labels for a closure, ns", &[figure(&ours, "closure"), tag]);
    row("Added to a span's enter and exit, ns", &[figure(&ours, "enter"), f64::NAN]);
    row("Added to making and closing a span, ns", &[figure(&ours, "new_span"), f64::NAN]);
    let sample = |command: &str| figure(&run(command), "microseconds");
    let ratios = (0..3).map(|_| sample("ours sample 40 labelled") / sample("ours sample 40"));
    row("A sample with labels against one without, factor", &[sigdump_benches::median(ratios), f64::NAN]);
}

fn outage() {
    let result = run("ours outage");
    heading(&["sigdump"]);
    row("Push server down: growth while the queue fills, MiB", &[figure(&result, "filling_mib")]);
    row("Growth in the next five minutes, MiB", &[figure(&result, "growth_mib")]);
}

fn main() {
    let asked: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = asked.iter().find(|name| GROUPS.iter().all(|(known, _)| known != name)) {
        eprintln!("{unknown:?} is not one of {}", GROUPS.map(|(name, _)| name).join(", "));
        std::process::exit(2);
    }
    GROUPS
        .iter()
        .filter(|(name, _)| asked.is_empty() || asked.iter().any(|asked| asked == name))
        .for_each(|(_, group)| group());
}
