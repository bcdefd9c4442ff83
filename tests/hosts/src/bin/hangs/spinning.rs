//! Tasks that spin, and healthy ones that never wait either.

use std::hint::black_box;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, mpsc};
use tokio::task::yield_now;

use super::{for_good, leak};

pub fn plant(name: &str) -> bool {
    // They have a runtime of their own, since they would never let the main one settle.
    let runtime =
        || leak(tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap());
    match name {
        "wakes-itself" => drop(runtime().spawn(index_records())),
        "closed-channel" => drop(runtime().spawn(forward_events(mpsc::channel(1).1))),
        "yields" => drop(runtime().spawn(await_leader(leak(AtomicBool::new(false))))),
        "spins-on-a-message" => {
            let (runtime, (jobs, queued)) = (runtime(), mpsc::channel(1));
            runtime.spawn(ship(queued));
            runtime.spawn(async move { while jobs.send(()).await.is_ok() {} });
        }
        "takes-turns" => {
            let (runtime, turn) = (runtime(), leak(Semaphore::new(0)));
            (0..2).for_each(|_| drop(runtime.spawn(take_turns(turn))));
            turn.add_permits(1);
        }
        "counts" => drop(runtime().spawn(count())),
        "computes" => {
            let runtime = runtime();
            (0..3).for_each(|_| drop(runtime.spawn(compute_in_slices())));
        }
        _ => return false,
    }
    true
}

struct NextRecord;

impl Future for NextRecord {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

async fn index_records() {
    NextRecord.await;
}

async fn forward_events(mut events: mpsc::Receiver<u8>) {
    loop {
        tokio::select! {
            event = events.recv() => assert!(black_box(event).is_none()),
            () = for_good() => {}
        }
    }
}

async fn await_leader(is_elected: &AtomicBool) {
    while !is_elected.load(Ordering::Relaxed) {
        yield_now().await;
    }
}

/// Nothing in its future changes, but another task wakes it.
async fn take_turns(turn: &Semaphore) {
    loop {
        drop(turn.acquire().await);
    }
}

/// Its count of tries looks like progress.
async fn ship(mut jobs: mpsc::Receiver<()>) {
    jobs.recv().await;
    let mut tries = 0_u64;
    let until_credit = |context: &mut Context<'_>| {
        tries = black_box(tries + 1);
        Pin::new(&mut NextRecord).poll(context)
    };
    std::future::poll_fn(until_credit).await;
}

async fn count() {
    for number in 0_u64.. {
        black_box(number);
        yield_now().await;
    }
}

/// Nothing in its future changes.
async fn compute_in_slices() {
    loop {
        compute_for(Duration::from_millis(2));
        yield_now().await;
    }
}

fn compute_for(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {}
}
