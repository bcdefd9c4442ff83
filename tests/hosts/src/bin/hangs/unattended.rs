//! Services for what happens while nobody looks: a hang that ends, a shutdown, slow requests, a slow leak.

use std::hint::black_box;
use std::sync::Arc;

use sigdump::Labelled;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, Notify, mpsc, oneshot};

use super::{leak, nap, spawn};

pub fn builder(name: &str) -> sigdump::Builder {
    let mut calls = 0;
    let upload = move |dump: &sigdump::Dump| {
        calls += 1;
        let bytes: u64 = dump.files.iter().map(|file| file.metadata().unwrap().len()).sum();
        println!("call {calls}: {:?} by {:?} with {bytes} bytes", dump.kind, dump.trigger);
        assert!(calls != 1, "the first upload fails");
    };
    let builder = sigdump::Dumper::builder();
    if name == "uploads" { builder.on_dump(upload) } else { builder }
}

pub async fn start(name: &str) -> bool {
    let number = |place| std::env::args().nth(place).map_or(0, |number| number.parse().unwrap());
    match name {
        "recovers" => _ = hang_at_each_line(),
        "graceful" => {
            let ledger = hang_at_each_line();
            let mut terminations = signal(SignalKind::terminate()).unwrap();
            tokio::spawn(async move {
                terminations.recv().await;
                println!("shutting down");
                let _requests_are_done = ledger.lock().await;
                std::process::exit(0)
            });
        }
        // How many tasks are idle, and how many MiB the heap has.
        "requests" => requests(number(2), number(3)).await,
        "slow-leak" => drop(tokio::spawn(remember_visits(Arc::default()))),
        "slow-peer" => call_a_slow_peer().await,
        "ignores-sigterm" | "is-woken-by-sigterm" => handle_sigterm_by_hand(name == "ignores-sigterm"),
        "uploads" => {}
        _ => return false,
    }
    true
}

/// Hangs from the start. Each line of input ends the hang, or begins the next.
fn hang_at_each_line() -> &'static Mutex<u64> {
    let (ledger, bank) = (leak(Mutex::new(0)), leak(Notify::new()));
    let hang = || {
        tokio::spawn(reconcile(ledger, bank));
        (0..5).for_each(|_| drop(tokio::spawn(book(ledger))));
    };
    hang();
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || {
        let _inside = runtime.enter();
        for (count, _) in std::io::stdin().lines().enumerate() {
            if count % 2 == 0 { bank.notify_one() } else { hang() }
        }
    });
    ledger
}

async fn reconcile(ledger: &Mutex<u64>, bank: &Notify) {
    let _guard = ledger.lock().await;
    bank.notified().await;
}

async fn book(ledger: &Mutex<u64>) {
    *ledger.lock().await += 1;
}

type Query = oneshot::Sender<()>;

/// Twenty clients whose requests wait for 70, 20 and 10 parts of their time, beside tasks that wait for work.
async fn requests(idle_tasks: usize, mebibytes: usize) {
    leak(black_box(Vec::from_iter((0..mebibytes << 10).map(|_| vec![1_u8; 1000]))));
    let idle = || {
        let (sender, jobs) = mpsc::channel::<Query>(1);
        leak(sender);
        wait_for_jobs(jobs)
    };
    spawn(idle_tasks.max(100), idle).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    tokio::spawn(async move { listener.accept().await });
    (0..20).for_each(|client| send_request(if client < 15 { "large" } else { "small" }));
}

/// Each request is a task of its own, and the next begins as it ends.
fn send_request(tenant: &'static str) {
    let request = async move {
        handle_request().await;
        send_request(tenant);
    };
    tokio::spawn(request.labelled([("tenant", tenant)]));
}

async fn wait_for_jobs(mut jobs: mpsc::Receiver<Query>) {
    while jobs.recv().await.is_some() {}
}

async fn handle_request() {
    let part = fastrand::u64(5..15);
    query_database(7 * part).await;
    call_billing(2 * part).await;
    write_cache(part).await;
}

async fn query_database(milliseconds: u64) {
    nap(2 * milliseconds).await;
}

async fn call_billing(milliseconds: u64) {
    nap(2 * milliseconds).await;
}

async fn write_cache(milliseconds: u64) {
    nap(2 * milliseconds).await;
}

#[derive(Default)]
struct Site {
    visits: std::sync::Mutex<Vec<Vec<u8>>>,
}

async fn remember_visits(site: Arc<Site>) {
    for _ in 0..20_000 {
        site.visits.lock().unwrap().push(vec![1; 32 << 10]);
        nap(20).await;
    }
}

/// It answers one of its forty callers each second.
async fn call_a_slow_peer() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            std::thread::sleep(std::time::Duration::from_secs(1));
            std::io::Write::write_all(&mut caller, &[1]).unwrap();
        }
    });
    let call = || async move {
        let mut connection = tokio::net::TcpStream::connect(peer).await?;
        connection.write_u8(1).await?;
        connection.read_u8().await
    };
    spawn(40, call).await;
}

/// The handler lacks `SA_RESTART`, so that the signal ends a read.
fn handle_sigterm_by_hand(ignores: bool) {
    extern "C" fn wake(_: libc::c_int) {}
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction =
        if ignores { libc::SIG_IGN } else { wake as extern "C" fn(libc::c_int) as libc::sighandler_t };
    unsafe { libc::sigaction(libc::SIGTERM, &action, std::ptr::null_mut()) };
    println!("ready");
    assert_eq!(unsafe { libc::read(0, [0_u8].as_mut_ptr().cast(), 1) }, -1);
    std::process::exit(0);
}
