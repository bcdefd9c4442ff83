//! The calls by which the command looks at another process. The library never makes them.

pub(crate) mod events;
pub(crate) mod filter;
mod mappings;
pub(crate) mod pause;
pub(crate) mod rights;

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(crate) use mappings::{Mapping, code_mappings, file_mappings};

use super::all_registers::AllRegisters;
use super::memory;
use crate::sys::living_thread;
use crate::sys::process::{Process, read_text};
use crate::sys::thread::Tid;

const DESCRIPTORS: &str = "/proc/thread-self/fd";

/// A thread's registers, and its stack from the stack pointer up.
pub(crate) struct CopiedStack {
    pub(crate) registers: AllRegisters,
    pub(crate) bytes: Vec<u8>,
    /// The stack was copied at this time or later.
    pub(crate) taken: SystemTime,
}

/// Where the process's executable is or was.
pub(crate) fn executable(process: Process) -> Option<PathBuf> {
    Some(Mapping::path_of(fs::read_link(process.file("exe")).ok()?.as_os_str().as_bytes()))
}

/// Where our own vDSO is. Every 64-bit process has the same one.
pub(crate) fn own_vdso() -> u64 {
    // SAFETY: the call takes any key, and only reads.
    unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) }
}

/// Copies from the memory that the thread `tid` has, or had if it is a main thread that has exited. Returns 0
/// where nothing is mapped.
pub(crate) fn read_memory(tid: Tid, address: u64, into: &mut [u8]) -> io::Result<usize> {
    if !filter::allows(filter::Call::ReadMemory) {
        return Ok(File::open(living_thread::path(tid, "mem"))?.read_at(into, address).unwrap_or(0));
    }
    let copied = memory::copy_from(tid, address, into).or_else(|error| {
        let has_exited = error.raw_os_error() == Some(libc::ESRCH);
        let other = has_exited.then(|| living_thread::in_place_of_main(tid)).flatten();
        memory::copy_from(other.ok_or(error)?, address, into)
    });
    match copied {
        Err(error) if error.raw_os_error() == Some(libc::EFAULT) => Ok(0),
        copied => copied,
    }
}

/// The value of the line `key:` in a `status` file.
pub(crate) fn field<'a>(status: &'a str, key: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

/// A thread's CPU time. It moves whenever the thread has had a core.
///
/// The kernel brings another process's figure up to date only at its tick. So a nanosecond is added
/// for each turn on a core, which it counts at once.
pub(crate) fn cpu_time(process: Process, tid: Tid) -> Option<Duration> {
    let mut buffer = [0; 80];
    let scheduled =
        super::task::read(process, tid, "schedstat", &mut buffer).ok().and_then(run_time_and_turns);
    if let Some((nanoseconds, turns)) = scheduled.filter(|(_, turns)| *turns > 0) {
        return Some(Duration::from_nanos(nanoseconds.saturating_add(turns)));
    }
    // A kernel without `CONFIG_SCHED_INFO`, or a thread that has yet to run.
    let stat = read_text(process.file(format_args!("task/{tid}/stat"))).ok()?;
    let ticks: u64 = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2).flat_map(str::parse::<u64>).sum();
    let tick = Duration::from_secs(1) / rustix::param::clock_ticks_per_second() as u32;
    Some(tick.mul_f64(ticks as f64) + Duration::from_nanos(super::task::sleeps(process, tid).unwrap_or(0)))
}

fn run_time_and_turns(schedstat: &[u8]) -> Option<(u64, u64)> {
    let mut numbers = str::from_utf8(schedstat).ok()?.split(' ');
    Some((numbers.next()?.parse().ok()?, numbers.nth(1)?.parse().ok()?))
}

/// The CPU time of our children that have ended, and of theirs.
pub(crate) fn children_cpu_time() -> Duration {
    // SAFETY: zeroes are a valid `rusage`, and the call only fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let span = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    span(usage.ru_utime) + span(usage.ru_stime)
}

/// Each event and each module takes a descriptor. Children that are started later inherit this.
pub(crate) fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // What does not fit is left out, and reported there.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// A descriptor that only holds on to what is at `path`, without opening it.
pub(crate) fn pin(path: impl AsRef<Path>) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

/// A path that leads to `file` for as long as it is open.
pub(crate) fn path_to(file: &File) -> PathBuf {
    format!("{DESCRIPTORS}/{}", file.as_raw_fd()).into()
}

/// Like [`pin`]. Below the [`path_to`] a container's root, links and `..` lead where they do in the container.
fn pin_inside_root(path: &Path) -> io::Result<File> {
    let mut parts = path.strip_prefix(DESCRIPTORS).unwrap_or("".as_ref()).iter();
    let Some(root) = parts.next().filter(|_| parts.as_path() != Path::new("")) else { return pin(path) };
    let (root, how) =
        (pin(Path::new(DESCRIPTORS).join(root))?, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
    match openat2(root, parts.as_path(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), how) {
        // Before Linux 5.6.
        Err(rustix::io::Errno::NOSYS) => pin(path),
        pinned => Ok(pinned?.into()),
    }
}

/// Opens a regular file. Another user may swap a device in at any moment, and opening one can have
/// effects, so what is checked is the very file that is then opened.
pub(crate) fn open_regular(path: &Path) -> Option<File> {
    let pinned =
        pin_inside_root(path).ok().filter(|file| file.metadata().is_ok_and(|found| found.is_file()))?;
    let open = |path: &Path| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    match open(&path_to(&pinned)) {
        // Without `/proc` there is no other process to distrust.
        Err(error) if error.kind() == io::ErrorKind::NotFound => open(path).ok(),
        opened => opened.ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_in_a_container_stay_in_it() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("real"), "inside").unwrap();
        for (link, to) in [("absolute", "/real"), ("up", "../../real"), ("out", "/etc/passwd")] {
            std::os::unix::fs::symlink(to, directory.path().join(link)).unwrap();
        }
        let root = pin(&directory).unwrap();
        let read =
            |name| open_regular(&path_to(&root).join(name)).map(|file| io::read_to_string(file).unwrap());
        assert_eq!(["absolute", "up", "out"].map(read), [Some("inside".into()), Some("inside".into()), None]);
    }
}
