//! Hangs of threads, and healthy threads that look like them.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::sync::{Barrier, LazyLock, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use super::{leak, nap, spawn};

static TABLE: parking_lot::RwLock<u32> = parking_lot::RwLock::new(0);
static SETTINGS: LazyLock<u32> = LazyLock::new(|| (doze(), 1).1);

pub async fn plant(name: &str) -> bool {
    let total = leak(Mutex::new(0));
    match name {
        "read-again" => {
            let has_read = leak(Barrier::new(2));
            thread::spawn(doze);
            thread::spawn(|| read_twice(has_read));
            thread::spawn(|| (has_read.wait(), *TABLE.write() += 1));
        }
        "read-again-in-closures" => read_in_closures(),
        "send-under-lock" => {
            let (sender, receiver) = mpsc::sync_channel(4);
            start(4, move || {
                loop {
                    publish(total, &sender)
                }
            });
            thread::spawn(move || {
                loop {
                    consume(total, &receiver)
                }
            });
        }
        "reply-under-lock" => start(4, || call_backend(total)),
        "blocking-channel" => {
            let (sender, receiver) = mpsc::sync_channel(1);
            start(3, move || while sender.send(0_u16).is_ok() {});
            thread::spawn(move || archive(receiver));
        }
        "locks-again" => {
            let has_locked = leak(Barrier::new(2));
            thread::spawn(|| evict(total, has_locked));
            has_locked.wait();
            start(2, || flush(total));
        }
        "joins-under-lock" => drop(thread::spawn(|| shut_down(total))),
        "peer-under-lock" => {
            let peer = super::peers::deaf_peer();
            start(4, move || query(total, peer));
        }
        "rayon-waits-for-itself" => {
            let (pool, both_run) = (rayon_pool(), leak(Barrier::new(2)));
            (0..2).for_each(|_| pool.spawn(|| build_previews(both_run)));
        }
        "rayon-blocked" => {
            let (pool, all_run) = (rayon_pool(), leak(Barrier::new(3)));
            (0..2).for_each(|_| pool.spawn(|| (all_run.wait(), doze()).1));
            all_run.wait();
            start(3, || pool.install(|| ()));
        }
        "main-blocks" => {
            spawn(5, || async {
                loop {
                    nap(300).await
                }
            })
            .await;
            println!("ready");
            read_forever();
        }
        "moving-threads" => {
            // Both channels have one type of message, and each sender waits for seconds.
            let ((pages, to_parse), (links, to_fetch)) = (flume::bounded(1), flume::bounded(1));
            thread::spawn(move || while links.send(0).is_ok() {});
            start(16, move || pass_on(&to_fetch, &pages));
            thread::spawn(move || parse(&to_parse));
        }
        "idle-threads" => {
            let (sender, jobs) = mpsc::channel::<u8>();
            let (_, jobs) = (leak(sender), leak(Mutex::new(jobs)));
            start(3, || take_job(jobs));
            let socket = leak(Mutex::new(UdpSocket::bind("127.0.0.1:0").unwrap()));
            start(3, || take_datagram(socket));
            start(3, || _ = black_box(*SETTINGS));
            let (consumers, (sender, events)) = (rayon_pool(), flume::unbounded::<u8>());
            let (_, events) = (leak(sender), leak(events));
            (0..2).for_each(|_| consumers.spawn(|| while events.recv().is_ok() {}));
            let peer = super::peers::deaf_peer();
            start(2, move || query(leak(Mutex::new(0)), peer));
        }
        _ => return false,
    }
    true
}

fn start(count: usize, work: impl Fn() + Clone + Send + 'static) {
    (0..count).for_each(|_| drop(thread::spawn(work.clone())));
}

#[inline(never)]
fn doze() {
    thread::sleep(Duration::from_secs(3600));
    black_box(());
}

#[inline(never)]
fn read_twice(has_read: &Barrier) {
    let first = TABLE.read();
    has_read.wait();
    while TABLE.try_read().is_some() {
        thread::yield_now();
    }
    black_box(*first + *TABLE.read());
}

