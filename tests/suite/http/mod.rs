//! The feature `http`, against live processes.

mod api;
#[cfg(feature = "pyroscope")]
mod descriptors;
mod guards;
mod limits;
mod mounted;
mod page;
mod pprof;
mod proxy;
mod users;

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::common::http::{Response, request};
use crate::common::{Child, DEADLINE, Host, eventually};
use serde_json::{Value, json};

const TOKEN: &str = "s3cret:token";
const BEARER: (&str, &str) = ("Authorization", "Bearer s3cret:token");

/// A child, and where its routes are.
struct Service {
    child: Child,
    port: u16,
    prefix: &'static str,
}

/// With the built-in server on a free port.
fn host() -> Host {
    Host::new("http_service").set("HTTP", ":0")
}

impl Service {
    fn start(host: Host) -> Self {
        let child = host.start();
        Self { port: child.http_port(), child, prefix: "" }
    }

    /// With the routes in the child's own server.
    fn mounted(host: Host, prefix: &'static str) -> Self {
        Self { prefix, ..Self::start(host.set("HTTP", "off").args(["mounted"])) }
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{}{path}", self.port, self.prefix)
    }

    fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Response {
        request(self.port, method, &format!("{}{path}", self.prefix), headers, body)
    }

    fn get(&self, path: &str) -> Response {
        self.send("GET", path, &[], "")
    }

    fn post(&self, path: &str, body: &str) -> Response {
        self.send("POST", path, &[], body)
    }

    fn order(&self, mode: &str, seconds: f64) -> Response {
        self.post("/profiler", &json!({ "mode": mode, "duration": seconds }).to_string())
    }

    /// The entry that `started` stands for, once it has ended.
    #[track_caller]
    fn ended(&self, started: &Response) -> Value {
        assert_eq!(started.status, 200, "{}", started.text());
        let time = started.json()["triggerTime"].take();
        eventually("the profile's end", || {
            let list = self.get("/profiler").json()["profilingList"].take();
            let is_it = |info: &&Value| info["triggerTime"] == time && info["status"] != "RUNNING";
            list.as_array().unwrap().iter().find(is_it).cloned()
        })
    }

    /// A connection on which `text` was sent.
    fn connect(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    /// A request whose answer is not read yet.
    fn begin(&self, path: &str) -> TcpStream {
        self.connect(&format!(
            "GET {}{path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n",
            self.prefix
        ))
    }

    /// How many sockets the built-in server's thread has in its table of descriptors.
    fn sockets(&self) -> usize {
        let task = eventually("the server's thread", || self.child.threads_named("sigdump-http").pop());
        let descriptors = std::fs::read_dir(task.join("fd")).unwrap().flatten();
        let targets = descriptors.filter_map(|entry| std::fs::read_link(entry.path()).ok());
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
    }

    /// Waits until the child has `count` threads called `sigdump-<job>`.
    #[track_caller]
    fn wait_for_threads(&self, job: &str, count: usize) {
        eventually(&format!("{count} threads for {job}"), || {
            (self.child.threads_named(&format!("sigdump-{job}")).len() == count).then_some(())
        });
    }
}

/// All that comes until the connection ends, in whatever way.
fn rest_of(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Checks a refusal in Flink's form.
#[track_caller]
fn assert_refused(response: &Response, status: u16, words: &str) {
    assert_eq!(response.status, status, "{}", response.text());
    assert!(response.json()["errors"][0].as_str().unwrap().contains(words), "{}", response.text());
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}
