//! Figures about this process. Each is `None` where it cannot be measured.

use std::collections::BTreeMap;
use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use procfs_core::FromRead;
use procfs_core::process::{Stat, StatM};
use rustix::process::{Resource, getrlimit};

use super::{cgroup, check, read_clock};

/// The path of one of this process's files in `/proc`.
pub(crate) fn own(file: impl std::fmt::Display) -> String {
    format!("/proc/self/{file}")
}

pub(crate) fn cpu_time() -> Option<Duration> {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// The same without our own threads, where the platform tells those apart.
pub(crate) fn host_cpu_time() -> Duration {
    #[cfg(native)]
    let own = super::thread::own_cpu_time();
    #[cfg(not(native))]
    let own = Duration::ZERO;
    cpu_time().unwrap_or_default().saturating_sub(own)
}

/// Reads a file that may hold names that are not UTF-8.
pub(crate) fn read_text(path: impl AsRef<std::path::Path>) -> std::io::Result<String> {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// Reads and parses one of this process's files in `/proc`.
pub(super) fn parse_own<T: FromRead>(file: &str) -> Option<T> {
    T::from_read(read_text(own(file)).ok()?.as_bytes()).ok()
}

/// The `Name: 12 kB` lines of a file in `/proc`, in bytes.
///
/// Not by `procfs-core`, which gives no figure at all if a sandbox leaves out one of dozens of lines.
pub(crate) fn sizes(path: &str) -> BTreeMap<String, u64> {
    let size = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let kibibytes: u64 = value.strip_suffix("kB")?.trim().parse().ok()?;
        Some((name.to_owned(), kibibytes.saturating_mul(1024)))
    };
    read_text(path).unwrap_or_default().lines().filter_map(size).collect()
}

pub(crate) fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

pub(crate) fn rss() -> Option<u64> {
    Some(parse_own::<StatM>("statm")?.resident.saturating_mul(page_size()))
}

/// The peak resident size, for systems without `/proc`. `rustix` lacks the call.
pub(crate) fn peak_rss() -> Option<u64> {
    let mut usage = MaybeUninit::<libc::rusage>::uninit();
    // SAFETY: the call fills `usage` when it succeeds.
    let usage = unsafe {
        check(libc::getrusage(libc::RUSAGE_SELF, usage.as_mut_ptr())).ok()?;
        usage.assume_init()
    };
    let unit = if cfg!(target_vendor = "apple") { 1 } else { 1024 };
    u64::try_from(usage.ru_maxrss).ok().filter(|peak| *peak > 0).map(|peak| peak * unit)
}

pub(crate) fn thread_count() -> Option<u64> {
    // A directory has two links and one for each directory in it. This takes no descriptor.
    fs::metadata(own("task")).ok()?.nlink().checked_sub(2).filter(|count| *count > 0)
}

pub(crate) fn open_fds() -> Option<u64> {
    let directory = if cfg!(target_os = "linux") { own("fd") } else { "/dev/fd".to_owned() };
    // Since Linux 6.2 the directory's size is the count.
    let size = fs::metadata(&directory).ok()?.len();
    if cfg!(target_os = "linux") && size > 0 {
        return Some(size);
    }
    // The listing holds a descriptor of its own.
    (fs::read_dir(directory).ok()?.count() as u64).checked_sub((!super::descriptors::is_private()).into())
}

/// The soft limit on open descriptors.
pub(crate) fn descriptor_limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

pub(crate) fn machine_memory() -> Option<u64> {
    sizes("/proc/meminfo").get("MemTotal").copied()
}

pub(crate) fn uptime() -> Option<Duration> {
    let ticks = parse_own::<Stat>("stat")?.starttime as f64;
    #[cfg(target_os = "linux")]
    let now = read_clock(libc::CLOCK_BOOTTIME)?;
    #[cfg(not(target_os = "linux"))]
    let now = read_clock(libc::CLOCK_MONOTONIC)?;
    let started = Duration::try_from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64).ok()?;
    Some(now.saturating_sub(started))
}

/// The cores that this process may run on, whatever its quota.
pub(crate) fn cores() -> usize {
    #[cfg(target_os = "linux")]
    if let Ok(allowed) = rustix::thread::sched_getaffinity(Some(rustix::process::getpid())) {
        return allowed.count().max(1) as usize;
    }
    // SAFETY: the call takes any name and touches no memory.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

pub(crate) fn address_space_limit() -> Option<u64> {
    getrlimit(Resource::As).current
}

/// Whether the calling thread may be under a seccomp filter. One may kill rather than refuse, and
/// cannot be asked which.
#[cfg(native)]
pub(crate) fn is_under_a_filter() -> bool {
    let status = own(format_args!("task/{}/status", super::thread::current_id().unwrap_or_default()));
    let is_filtered = |line: &str| line.strip_prefix("Seccomp:").is_some_and(|mode| mode.trim() != "0");
    read_text(status).map_or(true, |status| status.lines().any(is_filtered))
}

/// How many more bytes the process may map under `RLIMIT_AS` and `RLIMIT_DATA`. With neither set,
/// no file is read.
pub(crate) fn spare_address_space() -> Option<u64> {
    let [all, data] = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    all.or(data)?;
    let used: StatM = parse_own("statm")?;
    let spare = |limit: u64, pages: u64| limit.saturating_sub(pages.saturating_mul(page_size()));
    all.map(|all| spare(all, used.size)).into_iter().chain(data.map(|data| spare(data, used.data))).min()
}

/// How much more memory the process can take before the machine, the cgroup or its own limits run out.
pub(crate) fn memory_headroom() -> Option<u64> {
    let machine = sizes("/proc/meminfo").get("MemAvailable").copied();
    let group = cgroup::memory().and_then(|memory| memory.headroom);
    [machine, group, spare_address_space()].into_iter().flatten().min()
}

/// glibc's `struct mallinfo2`: `arena`, `ordblks`, `smblks`, `hblks`, `hblkhd`, `usmblks`,
/// `fsmblks`, `uordblks`, `fordblks`, `keepcost`.
#[repr(C)]
pub(crate) struct Mallinfo(pub(crate) [usize; 10]);

/// Asks glibc's allocator, which locks each arena while it counts. Needs glibc 2.33.
pub(crate) fn mallinfo() -> Option<Mallinfo> {
    // SAFETY: the name is a C string, and a symbol of this name is glibc's function, which takes
    // nothing and returns ten `size_t`.
    unsafe {
        let function = libc::dlsym(libc::RTLD_DEFAULT, c"mallinfo2".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn() -> Mallinfo>>(function)
            .map(|ask| ask())
    }
}
