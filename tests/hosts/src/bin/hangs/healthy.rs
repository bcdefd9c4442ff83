//! Healthy services that look like hangs.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot, watch};

use super::channels::{Question, ask};
use super::peers::{call_payments, deaf_peer};
use super::{for_good, leak, nap, pools, spawn};

pub async fn start(name: &str) -> bool {
    match name {
        "idle" => idle().await,
        "shared-waits" => shared_waits().await,
        "moving" => moving().await,
        "quiet-peers" => quiet_peers().await,
        "supervised" => supervised().await,
        _ => return false,
    }
    true
}

/// Actors, timers and subscribers, each with a signal to shut down.
async fn idle() {
    let (news, mut ends) = (leak(watch::Sender::new(0)), Vec::new());
    let actor = || {
        let ((mailbox, mut messages), (stop, stopped)) = (mpsc::channel::<u8>(1), oneshot::channel::<()>());
        ends.push((mailbox, stop));
        async move {
            let mut news = news.subscribe();
            tokio::select! {
                _ = messages.recv() => {}
                _ = stopped => {}
                _ = news.changed() => {}
                () = for_good() => {}
            }
        }
    };
    let tasks = Vec::from_iter(std::iter::repeat_with(actor).take(2000).map(tokio::spawn));
    // It has the signals, and awaits the tasks.
    tokio::spawn(async move { (futures_util::future::join_all(tasks).await, ends) });

    // Clients that wait for the next event.
    let waiting = Arc::new(std::sync::Mutex::new(HashMap::new()));
    let subscriber = || {
        let (waiting, (event, has_come)) = (waiting.clone(), oneshot::channel::<()>());
        waiting.lock().unwrap().insert(fastrand::u64(..), event);
        async move { (has_come.await, waiting) }
    };
    spawn(50, subscriber).await;
}

/// Workers that take turns at waiting for the next job.
async fn shared_waits() {
    let (sender, jobs) = mpsc::channel::<u8>(1);
    let (_, jobs) = (leak(sender), Arc::new(Mutex::new(jobs)));
    let worker = |jobs: Arc<Mutex<mpsc::Receiver<u8>>>| async move {
        while jobs.lock().await.recv().await.is_some() {}
    };
    spawn(4, || worker(jobs.clone())).await;

    let ticks = leak(Mutex::new(tokio::time::interval(Duration::from_secs(3600))));
    spawn(4, || async { ticks.lock().await.tick().await }).await;

    let socket = leak(Mutex::new(UdpSocket::bind("127.0.0.1:0").await.unwrap()));
    spawn(4, || async { socket.lock().await.recv_from(&mut [0; 8]).await }).await;

    let listener = leak(futures_util::lock::Mutex::new(TcpListener::bind("127.0.0.1:0").await.unwrap()));
    spawn(4, || async { listener.lock().await.accept().await }).await;
}

pub async fn take_turns(lock: &Mutex<u64>, milliseconds: u64) {
    loop {
        let _guard = lock.lock().await;
        nap(milliseconds).await;
    }
}

/// Queues that are always long, and always move.
async fn moving() {
    let lock = leak(Mutex::new(0));
    tokio::spawn(async { tokio::join!(take_turns(lock, 900), take_turns(lock, 900)) });

    // Whenever one looks, the same task waits for this one.
    let lock = leak(Mutex::new(0));
    tokio::spawn(take_turns(lock, 700));
    tokio::spawn(async { while black_box(*lock.lock().await) == 0 {} });

    let permits = leak(Semaphore::new(2));
    let job = move |_| async move { (permits.acquire().await, nap(800).await).1 };
    tokio::spawn(futures_util::stream::iter(0..10_000).map(job).buffer_unordered(50).count());

    // So too for this limit on concurrency.
    let limit = Arc::new(Semaphore::new(2));
    tokio::spawn(async move {
        loop {
            let permit = limit.clone().acquire_owned().await;
            tokio::spawn(async move { (nap(600).await, drop(permit)) });
        }
    });

    // Each of these is held for long, but its holder's turn at the other lock comes nearer.
    let database = leak(Mutex::new(0));
    for entry in (0..40).map(|_| leak(Mutex::new(0))) {
        (0..2).for_each(|_| {
            drop(tokio::spawn(async { (entry.lock().await, database.lock().await, nap(500).await).2 }))
        });
    }

    let app = pools::app().await;
    spawn(600, || query(app.clone())).await;

    let (jobs, mut queued) = mpsc::channel(1);
    tokio::spawn(async move { while jobs.send(()).await.is_ok() {} });
    tokio::spawn(async move {
        while queued.recv().await.is_some() {
            nap(500).await;
        }
    });

    let (mailbox, questions) = mpsc::unbounded_channel();
    tokio::spawn(answer_in_turn(questions));
    spawn(600, || ask(mailbox.clone())).await;
}

async fn query(app: Arc<pools::App>) {
    let _connections = (app.pool.get().await, app.replicas.get().await);
    nap(900).await;
}

async fn answer_in_turn(mut questions: mpsc::UnboundedReceiver<Question>) {
    while let Some(question) = questions.recv().await {
        nap(700).await;
        _ = question.send(1);
    }
}

/// Two long polls, and subscriptions that the peer has confirmed.
async fn quiet_peers() {
    let peer = deaf_peer();
    spawn(2, || call_payments(peer)).await;

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    for _ in 0..20 {
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut server, _) = listener.accept().await.unwrap();
        client.write_u8(1).await.unwrap();
        server.read_u8().await.unwrap();
        server.write_u8(2).await.unwrap();
        client.read_u8().await.unwrap();
        for mut end in [client, server] {
            tokio::spawn(async move { end.read_u8().await });
        }
    }
    leak(listener);
}

/// A consumer that has panicked once, and was started again.
async fn supervised() {
    async fn consume(jobs: Arc<Mutex<mpsc::Receiver<u8>>>) {
        let mut jobs = jobs.lock().await;
        while let Some(job) = jobs.recv().await {
            assert!(job != 0, "a secret job");
        }
    }
    let (sender, jobs) = mpsc::channel(1);
    let jobs = Arc::new(Mutex::new(jobs));
    tokio::spawn(async move { while tokio::spawn(consume(jobs.clone())).await.is_err() {} });
    for job in 0..5 {
        sender.send(job).await.unwrap();
    }
    leak(sender);
}
