//! The process that is looked at. Collectors and symbols see it only through [`Image`] and [`Live`].

mod code_map;
#[cfg(outside)]
mod core_file;
#[cfg(any(test, sigdump_fuzz))]
pub(crate) mod in_memory;
#[cfg(outside)]
mod module_image;
#[cfg(outside)]
mod other;
mod regions;
mod this_process;
mod without_pagemap;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use code_map::{CUT, CodeMap, Interval, Slice, UnwindEntry, sighted_address};
#[cfg(outside)]
pub(crate) use core_file::{CoreFile, CoreThread, UnmatchedCore};
#[cfg(outside)]
pub(crate) use other::{Catalog, OtherProcess};
pub(crate) use regions::{Region, RegionKind, Residence};
pub(crate) use this_process::this_process;

use crate::model::{FrameTable, Module, ThreadName, ThreadState, Tid};
use crate::sys::native::task::{Blocked, Status};
use crate::sys::process::Process;

/// The memory, registers and modules of a process. They could as well come from a file as from a
/// process that runs. No call disturbs the process, or can fault.
pub(crate) trait Image: Send + Sync {
    /// `None` for a core file.
    fn live(&self) -> Option<&dyn Live>;

    fn threads(&self) -> io::Result<Vec<Tid>>;

    /// The registers of a thread that waits in the kernel. `None` if it runs or is ready to. A core file has them all.
    fn blocked(&self, tid: Tid) -> io::Result<Option<Blocked>>;

    /// Returns how many bytes were copied: fewer than asked for, or none, where the mapping ends.
    /// An error means that the memory may not be read at all.
    fn read(&self, address: u64, into: &mut [u8]) -> io::Result<usize>;

    /// The private memory that can be read, in order of address.
    fn regions(&self) -> io::Result<Vec<Region>>;

    /// Whether any of its memory is swapped out.
    fn has_swapped(&self) -> bool;

    /// The pages of `range` that have been used. Reading the others would make the kernel map them.
    fn residence(&self, range: Range<u64>) -> io::Result<Vec<(Range<u64>, Residence)>>;

    /// What is loaded now. Costs little while someone holds the last answer and nothing has changed.
    fn code(&self) -> Arc<CodeMap>;

    /// Every module that any answer of [`code`](Self::code) has had.
    fn frame_table(&self) -> FrameTable;

    /// Where the module's file may be, the places that cost more to find last. The caller checks that
    /// it is the same file.
    fn module_paths<'a>(&'a self, module: &'a Module) -> Box<dyn Iterator<Item = PathBuf> + 'a>;

    /// A debug file that the user has given for the module.
    fn offered_file(&self, _: &Module) -> Option<PathBuf> {
        None
    }
}

/// What only a running process has besides: clocks, the states of its threads, and `/proc`.
pub(crate) trait Live: Image {
    /// The way to its files in `/proc`.
    fn process(&self) -> Process;

    /// Our id of the thread that the process's own memory calls `inner`. They differ in a container.
    fn thread_known_as(&self, inner: Tid) -> Option<Tid>;

    /// Much cheaper than listing them.
    fn thread_count(&self) -> Option<u64>;

    /// Whether the thread is one of sigdump's.
    fn is_ours(&self, tid: Tid) -> bool;

    fn status(&self, tid: Tid) -> io::Result<Status>;

    fn name_and_state(&self, tid: Tid) -> io::Result<(ThreadName, ThreadState)> {
        self.status(tid).map(|status| (ThreadName::new(&status.name), ThreadState::of_letter(status.state)))
    }

    /// When the thread last ran, by the clock of the core that it ran on.
    fn last_ran(&self, tid: Tid) -> Option<Duration>;

    /// For each of `cores` where that is known, a time that its clock has reached.
    fn core_clocks(&self, cores: &BTreeSet<usize>) -> BTreeMap<usize, Duration>;

    /// `None` once the thread is gone.
    fn cpu_time(&self, tid: Tid) -> Option<Duration>;
}

impl dyn Image + '_ {
    /// The bytes at `address`, if all of them can be read.
    pub(crate) fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (self.read(address, &mut bytes).ok()? == N).then_some(bytes)
    }

    /// A figure that changes whenever the thread runs. `None` once the thread is gone.
    pub(crate) fn progress_of(&self, tid: Tid) -> Option<Duration> {
        self.live().map_or(Some(Duration::ZERO), |live| live.cpu_time(tid))
    }

    /// As [`Live::thread_known_as`]. A core file has the ids that the process itself knew.
    pub(crate) fn thread_called(&self, inner: Tid) -> Option<Tid> {
        self.live().map_or(Some(inner), |live| live.thread_known_as(inner))
    }

    /// As [`thread_called`](Self::thread_called), unless the thread is known to be one of sigdump's.
    pub(crate) fn hosts_thread_called(&self, inner: Tid) -> Option<Tid> {
        self.thread_called(inner).filter(|tid| !self.live().is_some_and(|live| live.is_ours(*tid)))
    }
}
