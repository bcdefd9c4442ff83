//! Async tasks that wait in every way. A test finds each await by the `// at` remark on its line.
//! It is also built against older tokios, so it uses nothing of this package's library.

use std::future::{Future, pending};
use std::hint::black_box;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc as std_mpsc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, Notify, RwLock, Semaphore, broadcast, mpsc, oneshot, watch};
use tokio::sync::{MutexGuard, OwnedMutexGuard, OwnedRwLockWriteGuard, RwLockWriteGuard};
use tokio::task::{JoinHandle, JoinSet, LocalSet};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

const HOUR: Duration = Duration::from_secs(3600);
static LEDGER: Mutex<u64> = Mutex::const_new(0);
static PRICES: RwLock<u64> = RwLock::const_new(0);
static SEATS: Semaphore = Semaphore::const_new(1);
static BELL: Notify = Notify::const_new();
static FINISHED: AtomicU64 = AtomicU64::new(0);

struct Till(String);

impl Till {
    async fn audit(&self) {
        let mut ledger = LEDGER.lock().await;
        let _prices = PRICES.write().await;
        let _seat = SEATS.acquire().await;
        sleep(HOUR).await; // at audit
        *ledger += self.0.len() as u64;
    }
}

async fn charge() {
    *LEDGER.lock().await += 1; // at charge
}

async fn look_up() {
    black_box(*PRICES.read().await); // at look_up
}

async fn sit_down() {
    black_box(SEATS.acquire().await.is_ok()); // at sit_down
}

/// The guard's bytes stay in the future after it is dropped.
async fn let_go(lock: &Mutex<u64>) {
    let mut guard = lock.lock().await;
    *guard += 1;
    drop(guard);
    BELL.notified().await; // at let_go
}

async fn receive(mut orders: mpsc::Receiver<u64>) {
    black_box(orders.recv().await); // at receive
}

async fn send(orders: mpsc::Sender<u64>) {
    while orders.send(1).await.is_ok() {} // at send
}

async fn await_reply(reply: oneshot::Receiver<u64>) {
    black_box(reply.await.is_ok()); // at await_reply
}

async fn hear(mut news: broadcast::Receiver<u64>) {
    black_box(news.recv().await.is_ok()); // at hear
}

async fn follow(mut settings: watch::Receiver<u64>) {
    black_box(settings.changed().await.is_ok()); // at follow
}

async fn read(mut socket: TcpStream) {
    black_box(socket.read(&mut [0; 64]).await.is_ok()); // at read
}

async fn await_task(task: JoinHandle<()>) {
    black_box(task.await.is_ok()); // at await_task
}

async fn tick() {
    let mut ticks = tokio::time::interval(HOUR);
    loop {
        ticks.tick().await; // at tick
    }
}

#[rustfmt::skip]
async fn choose(mut stop: watch::Receiver<u64>) {
    black_box(0);
    tokio::select! { _ = sleep(HOUR) => {} _ = stop.changed() => {} _ = charge() => {} } // at choose
}

async fn both() {
    black_box(0);
    tokio::join!(look_up(), async {}, sit_down()); // at both
}

async fn hurry() {
    black_box(timeout(HOUR, charge()).await.is_ok()); // at hurry
}

async fn traced() {
    charge().instrument(tracing::info_span!("traced")).await; // at traced
}

async fn boxed() {
    let inner: Pin<Box<dyn Future<Output = ()> + Send>> = black_box(Box::pin(charge()));
    inner.await; // at boxed
}

async fn fan_out() {
    let mut all = FuturesUnordered::from_iter((0..40).map(|_| look_up()));
    all.next().await; // at fan_out
}

async fn gather() {
    futures_util::future::join_all((0..3).map(|_| sit_down())).await; // at gather
}

async fn supervise() {
    let mut children = JoinSet::new();
    children.spawn(idle(2));
    children.join_next().await; // at supervise
}

/// So large that tokio boxes it.
async fn bulky() {
    let mut page = [0_u8; 20_000];
    BELL.notified().await; // at bulky
    black_box(&mut page);
}

async fn idle(number: u64) {
    pending::<()>().await; // at idle
    black_box(number);
}

