//! Another process, read through `/proc` and `process_vm_readv`.
//!
//! It stands for one program. Once the process has exited or called `exec`, it has no threads, and
//! keeps the modules that were last seen.

mod catalog;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(crate) use catalog::Catalog;

use super::{CodeMap, Image, Live, Region, Residence, regions};
use crate::model::{FrameTable, Module, Tid};
use crate::sys::living_thread;
use crate::sys::native::core_clocks;
use crate::sys::native::other::{self, Mapping, field, pause, rights};
use crate::sys::native::task::{self, Blocked, Status};
use crate::sys::process::{self, Process, read_text};
use crate::sys::sync::Lock;

/// A library that takes the place of one of its own size is noticed after this long, or after this
/// many times what it takes to list the mappings.
const FRESH: Duration = Duration::from_millis(250);
const LISTING_REST: u32 = 200;

pub(crate) struct OtherProcess {
    process: Process,
    catalog: Arc<Catalog>,
    /// The process's `maps`, which belongs to the program that ran when it was opened. `None` if we may not read it.
    maps: Option<File>,
    /// The thread through which its memory is read: the main one, for as long as that lives.
    reader: AtomicI32,
    executable: Option<PathBuf>,
    /// Whether it is in a pid namespace below ours.
    is_nested: bool,
    seen: Lock<Seen>,
    /// Debug files that the user has given, by their build ids in hex.
    pub(crate) offered: BTreeMap<String, PathBuf>,
}

struct Seen {
    mappings: Vec<Mapping>,
    code: Arc<CodeMap>,
    /// The size of its code then, and until when the mappings count as current while that stays.
    listed: Option<([Option<u64>; 2], Instant)>,
    /// Our ids of its threads by its own, and when they were read.
    tids: Option<(HashMap<Tid, Tid>, Instant)>,
}

impl OtherProcess {
    /// Needs no right to the process. The error is a clause.
    pub(crate) fn open(pid: i32, catalog: &Arc<Catalog>) -> Result<Self, String> {
        let process = Process::other(pid, pid);
        let status = read_text(process.file("status")).map_err(|_| GONE)?;
        if field(&status, "VmSize").is_none() {
            let is_alive = !field(&status, "State").is_some_and(|state| state.starts_with(['Z', 'X']));
            let is_kernels = is_alive && (pid == 2 || field(&status, "PPid") == Some("2"));
            return Err(if is_kernels {
                "it is a thread of the kernel, which runs no program"
            } else {
                GONE
            }
            .to_owned());
        }
        let mut opened = Self::ended(catalog, Arc::new(CodeMap::new(Vec::new(), Default::default())));
        (opened.process, opened.maps) = (process, File::open(process.file("maps")).ok());
        opened.reader = living_thread::in_place_of_main(pid).unwrap_or(pid).into();
        opened.executable = other::executable(process);
        opened.is_nested = field(&status, "NSpid").is_some_and(|ids| ids.contains('\t'));
        Ok(opened)
    }

    /// Stands for all the processes whose modules are in `catalog`, to name their frames.
    pub(crate) fn all_of(catalog: &Arc<Catalog>) -> Self {
        Self::ended(catalog, Arc::new(catalog.all_code()))
    }

    fn ended(catalog: &Arc<Catalog>, code: Arc<CodeMap>) -> Self {
        let seen = Lock::new(Seen { mappings: Vec::new(), code, listed: None, tids: None });
        let (process, catalog) = (Process::other(0, 0), Arc::clone(catalog));
        Self {
            process,
            catalog,
            maps: None,
            reader: 0.into(),
            executable: None,
            is_nested: false,
            seen,
            offered: BTreeMap::new(),
        }
    }

    pub(crate) fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    pub(crate) fn executable(&self) -> Option<&PathBuf> {
        self.executable.as_ref()
    }

    /// Whether the process has exited or called `exec`.
    pub(crate) fn has_ended(&self) -> bool {
        let Some(maps) = &self.maps else { return !fs::exists(self.process.file("status")).unwrap_or(true) };
        let first_address = |maps: &File| {
            let mut start = [0; 12];
            maps.read_at(&mut start, 0).is_ok_and(|bytes| bytes > 0).then_some(start)
        };
        // A child of `vfork` leaves its memory to its parent, where it lives on.
        let has_other_memory = |then| {
            other::executable(self.process) != self.executable
                && File::open(self.process.file("maps")).ok().as_ref().and_then(first_address) != Some(then)
        };
        // The file also stops answering when it was opened through a thread that has ended since.
        let runs_on = || {
            living_thread::in_place_of_main(self.process.id()).is_some()
                && other::executable(self.process) == self.executable
        };
        first_address(maps).map_or_else(|| !runs_on(), has_other_memory)
    }

