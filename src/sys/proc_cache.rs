//! Giving back the kernel's memory for our reads of `/proc`.
//!
//! For each name that is listed or opened in `/proc`, the kernel caches a dentry and an inode, and charges them to
//! the reader's cgroup. It can reclaim them, but frees them only after a delay, so a cgroup at its limit may be killed
//! first. All that is cached below `/proc/TID` goes when that thread exits (`proc_flush_pid` in the kernel's
//! `fs/proc/base.c`), and `/proc/TID/task` leads to every thread of the process. So while a [`Lease`] exists, this
//! process's threads and descriptors are read through the directory of a thread that does nothing but exit afterwards.

use std::fmt::Display;
use std::sync::{Arc, Weak, mpsc};

use super::fork::PerProcess;
use super::process::{self, Process};
use super::sync::Lock;
use super::{living_thread, pace, thread};

/// Fewer names than this take less memory than the thread would.
const FEW_NAMES: u64 = 128;

/// What the kernel caches for one name, rounded up.
const NAME_BYTES: u64 = 1 << 10;

static CURRENT: PerProcess<Lock<Weak<Anchor>>> = PerProcess::new();

/// Whether caching `names` names takes at most a quarter of the memory that is spare.
pub(super) fn has_room_for(names: u64) -> bool {
    names < FEW_NAMES || process::memory_headroom().is_none_or(|spare| names * NAME_BYTES <= spare / 4)
}

/// The thread below whose directory the names are cached. It exits when this is dropped.
struct Anchor {
    tid: thread::Tid,
    _wakes_it: mpsc::Sender<()>,
}

/// What is cached while any lease exists is freed when the last one is dropped.
pub(crate) struct Lease(Option<Arc<Anchor>>);

impl Lease {
    /// A lease to hold while about `names` names are read. If no thread can be started, they stay cached.
    pub(crate) fn for_names(process: Process, names: u64) -> Self {
        let lease = Self::current(process);
        // A process that is ending needs no memory back, and may not be able to start a thread.
        if lease.0.is_some() || !process.is_this() || names < FEW_NAMES || pace::is_hurried() {
            return lease;
        }
        let anchor = Anchor::start().map(Arc::new);
        anchor.iter().for_each(|anchor| *CURRENT.get().lock() = Arc::downgrade(anchor));
        Self(anchor)
    }

    /// Shares the lease that someone else holds, if anyone does.
    pub(crate) fn current(process: Process) -> Self {
        Self(process.is_this().then(|| CURRENT.get().lock().upgrade()).flatten())
    }

    /// The path of `file` in the process's directory `task`. It is valid while this lease exists.
    pub(crate) fn in_task(&self, process: Process, file: impl Display) -> String {
        match &self.0 {
            Some(anchor) => format!("/proc/{}/task/{file}", anchor.tid),
            None => process.file(format_args!("task/{file}")),
        }
    }

    /// The path of the directory of the host's descriptors. It is valid while this lease exists.
    pub(crate) fn descriptors(&self, process: Process) -> String {
        match &self.0 {
            Some(_) => {
                let hosts = living_thread::in_place_of_main("self").unwrap_or(process.id());
                self.in_task(process, format_args!("{hosts}/fd"))
            }
            None => process.file("fd"),
        }
    }
}

impl Anchor {
    fn start() -> Option<Self> {
        let ((tell, told), (wakes_it, woken)) = (mpsc::sync_channel(1), mpsc::channel::<()>());
        thread::spawn("proc", move || _ = (tell.send(thread::current_id()), woken.recv())).ok()?;
        let anchor = Self { tid: told.recv().ok()??, _wakes_it: wakes_it };
        // `/proc` may belong to another pid namespace, where the same number is another thread's.
        let is_our_namespace =
            std::fs::read_link("/proc/self").ok()?.to_str()?.parse() == Ok(std::process::id());
        (is_our_namespace && std::fs::metadata(format!("/proc/{}/task", anchor.tid)).is_ok())
            .then_some(anchor)
    }
}
