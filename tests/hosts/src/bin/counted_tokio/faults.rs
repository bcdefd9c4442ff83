//! A service that is healthy, or has the faults that the commands plant.

use std::cell::UnsafeCell;
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier, Condvar, Mutex, RwLock, mpsc};
use std::time::Duration;

use axum::routing::get;
use serde_json::{Value, json};
use sigdump_hosts::*;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Mutex as AsyncMutex, Notify, RwLock as AsyncRwLock, Semaphore};

const FOR_GOOD: u64 = 1_000_000;

pub fn main() {
    set_limit(libc::RLIMIT_NOFILE as _, None);
    let dumper = sigdump::Dumper::builder().start().unwrap();
    let runtime = std::cell::LazyCell::new(|| {
        Builder::new_multi_thread().worker_threads(4).enable_all().build().unwrap()
    });
    serve_with(&dumper, |words| {
        let number = |at: usize| words[at].parse::<u64>().unwrap();
        match words[0] {
            "hold" => hold(words[1]),
            "deadlock" => deadlock(words[1]),
            "block" => block_a_worker(&runtime, words[1]),
            "async" => plant_tasks(&runtime, words[1]),
            "pool" => start_pools(words[1] == "loaded"),
            "rayon" => start_rayon(words[1] == "loaded"),
            "axum" => return start_axum(&runtime),
            "load" => (0..number(2)).for_each(|_| load(number(1) as u16)),
            "connect" => keep(number(2), || TcpStream::connect(("127.0.0.1", number(1) as u16)).unwrap()),
            "visit" => (0..number(2)).for_each(|_| drop(TcpStream::connect(("127.0.0.1", number(1) as u16)))),
            "listen" => return listen_and_keep(),
            "open" => keep(number(2), || std::fs::File::open(words[1]).unwrap()),
            "create" => {
                (0..number(1)).for_each(|n| keep(1, || std::fs::File::create(format!("part-{n}")).unwrap()))
            }
            "limit-files" => set_limit(libc::RLIMIT_NOFILE as _, Some(number(1))),
            "limit-space" => set_limit(libc::RLIMIT_AS as _, Some(number(1))),
            "reserve" => keep(1, || Vec::<u8>::with_capacity(number(1) as usize)),
            "hoard" => hoard(number(1)),
            "leak-in-c" => (0..number(1) * 16).for_each(|_| unsafe {
                black_box(libc::memset(black_box(libc::malloc(64 << 10)), 1, 64 << 10));
            }),
            "spin" => repeat("spinner", spin_for_good),
            _ => panic!("unknown command {words:?}"),
        }
        Value::Null
    });
}

/// Sets the soft limit; to the hard one by default.
fn set_limit(resource: i32, soft: Option<u64>) {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    assert_eq!(unsafe { libc::getrlimit(resource as _, &mut limit) }, 0);
    limit.rlim_cur = soft.unwrap_or(limit.rlim_max);
    assert_eq!(unsafe { libc::setrlimit(resource as _, &limit) }, 0);
}

fn keep<T>(count: u64, make: impl Fn() -> T) {
    (0..count).for_each(|_| std::mem::forget(black_box(make())));
}

#[inline(never)]
fn hoard(mebibytes: u64) {
    (0..mebibytes).for_each(|_| std::mem::forget(black_box(vec![1_u8; 1 << 20])));
}

#[inline(never)]
fn spin_for_good() {
    spin(10_000_000);
}

fn listen_and_keep() -> Value {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    spawn("acceptor", move || listener.incoming().for_each(std::mem::forget));
    json!(port)
}

/// Any kind of lock. Its functions are inlined, so that their callers take the lock themselves.
trait Lock: Send + Sync + 'static {
    fn with(&self, work: impl FnOnce());
}

