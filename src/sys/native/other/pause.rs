//! Pausing one running thread of another process, for as long as it takes to copy its stack.
//!
//! Why the process comes to no harm, whenever the command is killed:
//!
//! - `PTRACE_SEIZE` and `PTRACE_INTERRUPT` send no signal. When a tracer ends, the kernel detaches
//!   it, and the thread runs on.
//! - The thread may stop for a signal of its own just then. The wait leaves that signal in place
//!   (`WNOWAIT`), so the kernel delivers it even if we never get to hand it back.
//! - The tracer is a thread of ours that ends with the pause. So whatever becomes of the other
//!   thread, be it an exit or an `exec`, nothing stays attached.
//! - Ctrl-Z stops the command only between pauses, and it exits only between them.

use std::collections::HashSet;
use std::ffi::c_int;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use super::{CopiedStack, read_memory, run_time_and_turns};
use crate::sys::fork::PerProcess;
use crate::sys::native::all_registers::AllRegisters;
use crate::sys::native::task;
use crate::sys::process::Process;
use crate::sys::sync::{Latch, Watched};
use crate::sys::thread::{self, Tid};
use crate::sys::{check, signal};

const MOST_AT_ONCE: usize = 128;
/// How much is copied of a stack whose end is not known. The next limit is for a stack whose end is known.
const GUESSED_STACK_BYTES: u64 = 128 << 10;
const MOST_STACK_BYTES: u64 = 1 << 20;
/// How long the command puts off its own stop or exit. A thread that is stuck in the kernel may not reach
/// its pause for a long time.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

static PAUSES: PerProcess<Watched<Pauses>> = PerProcess::new();

#[derive(Default)]
struct Pauses {
    under_way: HashSet<Tid>,
    /// The command is about to stop or to exit.
    are_held: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) process: Process,
    pub(crate) tid: Tid,
    /// Where an earlier stack of the thread ended.
    pub(crate) stack_end: Option<u64>,
    /// The process has a seccomp filter.
    pub(crate) is_filtered: bool,
}

pub(crate) struct Paused {
    pub(crate) stack: CopiedStack,
    /// The thread had been woken from a wait, and had not yet got a core.
    pub(crate) was_waking: bool,
    /// The thread had no core, and stood at the end of a system call.
    pub(crate) was_queued_in_call: bool,
}

/// Pauses the thread soon, and calls `done` unless it has ended or gone to sleep by then, or is
/// being paused already.
pub(crate) fn start(
    request: Request,
    done: impl FnOnce(io::Result<Paused>) + Send + 'static,
) -> io::Result<()> {
    static PREPARED: OnceLock<()> = OnceLock::new();
    PREPARED.get_or_init(prepare);
    let mut pauses = PAUSES.get().lock();
    if pauses.are_held || pauses.under_way.len() >= MOST_AT_ONCE || !pauses.under_way.insert(request.tid) {
        return Ok(());
    }
    drop(pauses);
    let end = move || _ = PAUSES.get().update(|pauses| pauses.under_way.remove(&request.tid));
    let tracer = thread::spawn("pause", move || {
        let outcome = pause(request);
        end();
        match outcome.transpose() {
            Some(Err(error)) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT)) => {}
            Some(outcome) => done(outcome),
            None => {}
        }
    });
    tracer.map(drop).inspect_err(|_| end())
}

pub(crate) fn is_under_way(tid: Tid) -> bool {
    PAUSES.get().lock().under_way.contains(&tid)
}

fn pause(Request { process, tid, stack_end, is_filtered }: Request) -> io::Result<Option<Paused>> {
    let turns = || {
        run_time_and_turns(task::read(process, tid, "schedstat", &mut [0; 80]).ok()?).map(|(_, turns)| turns)
    };
    // All memory is in hand before the thread stops.
    let (turns_before, mut bytes) = (turns(), vec![1; GUESSED_STACK_BYTES as usize]);
    if task::blocked(process, tid)?.is_some() {
        return Ok(None);
    }
    let taken = SystemTime::now();
    ptrace(libc::PTRACE_SEIZE as _, tid, 0, 0)?;
    ptrace(libc::PTRACE_INTERRUPT as _, tid, 0, 0)?;
    // A thread that calls `exec` takes its process's id, so it is not waited for by its own.
    let stop = peek(libc::WSTOPPED | libc::__WALL)?;
    let Some(Waited { pid: tid, stop: Some(status) }) = stop else { return Ok(None) };
    let copied = read_registers(tid).and_then(|(registers, call)| {
        repeat_call(tid, call, is_filtered)?;
        let known =
            stack_end.and_then(|end| end.checked_sub(registers.sp())).filter(|used| *used < MOST_STACK_BYTES);
        bytes.resize(known.unwrap_or(GUESSED_STACK_BYTES) as usize, 0);
        let length = read_memory(tid, registers.sp(), &mut bytes)?;
        bytes.truncate(length);
        let queued_in = call.filter(|_| turns() != turns_before);
        let (was_waking, was_queued_in_call) = (queued_in.is_some_and(Call::is_a_wait), queued_in.is_some());
        Ok(Paused { stack: CopiedStack { registers, bytes, taken }, was_waking, was_queued_in_call })
    });
    // Above the low byte is the number of a ptrace event. Without one, it stopped for a signal.
    ptrace(libc::PTRACE_DETACH as _, tid, 0, if status >> 8 == 0 { status as usize } else { 0 })?;
    copied.map(Some)
}

