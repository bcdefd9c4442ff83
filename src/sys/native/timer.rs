//! Sending the sampling signal, mostly by POSIX timers.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{io, mem, ptr};

use super::task;

use crate::sys::check;
use crate::sys::thread::Tid;

/// The sampling signal.
pub(crate) const SIGNAL: c_int = libc::SIGURG;
/// The top bytes of our timers' values. No pointer looks like this.
const TAG: usize = 0x5D_5D_5D << 40;

/// What sent the sampling signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// A thread's own periodic timer.
    Thread,
    /// The periodic timer of the whole process.
    Process,
    /// A single request for one thread's stack.
    Probe,
    /// A thread's own timer, of which only the ticks that fall in the kernel count.
    Kernel,
    /// No timer, but a thread's perf event.
    User,
    /// No timer, but the sampling thread, between two of the kernel's ticks.
    OffTick,
}

impl Source {
    pub(crate) fn from_number(number: u8) -> Option<Self> {
        [Self::Thread, Self::Process, Self::Probe, Self::Kernel, Self::User, Self::OffTick]
            .get(usize::from(number))
            .copied()
    }

    /// The kind of timer that has this value, if it is one of ours. Safe in a signal handler.
    pub(crate) fn of_tag(value: usize) -> Option<Self> {
        Self::from_number((value >> 32) as u8).filter(|_| value >> 40 == TAG >> 40)
    }

    fn tag(self, tid: Tid) -> usize {
        TAG | (self as usize) << 32 | tid as u32 as usize
    }
}

/// Deleted when dropped. Timers are not inherited by `fork` and do not survive `exec`.
pub(crate) struct Timer(c_int);

impl Timer {
    /// Counts the CPU time of one thread and signals that thread, so it never fires during a wait.
    pub(crate) fn on_thread_cpu(tid: Tid, source: Source) -> io::Result<Self> {
        Self::new(task::cpu_clock(tid), Some(tid), source)
    }

    /// Counts real time and signals one thread, which wakes it.
    pub(crate) fn waking(tid: Tid) -> io::Result<Self> {
        Self::new(libc::CLOCK_MONOTONIC, Some(tid), Source::Probe)
    }

    /// Counts the CPU time of the process, and signals the thread that runs unless that one blocks the signal.
    pub(crate) fn on_process_cpu() -> io::Result<Self> {
        // Older kernels signal the main thread: <https://git.kernel.org/linus/bcb7ee79029d>.
        if kernel_version() < (6, 4) {
            return Err(io::Error::other("a timer for the whole process needs Linux 6.4"));
        }
        Self::new(libc::CLOCK_PROCESS_CPUTIME_ID, None, Source::Process)
    }

    fn new(clock: libc::clockid_t, target: Option<Tid>, source: Source) -> io::Result<Self> {
        Self::sending(SIGNAL, clock, target, source)
    }

    fn sending(
        signal: c_int,
        clock: libc::clockid_t,
        target: Option<Tid>,
        source: Source,
    ) -> io::Result<Self> {
        // SAFETY: a C struct, for which zeroes are valid.
        let mut event: libc::sigevent = unsafe { mem::zeroed() };
        event.sigev_signo = signal;
        event.sigev_notify = if target.is_some() { libc::SIGEV_THREAD_ID } else { libc::SIGEV_SIGNAL };
        event.sigev_notify_thread_id = target.unwrap_or(0);
        event.sigev_value.sival_ptr = ptr::without_provenance_mut(source.tag(target.unwrap_or(0)));
        let mut id: c_int = 0;
        // SAFETY: the kernel reads `event` and writes one `int` to `id`.
        check(unsafe { libc::syscall(libc::SYS_timer_create, clock, &raw const event, &raw mut id) })?;
        Ok(Self(id))
    }

