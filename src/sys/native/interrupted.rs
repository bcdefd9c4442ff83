//! A system call that a signal has cut short, as the handler sees it. All of it is safe in a signal handler,
//! and may change `errno`.
//!
//! The result has overwritten one register. On x86-64 it held the call's number, and on aarch64 the call's first
//! argument. With that value back and the instruction pointer on the call, the thread makes the call again when the
//! handler returns. The kernel does the same for `SA_RESTART`.

use super::Registers;
use super::task::Blocked;
use super::wait::{EPOLL_WAIT, POLL, SELECT};

/// What tells one call from another, and is still in the registers after it.
#[derive(Clone, Copy)]
pub(crate) struct CallSite {
    pub(crate) pc: u64,
    pub(crate) sp: u64,
    /// The first argument on x86-64, and the number on aarch64.
    pub(crate) kept: u64,
    pub(crate) second_argument: u64,
}

impl CallSite {
    /// The call site of a waiting thread, and the value that the call's result will overwrite.
    pub(crate) fn of_waiting(at: &Blocked) -> Option<(Self, u64)> {
        let (number, [first, second_argument, ..]) = at.call?;
        let (kept, lost) =
            if cfg!(target_arch = "x86_64") { (first, number as u64) } else { (number as u64, first) };
        Some((Self { pc: at.pc, sp: at.sp, kept, second_argument }, lost))
    }

    /// The call that has just failed with `EINTR`, if one has.
    pub(crate) fn of_failed(context: &libc::ucontext_t) -> Option<Self> {
        let Registers { pc, sp, .. } = Registers::interrupted(context);
        #[cfg(target_arch = "x86_64")]
        let [result, kept, second_argument, return_address] =
            [libc::REG_RAX, libc::REG_RDI, libc::REG_RSI, libc::REG_RCX]
                .map(|name| context.uc_mcontext.gregs[name as usize] as u64);
        #[cfg(target_arch = "x86_64")]
        let follows_a_call = || return_address == pc;
        #[cfg(target_arch = "aarch64")]
        let [result, kept, second_argument] = [0, 8, 1].map(|number| context.uc_mcontext.regs[number]);
        #[cfg(target_arch = "aarch64")]
        let follows_a_call = || Registers::is_leaving_kernel(context);
        (result as i64 == -i64::from(libc::EINTR) && follows_a_call()).then_some(Self {
            pc,
            sp,
            kept,
            second_argument,
        })
    }
}

/// Whether the kernel has set the thread back to make a call again, which the signal had cut short.
pub(crate) fn is_restarting(context: &libc::ucontext_t) -> bool {
    let pc = Registers::interrupted(context).pc;
    // `syscall` leaves its return address in rcx.
    #[cfg(target_arch = "x86_64")]
    return context.uc_mcontext.gregs[libc::REG_RCX as usize] as u64 == pc.wrapping_add(2);
    // The next instruction is `svc #0`.
    #[cfg(target_arch = "aarch64")]
    return {
        let mut next = [0; 4];
        super::memory::copy_by_kernel(pc, &mut next).is_ok() && u32::from_le_bytes(next) == 0xd400_0001
    };
}

/// Changes what the call returns.
pub(crate) fn set_result(context: &mut libc::ucontext_t, result: u64) {
    #[cfg(target_arch = "x86_64")]
    let register = &mut context.uc_mcontext.gregs[libc::REG_RAX as usize];
    #[cfg(target_arch = "aarch64")]
    let register = &mut context.uc_mcontext.regs[0];
    *register = result as _;
}

/// Has the call made again. `lost` is the value that its result has overwritten.
pub(crate) fn repeat(context: &mut libc::ucontext_t, lost: u64) {
    set_result(context, lost);
    #[cfg(target_arch = "x86_64")]
    let (pc, length) = (&mut context.uc_mcontext.gregs[libc::REG_RIP as usize], 2);
    #[cfg(target_arch = "aarch64")]
    let (pc, length) = (&mut context.uc_mcontext.pc, 4);
    *pc = pc.wrapping_sub(length);
}

/// Calls that have done nothing when they fail with `EINTR`, and that do not wait for a signal.
#[rustfmt::skip]
const REPEATABLE: [i64; 24] = [
    EPOLL_WAIT, POLL, SELECT, libc::SYS_accept, libc::SYS_accept4, libc::SYS_clock_nanosleep, libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2, libc::SYS_futex, libc::SYS_msgrcv, libc::SYS_nanosleep, libc::SYS_ppoll,
    libc::SYS_pselect6, libc::SYS_read, libc::SYS_readv, libc::SYS_recvfrom, libc::SYS_recvmmsg, libc::SYS_recvmsg,
    libc::SYS_rt_sigtimedwait, libc::SYS_semtimedop, libc::SYS_sendmsg, libc::SYS_sendto, libc::SYS_write,
    libc::SYS_writev,
];

/// The number of the call that `code` ends with, if the instruction before the call sets it, and the call can be
/// made again. The wrappers of glibc on x86-64 are written so, up to version 2.40.
pub(crate) fn number_in_code(code: [u8; 8]) -> Option<i64> {
    let number = match code {
        // A REX prefix makes either instruction one for r8d.
        [0x40..=0x4f, 0xb8, ..] | [.., 0x40..=0x4f, 0x31, 0xc0, _, _] => return None,
        // mov eax, NUMBER; syscall
        [_, 0xb8, low, high, 0, 0, 0x0f, 0x05] => u16::from_le_bytes([low, high]).into(),
        // xor eax, eax; syscall
        [.., 0x31, 0xc0, 0x0f, 0x05] => 0,
        _ => return None,
    };
    (cfg!(target_arch = "x86_64") && REPEATABLE.contains(&number)).then_some(number)
}

/// The signals that wait to be delivered to the calling thread, while a handler blocks them all.
pub(crate) fn pending_signals() -> u64 {
    let mut pending = 0_u64;
    // SAFETY: the kernel's set is one word, which the call writes.
    unsafe { libc::syscall(libc::SYS_rt_sigpending, &raw mut pending, 8_usize) };
    pending
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn a_number_counts_only_if_it_goes_into_eax_and_its_call_can_be_repeated() {
        assert_eq!(number_in_code([0x90, 0xb8, 7, 0, 0, 0, 0x0f, 0x05]), Some(libc::SYS_poll));
        assert_eq!(number_in_code([0x90, 0x90, 0x90, 0x90, 0x31, 0xc0, 0x0f, 0x05]), Some(libc::SYS_read));
        // mov r8d, 7; xor r8d, r8d; and `connect`.
        assert_eq!(number_in_code([0x41, 0xb8, 7, 0, 0, 0, 0x0f, 0x05]), None);
        assert_eq!(number_in_code([0x90, 0x90, 0x90, 0x45, 0x31, 0xc0, 0x0f, 0x05]), None);
        assert_eq!(number_in_code([0x90, 0xb8, 42, 0, 0, 0, 0x0f, 0x05]), None);
    }
}
