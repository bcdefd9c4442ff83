//! A process that exists only as values, for tests.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{CodeMap, Image, Live, Region, RegionKind, Residence};
use crate::model::{FrameTable, Module, Tid};
use crate::sys::native::task::{Blocked, Status};
use crate::sys::process::Process;
use crate::sys::sync::Lock;

#[derive(Clone)]
pub(crate) struct StoredThread {
    pub(crate) name: &'static str,
    pub(crate) cpu_time: Duration,
    pub(crate) blocked: Option<Blocked>,
}

pub(crate) struct InMemory {
    /// A test may change them between two looks.
    pub(crate) threads: Lock<BTreeMap<Tid, StoredThread>>,
    /// The pieces of memory, by their first address.
    pub(crate) memory: BTreeMap<u64, Vec<u8>>,
    /// The first addresses of the pieces that are mapped files. The other pieces are heap.
    pub(crate) files: Vec<u64>,
    pub(crate) is_swapped: bool,
    code: Arc<CodeMap>,
    table: FrameTable,
}

impl InMemory {
    /// A process with the modules of `like`, and as yet no threads or memory.
    pub(crate) fn with_code_of(like: &dyn Image) -> Self {
        Self {
            threads: Lock::default(),
            memory: BTreeMap::new(),
            files: Vec::new(),
            is_swapped: false,
            code: like.code(),
            table: like.frame_table(),
        }
    }

    fn thread(&self, tid: Tid) -> io::Result<StoredThread> {
        self.threads.lock().get(&tid).cloned().ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Image for InMemory {
    fn live(&self) -> Option<&dyn Live> {
        Some(self)
    }

    fn threads(&self) -> io::Result<Vec<Tid>> {
        Ok(self.threads.lock().keys().copied().collect())
    }

    fn blocked(&self, tid: Tid) -> io::Result<Option<Blocked>> {
        Ok(self.thread(tid)?.blocked)
    }

    fn read(&self, address: u64, into: &mut [u8]) -> io::Result<usize> {
        let region = self.memory.range(..=address).next_back();
        let mut rest =
            region.and_then(|(start, bytes)| bytes.get((address - start) as usize..)).unwrap_or_default();
        io::Read::read(&mut rest, into)
    }

    fn regions(&self) -> io::Result<Vec<Region>> {
        let region = |(start, bytes): (&u64, &Vec<u8>)| Region {
            range: *start..start + bytes.len() as u64,
            kind: if self.files.contains(start) { RegionKind::File } else { RegionKind::Heap },
        };
        Ok(self.memory.iter().map(region).collect())
    }

    fn has_swapped(&self) -> bool {
        self.is_swapped
    }

    fn residence(&self, range: Range<u64>) -> io::Result<Vec<(Range<u64>, Residence)>> {
        Ok(vec![(range, if self.is_swapped { Residence::Swapped } else { Residence::InMemory })])
    }

    fn code(&self) -> Arc<CodeMap> {
        Arc::clone(&self.code)
    }

    fn frame_table(&self) -> FrameTable {
        self.table.clone()
    }

    fn module_paths<'a>(&'a self, module: &'a Module) -> Box<dyn Iterator<Item = PathBuf> + 'a> {
        Box::new([module.path.clone()].into_iter())
    }
}

impl Live for InMemory {
    fn process(&self) -> Process {
        Process::THIS
    }

    fn thread_known_as(&self, inner: Tid) -> Option<Tid> {
        Some(inner)
    }

    fn thread_count(&self) -> Option<u64> {
        Some(self.threads.lock().len() as u64)
    }

    fn is_ours(&self, _: Tid) -> bool {
        false
    }

    fn status(&self, tid: Tid) -> io::Result<Status> {
        let thread = self.thread(tid)?;
        let state = thread.blocked.map_or(b'R', |_| b'S');
        Ok(Status { name: thread.name.into(), state, core: None })
    }

    fn last_ran(&self, _: Tid) -> Option<Duration> {
        None
    }

    fn core_clocks(&self, _: &BTreeSet<usize>) -> BTreeMap<usize, Duration> {
        BTreeMap::new()
    }

    fn cpu_time(&self, tid: Tid) -> Option<Duration> {
        Some(self.thread(tid).ok()?.cpu_time)
    }
}
