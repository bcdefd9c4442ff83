//! Which calls the command's own seccomp filter allows.
//!
//! A filter may kill rather than refuse, and cannot be asked which. So under one, a child process
//! tries each call first, with arguments that make it do nothing.

use std::sync::OnceLock;

use crate::sys::process;

#[derive(Clone, Copy)]
pub(crate) enum Call {
    ReadMemory,
    Ptrace,
    PerfEvents,
}

pub(crate) fn allows(call: Call) -> bool {
    static ANSWERS: [OnceLock<bool>; 3] = [const { OnceLock::new() }; 3];
    *ANSWERS[call as usize].get_or_init(|| !process::is_under_a_filter() || survives(call))
}

fn survives(call: Call) -> bool {
    let (number, first) = match call {
        Call::ReadMemory => (libc::SYS_process_vm_readv, 0),
        Call::Ptrace => (libc::SYS_ptrace, libc::PTRACE_SEIZE as usize),
        Call::PerfEvents => (libc::SYS_perf_event_open, 0),
    };
    let mut status = -1;
    // SAFETY: the child makes only system calls, and never returns. The call that it tries names no
    // process and no memory. `waitpid` only writes `status`.
    unsafe {
        match libc::fork() {
            0 => {
                libc::prctl(libc::PR_SET_DUMPABLE, 0_usize, 0_usize, 0_usize, 0_usize);
                let failed = libc::syscall(number, first, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize) == -1;
                let error = *libc::__errno_location();
                // These errors come from the call itself, so the filter has let it through.
                libc::_exit((failed && ![libc::ESRCH, libc::EFAULT].contains(&error)).into())
            }
            -1 => return false,
            child => {
                while libc::waitpid(child, &mut status, 0) == -1 && *libc::__errno_location() == libc::EINTR {
                }
            }
        }
    }
    status == 0
}