macro_rules! locks {
    ($($kind:ty => |$lock:ident| $guard:expr;)*) => {$(
        impl Lock for $kind {
            #[inline(always)]
            fn with(&self, work: impl FnOnce()) {
                let $lock = self;
                let _guard = $guard;
                work();
            }
        }
    )*};
}

struct Pthread(UnsafeCell<libc::pthread_mutex_t>);
struct PthreadRw(UnsafeCell<libc::pthread_rwlock_t>);
unsafe impl Sync for Pthread {}
unsafe impl Sync for PthreadRw {}

// The pthread locks are never unlocked.
locks! {
    Mutex<u64> => |lock| lock.lock().unwrap();
    RwLock<u64> => |lock| lock.write().unwrap();
    parking_lot::Mutex<u64> => |lock| lock.lock();
    Pthread => |lock| unsafe { libc::pthread_mutex_lock(lock.0.get()) };
    PthreadRw => |lock| unsafe { libc::pthread_rwlock_wrlock(lock.0.get()) };
}

fn pthread() -> Pthread {
    Pthread(UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER))
}

static STOCK: Mutex<u64> = Mutex::new(0);
static PRICES: Mutex<u64> = Mutex::new(0);

/// Reads from a socket to which nobody writes, once the other threads have been told.
#[inline(never)]
fn ask_supplier(has_lock: &Barrier) {
    let (mut line, _supplier) = UnixStream::pair().unwrap();
    has_lock.wait();
    line.read_exact(&mut [0]).unwrap();
}

#[inline(never)]
fn refresh_cache(lock: &impl Lock, has_lock: &Barrier) {
    lock.with(|| ask_supplier(has_lock));
    black_box(());
}

#[inline(never)]
fn read_cache(lock: &impl Lock) {
    lock.with(|| _ = black_box(1));
    black_box(());
}

#[inline(never)]
fn refresh_stock(has_lock: &Barrier) {
    STOCK.with(|| ask_supplier(has_lock));
}

#[inline(never)]
fn read_stock() {
    STOCK.with(|| _ = black_box(2));
}

#[inline(never)]
fn append_to_journal() {
    STOCK.with(|| sleep_ms(10));
}

#[inline(never)]
fn doze() {
    sleep_ms(FOR_GOOD);
    black_box(());
}

fn hold(kind: &str) {
    fn start(holder: impl FnOnce(&Barrier) + Send + 'static, waiter: impl Fn() + Send + Clone + 'static) {
        let has_lock = Arc::new(Barrier::new(2));
        let own = Arc::clone(&has_lock);
        spawn("bystander", doze);
        spawn("holder", move || holder(&own));
        has_lock.wait();
        (0..3).for_each(|_| _ = spawn("waiter", waiter.clone()));
    }
    fn shared(lock: impl Lock) {
        let lock = Arc::new(lock);
        let other = Arc::clone(&lock);
        start(move |has_lock| refresh_cache(&*lock, has_lock), move || read_cache(&*other));
    }
    match kind {
        "mutex" => shared(Mutex::new(0)),
        "rwlock" => shared(RwLock::new(0)),
        "parking_lot" => shared(parking_lot::Mutex::new(0)),
        "pthread" => shared(pthread()),
        "pthread_rwlock" => shared(PthreadRw(UnsafeCell::new(libc::PTHREAD_RWLOCK_INITIALIZER))),
        "static" => start(refresh_stock, read_stock),
        "briefly" => (0..3).for_each(|_| repeat("journal", append_to_journal)),
        "ended" => {
            let lock: &Pthread = Box::leak(Box::new(pthread()));
            spawn("holder", || read_cache(lock)).join().unwrap();
            spawn("waiter", || read_cache(lock));
        }
        _ => panic!("unknown lock {kind}"),
    }
}

#[inline(never)]
fn transfer(from: &impl Lock, to: &impl Lock, both_have_one: &Barrier) {
    from.with(|| {
        both_have_one.wait();
        to.with(|| _ = black_box(3));
    });
}

