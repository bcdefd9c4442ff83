//! Figures about this process, and for the command about another. Each is `None` where it cannot be measured.

use std::collections::BTreeMap;
use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use procfs_core::FromRead;
use procfs_core::process::{Stat, StatM};
use rustix::process::{Resource, getrlimit};

use super::{cgroup, check, living_thread, read_clock};

/// The path of one of this process's files in `/proc`.
pub(crate) fn own(file: impl std::fmt::Display) -> String {
    living_thread::path("self", file)
}

/// Where this process's executable is or was.
pub(crate) fn own_executable() -> std::path::PathBuf {
    // On Linux, std asks the main thread, which may have exited.
    let found = std::env::current_exe().or_else(|_| fs::read_link(own("exe")));
    found.unwrap_or_else(|_| std::env::args_os().next().unwrap_or_default().into())
}

/// This process, or another.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Process(Option<(i32, i32)>);

impl Process {
    pub(crate) const THIS: Self = Self(None);

    /// Another process, whose files in `/proc` are read through its thread `tid`. For the process as a whole, pass
    /// `pid` again.
    #[cfg(outside)]
    pub(crate) fn other(pid: i32, tid: i32) -> Self {
        Self(Some((pid, tid)))
    }

    #[cfg(outside)]
    pub(crate) fn thread(self) -> i32 {
        self.0.map_or(self.id(), |(_, tid)| tid)
    }

    /// Known to be `None` where there is no command, so that the library has no code for others.
    fn ids(self) -> Option<(i32, i32)> {
        self.0.filter(|_| cfg!(outside))
    }

    pub(crate) fn is_this(self) -> bool {
        self.ids().is_none()
    }

    pub(crate) fn id(self) -> i32 {
        self.ids().map_or(std::process::id() as i32, |(pid, _)| pid)
    }

    /// The path of one of its files in `/proc`.
    pub(crate) fn file(self, file: impl std::fmt::Display) -> String {
        match self.ids() {
            Some((_, tid)) => living_thread::path(tid, file),
            None => own(file),
        }
    }

    /// Reads and parses one of the process's files in `/proc`.
    pub(super) fn parse<T: FromRead>(self, file: &str) -> Option<T> {
        T::from_read(read_text(self.file(file)).ok()?.as_bytes()).ok()
    }

    pub(crate) fn cpu_time(self) -> Option<Duration> {
        // Linux's encoding of "scheduler time of this whole process".
        self.ids().map_or_else(cpu_time, |(pid, _)| read_clock(((!pid << 3) | 2) as libc::clockid_t))
    }

    /// The process's CPU time without our own threads. `None` once the process is gone.
    pub(crate) fn host_cpu_time(self) -> Option<Duration> {
        if self.is_this() { Some(host_cpu_time()) } else { self.cpu_time() }
    }

    pub(crate) fn rss(self) -> Option<u64> {
        Some(self.parse::<StatM>("statm")?.resident.saturating_mul(page_size()))
    }

    pub(crate) fn thread_count(self) -> Option<u64> {
        // A directory has two links and one for each directory in it. This takes no descriptor.
        fs::metadata(self.file("task")).ok()?.nlink().checked_sub(2).filter(|count| *count > 0)
    }

    pub(crate) fn open_fds(self) -> Option<u64> {
        let directory = if cfg!(target_os = "linux") { self.file("fd") } else { "/dev/fd".to_owned() };
        // Since Linux 6.2 the directory's size is the count.
        let size = fs::metadata(&directory).ok()?.len();
        if cfg!(target_os = "linux") && size > 0 {
            return Some(size);
        }
        if let Some(estimate) = super::open_files::estimated_count(self, super::proc_cache::has_room_for) {
            return Some(estimate);
        }
        // The listing holds a descriptor of its own.
        let is_listed = self.is_this() && !super::descriptors::is_private();
        (fs::read_dir(directory).ok()?.count() as u64).checked_sub(is_listed.into())
    }

    /// The soft limit on open descriptors.
    pub(crate) fn descriptor_limit(self) -> Option<u64> {
        self.limit(Resource::Nofile, "Max open files")
    }

    pub(crate) fn address_space_limit(self) -> Option<u64> {
        self.limit(Resource::As, "Max address space")
    }

    /// `name` is what the file `limits` calls the resource.
    fn limit(self, resource: Resource, name: &str) -> Option<u64> {
        if self.is_this() {
            return getrlimit(resource).current;
        }
        let limits = read_text(self.file("limits")).ok()?;
        limits.lines().find_map(|line| line.strip_prefix(name)?.split_ascii_whitespace().next()?.parse().ok())
    }

    pub(crate) fn uptime(self) -> Option<Duration> {
        let ticks = Self(self.ids().map(|(pid, _)| (pid, pid))).parse::<Stat>("stat")?.starttime as f64;
        #[cfg(target_os = "linux")]
        let now = read_clock(libc::CLOCK_BOOTTIME)?;
        #[cfg(not(target_os = "linux"))]
        let now = read_clock(libc::CLOCK_MONOTONIC)?;
        let started =
            Duration::try_from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64).ok()?;
        Some(now.saturating_sub(started))
    }
}

pub(crate) fn cpu_time() -> Option<Duration> {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// This process's CPU time without our own threads, where the platform can tell them apart.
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

pub(crate) fn machine_memory() -> Option<u64> {
    sizes("/proc/meminfo").get("MemTotal").copied()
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
    let used: StatM = Process::THIS.parse("statm")?;
    let spare = |limit: u64, pages: u64| limit.saturating_sub(pages.saturating_mul(page_size()));
    all.map(|all| spare(all, used.size)).into_iter().chain(data.map(|data| spare(data, used.data))).min()
}

/// How much more memory the process can take before the machine, the cgroup or its own limits run out.
pub(crate) fn memory_headroom() -> Option<u64> {
    let machine = sizes("/proc/meminfo").get("MemAvailable").copied();
    let group = cgroup::memory(Process::THIS).and_then(|memory| memory.headroom);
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
