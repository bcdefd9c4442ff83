//! What a signal would do to the system call that a thread waits in, and whether a deadline ends the wait.
//!
//! Which calls fail with `EINTR` in spite of `SA_RESTART` is listed in
//! <https://man7.org/linux/man-pages/man7/signal.7.html>, under "Interruption of system calls".

use std::time::Duration;

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};

use super::interrupted::number_in_code;
use super::memory;
use super::task::Blocked;
use crate::sys::thread::Tid;
use crate::sys::{process, read_clock};

/// What a signal does to a wait, from the best case to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OnSignal {
    /// The kernel lets the call go on, or makes it again.
    Unaffected,
    /// The call fails with `EINTR`. Made again, it ends when it would have ended.
    Repeatable,
    /// The call may fail with `EINTR`. Made again, it waits for its whole timeout once more.
    RepeatableFromStart,
    /// The caller would notice: by a short count, say.
    Noticed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Wait {
    pub(crate) on_signal: OnSignal,
    /// The most time that is left until a deadline ends it. A pause of a fixed length has no deadline.
    pub(crate) until_deadline: Option<Duration>,
    /// The thread waits on a futex until another thread wakes it.
    pub(crate) is_parked: bool,
    /// The call fails with `EINTR` even if its time is already up, as `poll` does.
    pub(crate) fails_at_its_end: bool,
    /// A read and a write can have the same arguments, so only the code tells which call has failed.
    pub(crate) is_on_a_socket: bool,
}

#[cfg(target_arch = "x86_64")]
mod older_calls {
    pub(crate) use libc::{SYS_epoll_wait as EPOLL_WAIT, SYS_poll as POLL, SYS_select as SELECT};
}

/// aarch64 has only their successors.
#[cfg(target_arch = "aarch64")]
mod older_calls {
    pub(crate) const EPOLL_WAIT: i64 = -2;
    pub(crate) const POLL: i64 = -3;
    pub(crate) const SELECT: i64 = -4;
}

pub(super) use older_calls::{EPOLL_WAIT, POLL, SELECT};

/// Calls that no handled signal cuts short.
#[rustfmt::skip]
const UNAFFECTED: [i64; 21] = [
    libc::SYS_brk, libc::SYS_clone, libc::SYS_clone3, libc::SYS_close, libc::SYS_exit, libc::SYS_fdatasync,
    libc::SYS_flock, libc::SYS_fsync, libc::SYS_getdents64, libc::SYS_madvise, libc::SYS_mmap, libc::SYS_mprotect,
    libc::SYS_mremap, libc::SYS_munmap, libc::SYS_openat, libc::SYS_pread64, libc::SYS_pwrite64, libc::SYS_statx,
    libc::SYS_unlinkat, libc::SYS_wait4, libc::SYS_waitid,
];

/// A relative sleep of a multiple of this is a fixed pause. One that was worked out from a deadline is seldom so round.
const ROUND_NANOSECONDS: u32 = 100_000;

