//! Standing in for the command: its signals go in, and nothing that it started stays behind.

use std::ffi::c_int;
use std::io;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Cause;

use crate::cli::processes::{self, OtherProcess};
use crate::cli::{output, signals};
#[cfg(outside)]
use crate::sys::native::other::pause::reap_child;
use crate::sys::signal;

const PASSED_ON: [c_int; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGWINCH,
];
/// How long what outlives the command gets to end by itself, and then after each signal.
const GRACE: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(10);
const STEP: Duration = Duration::from_millis(25);

pub(super) struct Supervisor {
    signals: SignalsInfo<WithOrigin>,
    /// Children that we had before the command, such as the `tee` of `> >(tee log)`.
    earlier_children: Vec<OtherProcess>,
}

impl Supervisor {
    pub(super) fn new(command: &mut Command) -> io::Result<Self> {
        adopt_descendants(command)?;
        // What `nohup` ignores must stay ignored, for the command too.
        let caught =
            PASSED_ON.into_iter().filter(|signal| !signals::is_ignored(*signal)).chain([libc::SIGCHLD]);
        Ok(Self { signals: SignalsInfo::new(caught)?, earlier_children: processes::descendants(&[]) })
    }

    pub(super) fn wait(&mut self, child: Child) -> ExitStatus {
        let pid = child.id() as i32;
        loop {
            if let Some((_, status)) = std::iter::from_fn(reap_child).find(|(ended, _)| *ended == pid) {
                return status;
            }
            for origin in self.signals.wait().filter(|origin| origin.signal != libc::SIGCHLD) {
                // A terminal has signalled its whole foreground group, the command included.
                let is_from_terminal = matches!(origin.signal, libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH)
                    && !matches!(origin.cause, Cause::Sent(_))
                    && origin.process.is_none();
                if !is_from_terminal {
                    signals::send(pid, origin.signal);
                }
            }
        }
    }

    pub(super) fn end_the_rest(&mut self, at_once: bool) {
        let mut left = self.outliving(if at_once { STEP } else { GRACE }, None);
        for number in [libc::SIGTERM, libc::SIGKILL] {
            if left.is_empty() {
                return;
            }
            let names: Vec<String> =
                left.iter().take(8).map(|process| format!("{} ({})", process.name, process.pid)).collect();
            let more = if left.len() > names.len() { ", …" } else { "" };
            output::note(format_args!(
                "sending {} to what outlived the command: {}{more}",
                signal::name(number),
                names.join(", ")
            ));
            left = self.outliving(TIMEOUT, Some(number));
        }
        left.iter().for_each(|process| {
            output::note(format_args!("{} ({}) could not be ended", process.name, process.pid))
        });
    }

    /// What still runs after `timeout`, or after Ctrl-C. Each process gets `signal` once.
    fn outliving(&mut self, timeout: Duration, signal: Option<c_int>) -> Vec<OtherProcess> {
        let (deadline, mut signalled) = (Instant::now() + timeout, std::collections::HashSet::new());
        self.signals.pending().for_each(drop);
        loop {
            let left = processes::descendants(&self.earlier_children);
            while reap_child().is_some() {}
            for process in left.iter().filter(|process| signalled.insert(process.pid)) {
                signal.into_iter().for_each(|signal| signals::send(process.pid, signal));
            }
            if left.is_empty()
                || Instant::now() > deadline
                || self.signals.pending().any(|origin| origin.signal == libc::SIGINT)
            {
                return left;
            }
            std::thread::sleep(STEP);
        }
    }
}

/// Makes what `command` leaves behind our children, and has `command` end if we are killed.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn adopt_descendants(command: &mut Command) -> io::Result<()> {
    use rustix::process::{Signal, getpid, set_child_subreaper, set_parent_process_death_signal};

    set_child_subreaper(Some(getpid()))?;
    let end_with_us = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, end_with_us) };
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn adopt_descendants(_: &mut Command) -> io::Result<()> {
    Ok(())
}

/// A child that has ended, if one has.
#[cfg(not(outside))]
fn reap_child() -> Option<(i32, ExitStatus)> {
    use std::os::unix::process::ExitStatusExt;

    let (pid, status) = rustix::process::wait(rustix::process::WaitOptions::NOHANG).ok()??;
    Some((pid.as_raw_pid(), ExitStatus::from_raw(status.as_raw())))
}
