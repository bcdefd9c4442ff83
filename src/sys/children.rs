//! A process's children, and where their threads wait. Only `/proc` is read: no pipe is opened, and no child reaped.

use std::fs;
use std::time::Duration;

use super::native::task::{self, Blocked};
use super::pace;
use super::proc_cache::Lease;
use super::process::{Process, read_text};
use super::thread::Tid;

/// What is read in `/proc` for one thread of a child.
const NAMES_A_THREAD: usize = 5;
const DESCRIPTORS: usize = 14;

/// A child, with all that it has started.
pub(crate) struct Child {
    pub(crate) pid: i32,
    /// The child's pid in its own pid namespace. In a container that differs from `pid`.
    pub(crate) inner_pid: i32,
    pub(crate) name: String,
    /// The links of its first descriptors. A shell keeps a stream that it has redirected at 10 or above.
    pub(crate) links: [Option<String>; DESCRIPTORS],
    pub(crate) threads: Vec<ChildThread>,
}

pub(crate) struct ChildThread {
    /// The core that it last ran on, and when by that core's clock. `None` if it runs, or that is not known.
    pub(crate) last_ran: Option<(usize, Duration)>,
    /// The link of the descriptor that it waits for, and whether it waits to write.
    pub(crate) waits_for: Option<(String, bool)>,
}

/// The children that the oldest threads have started. About `names` names of `/proc` are read at most, and a child
/// that would take more is left out.
pub(crate) fn list(of: Process, names: usize) -> Vec<Child> {
    let lease = Lease::for_names(of, of.thread_count().unwrap_or(0).min(names as u64 / 2));
    let of_thread = |tid: Tid| pids_in(lease.in_task(of, format_args!("{tid}/children")));
    let pids = task::oldest(of, names / 2).unwrap_or_default().into_iter().flat_map(of_thread);
    let mut threads_left = names / 2 / NAMES_A_THREAD;
    pids.take(threads_left).filter_map(|pid| read(pid, &mut threads_left)).collect()
}

/// The process that a descriptor is for, if it is a pidfd.
pub(crate) fn behind_descriptor(of: Process, number: u32) -> Option<i32> {
    let info = read_text(of.file(format_args!("fdinfo/{number}"))).ok()?;
    info.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok())
}

fn pids_in(path: String) -> Vec<i32> {
    pace::rest();
    read_text(path).unwrap_or_default().split_ascii_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

fn link(pid: i32, descriptor: u64) -> Option<String> {
    Some(fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?.to_string_lossy().into_owned())
}

fn read(pid: i32, threads_left: &mut usize) -> Option<Child> {
    let (mut unread, mut threads) = (vec![pid], Vec::new());
    while let Some(pid) = unread.pop() {
        for entry in fs::read_dir(format!("/proc/{pid}/task")).ok()? {
            *threads_left = threads_left.checked_sub(1)?;
            let folder = entry.ok()?.path().display().to_string();
            threads.extend(read_thread(pid, &folder));
            unread.extend(pids_in(format!("{folder}/children")));
        }
    }
    let name = read_text(format!("/proc/{pid}/comm")).ok()?.trim_end().to_owned();
    *threads_left = threads_left.checked_sub(DESCRIPTORS / NAMES_A_THREAD + 1)?;
    let links = std::array::from_fn(|descriptor| link(pid, descriptor as u64));
    let status = read_text(format!("/proc/{pid}/status")).ok()?;
    let inner =
        status.lines().find_map(|line| line.strip_prefix("NSpid:")?.rsplit('\t').next()?.parse().ok());
    (!threads.is_empty()).then_some(Child { pid, inner_pid: inner.unwrap_or(pid), name, links, threads })
}

/// `None` if it has ended.
fn read_thread(pid: i32, folder: &str) -> Option<ChildThread> {
    let text = |file: &str| read_text(format!("{folder}/{file}")).ok();
    let status = task::Status::parse(text("stat")?.as_bytes()).filter(|it| !b"ZX".contains(&it.state))?;
    let blocked = text("syscall").and_then(|line| Blocked::parse(line.trim_end()));
    let waits_for = blocked.and_then(|blocked| blocked.descriptor(|_| None));
    let last_ran = text("sched").filter(|_| status.state != b'R').and_then(|it| task::last_ran_in(&it));
    Some(ChildThread {
        // The date is erased when a thread is woken onto another core.
        last_ran: status.core.zip(last_ran.filter(|time| !time.is_zero())),
        waits_for: waits_for.and_then(|(descriptor, is_write)| Some((link(pid, descriptor)?, is_write))),
    })
}