impl Wait {
    /// For a thread of this process.
    pub(crate) fn of(tid: Tid, at: &Blocked) -> Self {
        let plain = |on_signal| Self {
            on_signal,
            until_deadline: None,
            is_parked: false,
            fails_at_its_end: false,
            is_on_a_socket: false,
        };
        let timed = |on_signal, until_deadline| Self { until_deadline, ..plain(on_signal) };
        let in_milliseconds = |timeout: u64| match u64::try_from(timeout as i32) {
            Ok(timeout) => timed(OnSignal::RepeatableFromStart, Some(Duration::from_millis(timeout))),
            Err(_) => plain(OnSignal::Repeatable),
        };
        let sleep = |asked: u64, left: u64| {
            let on_signal = if asked == left { OnSignal::Repeatable } else { OnSignal::RepeatableFromStart };
            timed(on_signal, time_at(asked, 1).filter(|time| time.subsec_nanos() % ROUND_NANOSECONDS != 0))
        };
        let file = |descriptor: u64| File::of(tid, descriptor as i32);
        let Some((number, [first, second, third, fourth, fifth, _])) = at.call else {
            return plain(OnSignal::Unaffected);
        };
        // A socket may have a timeout, which only the host can ask for.
        let on_a_socket = || match read(at.pc.wrapping_sub(8)).and_then(number_in_code) == Some(number) {
            true => Self { is_on_a_socket: true, ..plain(OnSignal::RepeatableFromStart) },
            false => plain(OnSignal::Noticed),
        };
        match number {
            libc::SYS_futex => Self::on_futex(second as i32, fourth),
            EPOLL_WAIT | libc::SYS_epoll_pwait => in_milliseconds(fourth),
            libc::SYS_epoll_pwait2 => timed(OnSignal::RepeatableFromStart, time_at(fourth, 1)),
            libc::SYS_nanosleep => sleep(first, second),
            libc::SYS_clock_nanosleep if second as i32 & libc::TIMER_ABSTIME == 0 => sleep(third, fourth),
            libc::SYS_clock_nanosleep => timed(OnSignal::Repeatable, time_until(third, first as i32)),
            POLL => Self { fails_at_its_end: true, ..in_milliseconds(third) },
            // These three calls write the time that is left into their timeout.
            libc::SYS_ppoll => timed(OnSignal::Repeatable, time_at(third, 1)),
            libc::SYS_pselect6 => timed(OnSignal::Repeatable, time_at(fifth, 1)),
            SELECT => timed(OnSignal::Repeatable, time_at(fifth, 1000)),
            libc::SYS_read | libc::SYS_readv => match file(first) {
                File::Socket => on_a_socket(),
                File::Timer => timed(OnSignal::Unaffected, Some(Duration::ZERO)),
                File::Stream | File::Stored => plain(OnSignal::Unaffected),
                File::Unknown => plain(OnSignal::Noticed),
            },
            libc::SYS_recvfrom if fourth as i32 & libc::MSG_WAITALL == 0 => on_a_socket(),
            libc::SYS_recvmsg if third as i32 & libc::MSG_WAITALL == 0 => on_a_socket(),
            // std repeats it, and the kernel does unless the listener has a timeout, which few have.
            libc::SYS_accept | libc::SYS_accept4 => plain(OnSignal::Unaffected),
            libc::SYS_write | libc::SYS_writev if file(first) == File::Stored => plain(OnSignal::Unaffected),
            _ if UNAFFECTED.contains(&number) => plain(OnSignal::Unaffected),
            _ => plain(OnSignal::Noticed),
        }
    }

    fn on_futex(operation: i32, timeout: u64) -> Self {
        let is_real_time = operation & libc::FUTEX_CLOCK_REALTIME != 0;
        let clock = if is_real_time { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC };
        let (on_signal, until_deadline) = match operation & libc::FUTEX_CMD_MASK {
            // The handler ends these as a spurious wake-up, after which the caller works out the time again.
            libc::FUTEX_WAIT if timeout != 0 => (OnSignal::Repeatable, time_at(timeout, 1)),
            libc::FUTEX_WAIT_BITSET if timeout != 0 => (OnSignal::Repeatable, time_until(timeout, clock)),
            _ => (OnSignal::Unaffected, None),
        };
        Self {
            on_signal,
            until_deadline,
            is_parked: timeout == 0,
            fails_at_its_end: false,
            is_on_a_socket: false,
        }
    }
}

#[derive(PartialEq)]
enum File {
    Socket,
    Timer,
    /// A pipe, a terminal, an `eventfd` or the like.
    Stream,
    Stored,
    Unknown,
}

impl File {
    fn of(tid: Tid, descriptor: i32) -> Self {
        let path = process::own(format_args!("task/{tid}/fd/{descriptor}"));
        // The file's type is taken from the kernel's cache, as asking a network file system could hang.
        let is_regular = || {
            statx(CWD, &path, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE)
                .is_ok_and(|file| FileType::from_raw_mode(file.stx_mode.into()) == FileType::RegularFile)
        };
        let link = std::fs::read_link(&path);
        let Ok(link) = link.as_ref().map(|link| link.to_string_lossy()) else { return Self::Unknown };
        match &*link {
            "anon_inode:[timerfd]" => Self::Timer,
            link if link.starts_with("socket:") => Self::Socket,
            link if link.starts_with('/') && is_regular() => Self::Stored,
            _ => Self::Stream,
        }
    }
}

fn read<const N: usize>(address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    (address != 0 && memory::copy_by_kernel(address, &mut bytes).ok()? == N).then_some(bytes)
}

/// The seconds and the fraction at `address`. The fraction counts in steps of `unit` nanoseconds.
fn time_at(address: u64, unit: u32) -> Option<Duration> {
    let bytes: [u8; 16] = read(address)?;
    let [seconds, fraction] = [0, 1].map(|at| u64::from_ne_bytes(bytes.as_chunks().0[at]));
    Duration::from_secs(seconds).checked_add(Duration::from_nanos(fraction.checked_mul(unit.into())?))
}

fn time_until(deadline: u64, clock: libc::clockid_t) -> Option<Duration> {
    Some(time_at(deadline, 1)?.saturating_sub(read_clock(clock)?))
}
