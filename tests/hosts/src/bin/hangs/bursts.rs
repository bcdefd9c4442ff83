//! A healthy axum service under bursts of load. Its queues grow long, drain, and then stand empty.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::extract::State;
use axum::routing::get;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, RwLock, Semaphore, mpsc, oneshot};

use super::{leak, nap, pools};

const ROUTES: [&str; 6] = ["/pool", "/lock", "/actor", "/blocking", "/settings", "/limited"];

struct Service {
    app: Arc<pools::App>,
    ledger: Mutex<u64>,
    settings: RwLock<u64>,
    counter: std::sync::Mutex<u64>,
    limit: Semaphore,
    mailbox: mpsc::Sender<oneshot::Sender<()>>,
}

type Shared = State<Arc<Service>>;

pub fn start(name: &str) -> bool {
    if name == "bursts" {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        leak(runtime.worker_threads(4).max_blocking_threads(8).enable_all().build().unwrap()).spawn(serve());
    }
    name == "bursts"
}

async fn serve() {
    let (mailbox, mut questions) = mpsc::channel::<oneshot::Sender<()>>(8);
    tokio::spawn(async move {
        while let Some(question) = questions.recv().await {
            work().await;
            _ = question.send(());
        }
    });
    let (app, limit) = (pools::app().await, Semaphore::new(3));
    let (ledger, settings, counter) = Default::default();
    let routes = axum::Router::new()
        .route("/pool", get(|State(it): Shared| async move { (it.app.pool.get().await, work().await).1 }))
        .route("/lock", get(|State(it): Shared| async move { (it.ledger.lock().await, work().await).1 }))
        .route("/limited", get(|State(it): Shared| async move { (it.limit.acquire().await, work().await).1 }))
        .route("/actor", get(ask))
        .route("/blocking", get(count))
        .route("/settings", get(read_or_write))
        .with_state(Arc::new(Service { app, ledger, settings, counter, limit, mailbox }));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    tokio::spawn(send_bursts(listener.local_addr().unwrap()));
    axum::serve(listener, routes).await.unwrap();
}

/// Most work is quick, and some takes a second or two.
fn milliseconds() -> u64 {
    if fastrand::u8(..50) == 0 { fastrand::u64(500..2000) } else { fastrand::u64(1..60) }
}

async fn work() {
    nap(milliseconds()).await;
}

async fn ask(State(service): Shared) {
    let (question, answer) = oneshot::channel();
    service.mailbox.send(question).await.unwrap();
    answer.await.unwrap();
}

async fn count(State(service): Shared) {
    let count = move || {
        let _guard = service.counter.lock();
        std::thread::sleep(std::time::Duration::from_millis(milliseconds()));
    };
    tokio::task::spawn_blocking(count).await.unwrap();
}

async fn read_or_write(State(service): Shared) {
    match fastrand::u8(..5) {
        0 => (service.settings.write().await, work().await).1,
        _ => (service.settings.read().await, work().await).1,
    }
}

async fn send_bursts(service: SocketAddr) {
    static ANSWERED: AtomicU64 = AtomicU64::new(0);
    let request = move |route: &'static str| async move {
        let mut connection = TcpStream::connect(service).await.unwrap();
        connection.write_all(format!("GET {route} HTTP/1.1\r\nhost: it\r\n\r\n").as_bytes()).await.unwrap();
        assert!(connection.read(&mut [0; 256]).await.unwrap() > 0);
        ANSWERED.fetch_add(1, Relaxed);
    };
    for burst in 1..=2000 {
        // A burst goes to one route, or to all.
        let route = fastrand::choice(ROUTES).filter(|_| fastrand::bool());
        let routes = (0..fastrand::usize(20..300)).filter_map(|_| route.or_else(|| fastrand::choice(ROUTES)));
        tokio::task::JoinSet::from_iter(routes.map(request)).join_all().await;
        println!("burst {burst}: {} answered", ANSWERED.load(Relaxed));
        nap(fastrand::u64(..10_000)).await;
    }
}
