//! Hangs on locks.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hint::black_box;
use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{Barrier, Mutex, Notify, OwnedMutexGuard};

use super::{for_good, leak, nap, settle, spawn};

#[derive(Default)]
struct Shop {
    ledger: Arc<Mutex<u64>>,
    parked: std::sync::Mutex<Option<OwnedMutexGuard<u64>>>,
    prices: DashMap<u64, u64>,
}

static PARKED: std::sync::OnceLock<Vec<OwnedMutexGuard<u64>>> = std::sync::OnceLock::new();

pub async fn plant(name: &str) -> bool {
    let shop = Arc::new(Shop::default());
    match name {
        "boxed" | "dyn" | "vec" | "deque" | "hash-map" | "btree-map" | "arc" | "arc-twice" => {
            spawn(1, || keep_deep_inside(shop.clone(), name.to_owned())).await;
        }
        "stale" | "stale-boxed" | "stale-relock" => {
            let again = leak(Notify::new());
            spawn(3, || innocent(shop.clone(), again)).await;
            spawn(1, || guilty(shop.clone(), name == "stale-boxed")).await;
            if name == "stale-relock" {
                again.notify_waiters();
            }
        }
        "parked-guard" => *shop.parked.lock().unwrap() = shop.ledger.clone().try_lock_owned().ok(),
        "static-guard" => _ = PARKED.set(vec![shop.ledger.clone().try_lock_owned().unwrap()]),
        "shared-future" => {
            let loading = futures_util::FutureExt::shared(guilty(shop.clone(), false));
            leak(loading.clone());
            spawn(3, || loading.clone()).await;
        }
        "guard-of-thread" => {
            let guard = shop.ledger.clone().try_lock_owned().unwrap();
            std::thread::spawn(move || audit(guard));
        }
        "futurelock" => {
            let guard = shop.ledger.try_lock().unwrap();
            let go_on = leak(Notify::new());
            spawn(1, || abandon_a_waiter(shop.clone(), go_on)).await;
            go_on.notify_one();
            settle().await;
            drop(guard);
            return true;
        }
        "joins-a-waiter" => return (spawn(1, || await_own_waiter(shop.clone())).await, true).1,
        "timeouts" => {
            spawn(1, || guilty(shop.clone(), false)).await;
            return (spawn(6, || ask_impatiently(shop.clone())).await, true).1;
        }
        "crowd" => {
            for lock in (0..1100).map(|_| leak(Mutex::new(0))) {
                (0..2).for_each(|_| drop(tokio::spawn(super::healthy::take_turns(lock, 100))));
            }
            let (locks, both) = (leak([0, 0].map(Mutex::new)), leak(Barrier::new(2)));
            _ = [(0, 1), (1, 0)].map(|(from, to)| tokio::spawn(transfer(&locks[from], &locks[to], both)));
            return true;
        }
        "many-stuck" => {
            // Each of these has more waiters than the ledger, which only the first leads to.
            spawn(1, || guilty(shop.clone(), false)).await;
            for (index, lock) in (0..200).map(|index| (index, leak(Mutex::new(0)))) {
                let (guard, shop) = (lock.try_lock().unwrap(), shop.clone());
                let waiters = if index == 0 { 20 } else { 10 };
                (0..waiters).for_each(|_| drop(tokio::spawn(async { *lock.lock().await += 1 })));
                tokio::spawn(async move {
                    if index == 0 {
                        show_balance(shop).await
                    } else {
                        for_good().await
                    }
                    drop(guard);
                });
            }
        }
        "futures-mutex" => {
            let (locks, both) = (leak([0, 0].map(futures_util::lock::Mutex::new)), leak(Barrier::new(2)));
            _ = [(0, 1), (1, 0)].map(|(from, to)| tokio::spawn(swap(&locks[from], &locks[to], both)));
            return true;
        }
        "dashmap" => {
            shop.prices.insert(1, 1);
            spawn(1, || quote(shop.clone())).await;
            std::thread::spawn(move || reprice(&shop));
            return true;
        }
        _ => return false,
    }
    spawn(5, || show_balance(shop.clone())).await;
    true
}

