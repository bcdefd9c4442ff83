//! A small shop with ten faults to choose from. See `docs/first-five-minutes.md`.
//!
//! ```sh
//! CARGO_PROFILE_RELEASE_DEBUG=true cargo run --release --example incidents -- hung-lock
//! sigdump diagnose shop
//! ```
//!
//! The shop is its own customer: it sends itself the requests that bring the fault about. Each leak
//! stops before it could harm the machine.

use std::fs::File;
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

#[global_allocator]
static ALLOCATOR: sigdump::Allocator = sigdump::Allocator::system();

/// The name, the route, how many customers ask for it at once, and how often each does.
const INCIDENTS: [(&str, &str, usize, usize); 12] = [
    ("idle", "/", 0, 0),
    ("healthy", "/", 2, usize::MAX),
    ("hung-lock", "/checkout", 25, 1),
    ("pool-deadlock", "/refund", 25, usize::MAX),
    ("task-leak", "/subscribe", 4, 5000),
    ("blocking-call", "/invoice", 2, usize::MAX),
    ("slow-mutex", "/stock", 4, usize::MAX),
    ("deadlock", "/transfer", 1, 1),
    ("hot-loop", "/login", 1, usize::MAX),
    ("heap-leak", "/search", 1, 3000),
    ("descriptor-leak", "/export", 1, 900),
    ("c-leak", "/thumbnail", 1, 3000),
];
const PAUSE: Duration = Duration::from_millis(40);

#[derive(Default)]
struct Shop {
    ledger: tokio::sync::Mutex<u64>,
    database: Database,
    bank_has_answered: Notify,
    has_news: Notify,
    stock: Mutex<u64>,
    savings: Mutex<i64>,
    current: Mutex<i64>,
    results: Mutex<Vec<Vec<u8>>>,
    exports: Mutex<Vec<File>>,
}

type Shared = State<Arc<Shop>>;

#[tokio::main(worker_threads = 4)]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let find = |wanted: String| INCIDENTS.into_iter().find(|(name, ..)| *name == wanted);
    let chosen: Option<Vec<_>> = std::env::args().skip(1).map(find).collect();
    let Some(chosen) = chosen.filter(|chosen| !chosen.is_empty()) else {
        return Err(format!("name one or more of: {}", INCIDENTS.map(|(name, ..)| name).join(", ")).into());
    };
    sigdump::Dumper::builder().service("shop").start()?;
    let routes = axum::Router::new()
        .route("/", get(|| async { "welcome" }))
        .route("/checkout", get(checkout))
        .route("/refund", get(refund))
        .route("/subscribe", get(subscribe))
        .route("/invoice", get(invoice))
        .route("/stock", get(stock))
        .route("/transfer", get(transfer))
        .route("/login", get(login))
        .route("/search", get(search))
        .route("/export", get(export))
        .route("/thumbnail", get(thumbnail));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    for (_, route, customers, visits) in chosen {
        for _ in 0..customers {
            tokio::spawn(customer(listener.local_addr()?, route, visits));
        }
    }
    println!("ready");
    Ok(axum::serve(listener, routes.with_state(Arc::default())).await?)
}

async fn customer(shop: SocketAddr, route: &str, visits: usize) -> std::io::Result<()> {
    let mut connection = TcpStream::connect(shop).await?;
    for _ in 0..visits {
        connection.write_all(format!("GET {route} HTTP/1.1\r\nhost: shop\r\n\r\n").as_bytes()).await?;
        if connection.read(&mut [0; 1024]).await? == 0 {
            break;
        }
        tokio::time::sleep(PAUSE).await;
    }
    Ok(())
}

/// `hung-lock`: the first checkout keeps the ledger while it waits for a bank that never answers.
async fn checkout(State(shop): Shared) {
    let mut ledger = shop.ledger.lock().await;
    charge_card(&shop).await;
    *ledger += 1;
}

async fn charge_card(shop: &Shop) {
    shop.bank_has_answered.notified().await;
}

/// `task-leak`: each subscriber gets a task, which stays when the subscriber has gone.
async fn subscribe(State(shop): Shared) {
    tokio::spawn(forward_news(shop));
}

async fn forward_news(shop: Arc<Shop>) {
    shop.has_news.notified().await;
}

/// `blocking-call`: a handler calls a library that blocks, and so takes a worker out of the runtime.
async fn invoice() {
    render_pdf();
}

