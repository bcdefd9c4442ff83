//! The reader on a damaged copy of this very process's memory.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;

use super::*;
use crate::target::in_memory::InMemory;

const TASKS: usize = 8;

#[derive(Clone, Copy)]
pub(in crate::collect) enum Damage {
    None,
    /// Damages words of the heap at a fixed rate.
    Words {
        seed: u64,
        one_in: u64,
    },
    /// All words of the module's constants that could be the offset of a cell's scheduler.
    Offsets,
    Swapped,
}

pub(in crate::collect) fn damaged(sound: &InMemory, damage: Damage) -> Arc<dyn Image> {
    let mut copy = InMemory::with_code_of(sound);
    (copy.is_swapped, copy.files) = (matches!(damage, Damage::Swapped), sound.files.clone());
    for (&start, bytes) in &sound.memory {
        let mut bytes = bytes.clone();
        let words = bytes.as_chunks_mut().0.iter_mut().zip((start..).step_by(8));
        match (damage, sound.files.contains(&start)) {
            (Damage::Offsets, true) => words
                .filter(|(word, _)| **word == 32_u64.to_ne_bytes())
                .for_each(|(word, _)| *word = 8_u64.to_ne_bytes()),
            (Damage::Words { seed, one_in }, false) => {
                let mut random = fastrand::Rng::with_seed(seed);
                for (bytes, at) in words.filter(|(word, _)| **word != [0; 8]) {
                    let word = u64::from_ne_bytes(*bytes);
                    // Pointers to themselves and to their neighbours make circles.
                    let kinds = [
                        0,
                        u64::MAX,
                        random.u64(..),
                        word ^ 1 << random.u8(..64),
                        at,
                        at & !127,
                        word.wrapping_add(8),
                    ];
                    *bytes =
                        if random.u64(..one_in) == 0 { kinds[random.usize(..kinds.len())] } else { word }
                            .to_ne_bytes();
                }
            }
            _ => {}
        }
        copy.memory.insert(start, bytes);
    }
    Arc::new(copy)
}

async fn wait_in_many_ways(lock: Arc<tokio::sync::Mutex<()>>) {
    let boxed = |_| -> std::pin::Pin<Box<dyn Future<Output = ()> + Send>> {
        let lock = Arc::clone(&lock);
        Box::pin(async move { drop(lock.lock().await) })
    };
    let mut all = futures_util::stream::FuturesUnordered::from_iter((0..3).map(boxed));
    let (_sender, mut receiver) = tokio::sync::mpsc::channel::<u8>(1);
    tokio::select! {
        _ = all.next() => {}
        _ = receiver.recv() => {}
        _ = tokio::time::sleep(Duration::from_secs(3600)) => {}
    }
}

/// Runs `check` in a process of its own, where no other test has scattered the heap.
pub(in crate::collect) fn alone(test: &str, check: fn()) {
    const IS_ALONE: &str = "TEST_IS_ALONE";
    if std::env::var_os(IS_ALONE).is_some() {
        check();
    } else {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        let ran = alone.arg(test).env(IS_ALONE, "1").output().unwrap();
        let said = String::from_utf8_lossy(&ran.stdout);
        assert!(ran.status.success() && said.contains("1 passed"), "{said}");
    }
}

#[test]
fn damage_and_limits_give_notes_and_never_an_invented_task() {
    alone("damage_and_limits_give_notes", read_damaged_copies);
}

#[test]
fn damage_never_gives_an_invented_holder() {
    alone("damage_never_gives_an_invented_holder", search_damaged_copies);
}

type Read<'a> = dyn FnMut(Damage, Budget, Duration, &SecondLook) -> Tasks + 'a;

