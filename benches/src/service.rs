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

/// The requests a second of a new process of `program`, which lies beside this one.
fn rate(program: &str) -> f64 {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap().with_file_name(program));
    command.env("SIGDUMP_DIR", directory.path()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let address = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let output = Command::new("wrk").args(["-t1", "-c32", "-d2s", &format!("http://{address}/")]).output();
    child.kill().and_then(|()| child.wait()).unwrap();
    let output = output.expect("wrk is needed").stdout;
    crate::field(&String::from_utf8_lossy(&output), "Requests/sec:")
}

/// Pairs of runs, in which the two take turns at being first.
pub fn measure(pairs: usize) -> Value {
    let pair = |number: usize| {
        let mut programs = ["service_bare", "service_watched"];
        programs.rotate_left(number % 2);
        let mut rates = programs.map(rate);
        rates.rotate_left(number % 2);
        rates
    };
    let pairs = Vec::from_iter((0..pairs).map(pair));
    let [low, change, high] =
        crate::quartiles(pairs.iter().map(|[bare, watched]| 100.0 * (watched / bare - 1.0)));
    json!({ "bare": crate::median(pairs.iter().map(|[bare, _]| *bare)), "low": low, "change": change, "high": high })
}