#[inline(never)]
fn render_pdf() {
    thread::sleep(Duration::from_secs(2));
    black_box(());
}

/// `slow-mutex`: whoever has the stock keeps it while the supplier takes its time.
async fn stock(State(shop): Shared) {
    _ = tokio::task::spawn_blocking(move || update_stock(&shop)).await;
}

#[inline(never)]
fn update_stock(shop: &Shop) -> std::io::Result<()> {
    let Ok(mut stock) = shop.stock.lock() else { return Ok(()) };
    *stock += ask_supplier()?;
    Ok(())
}

#[inline(never)]
fn ask_supplier() -> std::io::Result<u64> {
    let (mut line, _supplier) = std::os::unix::net::UnixStream::pair()?;
    line.set_read_timeout(Some(Duration::from_secs(60)))?;
    line.write_all(b"how many?")?;
    Ok(line.read(&mut [0; 8])? as u64)
}

/// `deadlock`: two threads lock the same accounts in opposite order.
async fn transfer(State(shop): Shared) {
    let both_have_one = Arc::new(std::sync::Barrier::new(2));
    for is_saving in [true, false] {
        let (shop, both_have_one) = (Arc::clone(&shop), Arc::clone(&both_have_one));
        _ = thread::Builder::new().name("transfers".to_owned()).spawn(move || match is_saving {
            true => move_money(&shop.current, &shop.savings, &both_have_one),
            false => move_money(&shop.savings, &shop.current, &both_have_one),
        });
    }
}

#[inline(never)]
fn move_money(from: &Mutex<i64>, to: &Mutex<i64>, both_have_one: &std::sync::Barrier) {
    let Ok(mut from) = from.lock() else { return };
    both_have_one.wait();
    let Ok(mut to) = to.lock() else { return };
    *from -= 10;
    *to += 10;
}

/// `hot-loop`: a password is hashed far too often.
async fn login() -> String {
    hash_rounds(black_box(200_000_000)).to_string()
}

#[inline(never)]
fn hash_rounds(rounds: u64) -> u64 {
    (0..rounds).fold(1_u64, |hash, round| hash.rotate_left(5).wrapping_mul(31) ^ round)
}

/// `heap-leak`: a cache that never forgets.
async fn search(State(shop): Shared) {
    remember_results(&shop);
}

#[inline(never)]
fn remember_results(shop: &Shop) {
    let page = vec![1_u8; 128 << 10];
    _ = shop.results.lock().map(|mut results| results.push(page));
}

/// `descriptor-leak`: a file is opened for each export, and never closed.
async fn export(State(shop): Shared) {
    if let (Ok(file), Ok(mut exports)) = (File::open("/dev/null"), shop.exports.lock()) {
        exports.push(file);
    }
}

/// `c-leak`: a C library's buffer is never freed, and Rust's allocator knows nothing of it.
#[allow(unsafe_code)]
async fn thumbnail() {
    const BYTES: usize = 128 << 10;
    // SAFETY: the buffer is written only if it exists, and within its size.
    unsafe {
        let buffer = libc::malloc(BYTES);
        if !buffer.is_null() {
            black_box(libc::memset(buffer, 1, BYTES));
        }
    }
}

/// `pool-deadlock`: a refund keeps its connection while it asks for a second one. That goes well until
/// so many come at once that each connection is somebody's first.
async fn refund(State(shop): Shared) {
    let Ok(_connection) = shop.database.0.get().await else { return };
    tokio::time::sleep(PAUSE).await;
    write_audit_record(&shop).await;
}

async fn write_audit_record(shop: &Shop) {
    _ = shop.database.0.get().await;
}

struct Database(deadpool::managed::Pool<Connections>);

impl Default for Database {
    fn default() -> Self {
        let pool = deadpool::managed::Pool::builder(Connections).max_size(4).build();
        Self(pool.expect("a pool without timeouts can always be built"))
    }
}

struct Connections;

impl deadpool::managed::Manager for Connections {
    type Type = u64;
    type Error = std::io::Error;

    async fn create(&self) -> std::io::Result<u64> {
        Ok(0)
    }

    async fn recycle(
        &self,
        _: &mut u64,
        _: &deadpool::managed::Metrics,
    ) -> deadpool::managed::RecycleResult<Self::Error> {
        Ok(())
    }
}