fn ptrace(request: c_int, tid: Tid, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: none of the requests that come here touches our memory.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request as usize, tid as usize, address, data) }).map(drop)
}

struct Waited {
    pid: i32,
    /// `None` if it has ended.
    stop: Option<c_int>,
}

/// The news of one of the calling thread's children or tracees, which is left to be collected.
fn peek(options: c_int) -> io::Result<Option<Waited>> {
    let options = options | libc::WEXITED | libc::WNOWAIT | libc::__WNOTHREAD;
    loop {
        // SAFETY: zeroes are a valid `siginfo_t`. The call fills in the fields that are read.
        let (outcome, code, pid, status) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            (
                check(libc::waitid(libc::P_ALL, 0, &mut info, options)),
                info.si_code,
                info.si_pid(),
                info.si_status(),
            )
        };
        if !outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {
            let stop = matches!(code, libc::CLD_TRAPPED | libc::CLD_STOPPED).then_some(status);
            return outcome.map(|_| (pid != 0).then_some(Waited { pid, stop }));
        }
    }
}

/// A child of the calling thread that has ended, if one has. A plain `wait` would also collect the
/// pause of a child, which its tracer would then wait for in vain.
pub(crate) fn reap_child() -> Option<(i32, ExitStatus)> {
    loop {
        match peek(libc::WNOHANG).ok()?? {
            Waited { stop: Some(_), .. } => std::thread::sleep(Duration::from_micros(100)),
            Waited { pid, .. } => {
                let child = rustix::process::Pid::from_raw(pid)?;
                let (_, status) =
                    rustix::process::waitpid(Some(child), rustix::process::WaitOptions::NOHANG).ok()??;
                return Some((pid, ExitStatus::from_raw(status.as_raw())));
            }
        }
    }
}

/// The system call that a thread is returning from.
#[derive(Clone, Copy)]
struct Call {
    number: i64,
    second_argument: u64,
    #[cfg(target_arch = "x86_64")]
    result: i64,
}

impl Call {
    fn is_a_wait(self) -> bool {
        let futex_waits =
            [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&(self.second_argument as c_int & 0x7f));
        match self.number {
            libc::SYS_futex => futex_waits,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_epoll_wait | libc::SYS_poll | libc::SYS_select | libc::SYS_pause => true,
            libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 | libc::SYS_ppoll | libc::SYS_pselect6 => true,
            libc::SYS_nanosleep | libc::SYS_clock_nanosleep | libc::SYS_restart_syscall => true,
            libc::SYS_wait4 | libc::SYS_waitid | libc::SYS_rt_sigtimedwait => true,
            libc::SYS_read
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_accept
            | libc::SYS_accept4 => true,
            _ => false,
        }
    }
}

fn read_registers(tid: Tid) -> io::Result<(AllRegisters, Option<Call>)> {
    const NT_PRSTATUS: usize = 1;
    // SAFETY: zeroes are valid registers, and the kernel writes no more than `into` gives room for.
    let (saved, length) = unsafe {
        let mut saved: libc::user_regs_struct = std::mem::zeroed();
        let mut into = libc::iovec { iov_base: (&raw mut saved).cast(), iov_len: size_of_val(&saved) };
        check(libc::syscall(
            libc::SYS_ptrace,
            libc::PTRACE_GETREGSET as usize,
            tid as usize,
            NT_PRSTATUS,
            &raw mut into,
        ))?;
        (saved, into.iov_len)
    };
    if length != size_of_val(&saved) {
        return Err(io::Error::other("it is a 32-bit program"));
    }
    #[cfg(target_arch = "x86_64")]
    return Ok((
        {
            let libc::user_regs_struct { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, .. } = saved;
            let libc::user_regs_struct { r8, r9, r10, r11, r12, r13, r14, r15, .. } = saved;
            let values = [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15];
            AllRegisters::new(saved.rip, values.into_iter().enumerate())
        },
        Some(Call { number: saved.orig_rax as i64, second_argument: saved.rsi, result: saved.rax as i64 })
            .filter(|call| call.number >= 0),
    ));
    #[cfg(target_arch = "aarch64")]
    return {
        // The instruction before is `svc #0`.
        let mut before = [0; 4];
        let is_in_call = read_memory(tid, saved.pc.wrapping_sub(4), &mut before).is_ok()
            && u32::from_le_bytes(before) == 0xd400_0001;
        Ok((
            AllRegisters::new(saved.pc, saved.regs.into_iter().chain([saved.sp]).enumerate()),
            is_in_call.then_some(Call { number: saved.regs[8] as i64, second_argument: saved.regs[1] }),
        ))
    };
}

