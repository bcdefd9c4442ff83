//! Reading about this process's threads without the heap. All of it is safe in a signal handler.

use std::ffi::CStr;
use std::io::Write;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::time::Duration;

use rustix::fs::{self, Mode, OFlags, RawDir};

use crate::sys::thread::Tid;

const TASKS: &CStr = c"/proc/self/task";

/// The directory has a link for each thread. Unlike a listing, this takes no descriptor and none of the kernel's memory.
pub(crate) fn thread_count() -> Option<usize> {
    let links = fs::statat(fs::CWD, TASKS, fs::AtFlags::empty()).ok()?.st_nlink;
    usize::try_from(links).ok()?.checked_sub(2).filter(|count| *count > 0)
}

/// Calls `each` with the id of every thread, until it breaks.
pub(crate) fn for_each_thread(mut each: impl FnMut(Tid) -> ControlFlow<()>) {
    let Ok(directory) = fs::openat(fs::CWD, TASKS, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) else {
        return;
    };
    let mut room = [MaybeUninit::uninit(); 1024];
    let mut entries = RawDir::new(directory, &mut room);
    while let Some(Ok(entry)) = entries.next() {
        let tid = entry.file_name().to_str().ok().and_then(|name| name.parse().ok());
        if tid.is_some_and(|tid| each(tid).is_break()) {
            return;
        }
    }
}

fn read<'a>(tid: Tid, name: &str, room: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut path = [0; 64];
    write!(&mut path[..], "{}/{tid}/{name}", TASKS.to_str().ok()?).ok()?;
    let path = CStr::from_bytes_until_nul(&path).ok()?;
    let file = fs::openat(fs::CWD, path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let length = rustix::io::read(file, &mut *room).ok()?;
    room.get(..length)
}

/// The fields that we need from a thread's `stat`.
pub(crate) struct Stat<'a> {
    pub(crate) name: &'a [u8],
    /// The thread waits, and not for a core or a disk.
    pub(crate) is_asleep: bool,
    pub(crate) has_ended: bool,
    /// The core that it last ran on.
    pub(crate) core: Option<usize>,
}

pub(crate) fn stat(tid: Tid, room: &mut [u8; 1024]) -> Option<Stat<'_>> {
    let text = read(tid, "stat", room)?;
    let (open, close) =
        (text.iter().position(|byte| *byte == b'(')?, text.iter().rposition(|byte| *byte == b')')?);
    let mut fields = str::from_utf8(text.get(close + 2..)?).ok()?.split(' ');
    let state = fields.next()?;
    Some(Stat {
        name: text.get(open + 1..close)?,
        is_asleep: state == "S",
        has_ended: state == "Z",
        core: fields.nth(35).and_then(|core| core.parse().ok()),
    })
}

/// When a thread last ran, by the clock of its core, and how often it has gone to sleep.
pub(crate) fn last_run(tid: Tid) -> Option<(Duration, u64)> {
    let mut room = [0; 4096];
    let text = read(tid, "sched", &mut room)?;
    let field = |name: &str| {
        // The first line has the thread's name, which may be any bytes.
        let lines = text.split(|byte| *byte == b'\n').skip(1).filter_map(|line| str::from_utf8(line).ok());
        lines
            .filter_map(|line| line.split_once(':'))
            .find(|(key, _)| key.trim_end() == name)
            .map(|(_, value)| value.trim())
    };
    let (millis, nanos) = field("se.exec_start")?.split_once('.')?;
    let time =
        Duration::from_millis(millis.parse().ok()?).checked_add(Duration::from_nanos(nanos.parse().ok()?))?;
    Some((time, field("nr_voluntary_switches")?.parse().ok()?))
}
