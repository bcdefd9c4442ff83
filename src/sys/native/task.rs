//! A process's threads, as the kernel sees them.

use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::sys::halt::own_threads;
use crate::sys::proc_cache::{self, Lease};
use crate::sys::process::Process;
use crate::sys::thread::{self, Tid};
use crate::sys::{process, read_clock};

/// The ids of all threads. Refused if the kernel's memory for the listing could get the process killed.
pub(crate) fn list(process: Process) -> io::Result<Vec<Tid>> {
    if !proc_cache::has_room_for(process.thread_count().unwrap_or(0)) {
        return Err(io::Error::new(
            io::ErrorKind::OutOfMemory,
            "memory is short for listing so many threads",
        ));
    }
    oldest(process, usize::MAX)
}

/// The ids of the `most` oldest threads.
pub(crate) fn oldest(process: Process, most: usize) -> io::Result<Vec<Tid>> {
    let cached = Lease::current(process);
    // The kernel caches each entry that it lists. std would have it list a thousand at a time.
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let mut entries = rustix::fs::RawDir::new(File::open(cached.in_task(process, ""))?, &mut buffer);
    let mut tids = Vec::new();
    while tids.len() < most
        && let Some(entry) = entries.next()
    {
        tids.extend(entry?.file_name().to_str().ok().and_then(|name| name.parse::<Tid>().ok()));
    }
    if !tids.contains(&process.id()) {
        return Err(io::Error::other("/proc belongs to another pid namespace"));
    }
    Ok(tids)
}

/// The kernel's encoding of "scheduler time of this one thread".
pub(super) fn cpu_clock(tid: Tid) -> libc::clockid_t {
    (!tid << 3) | 6
}

/// The id of a thread that has not ended, read back from its clock's.
pub(crate) fn id_of(handle: &JoinHandle<()>) -> Option<Tid> {
    // SAFETY: the handle keeps the thread's record valid.
    unsafe { id_of_pthread(handle.as_pthread_t() as _) }
}

/// The calling thread's id as libc has recorded it, which takes no system call. Safe in a signal handler.
pub(crate) fn recorded_id() -> Option<Tid> {
    // SAFETY: a running thread's own record is valid, and the call only reads a word of it.
    unsafe { id_of_pthread(libc::pthread_self()) }
}

/// # Safety
/// The thread must be running, or else neither joined nor detached.
pub(super) unsafe fn id_of_pthread(thread: libc::pthread_t) -> Option<Tid> {
    let mut clock = 0;
    // SAFETY: the thread's record is valid, and the call only writes `clock`.
    (unsafe { libc::pthread_getcpuclockid(thread, &mut clock) } == 0).then_some(!(clock >> 3))
}

/// `None` once the thread is gone.
pub(crate) fn cpu_time(tid: Tid) -> Option<Duration> {
    read_clock(cpu_clock(tid))
}

/// The thread's CPU time as the kernel's ticks count it: a whole tick for each that found it running.
pub(crate) fn ticked_time(tid: Tid) -> Option<Duration> {
    read_clock((!tid << 3) | 4)
}

/// The calling thread's name, padded with zeroes. Safe in a signal handler.
pub(crate) fn own_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes. If it refuses, the name stays empty.
    unsafe {
        libc::syscall(libc::SYS_prctl, libc::PR_GET_NAME, name.as_mut_ptr(), 0_usize, 0_usize, 0_usize)
    };
    name
}

pub(super) fn read<'a>(process: Process, tid: Tid, file: &str, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let cached = Lease::current(process);
    let length = File::open(cached.in_task(process, format_args!("{tid}/{file}")))?.read(buffer)?;
    Ok(buffer[..length].strip_suffix(b"\n").unwrap_or(&buffer[..length]))
}

pub(crate) struct Status {
    pub(crate) name: Vec<u8>,
    /// The kernel's letter, such as `R` for running.
    pub(crate) state: u8,
    /// The core that the thread last ran on.
    pub(crate) core: Option<usize>,
}

impl Status {
    /// Parses the file `stat`.
    pub(in crate::sys) fn parse(stat: &[u8]) -> Option<Self> {
        let open = stat.iter().position(|byte| *byte == b'(')?;
        let close = stat.iter().rposition(|byte| *byte == b')')?;
        let state = stat.get(close + 2).copied().unwrap_or_default();
        let core = stat[close..].split(|byte| *byte == b' ').nth(37);
        let core = core.and_then(|field| str::from_utf8(field).ok()?.parse().ok());
        Some(Self { name: stat.get(open + 1..close).unwrap_or_default().to_vec(), state, core })
    }
}

pub(crate) fn status(process: Process, tid: Tid) -> io::Result<Status> {
    Ok(Status::parse(read(process, tid, "stat", &mut [0; 1024])?).ok_or(io::ErrorKind::InvalidData)?)
}

/// When a thread last ran, by the [clock of its core](super::core_clocks).
pub(crate) fn last_ran(process: Process, tid: Tid) -> Option<Duration> {
    last_ran_in(&String::from_utf8_lossy(read(process, tid, "sched", &mut [0; 256]).ok()?))
}

/// When the thread last ran, from the text of its file `sched`.
pub(in crate::sys) fn last_ran_in(text: &str) -> Option<Duration> {
    let (_, milliseconds) = text.split_once("\nse.exec_start ")?.1.split_once('\n')?.0.split_once(':')?;
    Duration::try_from_secs_f64(milliseconds.trim().parse::<f64>().ok()? / 1e3).ok()
}

