//! An axum service that answers with JSON, and its throughput under `wrk`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

/// Some 1 KB.
const ITEMS: u32 = 12;

/// Builds and prints a small document, as an API's handler does.
pub async fn list_items() -> String {
    Value::from_iter((0..ITEMS).map(crate::work::item)).to_string()
}

/// Prints its address, and serves on one worker, which leaves a core to `wrk`.
pub fn serve(routes: axum::Router) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    println!("{}", listener.local_addr().unwrap());
    runtime.block_on(runtime.spawn(async { axum::serve(listener, routes).await })).unwrap().unwrap();
}

fn on_core(core: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", core]).stdout(Stdio::piped()).stderr(Stdio::null());
    command
}

/// The requests that a new process of `program` answers in a second of its CPU time, all its threads counted.
fn rate(program: &str) -> f64 {
    let directory = tempfile::tempdir().unwrap();
    let program = std::env::current_exe().unwrap().with_file_name(program);
    let mut child = on_core("0").arg(program).env("SIGDUMP_DIR", directory.path()).spawn().unwrap();
    let address = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    // Linux's encoding of "scheduler time of this whole process".
    let clock = (!(child.id() as i32) << 3) | 2;
    let before = crate::cpu_seconds(clock);
    let output =
        on_core("1").args(["wrk", "-t1", "-c32", "-d3s", &format!("http://{address}/")]).output().unwrap();
    let used = crate::cpu_seconds(clock) - before;
    child.kill().and_then(|()| child.wait()).unwrap();
    let output = String::from_utf8_lossy(&output.stdout).into_owned();
    let requests =
        output.lines().find_map(|line| line.split_once(" requests in ")?.0.trim().parse::<f64>().ok());
    requests.expect("wrk is needed") / used
}

/// The two of a pair run at once on one core, so that the machine's noise meets both alike.
pub fn measure(pairs: usize) -> Value {
    let pair = |_| {
        let runs = ["service_bare", "service_watched"].map(|program| std::thread::spawn(|| rate(program)));
        runs.map(|run| run.join().unwrap())
    };
    let pairs = Vec::from_iter((0..pairs).map(pair));
    let [low, change, high] =
        crate::quartiles(pairs.iter().map(|[bare, watched]| 100.0 * (watched / bare - 1.0)));
    json!({ "bare": crate::median(pairs.iter().map(|[bare, _]| *bare)), "low": low, "change": change, "high": high })
}
