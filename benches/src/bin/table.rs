//! Runs the measurements, each in a process of its own, and prints them as Markdown tables.

use std::process::Command;

use serde_json::Value;

const GROUPS: [(&str, fn()); 9] = [
    ("peers", peers),
    ("allocator", allocator),
    ("tasks", tasks),
    ("labels", labels),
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
    println!("\n| | {} | Target |\n|---|{}---|", columns.join(" | "), "--:|".repeat(columns.len()));
}

fn row(what: &str, figures: &[f64], target: &str) {
    let show = |figure: &f64| match figure.abs() {
        size if size.is_nan() => "–".to_owned(),
        size if size >= 100.0 => format!("{figure:.0}"),
        size if size >= 10.0 => format!("{figure:.1}"),
        _ => format!("{figure:.2}"),
    };
    println!("| {what} | {} | {target} |", figures.iter().map(show).collect::<Vec<_>>().join(" | "));
}

fn peers() {
    let each =
        |what: &str| ["ours", "with_pprof", "with_rpprof"].map(|program| run(&format!("{program} {what}")));
    let of = |results: &[Value; 3], key: &str| results.each_ref().map(|result| figure(result, key));
    heading(&["sigdump", "pprof", "rpprof"]);
    row(
        "A sample at 40 frames, µs",
        &of(&each("sample 40"), "microseconds"),
        "at most 2, and 5x below the best peer",
    );
    row("A sample at 110 frames, µs", &of(&each("sample 110"), "microseconds"), "5x below the best peer");
    let added = each("added");
    row("CPU added to a busy thread at 99 Hz, %", &of(&added, "percent"), "under 0.3");
    row("Of that, the kernel's delivery of the signal, %", &of(&added, "kernel_percent"), "");
    let life = each("life");
    row("Size of the binary, MB", &of(&life, "binary_mb"), "");
    row("Request to sampling, ms", &of(&life, "start_ms"), "under 10, and 10x below pprof");
    row("Memory while sampling, MiB", &of(&life, "sampling_mib"), "under 16");
    row("End of sampling to files, ms", &of(&life, "finish_ms"), "under 300");
    row("Anonymous memory left, MiB", &of(&life, "left_mib"), "under 3");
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
    row("Added to a 64-byte allocate and free, one thread, ns", &of("one_ns"), "at most 1.5");
    row("The same with two threads, ns", &of("two_ns"), "at most 1.5");
    row("Added to JSON work, %", &of("json_percent"), "at most 2");
    row("Tables for a 10 GiB heap, MiB", &of("tables_mib"), "under 16");
}

fn features() {
    let [idle, threads, state, recent, push, open, switches] =
        ["idle", "threads 1000", "state 100", "recent", "push", "open", "switches"]
            .map(|what| run(&format!("ours {what}")));
    heading(&["sigdump"]);
    for (what, result, key, target) in [
        ("Idle: wake-ups in 5 s", &idle, "wakeups", "0"),
        ("Idle: anonymous memory, MiB", &idle, "mib", "under 1"),
        ("1,000 waiting threads add to a snapshot, ms", &threads, "ms", "under 100"),
        ("`wall` over 1,000 idle threads, % of a core", &threads, "wall_percent", "under 2"),
        ("Snapshot of 100 MB, times bare `serde_json`", &state, "ratio", "at most 1.3"),
        ("Snapshot of 100 MB: memory, MiB", &state, "mib", "under 8"),
        ("`recent` and four rules: CPU added, %", &recent, "percent", "under 0.2"),
        ("`recent` and four rules: memory, MiB", &recent, "mib", "under 8"),
        ("`recent`: growth over two more windows, MiB", &recent, "growth_mib", "flat"),
        ("Pushing `cpu`: CPU added, %", &push, "percent", "under 1"),
        ("A context switch between two threads, µs", &switches, "bare_us", ""),
        ("Added to that by a `cpu` profile, µs", &switches, "added_us", ""),
        ("`sigdump top` on 100,000 stacks, ms", &open, "ms", "under 1,000"),
    ] {
        row(what, &[figure(result, key)], target);
    }
}

