//! Memory that grows, and healthy services that look like that.
#![allow(dead_code)]

use std::collections::{HashMap, VecDeque};
use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

/// With 500 steps a second, this makes 4 MB.
const STEP_BYTES: usize = 8000;
/// After a minute nothing grows any more.
const STEPS: u64 = 30_000;

struct Reply {
    body: Vec<u8>,
}

struct Session {
    log: Vec<Reply>,
}

struct Node {
    parent: Mutex<Option<Arc<Node>>>,
    reply: Reply,
}

struct App {
    pending: Mutex<HashMap<u64, Reply>>,
    sessions: Mutex<HashMap<u64, Session>>,
    ids: Mutex<Vec<Bytes>>,
    recent: Mutex<lru::LruCache<u64, Reply>>,
    batch: Mutex<VecDeque<Reply>>,
}

#[inline(never)]
fn decode() -> Reply {
    black_box(Reply { body: vec![1; STEP_BYTES] })
}

#[inline(never)]
fn compress_in_c() {
    black_box(unsafe { libc::memset(black_box(libc::malloc(STEP_BYTES)), 1, STEP_BYTES) });
}

fn map_directly() {
    let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    unsafe {
        libc::memset(libc::mmap(std::ptr::null_mut(), STEP_BYTES, rights, flags, -1, 0), 1, STEP_BYTES)
    };
}

pub fn start(name: &str) {
    let app = Arc::new(App {
        pending: Mutex::default(),
        sessions: Mutex::default(),
        ids: Mutex::default(),
        recent: Mutex::new(lru::LruCache::new(100_000.try_into().unwrap())),
        batch: Mutex::default(),
    });
    if let Some(count) =
        [("steady", 10_000), ("large", 28_000)].iter().find(|(its, _)| *its == name).map(|it| it.1)
    {
        app.pending.lock().unwrap().extend((0..count).map(|key| (key, decode())));
    } else if name == "flushed" {
        // It has been full before.
        app.batch.lock().unwrap().extend((0..10_000).map(|_| decode()));
        app.batch.lock().unwrap().clear();
    }
    let name = name.to_owned();
    sigdump_hosts::spawn("runtime", move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async { tokio::spawn(serve(app, name)).await.unwrap() });
    });
}

async fn consume_slowly(mut queue: mpsc::UnboundedReceiver<Reply>) {
    while queue.recv().await.is_some() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn serve(app: Arc<App>, name: String) {
    // Steps that were missed are made up for.
    let (mut clock, mut jobs) = (tokio::time::interval(Duration::from_millis(2)), JoinSet::new());
    let (sender, queue) = mpsc::unbounded_channel();
    tokio::spawn(consume_slowly(queue));
    for step in 0..STEPS {
        clock.tick().await;
        match &*name {
            "map" => _ = app.pending.lock().unwrap().insert(step, decode()),
            "nested" => app
                .sessions
                .lock()
                .unwrap()
                .entry(step % 8)
                .or_insert(Session { log: Vec::new() })
                .log
                .push(decode()),
            "queue" => _ = sender.send(decode()),
            "unreaped" => _ = jobs.spawn(async { decode() }),
            "slices" => app.ids.lock().unwrap().push(Bytes::from(decode().body).slice(..16)),
            "cycle" => {
                let node = Arc::new(Node { parent: Mutex::default(), reply: decode() });
                *node.parent.lock().unwrap() = Some(Arc::clone(&node));
            }
            "in-c" => compress_in_c(),
            "mapped" => map_directly(),
            "steady" => {
                let mut pending = app.pending.lock().unwrap();
                pending.insert(step + 10_000, decode());
                pending.remove(&step);
            }
            "large" => {}
            "warming" => _ = app.recent.lock().unwrap().put(step, decode()),
            "flushed" if step % 7500 == 0 => app.batch.lock().unwrap().clear(),
            "flushed" => app.batch.lock().unwrap().push_back(decode()),
            _ => panic!("nothing is called {name}"),
        }
    }
    std::future::pending().await
}
