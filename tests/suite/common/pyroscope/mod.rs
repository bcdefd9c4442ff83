//! A stand-in for Pyroscope on loopback, which can also fail, stall, speak TLS and play a proxy.

pub mod protocol;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use protocol::Pushed;

use super::{Host, eventually};

#[derive(Clone)]
pub enum Mood {
    Well,
    /// Reads the request and never answers.
    Stalled,
    /// Answers with this status, these headers and this body.
    Says(u16, &'static str, String),
    /// Answers 429 with the second text to profile types that hold the first, and takes the others.
    Limits(&'static str, &'static str),
}

#[derive(Clone)]
pub struct Request {
    pub line: String,
    /// Names are in lower case.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

#[derive(Default)]
struct Seen {
    mood: Option<Mood>,
    requests: Vec<Request>,
    stored: Vec<Pushed>,
    broken_rules: Vec<String>,
}

pub struct Server {
    pub port: u16,
    seen: Arc<Mutex<Seen>>,
}

type Tls = Option<Arc<rustls::ServerConfig>>;

impl Server {
    pub fn start(mood: Mood) -> Self {
        Self::with_tls(mood, None)
    }

    pub fn with_tls(mood: Mood, tls: Tls) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default() };
        server.set(mood);
        let seen = Arc::clone(&server.seen);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (seen, tls) = (Arc::clone(&seen), tls.clone());
                std::thread::spawn(move || connect(stream, tls, &seen));
            }
        });
        server
    }

    pub fn set(&self, mood: Mood) {
        self.seen.lock().unwrap().mood = Some(mood);
    }

    /// A program that pushes here.
    pub fn host(&self) -> Host {
        self.pushed_to_by(Host::new("push_service"))
    }

    pub fn pushed_to_by(&self, host: Host) -> Host {
        host.set("PYROSCOPE_URL", format!("http://127.0.0.1:{}", self.port))
    }

    /// All requests so far, once there are `count`.
    #[track_caller]
    pub fn requests(&self, count: usize) -> Vec<Request> {
        eventually("requests", || {
            Some(self.seen.lock().unwrap().requests.clone()).filter(|all| all.len() >= count)
        })
    }

    /// What was stored, of the profile types that hold `kind`.
    #[track_caller]
    pub fn stored(&self, kind: &str) -> Vec<Pushed> {
        let seen = self.seen.lock().unwrap();
        assert!(seen.broken_rules.is_empty(), "{:?}", seen.broken_rules);
        seen.stored.iter().filter(|pushed| pushed.kind.contains(kind)).cloned().collect()
    }

    /// Lets go of all that it has seen, and returns how many pushes it had stored.
    #[track_caller]
    pub fn forget(&self) -> usize {
        let mut seen = self.seen.lock().unwrap();
        assert!(seen.broken_rules.is_empty(), "{:?}", seen.broken_rules);
        seen.requests.clear();
        seen.stored.drain(..).len()
    }

    /// The sum over all pushes of `kind`, of the stacks that hold `name`.
    #[track_caller]
    pub fn total(&self, kind: &str, name: &str) -> f64 {
        let stacks = self.stored(kind).into_iter().flat_map(|pushed| pushed.stacks);
        stacks.filter(|(stack, _)| stack.contains(name)).map(|(_, value)| value as f64).sum()
    }
}

fn connect(mut stream: TcpStream, tls: Tls, seen: &Mutex<Seen>) -> io::Result<()> {
    let Some(tls) = tls else { return serve(stream, seen) };
    let mut first = [0];
    stream.peek(&mut first)?;
    // As a proxy, it tunnels to itself.
    if first == *b"C" {
        let request = read(&mut stream)?;
        seen.lock().unwrap().requests.push(request);
        stream.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    }
    serve(rustls::StreamOwned::new(rustls::ServerConnection::new(tls).unwrap(), stream), seen)
}

fn read(stream: &mut impl Read) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let mut next =
        || reader.by_ref().lines().next().unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()));
    let (line, mut headers) = (next()?, HashMap::new());
    while let Some((name, value)) = next()?.split_once(": ") {
        headers.insert(name.to_ascii_lowercase(), value.to_owned());
    }
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    Ok(Request { line, headers, body })
}

fn serve(mut stream: impl Read + Write, seen: &Mutex<Seen>) -> io::Result<()> {
    let request = read(&mut stream)?;
    let is_push = request.line.starts_with("POST ")
        && request.line.ends_with("/push.v1.PusherService/Push HTTP/1.1")
        && request.headers.get("content-type").is_some_and(|kind| kind == "application/proto");
    let verdict = if is_push { protocol::accept(&request.body) } else { Err(request.line.clone()) };
    let mut seen = seen.lock().unwrap();
    seen.requests.push(request);
    let (status, headers, body) = match (verdict, seen.mood.clone().unwrap()) {
        (Err(rule), _) => {
            seen.broken_rules.push(rule.clone());
            (400, "", serde_json::json!({ "code": "invalid_argument", "message": rule }).to_string())
        }
        (Ok(pushed), Mood::Limits(kind, message)) if pushed.kind.contains(kind) => {
            (429, "", serde_json::json!({ "code": "resource_exhausted", "message": message }).to_string())
        }
        (Ok(pushed), Mood::Well | Mood::Limits(..)) => {
            if !seen.stored.iter().any(|stored| pushed.is_duplicate_of(stored)) {
                seen.stored.push(pushed);
            }
            (200, "Content-Type: application/proto\r\n", String::new())
        }
        (_, Mood::Says(status, headers, body)) => (status, headers, body),
        (_, Mood::Stalled) => {
            drop(seen);
            return stream.read(&mut [0]).map(drop);
        }
    };
    write!(stream, "HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())?;
    stream.flush()
}