/// How often a thread has gone to sleep.
pub(crate) fn sleeps(process: Process, tid: Tid) -> Option<u64> {
    let cached = Lease::current(process);
    let status = process::read_text(cached.in_task(process, format_args!("{tid}/status"))).ok()?;
    status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")?.trim().parse().ok())
}

/// Where a thread waits in the kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Blocked {
    /// The system call's number and arguments. `None` in a page fault, say.
    pub(crate) call: Option<(i64, [u64; 6])>,
    pub(crate) sp: u64,
    pub(crate) pc: u64,
}

/// `None` if the thread is running or ready to run. The thread is not disturbed.
pub(crate) fn blocked(process: Process, tid: Tid) -> io::Result<Option<Blocked>> {
    // The kernel would show a thread that a crash has halted as asleep in our handler.
    if let Some(halted) = crate::sys::halt::find(tid) {
        return Ok(Some(halted.blocked()));
    }
    let mut buffer = [0; 256];
    match read(process, tid, "syscall", &mut buffer)? {
        b"running" => Ok(None),
        line => {
            Ok(Some(str::from_utf8(line).ok().and_then(Blocked::parse).ok_or(io::ErrorKind::InvalidData)?))
        }
    }
}

impl Blocked {
    /// `NUMBER ARG1 … ARG6 SP PC`, or `-1 SP PC`.
    pub(in crate::sys) fn parse(line: &str) -> Option<Self> {
        let hex = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
        let mut fields = line.split(' ');
        let (pc, sp) = (hex(fields.next_back()?)?, hex(fields.next_back()?)?);
        let number: i64 = fields.next()?.parse().ok()?;
        let arguments = std::array::from_fn(|_| fields.next().and_then(hex).unwrap_or(0));
        Some(Self { call: (number >= 0).then_some((number, arguments)), sp, pc })
    }

    /// The word that the thread sleeps on, if it is in `futex`.
    pub(crate) fn futex(&self) -> Option<u64> {
        self.call.filter(|(number, _)| *number == libc::SYS_futex).map(|(_, [address, ..])| address)
    }

    /// The value that the word of a `futex` had. For a join, that is the other thread's id.
    pub(crate) fn futex_value(&self) -> Option<Tid> {
        self.call.filter(|(number, _)| *number == libc::SYS_futex).map(|(_, [_, _, value, ..])| value as Tid)
    }

    /// The descriptor that it waits for, and whether to write. `read` gives the memory of a `poll`'s list.
    pub(crate) fn descriptor(&self, read: impl FnOnce(u64) -> Option<[u8; 8]>) -> Option<(u64, bool)> {
        #[cfg(target_arch = "x86_64")]
        const POLLS: [i64; 2] = [libc::SYS_poll, libc::SYS_ppoll];
        #[cfg(not(target_arch = "x86_64"))]
        const POLLS: [i64; 1] = [libc::SYS_ppoll];
        match self.call? {
            (libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg, [number, ..]) => {
                Some((number, false))
            }
            (libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg, [number, ..]) => {
                Some((number, true))
            }
            // A child's two outputs are polled together. A longer list belongs to an event loop.
            (call, [list, 1 | 2, ..]) if POLLS.contains(&call) => {
                let [number @ .., low, high, _, _] = read(list)?;
                Some((
                    u32::from_ne_bytes(number).into(),
                    i16::from_ne_bytes([low, high]) & libc::POLLOUT != 0,
                ))
            }
            _ => None,
        }
    }

    /// The child whose end it waits for, by its pid in the waiter's own namespace.
    pub(crate) fn child(&self) -> Option<i32> {
        let (number, [pid, ..]) = self.call?;
        Some(pid as i32).filter(|pid| number == libc::SYS_wait4 && *pid > 0)
    }

    pub(crate) fn call_name(&self) -> Option<String> {
        let (number, _) = self.call?;
        macro_rules! named {
            ($($(#[$only:meta])* $call:ident)*) => {
                match number {
                    $($(#[$only])* libc::$call => stringify!($call).trim_start_matches("SYS_").to_owned(),)*
                    _ => format!("syscall {number}"),
                }
            };
        }
        Some(named! {
            SYS_futex SYS_read SYS_write SYS_readv SYS_writev SYS_pread64 SYS_pwrite64 SYS_openat SYS_close
            SYS_fsync SYS_fdatasync SYS_flock SYS_fcntl SYS_ioctl SYS_statx SYS_getdents64 SYS_splice
            SYS_accept SYS_accept4 SYS_connect SYS_recvfrom SYS_recvmsg SYS_recvmmsg SYS_sendto SYS_sendmsg
            SYS_ppoll SYS_pselect6 SYS_epoll_pwait SYS_epoll_pwait2 SYS_io_uring_enter SYS_io_getevents
            SYS_nanosleep SYS_clock_nanosleep SYS_restart_syscall SYS_wait4 SYS_waitid SYS_clone SYS_clone3
            SYS_rt_sigtimedwait SYS_rt_sigsuspend SYS_mmap SYS_munmap SYS_madvise SYS_semtimedop
            #[cfg(target_arch = "x86_64")] SYS_poll
            #[cfg(target_arch = "x86_64")] SYS_select
            #[cfg(target_arch = "x86_64")] SYS_epoll_wait
            #[cfg(target_arch = "x86_64")] SYS_pause
        })
    }
}

/// Whether the calling thread is one of ours, or may be one that is just starting. Safe in a signal handler.
///
/// The name alone is not enough, since a thread that a provider or the logger has started inherits it. It is looked at
/// first because in a shared library, the first use of a thread-local can allocate.
pub(crate) fn is_our_thread() -> bool {
    own_name().starts_with(thread::NAME_PREFIX.as_bytes())
        && (thread::current_is_ours() || own_threads::is_one_being_born())
}
