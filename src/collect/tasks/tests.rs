//! The reader on this very process, seen through a target that damages what it reads.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::path::PathBuf;

use futures_util::StreamExt;

use super::*;
use crate::model::{FrameTable, ThreadName, Tid};
use crate::sys::native::task::Blocked;
use crate::target::{CodeMap, Region, RegionKind, Residence, this_process};

const TASKS: usize = 8;

#[derive(Clone, Copy)]
enum Damage {
    None,
    /// One in so many words of the heap.
    Words {
        seed: u64,
        one_in: u64,
    },
    /// All words of the module's constants that could be offsets in a cell.
    Offsets,
    Swapped,
}

struct Damaged {
    real: Arc<dyn Target>,
    regions: Vec<Region>,
    damage: Damage,
}

impl Target for Damaged {
    fn read(&self, address: u64, into: &mut [u8]) -> io::Result<usize> {
        let length = self.real.read(address, into)?;
        let is_file =
            self.regions.iter().any(|it| it.range.contains(&address) && it.kind == RegionKind::File);
        for (bytes, at) in into[..length].as_chunks_mut().0.iter_mut().zip((address..).step_by(8)) {
            let word = u64::from_ne_bytes(*bytes);
            let damaged = match self.damage {
                Damage::Words { seed, one_in } if !is_file && word != 0 => {
                    let random = BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, at));
                    // Pointers to themselves and to their neighbours make circles.
                    let kinds = [
                        0,
                        u64::MAX,
                        random,
                        word ^ 1 << (random >> 58),
                        at,
                        at & !127,
                        word.wrapping_add(8),
                    ];
                    if random % one_in == 0 { kinds[(random >> 32) as usize % kinds.len()] } else { word }
                }
                Damage::Offsets if is_file && word == 32 => 8,
                _ => word,
            };
            *bytes = damaged.to_ne_bytes();
        }
        Ok(length)
    }

    fn regions(&self) -> io::Result<Vec<Region>> {
        Ok(self.regions.clone())
    }

    fn has_swapped(&self) -> bool {
        matches!(self.damage, Damage::Swapped)
    }

    fn residence(&self, range: Range<u64>) -> io::Result<Vec<(Range<u64>, Residence)>> {
        Ok(vec![(range, if self.has_swapped() { Residence::Swapped } else { Residence::InMemory })])
    }

    fn threads(&self) -> io::Result<Vec<Tid>> {
        Ok(Vec::new())
    }

    fn thread_count(&self) -> Option<u64> {
        None
    }

    fn is_ours(&self, _: Tid) -> bool {
        false
    }

    fn name_and_state(&self, tid: Tid) -> io::Result<(ThreadName, &'static str)> {
        self.real.name_and_state(tid)
    }

    fn cpu_time(&self, _: Tid) -> Option<Duration> {
        None
    }

    fn blocked(&self, _: Tid) -> io::Result<Option<Blocked>> {
        Ok(None)
    }

    fn code(&self) -> Arc<CodeMap> {
        self.real.code()
    }

    fn frame_table(&self) -> FrameTable {
        self.real.frame_table()
    }

    fn module_paths<'a>(&'a self, module: &'a Module) -> Box<dyn Iterator<Item = PathBuf> + 'a> {
        self.real.module_paths(module)
    }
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

#[test]
fn damage_and_limits_give_notes_and_never_an_invented_task() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let lock = Arc::new(tokio::sync::Mutex::new(()));
    let _held = lock.try_lock().unwrap();
    let handles = Vec::from_iter((0..TASKS).map(|_| runtime.spawn(wait_in_many_ways(Arc::clone(&lock)))));
    // These end, and leave their cells behind.
    runtime.block_on(async { futures_util::future::join_all((0..50).map(|_| tokio::spawn(async {}))).await });

    // Only the memory round the tasks, as other tests fill the heap.
    let real = this_process();
    let (code, near) = (real.code(), Arc::as_ptr(&lock).addr() as u64 & !4095);
    let cut = |region: Region| match region.kind {
        RegionKind::File => Some(region),
        _ => {
            let range = region.range.start.max(near - (256 << 10))..region.range.end.min(near + (256 << 10));
            (range.start < range.end).then_some(Region { range, ..region })
        }
    };
    let regions = Vec::from_iter(real.regions().unwrap().into_iter().filter_map(cut));
    let module = Arc::clone(real.frame_table().modules.iter().find(|module| module.is_executable).unwrap());
    let (program, later) =
        (Program::open(&*real, &module, 256 << 20), Instant::now() + Duration::from_secs(600));
    let task_types = TaskTypes::of(&program, &module).unwrap();
    program.with_types(later, |mut types| {
        let mut read = |damage: Damage, budget: Budget, deadline: Instant| {
            let target: Arc<dyn Target> =
                Arc::new(Damaged { real: Arc::clone(&real), regions: regions.clone(), damage });
            read_module(&target, &[], (&module, task_types.clone()), types.as_deref_mut(), budget, deadline)
        };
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

        let late = Instant::now() - Duration::from_secs(1);
        for (tasks, total, note) in [
            (read(Damage::Offsets, plenty, later), 0, "tokio's layout is not recognised"),
            (read(Damage::Swapped, plenty, later), 0, "is swapped out and was left there"),
            (read(Damage::None, plenty, late), 0, "time ran out after 0 B"),
            (
                read(Damage::None, Budget::exactly(24 << 10), later),
                TASKS,
                "8 tasks are counted without awaits",
            ),
        ] {
            assert_eq!((tasks.total, tasks.complete), (total as u64, false), "{note}");
            assert!(tasks.notes.iter().any(|found| found.contains(note)), "{:?}", tasks.notes);
        }
    });
    drop(code);
}