async fn checkout() -> &'static str {
    *LEDGER.lock().await += 2; // at checkout
    "paid"
}

async fn local(number: std::rc::Rc<u64>) {
    sleep(HOUR).await; // at local
    black_box(number);
}

async fn side_root() {
    look_up().await; // at side_root
}

async fn main_root() {
    black_box(0);
    BELL.notified().await; // at main_root
}

#[inline(never)]
fn doze() {
    std::thread::sleep(HOUR); // at doze
    black_box(0);
}

async fn block(started: std_mpsc::Sender<()>) {
    started.send(()).unwrap();
    doze(); // at block
}

fn export() -> impl FnOnce() + Send {
    let rows = black_box(1);
    move || (0..rows).for_each(|_| doze())
}

/// Returns what must stay open.
async fn start_tasks() -> impl Sized {
    tokio::spawn(async { Till("card 4111-secret".to_owned()).audit().await });
    while SEATS.available_permits() > 0 {
        tokio::task::yield_now().await;
    }
    (0..25).for_each(|_| drop(tokio::spawn(charge())));
    let (orders, incoming) = mpsc::channel(1);
    let (outgoing, unread) = mpsc::channel(1);
    let (reply, awaited) = oneshot::channel();
    let (news, heard) = broadcast::channel(1);
    let (settings, followed) = watch::channel(0);
    tokio::spawn(look_up());
    tokio::spawn(sit_down());
    tokio::spawn(let_go(Box::leak(Box::default())));
    tokio::spawn(receive(incoming));
    tokio::spawn(send(outgoing));
    tokio::spawn(await_reply(awaited));
    tokio::spawn(hear(heard));
    tokio::spawn(follow(followed.clone()));
    tokio::spawn(await_task(tokio::spawn(idle(1))));
    tokio::spawn(tick());
    tokio::spawn(choose(followed));
    tokio::spawn(both());
    tokio::spawn(hurry());
    tokio::spawn(traced());
    tokio::spawn(boxed());
    tokio::spawn(fan_out());
    tokio::spawn(gather());
    tokio::spawn(supervise());
    tokio::spawn(bulky());

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let app = axum::Router::new().route("/", axum::routing::get(checkout));
    tokio::spawn(async { axum::serve(listener, app).await });
    client.write_all(b"GET / HTTP/1.1\r\nHost: shop\r\n\r\n").await.unwrap();
    tokio::spawn(read(client));

    // These leave their cells behind in freed memory, and some of their handles stay.
    let mut finished = Vec::from_iter((0..3000).map(|_| tokio::spawn(tokio::task::yield_now())));
    for task in &mut finished {
        task.await.unwrap();
        tokio::task::spawn_blocking(|| {}).await.unwrap();
    }
    finished.truncate(100);
    (orders, unread, reply, news, settings, finished)
}

/// `NUMBER` keeps the compiler from merging the code of two such tasks.
async fn keep<const NUMBER: u8>(guard: impl Send) {
    black_box(NUMBER);
    pending::<()>().await;
    drop(guard);
}

async fn peek(lock: &RwLock<u64>) {
    let guard = lock.read().await;
    black_box(*guard);
    drop(guard);
    BELL.notified().await; // at peek
}

async fn queue_up(lock: &RwLock<u64>) {
    *lock.write().await += 1; // at queue_up
}

async fn read_half(socket: UnixStream) {
    let (mut incoming, _outgoing) = socket.into_split();
    black_box(incoming.read(&mut [0; 64]).await.is_ok()); // at read_half
}

async fn readable(socket: UnixStream) {
    black_box(socket.readable().await.is_ok()); // at readable
}

async fn drain() {
    let (_sender, mut orders) = mpsc::unbounded_channel::<u64>();
    black_box(orders.recv().await); // at drain
}

async fn resize() {
    signal(SignalKind::window_change()).unwrap().recv().await; // at resize
}

