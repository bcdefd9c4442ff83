//! A service with one hang, or a healthy one that looks like it: `hangs NAME`.

mod bursts;
mod channels;
mod children;
mod healthy;
mod locks;
mod peers;
mod pools;
mod spinning;
mod threads;
mod unattended;

use std::time::Duration;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let name = std::env::args().nth(1).unwrap();
    unattended::builder(&name).start().unwrap();
    let is_known = locks::plant(&name).await
        || pools::plant(&name).await
        || channels::plant(&name).await
        || peers::plant(&name).await
        || threads::plant(&name).await
        || children::plant(&name).await
        || spinning::plant(&name)
        || unattended::start(&name).await
        || bursts::start(&name)
        || healthy::start(&name).await;
    assert!(is_known, "nothing is called {name}");
    settle().await;
    println!("ready");
    std::future::pending().await
}

/// Lets each task run until it waits. There is one thread, so this does not depend on the machine's speed.
async fn settle() {
    for _ in 0..10 {
        for _ in 0..100 {
            tokio::task::yield_now().await;
        }
        nap(2).await;
    }
}

fn nap(milliseconds: u64) -> tokio::time::Sleep {
    tokio::time::sleep(Duration::from_millis(milliseconds))
}

fn for_good() -> tokio::time::Sleep {
    nap(3_600_000)
}

/// Spawns so many tasks, and lets them run until they wait.
async fn spawn<F: Future<Output: Send> + Send + 'static>(count: usize, mut task: impl FnMut() -> F) {
    (0..count).for_each(|_| drop(tokio::spawn(task())));
    settle().await;
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