/// The three closures have one name, and are inlined.
fn read_in_closures() {
    static HAS_READ: Barrier = Barrier::new(2);
    thread::spawn(|| (doze(), black_box(0)));
    thread::spawn(|| (HAS_READ.wait(), *TABLE.write() += 1));
    thread::spawn(|| {
        let first = TABLE.read();
        HAS_READ.wait();
        while TABLE.try_read().is_some() {
            thread::yield_now();
        }
        black_box(*first + *TABLE.read());
    });
}

#[inline(never)]
fn publish(total: &Mutex<u64>, events: &mpsc::SyncSender<u64>) {
    let mut total = total.lock().unwrap();
    *total += 1;
    events.send(*total).unwrap();
}

#[inline(never)]
fn consume(total: &Mutex<u64>, events: &mpsc::Receiver<u64>) {
    events.recv().unwrap();
    thread::sleep(Duration::from_millis(20));
    *total.lock().unwrap() += 1;
}

#[inline(never)]
fn call_backend(total: &Mutex<u64>) {
    let mut total = total.lock().unwrap();
    let (_lost, reply) = mpsc::channel::<u64>();
    *total += reply.recv().unwrap();
}

#[inline(never)]
fn archive(records: mpsc::Receiver<u16>) {
    while records.recv().is_ok() {
        thread::sleep(Duration::from_secs(3600));
    }
}

#[inline(never)]
fn read_forever() {
    let (_other_end, mut line) = std::os::unix::net::UnixStream::pair().unwrap();
    line.read_exact(&mut [0]).unwrap();
}

#[inline(never)]
fn take_job(jobs: &Mutex<mpsc::Receiver<u8>>) {
    black_box(jobs.lock().unwrap().recv().unwrap());
}

#[inline(never)]
fn take_datagram(socket: &Mutex<UdpSocket>) {
    black_box(socket.lock().unwrap().recv_from(&mut [0; 8]).unwrap());
}

#[inline(never)]
fn shut_down(total: &'static Mutex<u64>) {
    let last = total.lock().unwrap();
    thread::spawn(|| flush(total)).join().unwrap();
    black_box(*last);
}

#[inline(never)]
fn flush(total: &Mutex<u64>) {
    *total.lock().unwrap() += 1;
}

#[inline(never)]
fn query(total: &Mutex<u64>, database: SocketAddr) {
    let mut total = total.lock().unwrap();
    let mut connection = TcpStream::connect(database).unwrap();
    connection.write_all(b"select").unwrap();
    *total += connection.read(&mut [0]).unwrap() as u64;
}

fn rayon_pool() -> &'static rayon_core::ThreadPool {
    leak(rayon_core::ThreadPoolBuilder::new().num_threads(2).build().unwrap())
}

#[inline(never)]
fn build_previews(both_run: &Barrier) {
    both_run.wait();
    let (preview, built) = mpsc::channel();
    rayon_core::spawn(move || preview.send(()).unwrap());
    built.recv().unwrap();
}

#[inline(never)]
fn pass_on(from: &flume::Receiver<u32>, to: &flume::Sender<u32>) {
    while to.send(from.recv().unwrap()).is_ok() {}
}

#[inline(never)]
fn parse(pages: &flume::Receiver<u32>) {
    while pages.recv().is_ok() {
        thread::sleep(Duration::from_millis(300));
    }
}

/// Its guard is no variable.
#[inline(never)]
fn evict(total: &Mutex<u64>, has_locked: &Barrier) {
    black_box(&*total.lock().unwrap()).checked_add(release(total, has_locked)).unwrap();
}

#[inline(never)]
fn release(total: &Mutex<u64>, has_locked: &Barrier) -> u64 {
    has_locked.wait();
    thread::sleep(Duration::from_millis(200));
    black_box(*total.lock().unwrap())
}
