//! A service with labels and spans, which does what each command says.

use std::hint::black_box;
use std::sync::Mutex;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use sigdump::{Labelled, with_labels};
use sigdump_hosts::{burn, repeat, serve_with, sleep_ms, spawn};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

static LOCK: Mutex<()> = Mutex::new(());

fn ms(text: &str) -> Duration {
    Duration::from_millis(text.parse().unwrap())
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// Declares functions that use CPU time, and differ enough not to be merged.
macro_rules! burners {
    ($($name:ident)*) => {$(
        #[inline(never)]
        fn $name(cpu: Duration) {
            burn(cpu);
            black_box(stringify!($name));
        }
    )*};
}
burners!(steady_work rebuild_index hog_the_worker);

#[inline(never)]
fn shared_work(rounds: u64) {
    sigdump_hosts::spin(rounds);
}

#[inline(never)]
fn block_the_worker(time: Duration) {
    std::thread::sleep(time);
    black_box(time);
}

#[inline(never)]
fn hoard(mebibytes: usize) {
    (0..mebibytes / 8).for_each(|_| std::mem::forget(black_box(Vec::<u8>::with_capacity(8 << 20))));
}

/// Spawns `future` with labels, in a span, or bare.
fn spawn_as(
    runtime: &Runtime,
    how: &str,
    tenant: &str,
    future: impl Future<Output = ()> + Send + 'static,
) -> tokio::task::JoinHandle<()> {
    match how {
        "labelled" => runtime.spawn(future.labelled([("tenant", tenant)])),
        "span" => runtime.spawn(future.instrument(info_span!("request", tenant))),
        _ => runtime.spawn(future),
    }
}

/// Short polls for good, in which one tenant takes three times as much as the other.
fn share_workers(runtime: &Runtime, how: &str) {
    // They pass turns to each other. Or else the split would depend on which tasks share a worker.
    // There are fewer turns than a tenant has tasks, so that no task can have a worker to itself.
    static TURNS: [Semaphore; 2] = [Semaphore::const_new(2), Semaphore::const_new(1)];
    for (turn, tenant, rounds) in [(0, "acme", 600_000), (1, "zeta", 200_000)].repeat(4) {
        spawn_as(runtime, how, tenant, async move {
            loop {
                TURNS[turn].acquire().await.unwrap().forget();
                shared_work(fastrand::u64(rounds / 2..rounds * 3 / 2));
                TURNS[1 - turn].add_permits(1);
                tokio::task::yield_now().await;
            }
        });
    }
}

async fn wait_for_good() {
    tokio::time::sleep(Duration::from_secs(3600)).await;
}

/// When `work` began and ended.
fn timed(work: impl FnOnce()) -> Value {
    let began = now();
    work();
    json!([began, now()])
}

pub fn main() {
    let dumper = sigdump::init().unwrap();
    tracing_subscriber::registry().with(sigdump::span_labels(["tenant"])).init();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let finish = |task: tokio::task::JoinHandle<()>| runtime.block_on(task).unwrap();
    serve_with(&dumper, |words| match *words {
        ["share", how] => json!(share_workers(&runtime, how)),
        ["hog", how, time] => {
            let time = ms(time);
            timed(|| finish(spawn_as(&runtime, how, "acme", async move { hog_the_worker(time) })))
        }
        ["block", how, time] => {
            let time = ms(time);
            timed(|| finish(spawn_as(&runtime, how, "acme", async move { block_the_worker(time) })))
        }
        // Long work in the places that are meant for it.
        ["allowed", time] => {
            let (time, span) = (ms(time), info_span!("batch"));
            finish(runtime.spawn_blocking(move || span.in_scope(|| block_the_worker(time))));
            json!(with_labels([("job", "batch")], || block_the_worker(time)))
        }
        ["park"] => {
            let branch = |name| wait_for_good().labelled([("branch", name)]);
            spawn_as(&runtime, "labelled", "both", async move {
                _ = tokio::join!(branch("left"), branch("right"))
            });
            for (how, tenant) in
                [("labelled", "acme"), ("labelled", "acme"), ("labelled", "zeta"), ("span", "spanned")]
            {
                spawn_as(&runtime, how, tenant, wait_for_good());
            }
            json!(
                runtime
                    .spawn(
                        async { wait_for_good().labelled([("step", "inner")]).await }
                            .labelled([("tenant", "nested"), ("step", "outer")])
                    )
                    .is_finished()
            )
        }
        ["steady"] => json!(repeat("steady", || (steady_work(ms("2")), sleep_ms(18)).0)),
        ["spike", time] => timed(|| with_labels([("job", "index")], || rebuild_index(ms(time)))),
        // Many threads get their share of a crowded host too. They wait until they have been found.
        ["surge", time] => {
            let (time, start) = (ms(time), std::sync::Barrier::new(9));
            let work = || {
                start.wait();
                let end = std::time::Instant::now() + time;
                while std::time::Instant::now() < end {
                    rebuild_index(ms("1"));
                }
            };
            std::thread::scope(|scope| {
                let threads = [(); 8].map(|()| scope.spawn(|| with_labels([("job", "index")], work)));
                sleep_ms(2500);
                start.wait();
                timed(|| threads.into_iter().for_each(|thread| thread.join().unwrap()))
            })
        }
        ["sleep", time] => timed(|| with_labels([("job", "nap")], || block_the_worker(ms(time)))),
        ["hoard", tenant, size] => {
            timed(|| with_labels([("tenant", tenant)], || hoard(size.parse().unwrap())))
        }
        ["stick", tenant] => {
            std::mem::forget(LOCK.lock());
            let tenant = tenant.replace("\\n", "\n").replace("\\e", "\x1b");
            spawn("stuck", move || with_labels([("tenant", tenant)], || drop(LOCK.lock())));
            spawn("busy", || with_labels([("tenant", "zeta")], || shared_work(u64::MAX)));
            json!(null)
        }
        // Each request has an id, and `keys` labels of 40 values each.
        ["requests", count, keys] => {
            for id in 0..count.parse::<u64>().unwrap() {
                let others = (0..keys.parse().unwrap())
                    .map(|key: u32| (format!("k{key}"), fastrand::u8(..40).to_string()));
                with_labels(others.chain([("id".to_owned(), format!("{id:0100}"))]), || black_box(id));
            }
            json!(null)
        }
        ["request", id] => {
            json!(with_labels([("tenant", "acme"), ("id", id)], || (hoard(8), steady_work(ms("200"))).0))
        }
        ["fork"] => {
            with_labels([("job", "parent")], || ());
            json!(sigdump_hosts::in_fork(|| {
                let child = sigdump::init().unwrap();
                with_labels([("job", "child")], || child.snapshot()).unwrap();
            }))
        }
        _ => panic!("unknown command {words:?}"),
    });
    runtime.shutdown_background();
}