/// The kernel repeats most waits that a pause interrupts, but fails some with `EINTR`. This makes it repeat these waits
/// too, unless a signal handler runs first. Only one word is written, so killing us cannot leave the change half done.
#[cfg(target_arch = "x86_64")]
fn repeat_call(tid: Tid, call: Option<Call>, is_filtered: bool) -> io::Result<()> {
    const REPEAT_UNLESS_HANDLED: i64 = -514;
    /// The thread would make the call `restart_syscall`, which a filter may punish.
    const RESUME: i64 = -516;
    const DID_NOTHING: [i64; 10] = [
        libc::SYS_readv,
        libc::SYS_write,
        libc::SYS_writev,
        libc::SYS_sendto,
        libc::SYS_sendmsg,
        libc::SYS_sendmmsg,
        libc::SYS_recvmmsg,
        libc::SYS_semop,
        libc::SYS_semtimedop,
        libc::SYS_io_getevents,
    ];
    let was_broken = |call: Call| {
        call.result == -i64::from(libc::EINTR) && (call.is_a_wait() || DID_NOTHING.contains(&call.number))
            || call.result == RESUME && is_filtered
    };
    if !call.is_some_and(was_broken) {
        return Ok(());
    }
    ptrace(libc::PTRACE_POKEUSER as _, tid, 8 * libc::RAX as usize, REPEAT_UNLESS_HANDLED as usize)
}

/// Here the kernel has decided on a repeat before the thread stops.
#[cfg(target_arch = "aarch64")]
fn repeat_call(_: Tid, _: Option<Call>, _: bool) -> io::Result<()> {
    Ok(())
}

fn set_action(number: c_int, action: &libc::sigaction) {
    // SAFETY: the callers pass the signal's present handler or the default one.
    unsafe { libc::sigaction(number, action, std::ptr::null_mut()) };
}

fn prepare() {
    // Otherwise each pause would wake whoever waits for the command's children.
    if let Ok(mut action) = signal::action(libc::SIGCHLD) {
        action.sa_flags |= libc::SA_NOCLDSTOP;
        set_action(libc::SIGCHLD, &action);
    }
    let is_default =
        |number: &c_int| signal::action(*number).is_ok_and(|action| action.sa_sigaction == libc::SIG_DFL);
    let stops = Vec::from_iter([libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].into_iter().filter(is_default));
    let tried = Arc::new(Latch::default());
    let has_tried = Arc::clone(&tried);
    // Without this thread the signals keep their default action.
    let started = thread::spawn("stops", move || {
        let signals = signal_hook::iterator::Signals::new(&stops);
        signal::unblock(stops);
        has_tried.set();
        signals.map(|mut signals| signals.forever().for_each(stop_between_pauses))
    });
    // No pause begins before the handlers are in place.
    if started.is_ok() {
        tried.wait(Instant::now() + STOP_TIMEOUT);
    }
}

/// Lets no further pause begin, and waits for the pauses that are under way.
fn hold(timeout: Duration) {
    PAUSES.get().lock().are_held = true;
    drop(PAUSES.get().wait(Some(Instant::now() + timeout), |pauses| pauses.under_way.is_empty()));
}

/// For the command's end. If that fell in a pause, a wait that the pause broke into would not be repeated.
pub(crate) fn finish() {
    hold(EXIT_TIMEOUT);
}

fn stop_between_pauses(number: c_int) {
    hold(STOP_TIMEOUT);
    if let Ok(ours) = signal::action(number) {
        set_action(number, &libc::sigaction { sa_sigaction: libc::SIG_DFL, sa_flags: 0, ..ours });
        _ = signal_hook::low_level::raise(number);
        set_action(number, &ours);
    }
    PAUSES.get().lock().are_held = false;
}