#[inline(never)]
fn restock(both_have_one: &Barrier) {
    let _stock = STOCK.lock();
    both_have_one.wait();
    drop(PRICES.lock());
}

#[inline(never)]
fn reprice(both_have_one: &Barrier) {
    let _prices = PRICES.lock();
    both_have_one.wait();
    drop(STOCK.lock());
}

fn deadlock(kind: &str) {
    fn crosswise<L: Lock>(locks: [L; 2], both_have_one: &'static Barrier) {
        let [one, other] = locks.map(Arc::new);
        for (from, to) in [(one.clone(), other.clone()), (other, one)] {
            spawn("mover", move || transfer(&*from, &*to, both_have_one));
        }
    }
    let both_have_one: &Barrier = Box::leak(Box::new(Barrier::new(2)));
    match kind {
        "mutex" => crosswise([0, 0].map(Mutex::new), both_have_one),
        "beside-a-pointer" => {
            // 32 bytes before each lock is what `parking_lot` has there: a pointer to a byte with a low bit set.
            #[repr(C, align(512))]
            struct Decoyed(&'static u64, [u64; 3], Mutex<u64>);
            let [one, other] =
                [&1, &3].map(|decoy| &Box::leak(Box::new(Decoyed(decoy, [0; 3], Mutex::new(0)))).2);
            for (from, to) in [(one, other), (other, one)] {
                spawn("mover", move || transfer(from, to, both_have_one));
            }
        }
        "parking_lot" => crosswise([0, 0].map(parking_lot::Mutex::new), both_have_one),
        "pthread" => crosswise([pthread(), pthread()], both_have_one),
        "static" => _ = [restock, reprice].map(|work| spawn("mover", move || work(both_have_one))),
        "itself" => {
            let lock = pthread();
            spawn("mover", move || transfer(&lock, &lock, &Barrier::new(1)));
        }
        _ => panic!("unknown lock {kind}"),
    }
}

#[inline(never)]
fn render_invoice(milliseconds: u64) {
    sleep_ms(milliseconds);
    black_box(());
}

fn block_a_worker(runtime: &Runtime, how: &str) {
    match how {
        "sleep" => _ = runtime.spawn(async { render_invoice(FOR_GOOD) }),
        "read" => _ = runtime.spawn(async { ask_supplier(&Barrier::new(1)) }),
        "lock" => {
            std::mem::forget(STOCK.lock());
            runtime.spawn(async { read_stock() });
        }
        "one-thread" => {
            let runtime = Builder::new_current_thread().build().unwrap();
            runtime.spawn(async { render_invoice(FOR_GOOD) });
            spawn("runtime", move || runtime.block_on(std::future::pending()));
        }
        "often" => {
            runtime.spawn(async {
                loop {
                    render_invoice(5);
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
            });
        }
        "allowed" => {
            runtime.spawn_blocking(|| render_invoice(FOR_GOOD));
            runtime.spawn(async { tokio::task::block_in_place(|| render_invoice(FOR_GOOD)) });
        }
        _ => panic!("unknown way {how}"),
    }
}

async fn charge_card(ledger: &AsyncMutex<u64>, bank: &Notify) {
    let mut ledger = ledger.lock().await;
    bank.notified().await;
    *ledger += 1;
}

async fn show_balance(ledger: &AsyncMutex<u64>) {
    black_box(*ledger.lock().await);
}

async fn swap_seats(from: &AsyncMutex<u64>, to: &AsyncMutex<u64>, both_have_one: &tokio::sync::Barrier) {
    let mut from = from.lock().await;
    both_have_one.wait().await;
    std::mem::swap(&mut *from, &mut *to.lock().await);
}

async fn upgrade_plan(plan: &AsyncRwLock<u64>) {
    let old = plan.read().await;
    *plan.write().await = *old + 1;
}

async fn forward_news(news: &Notify) {
    news.notified().await;
    black_box(());
}

fn plant_tasks(runtime: &Runtime, fault: &str) {
    fn leak<T>(value: T) -> &'static T {
        Box::leak(Box::new(value))
    }
    let (one, other, never) = (leak(AsyncMutex::new(0)), leak(AsyncMutex::new(0)), leak(Notify::new()));
    match fault {
        "held" => {
            runtime.spawn(charge_card(one, never));
            while one.try_lock().is_ok() {
                sleep_ms(1);
            }
            (0..7).for_each(|_| _ = runtime.spawn(show_balance(one)));
        }
        "deadlock" => {
            let both_have_one = leak(tokio::sync::Barrier::new(2));
            runtime.spawn(swap_seats(one, other, both_have_one));
            runtime.spawn(swap_seats(other, one, both_have_one));
        }
        "itself" => _ = runtime.spawn(upgrade_plan(leak(AsyncRwLock::new(0)))),
        "pileup" => (0..3000).for_each(|_| _ = runtime.spawn(forward_news(never))),
        _ => panic!("unknown fault {fault}"),
    }
}

/// A handler that uses locks, a limit on concurrency and blocking work as they are meant to be used.
async fn handle() -> String {
    static VISITS: AsyncMutex<u64> = AsyncMutex::const_new(0);
    static PERMITS: Semaphore = Semaphore::const_new(4);
    let _permit = PERMITS.acquire().await;
    STOCK.with(|| spin(200));
    let mut visits = VISITS.lock().await;
    tokio::task::yield_now().await;
    *visits += 1;
    let answer = visits.to_string();
    drop(visits);
    tokio::task::spawn_blocking(|| sleep_ms(2)).await.unwrap();
    answer
}

fn start_axum(runtime: &Runtime) -> Value {
    let _inside = runtime.enter();
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(4096).unwrap();
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(async { axum::serve(listener, axum::Router::new().route("/", get(handle))).await });
    json!(port)
}

fn load(port: u16) {
    let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
    repeat("client", move || {
        connection.write_all(b"GET / HTTP/1.1\r\nhost: shop\r\n\r\n").unwrap();
        assert!(connection.read(&mut [0; 1024]).unwrap() > 0);
    });
}

#[inline(never)]
fn job() {
    STOCK.with(|| spin(200));
    spin(100_000);
    sleep_ms(1);
}

#[inline(never)]
fn take_jobs(jobs: &Mutex<mpsc::Receiver<fn()>>) {
    let job = jobs.lock().unwrap().recv().unwrap();
    job();
}

/// The three usual pools: around a shared receiver, a condition variable, and a shared listener.
fn start_pools(is_loaded: bool) {
    let (sender, receiver) = mpsc::sync_channel::<fn()>(16);
    let jobs: &_ = Box::leak(Box::new(Mutex::new(receiver)));
    let (queue, has_more): &_ = Box::leak(Box::new((Mutex::new(0_u64), Condvar::new())));
    let listener: &_ = Box::leak(Box::new(Mutex::new(TcpListener::bind("127.0.0.1:0").unwrap())));
    for _ in 0..4 {
        repeat("pool", || take_jobs(jobs));
        repeat("pool", || {
            *has_more.wait_while(queue.lock().unwrap(), |queued| *queued == 0).unwrap() -= 1;
            job();
        });
        repeat("pool", || drop(listener.lock().unwrap().accept()));
    }
    repeat("producer", move || {
        sleep_ms(if is_loaded { 0 } else { FOR_GOOD });
        sender.send(job).unwrap();
        *queue.lock().unwrap() = 4;
        has_more.notify_one();
    });
}

fn start_rayon(is_loaded: bool) {
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    repeat("producer", move || {
        pool.scope(|scope| (0..16).for_each(|_| scope.spawn(|_| job())));
        sleep_ms(if is_loaded { 0 } else { FOR_GOOD });
    });
}
