//! Figures about this process. Each is `None` where it cannot be measured.

use std::collections::BTreeMap;
use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::{cgroup, check, read_clock};

pub(crate) fn cpu_time() -> Option<Duration> {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// Reads a file that may hold names that are not UTF-8.
pub(crate) fn read_text(path: impl AsRef<std::path::Path>) -> std::io::Result<String> {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The `Name: 12 kB` lines of a file in `/proc`, in bytes.
pub(crate) fn sizes(path: &str) -> BTreeMap<String, u64> {
    let size = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let kibibytes: u64 = value.strip_suffix("kB")?.trim().parse().ok()?;
        Some((name.to_owned(), kibibytes.saturating_mul(1024)))
    };
    read_text(path).unwrap_or_default().lines().filter_map(size).collect()
}

fn configured(name: libc::c_int) -> Option<u64> {
    // SAFETY: the call takes any name and touches no memory.
    u64::try_from(unsafe { libc::sysconf(name) }).ok().filter(|value| *value > 0)
}

pub(crate) fn page_size() -> u64 {
    configured(libc::_SC_PAGESIZE).unwrap_or(4096)
}

pub(crate) fn rss() -> Option<u64> {
    let pages: u64 = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * page_size())
}

/// The peak resident size, for systems without `/proc`.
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
    fs::metadata("/proc/self/task").ok()?.nlink().checked_sub(2).filter(|count| *count > 0)
}

pub(crate) fn open_fds() -> Option<u64> {
    let directory = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    // Since Linux 6.2 the directory's size is the count.
    let size = fs::metadata(directory).ok()?.len();
    if cfg!(target_os = "linux") && size > 0 {
        return Some(size);
    }
    // The listing holds a descriptor of its own.
    (fs::read_dir(directory).ok()?.count() as u64).checked_sub(1)
}

pub(crate) fn uptime() -> Option<Duration> {
    let stat = read_text("/proc/self/stat").ok()?;
    let started: f64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
    #[cfg(target_os = "linux")]
    let now = read_clock(libc::CLOCK_BOOTTIME)?;
    #[cfg(not(target_os = "linux"))]
    let now = read_clock(libc::CLOCK_MONOTONIC)?;
    let started = Duration::try_from_secs_f64(started / configured(libc::_SC_CLK_TCK)? as f64).ok()?;
    Some(now.saturating_sub(started))
}

/// The cores that this process may run on, whatever its quota.
pub(crate) fn cores() -> usize {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: zeroes are an empty set, and the call writes no more than the size given.
        let allowed = unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            check(libc::sched_getaffinity(libc::getpid(), size_of_val(&set), &mut set))
                .map(|_| libc::CPU_COUNT(&set))
        };
        if let Ok(count @ 1..) = allowed {
            return count as usize;
        }
    }
    configured(libc::_SC_NPROCESSORS_ONLN).map_or(1, |count| count as usize)
}

/// How much more memory the process can take before the cgroup or the machine runs out.
pub(crate) fn memory_headroom() -> Option<u64> {
    let machine = sizes("/proc/meminfo").get("MemAvailable").copied();
    machine.into_iter().chain(cgroup::memory().and_then(|memory| memory.headroom)).min()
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