fn tasks() {
    // Ten times the tasks, in ten times the heap.
    let [few, many] = ["tasks 10000 102", "tasks 100000 1024"].map(run);
    heading(&["sigdump", "tokio's own dump"]);
    for (what, key, target) in [
        ("100,000 tasks in a 1 GiB heap, ms", "ms", "under 1,000"),
        ("Its memory, MiB", "mib", "under 32"),
        ("p99 of requests meanwhile, ms", "p99_ms", ""),
        ("p99 of requests between dumps, ms", "quiet_p99_ms", ""),
        ("Wake-ups between dumps, in 2 s", "wakeups", "0"),
        ("Tasks that came and went each second during three exact dumps", "churn", "100,000"),
    ] {
        row(what, &[figure(&many, key), figure(&many, &format!("tokio_{key}"))], target);
    }
    let factor = |key: &str| figure(&many, key) / figure(&few, key);
    row("10,000 to 100,000 tasks, factor of time", &[factor("ms"), factor("tokio_ms")], "at most 12");
}

fn findings() {
    heading(&["A snapshot, ms", "Added by findings, %", "Added by reading waits and descriptors, %"]);
    for (what, sizes) in
        [("32 threads, 100 sockets", "28 100"), ("1,000 threads", "996 0"), ("10,000 sockets", "28 10000")]
    {
        let result = run(&format!("ours findings {sizes}"));
        row(
            what,
            &["ms", "judging_percent", "reading_percent"].map(|key| figure(&result, key)),
            "findings under 10",
        );
    }
}

fn outside() {
    let [stacks, slowdown, accuracy, waits] =
        ["stacks", "slowdown", "accuracy", "interruptions"].map(|what| run(&format!("outside {what}")));
    heading(&["sigdump", "eu-stack", "gdb"]);
    let times = ["sigdump", "eu-stack", "gdb"].map(|tool| figure(&stacks, tool));
    row("All stacks of 1,000 threads, ms", &times, "5x below the best peer");
    heading(&["sigdump, perf events", "sigdump, pauses", "perf record"]);
    let tools = ["events", "ptrace", "perf"];
    for (what, key, target) in [
        ("Slowdown of a busy thread at 99 Hz, %", "percent", "under 1; 3 with pauses"),
        ("Time that a sample takes from it, µs", "sample_us", ""),
        ("Its longest delay in a quarter of a second, µs", "longest_us", ""),
    ] {
        row(what, &tools.map(|tool| figure(&slowdown[tool], key)), target);
    }
    row("Worst error in a 60/30/10 split, points", &tools.map(|tool| figure(&accuracy, tool)), "at most 3");
    heading(&["sigdump, pauses"]);
    row("Waits of an event loop that is sampled at 1,000 Hz", &[figure(&waits, "waits")], "");
    row("Of those, failed with `EINTR`", &[figure(&waits, "interrupted")], "");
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
        row(&format!("{what}, factor"), &[figure(&large, "ms") / figure(&small, "ms"), memory], "at most 12");
    }
}

fn labels() {
    let (ours, tag) = (run("labels"), figure(&run("with_pyroscope"), "tag"));
    heading(&["sigdump", "pyroscope"]);
    row("Added to a poll, ns", &[figure(&ours, "poll"), tag], "under 5");
    row("The same inside other labels, ns", &[figure(&ours, "nested_poll"), tag], "under 5");
    row("Labels for a closure, ns", &[figure(&ours, "closure"), tag], "");
    row("Added to a span's enter and exit, ns", &[figure(&ours, "enter"), f64::NAN], "under 50");
    row("Added to making and closing a span, ns", &[figure(&ours, "new_span"), f64::NAN], "");
    let sample = |command: &str| figure(&run(command), "microseconds");
    let ratios = (0..3).map(|_| sample("ours sample 40 labelled") / sample("ours sample 40"));
    row(
        "A sample with labels against one without, factor",
        &[sigdump_benches::median(ratios), f64::NAN],
        "at most 1.1",
    );
}

fn outage() {
    let result = run("ours outage");
    heading(&["sigdump"]);
    row("Push server down: growth while the queue fills, MiB", &[figure(&result, "filling_mib")], "bounded");
    row("Growth in the next five minutes, MiB", &[figure(&result, "growth_mib")], "flat");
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