/// Calls `check` with a reader of copies of the memory round `near`, and a time limit that is never reached.
fn with_copies(near: u64, check: impl FnOnce(&mut Read<'_>, Duration)) {
    let near = near & !4095;
    let sound = copies::copy_of(near - (256 << 10)..near + (256 << 10));
    let checked = copies::with_reader(|read| {
        let mut read = |damage, budget, limit, look: &_| read(&damaged(&sound, damage), budget, limit, look);
        check(&mut read, Duration::from_secs(600));
    });
    checked.unwrap();
}

async fn keep_deep_inside(guard: tokio::sync::OwnedMutexGuard<()>) {
    let sorted = BTreeMap::from([(1, std::collections::VecDeque::from([Box::new(guard) as Box<dyn Send>]))]);
    let _kept = std::collections::HashMap::<_, _>::from([(1, vec![sorted])]);
    std::future::pending().await
}

fn search_damaged_copies() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let lock = Arc::new(tokio::sync::Mutex::new(()));
    let holder =
        runtime.spawn(keep_deep_inside(Arc::clone(&lock).try_lock_owned().unwrap())).id().to_string();
    (0..TASKS).for_each(|_| drop(runtime.spawn(wait_in_many_ways(Arc::clone(&lock)))));
    (0..10).for_each(|_| runtime.block_on(tokio::task::yield_now()));

    with_copies(Arc::as_ptr(&lock).addr() as u64, |read, later| {
        let signs = read(Damage::None, Budget::of(None), later, &SecondLook::Later).signs;
        let watched =
            SecondLook::Done(crate::model::progress::Signs { watched: Duration::from_secs(2), ..signs });
        let mut holders = |damage: Damage| {
            let actors = read(damage, Budget::of(None), later, &watched).stuck.actors;
            Vec::from_iter(actors.into_iter().filter(|actor| !actor.holds.is_empty()))
        };
        assert_eq!(
            Vec::from_iter(holders(Damage::None).iter().map(|actor| actor.ids[0].to_string())),
            [holder]
        );
        let mut found = 0;
        for seed in 0..100 {
            let holders = holders(Damage::Words { seed, one_in: [30, 100, 1000][seed as usize % 3] });
            assert!(
                holders.iter().all(|actor| actor.future.ends_with("keep_deep_inside")),
                "seed {seed}: {holders:?}"
            );
            found += holders.len();
        }
        assert!((20..100).contains(&found), "{found}");
    });
}

fn read_damaged_copies() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let lock = Arc::new(tokio::sync::Mutex::new(()));
    let _held = lock.try_lock().unwrap();
    let handles = Vec::from_iter((0..TASKS).map(|_| runtime.spawn(wait_in_many_ways(Arc::clone(&lock)))));
    // These tasks end, and leave their cells behind.
    runtime.block_on(async { futures_util::future::join_all((0..50).map(|_| tokio::spawn(async {}))).await });

    // A `FuturesUnordered` wakes its task once more after it has polled all its futures.
    (0..10).for_each(|_| runtime.block_on(tokio::task::yield_now()));

    with_copies(Arc::as_ptr(&lock).addr() as u64, |read, later| {
        let mut read = |damage, budget, deadline| read(damage, budget, deadline, &SecondLook::Later);
        let plenty = Budget::of(None);
        let whole = read(Damage::None, plenty, later);
        assert_eq!(
            (whole.total, whole.complete, whole.groups.len()),
            (TASKS as u64, true, 1),
            "{:?}",
            whole.notes
        );
        assert_eq!(whole.groups[0].awaits.len(), 3);
        let ids =
            BTreeSet::from_iter(handles.iter().map(|handle| handle.id().to_string().parse::<u64>().unwrap()));
        assert_eq!(BTreeSet::from_iter(whole.groups[0].ids.iter().copied()), ids);

        let mut noted = 0;
        for seed in 0..150 {
            let tasks = read(Damage::Words { seed, one_in: [3, 30, 300][seed as usize % 3] }, plenty, later);
            assert!(tasks.total <= TASKS as u64 && tasks.others.is_empty(), "seed {seed}");
            assert!(
                tasks.groups.iter().all(|group| group.future.ends_with("wait_in_many_ways")),
                "seed {seed}"
            );
            assert_eq!(tasks.complete, tasks.notes.is_empty(), "seed {seed}");
            noted += usize::from(!tasks.complete);
        }
        assert!(noted > 10, "{noted}");

        for (tasks, total, note) in [
            (read(Damage::Offsets, plenty, later), 0, "tokio's layout is not recognised"),
            (read(Damage::Swapped, plenty, later), 0, "is swapped out and was left there"),
            (read(Damage::None, plenty, Duration::ZERO), 0, "time ran out after 0 B"),
            (
                read(Damage::None, Budget::exactly(24 << 10), later),
                TASKS,
                "8 tasks are counted without awaits",
            ),
        ] {
            assert_eq!((tasks.total, tasks.complete), (total as u64, false), "{note}");
            assert!(tasks.notes.iter().any(|found| found.to_string().contains(note)), "{:?}", tasks.notes);
        }
    });
}