/// The futures and guards that the other tasks do not have.
async fn start_rare_tasks() {
    let mutex = || Arc::new(Mutex::new(0_u64));
    let lock = || Arc::new(RwLock::with_max_readers(0_u64, 3));
    let leaked_lock = || &**Box::leak(Box::new(lock()));
    let read = leaked_lock();
    tokio::spawn(keep::<0>(mutex().lock_owned().await));
    tokio::spawn(keep::<1>(MutexGuard::map(Box::leak(Box::new(mutex())).lock().await, |it| it)));
    tokio::spawn(keep::<2>(OwnedMutexGuard::map(mutex().lock_owned().await, |it| it)));
    tokio::spawn(keep::<3>(read.read().await));
    tokio::spawn(keep::<4>(lock().read_owned().await));
    tokio::spawn(keep::<5>(lock().write_owned().await));
    tokio::spawn(keep::<6>(RwLockWriteGuard::map(leaked_lock().write().await, |it| it)));
    tokio::spawn(keep::<7>(OwnedRwLockWriteGuard::map(lock().write_owned().await, |it| it)));
    tokio::spawn(keep::<8>(Arc::new(Semaphore::new(1)).acquire_owned().await.unwrap()));
    tokio::spawn(peek(leaked_lock()));
    tokio::spawn(queue_up(read));
    let (one, other) = UnixStream::pair().unwrap();
    tokio::spawn(read_half(one));
    tokio::spawn(readable(other));
    tokio::spawn(drain());
    tokio::spawn(resize());
}

struct AMarkerWhoseNameIsRepeatedUntilTheWholeIsLongerThanAnyThatIsKept;
type Four<T> = (Option<T>, Option<T>, Option<T>, Option<T>);
/// Its name is over 64 KiB long.
type Wordy = Four<Four<Four<Four<Four<AMarkerWhoseNameIsRepeatedUntilTheWholeIsLongerThanAnyThatIsKept>>>>>;

async fn wordy<T>(_: PhantomData<T>) {
    BELL.notified().await; // at wordy
}

async fn churn() {
    loop {
        let short_lived = |_| {
            tokio::spawn(async {
                tokio::task::yield_now().await;
                FINISHED.fetch_add(1, Ordering::Relaxed);
            })
        };
        for task in Vec::from_iter((0..500).map(short_lived)) {
            task.await.unwrap();
        }
    }
}

fn answer_commands(first: &Handle, second: &Handle) {
    println!("ready");
    for line in std::io::stdin().lines().map(Result::unwrap) {
        match line.split_once(' ').unwrap_or((&line, "")) {
            ("idle", count) => (0..count.parse().unwrap()).for_each(|n| drop(first.spawn(idle(n)))),
            ("rare", _) => first.block_on(start_rare_tasks()),
            ("wordy", _) => (0..100).for_each(|_| drop(first.spawn(wordy(PhantomData::<Wordy>)))),
            ("churn", _) => drop(first.spawn(churn())),
            ("export", _) => (0..7).for_each(|_| drop(first.spawn_blocking(export()))),
            ("block", _) => {
                let (started, has_started) = std_mpsc::channel();
                for _ in 0..2 {
                    first.spawn(block(started.clone()));
                    has_started.recv().unwrap();
                }
                (0..3).for_each(|n| drop(first.spawn(idle(n))));
            }
            _ => {}
        }
        let alive = first.metrics().num_alive_tasks() + second.metrics().num_alive_tasks();
        let (ledger, finished) = (format!("{:p}", &LEDGER), FINISHED.load(Ordering::Relaxed));
        println!("reply {}", json!({ "alive": alive, "ledger": ledger, "finished": finished }));
    }
    std::process::exit(0);
}

fn main() {
    sigdump::init().unwrap();
    let first = Builder::new_multi_thread().worker_threads(2).max_blocking_threads(2).enable_all().build();
    let first: &Runtime = Box::leak(Box::new(first.unwrap()));
    let _open = first.block_on(start_tasks());

    let second = Builder::new_current_thread().enable_all().build().unwrap();
    (0..4).for_each(|n| drop(second.spawn(idle(n))));
    let handle = second.handle().clone();
    std::thread::spawn(move || {
        let set = LocalSet::new();
        (0..3).for_each(|n| drop(set.spawn_local(local(n.into()))));
        set.block_on(&second, side_root());
    });
    std::thread::spawn(move || answer_commands(first.handle(), &handle));
    first.block_on(main_root());
}