    /// Whether perf events may sample it, as far as that depends on the process. The error is a clause.
    pub(crate) fn check_code(&self) -> Result<(), String> {
        let mut start = [0; 5];
        let is_read = other::open_regular(self.process.file("exe").as_ref())
            .is_some_and(|file| file.read_exact_at(&mut start, 0).is_ok());
        match self.maps {
            _ if self.has_ended() => Err(GONE.to_owned()),
            None => Err(rights::why_refused(self.process)),
            _ if is_read && start == *b"\x7fELF\x01" => {
                Err("it is a 32-bit program, and only 64-bit ones can be read".to_owned())
            }
            _ => Ok(()),
        }
    }

    /// Whether its threads and memory may be read. The error is a clause.
    pub(crate) fn check_memory(&self) -> Result<(), String> {
        self.check_code()?;
        File::open(self.process.file("mem"))
            .map(drop)
            .map_err(|_| if self.has_ended() { GONE.to_owned() } else { rights::why_refused(self.process) })
    }

    /// The process's mappings of code, as the kernel lists them now.
    pub(crate) fn mappings(&self) -> Option<Vec<Mapping>> {
        other::code_mappings(self.process).ok().filter(|_| !self.has_ended())
    }

    pub(crate) fn is_filtered(&self) -> bool {
        field(&read_text(self.process.file("status")).unwrap_or_default(), "Seccomp") != Some("0")
    }
}

const GONE: &str = "it has exited, or has begun another program";

impl Image for OtherProcess {
    fn live(&self) -> Option<&dyn Live> {
        Some(self)
    }

    fn threads(&self) -> io::Result<Vec<Tid>> {
        if self.has_ended() { Err(io::Error::other(GONE)) } else { task::list(self.process) }
    }

    fn blocked(&self, tid: Tid) -> io::Result<Option<Blocked>> {
        // A pause of ours is no wait.
        let was_paused = pause::is_under_way(tid);
        Ok(task::blocked(self.process, tid)?.filter(|_| !was_paused && !pause::is_under_way(tid)))
    }

    fn read(&self, address: u64, into: &mut [u8]) -> io::Result<usize> {
        other::read_memory(self.reader.load(Relaxed), address, into).or_else(|error| {
            let other = living_thread::in_place_of_main(self.process.id()).ok_or(error)?;
            self.reader.store(other, Relaxed);
            other::read_memory(other, address, into)
        })
    }

    fn regions(&self) -> io::Result<Vec<Region>> {
        regions::read(self.process)
    }

    fn has_swapped(&self) -> bool {
        regions::has_swapped(self.process)
    }

    fn residence(&self, range: Range<u64>) -> io::Result<Vec<(Range<u64>, Residence)>> {
        regions::residence(self.process, range)
    }

    fn code(&self) -> Arc<CodeMap> {
        let (mut seen, began) = (self.seen.lock(), Instant::now());
        let sizes = process::sizes(&self.process.file("status"));
        let size = ["VmExe", "VmLib"].map(|name| sizes.get(name).copied());
        if seen.listed.is_none_or(|(before, until)| before != size || began > until)
            && let Some(mappings) = self.mappings()
        {
            seen.listed = Some((size, began + FRESH.max(began.elapsed() * LISTING_REST)));
            if mappings != seen.mappings {
                seen.code =
                    Arc::new(self.catalog.code_map(self.process, &mappings, self.executable.as_deref()));
                seen.mappings = mappings;
            }
        }
        Arc::clone(&seen.code)
    }

    fn frame_table(&self) -> FrameTable {
        self.catalog.frame_table()
    }

    fn module_paths<'a>(&'a self, module: &'a Module) -> Box<dyn Iterator<Item = PathBuf> + 'a> {
        Box::new(self.catalog.paths(module).into_iter())
    }

    fn offered_file(&self, module: &Module) -> Option<PathBuf> {
        self.offered.get(&module.build_id_hex()).cloned()
    }
}

impl Live for OtherProcess {
    fn process(&self) -> Process {
        self.process
    }

    fn is_ours(&self, _: Tid) -> bool {
        false
    }

    fn core_clocks(&self, cores: &BTreeSet<usize>) -> BTreeMap<usize, Duration> {
        core_clocks::read(cores)
    }

    fn thread_count(&self) -> Option<u64> {
        self.process.thread_count()
    }

    fn status(&self, tid: Tid) -> io::Result<Status> {
        task::status(self.process, tid)
    }

    fn last_ran(&self, tid: Tid) -> Option<Duration> {
        task::last_ran(self.process, tid)
    }

    fn cpu_time(&self, tid: Tid) -> Option<Duration> {
        other::cpu_time(self.process, tid)
    }

    fn thread_known_as(&self, inner: Tid) -> Option<Tid> {
        if !self.is_nested {
            return Some(inner);
        }
        let pair = |tid: Tid| {
            let status = read_text(self.process.file(format_args!("task/{tid}/status"))).ok()?;
            Some((field(&status, "NSpid")?.rsplit('\t').next()?.parse().ok()?, tid))
        };
        let read =
            || (self.threads().unwrap_or_default().into_iter().filter_map(pair).collect(), Instant::now());
        let tids = &mut self.seen.lock().tids;
        tids.take_if(|(_, read)| read.elapsed() > FRESH);
        tids.get_or_insert_with(read).0.get(&inner).copied()
    }
}