async fn show_balance(shop: Arc<Shop>) {
    black_box(*shop.ledger.lock().await);
}

async fn ask_impatiently(shop: Arc<Shop>) {
    loop {
        tokio::select! {
            _ = shop.ledger.lock() => {}
            () = nap(100 + fastrand::u64(..200)) => {}
        }
    }
}

#[derive(Default)]
struct Places {
    boxed: Option<Box<OwnedMutexGuard<u64>>>,
    any: Option<Box<dyn Send>>,
    vec: Vec<Option<OwnedMutexGuard<u64>>>,
    deque: VecDeque<Option<OwnedMutexGuard<u64>>>,
    hashed: HashMap<u64, Option<OwnedMutexGuard<u64>>>,
    sorted: BTreeMap<u64, Option<OwnedMutexGuard<u64>>>,
    counted: Vec<Arc<OwnedMutexGuard<u64>>>,
}

fn put_away(guard: OwnedMutexGuard<u64>, place: &str) -> Places {
    let mut places = Places::default();
    for key in 0..300 {
        places.vec.push(None);
        places.deque.push_front(None);
        places.hashed.insert(key, None);
        places.sorted.insert(key, None);
    }
    match place {
        "boxed" => places.boxed = Some(Box::new(guard)),
        "dyn" => places.any = Some(Box::new((String::new(), guard))),
        "vec" => places.vec[299] = Some(guard),
        "deque" => places.deque.push_back(Some(guard)),
        "hash-map" => _ = places.hashed.insert(150, Some(guard)),
        "btree-map" => _ = places.sorted.insert(299, Some(guard)),
        "arc" => places.counted.push(Arc::new(guard)),
        _ => places.counted.resize(2, Arc::new(guard)),
    }
    places
}

async fn keep_deep_inside(shop: Arc<Shop>, place: String) {
    let places = black_box(put_away(shop.ledger.clone().try_lock_owned().unwrap(), &place));
    for_good().await;
    black_box(&places);
}

/// The bytes of its first guard stay in its task.
async fn innocent(shop: Arc<Shop>, again: &Notify) {
    let mut guard = shop.ledger.lock().await;
    *guard += 1;
    drop(guard);
    again.notified().await;
    *shop.ledger.lock().await += 1;
}

async fn guilty(shop: Arc<Shop>, is_boxed: bool) {
    if is_boxed {
        let _guard = black_box(Box::new(shop.ledger.lock().await));
        for_good().await;
    } else {
        let _guard = shop.ledger.lock().await;
        for_good().await; // Its guard is a variable.
    }
}

async fn abandon_a_waiter(shop: Arc<Shop>, go_on: &Notify) {
    let mut first = Box::pin(show_balance(shop.clone()));
    tokio::select! {
        biased;
        () = &mut first => {}
        () = go_on.notified() => {
            *shop.ledger.lock().await += 1;
        }
    }
}

async fn await_own_waiter(shop: Arc<Shop>) {
    let _guard = shop.ledger.lock().await;
    tokio::spawn(show_balance(shop.clone())).await.unwrap();
}

async fn transfer(from: &Mutex<u64>, to: &Mutex<u64>, both_have_one: &Barrier) {
    let _from = from.lock().await;
    both_have_one.wait().await;
    let _to = to.lock().await;
}

async fn swap(
    from: &futures_util::lock::Mutex<u64>,
    to: &futures_util::lock::Mutex<u64>,
    both_have_one: &Barrier,
) {
    let _from = from.lock().await;
    both_have_one.wait().await;
    let _to = to.lock().await;
}

async fn quote(shop: Arc<Shop>) {
    let price = shop.prices.get(&1);
    for_good().await;
    black_box(&price);
}

#[inline(never)]
fn reprice(shop: &Shop) {
    black_box(shop.prices.insert(1, 2));
}

#[inline(never)]
fn audit(ledger: OwnedMutexGuard<u64>) {
    std::thread::sleep(std::time::Duration::from_secs(3600));
    black_box(*ledger);
}