    /// Fires after `first`, then every `period`; only once if `period` is zero.
    pub(crate) fn arm(&self, first: Duration, period: Duration) -> io::Result<()> {
        let spec = |span: Duration| libc::timespec {
            tv_sec: span.as_secs() as _,
            tv_nsec: span.subsec_nanos().into(),
        };
        let times = libc::itimerspec {
            it_value: spec(first.max(Duration::from_nanos(1))),
            it_interval: spec(period),
        };
        // SAFETY: the kernel only reads `times`.
        check(unsafe { libc::syscall(libc::SYS_timer_settime, self.0, 0, &raw const times, 0_usize) })
            .map(drop)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours, and with a valid id the call cannot fail.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}

/// Sends a thread any signal, once. It holds its timer's id plus one, or 0. Safe in a signal handler.
pub(crate) struct Alarm(AtomicI32);

impl Alarm {
    pub(crate) const fn new() -> Self {
        Self(AtomicI32::new(0))
    }

    /// Returns false where there is no timer to be had.
    pub(crate) fn set(&self, signal: c_int, tid: Tid, after: Duration) -> bool {
        let timer = Timer::sending(signal, libc::CLOCK_MONOTONIC, Some(tid), Source::Probe).ok();
        let Some(timer) = timer.filter(|timer| timer.arm(after, Duration::ZERO).is_ok()) else {
            return false;
        };
        self.0.store(mem::ManuallyDrop::new(timer).0.wrapping_add(1), SeqCst);
        true
    }

    pub(crate) fn cancel(&self) {
        if let stored @ 1.. = self.0.load(SeqCst) {
            drop(Timer(stored - 1));
        }
        // Last, so that a handler which cuts in and never returns still finds the timer.
        self.0.store(0, SeqCst);
    }
}

/// Sends the sampling signal to a thread of this process. One that has just exited is no error.
pub(crate) fn signal_now(tid: Tid) {
    /// A `siginfo_t` whose code is `SI_QUEUE`. The value lies where a timer's does.
    #[repr(C)]
    struct Queued {
        header: [c_int; 4],
        sender: [c_int; 2],
        value: usize,
        unused: [u64; 12],
    }
    let (header, value) = ([SIGNAL, 0, libc::SI_QUEUE, 0], Source::OffTick.tag(tid));
    let (info, pid) = (Queued { header, sender: [0; 2], value, unused: [0; 12] }, std::process::id());
    // SAFETY: the kernel only reads `info`, which has the 128 bytes of a `siginfo_t`.
    unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, tid, SIGNAL, &raw const info) };
}

/// Keeps the kernel from putting the calling thread's wake-ups off until another timer is due, such as its tick.
pub(crate) fn wake_punctually() {
    // If it is refused, they come up to 50 µs late.
    _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
}

/// The major and the minor number. A kernel that hides them is taken for an old one.
fn kernel_version() -> (u32, u32) {
    static VERSION: OnceLock<(u32, u32)> = OnceLock::new();
    *VERSION.get_or_init(|| {
        let name = rustix::system::uname();
        let release = name.release().to_string_lossy();
        let mut numbers =
            release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    })
}

/// Whether a thread's CPU timer can fire while the thread enters a system call. Newer kernels wait until the
/// thread returns to user code (`CONFIG_POSIX_CPU_TIMERS_TASK_WORK`).
pub(crate) fn can_meet_calls() -> bool {
    kernel_version() < if cfg!(target_arch = "x86_64") { (5, 9) } else { (5, 16) }
}

/// How many timers we may make. Each takes from the user's quota of pending signals, of which
/// half is left to the host.
pub(crate) fn allowance() -> usize {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call only writes `limit`; if it fails, `limit` stays unlimited.
    unsafe { libc::getrlimit(libc::RLIMIT_SIGPENDING, &mut limit) };
    // gVisor has no such quota, and gives it as 0. Linux would refuse the timer.
    if limit.rlim_cur == 0 && Timer::new(libc::CLOCK_MONOTONIC, None, Source::Probe).is_ok() {
        return usize::MAX;
    }
    usize::try_from(limit.rlim_cur / 2).unwrap_or(usize::MAX)
}

/// The time between two of the kernel's ticks, at which CPU timers are checked.
pub(crate) fn kernel_tick() -> Duration {
    let resolution = rustix::time::clock_getres(rustix::time::ClockId::MonotonicCoarse);
    Duration::from_nanos(resolution.tv_nsec as u64)
}
