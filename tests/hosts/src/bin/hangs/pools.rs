//! Hangs on pools and semaphores.

use std::convert::Infallible;
use std::sync::Arc;

use deadpool::managed::{Manager, Metrics, RecycleResult};
use futures_util::StreamExt;
use tokio::sync::{Barrier, Notify, Semaphore};

use super::{for_good, leak, nap, spawn};

pub struct Connections;

impl Manager for Connections {
    type Type = u64;
    type Error = Infallible;

    async fn create(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    async fn recycle(&self, _: &mut u64, _: &Metrics) -> RecycleResult<Infallible> {
        Ok(())
    }
}

impl bb8::ManageConnection for Connections {
    type Connection = u64;
    type Error = Infallible;

    async fn connect(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    async fn is_valid(&self, _: &mut u64) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut u64) -> bool {
        false
    }
}

pub struct App {
    pub pool: deadpool::managed::Pool<Connections>,
    pub replicas: bb8::Pool<Connections>,
}

pub async fn app() -> Arc<App> {
    let replicas = bb8::Pool::builder().max_size(4).connection_timeout(std::time::Duration::from_secs(3600));
    Arc::new(App {
        pool: deadpool::managed::Pool::builder(Connections).max_size(4).build().unwrap(),
        replicas: replicas.build(Connections).await.unwrap(),
    })
}

static PERMITS: Semaphore = Semaphore::const_new(2);

pub async fn plant(name: &str) -> bool {
    let app = app().await;
    match name {
        "deadpool" => {
            spawn(4, || export(app.clone())).await;
            spawn(9, || order(app.clone())).await;
        }
        "deadpool-twice" => {
            let all_have_one = leak(Barrier::new(4));
            spawn(10, || transfer(app.clone(), all_have_one)).await;
        }
        "bb8" => {
            spawn(4, || report(app.clone())).await;
            spawn(9, || search(app.clone())).await;
        }
        "leaked-permits" => {
            PERMITS.try_acquire_many(2).unwrap().forget();
            spawn(7, store).await;
        }
        "buffered" => spawn(1, load_and_store).await,
        "blocking-pool" => {
            let runtime = leak(
                tokio::runtime::Builder::new_multi_thread()
                    .worker_threads(1)
                    .max_blocking_threads(2)
                    .build()
                    .unwrap(),
            );
            let (began, has_begun) = std::sync::mpsc::channel();
            for began in [began.clone(), began] {
                runtime.spawn_blocking(move || follow_log(&began));
                has_begun.recv().unwrap();
            }
            spawn(3, || make_thumbnail(runtime.handle())).await;
        }
        _ => return false,
    }
    true
}

pub async fn order(app: Arc<App>) {
    *app.pool.get().await.unwrap() += 1;
}

async fn export(app: Arc<App>) {
    let _connection = app.pool.get().await.unwrap();
    for_good().await;
}

async fn transfer(app: Arc<App>, all_have_one: &Barrier) {
    let _first = app.pool.get().await.unwrap();
    all_have_one.wait().await;
    let _second = app.pool.get().await.unwrap();
}

async fn search(app: Arc<App>) {
    *app.replicas.get().await.unwrap() += 1;
}

async fn report(app: Arc<App>) {
    let _connection = app.replicas.get().await.unwrap();
    leak(Notify::new()).notified().await;
}

async fn load(number: u64) {
    let _permit = PERMITS.acquire().await;
    if number > 0 { nap(60_000).await } else { tokio::task::yield_now().await }
}

async fn store() {
    let _permit = PERMITS.acquire().await;
}

/// The buffered futures have every permit, and are not polled while the loop's body waits for one.
async fn load_and_store() {
    let mut loaded = futures_util::stream::iter(0..9).map(load).buffer_unordered(4);
    while loaded.next().await.is_some() {
        store().await;
    }
}

#[inline(never)]
fn follow_log(began: &std::sync::mpsc::Sender<()>) {
    began.send(()).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(3600));
    std::hint::black_box(());
}

async fn make_thumbnail(pool: &tokio::runtime::Handle) {
    pool.spawn_blocking(|| ()).await.unwrap();
}
