//! A halted thread's registers and its last instructions, on aarch64.

use std::sync::atomic::AtomicIsize;

use super::{Activity, ReadAll, SIGNAL, Slot};
use crate::sys::native::Registers;

/// The registers `x0` to `x30`, then `sp` and `pc`.
pub(super) const REGISTER_COUNT: usize = 33;

const SVC: u32 = 0xd400_0001;

pub(super) fn saved(context: &libc::ucontext_t) -> impl Iterator<Item = u64> {
    let saved = &context.uc_mcontext;
    saved.regs.iter().copied().chain([saved.sp, saved.pc])
}

pub(crate) fn registers(saved: &[u64; REGISTER_COUNT]) -> Registers {
    let [.., fp, lr, sp, pc] = *saved;
    Registers { pc, sp, fp, lr }
}

/// For a handler, the kernel either steps back to the `svc` with the first argument in `x0` again, or ends the call
/// with `EINTR` there. `x8` keeps the call's number.
pub(crate) fn activity(saved: &[u64; REGISTER_COUNT], read: ReadAll<'_>) -> Activity {
    let is_call = |address: u64| {
        let mut code = [0; 4];
        read(address, &mut code) && u32::from_le_bytes(code) == SVC
    };
    let (pc, first, number) = (registers(saved).pc, saved[0], saved[8] as i64);
    let arguments = |first| [first, saved[1], saved[2], saved[3], saved[4], saved[5]];
    if is_call(pc) {
        Activity::Waiting(Some((number, arguments(first))))
    } else if first as i64 == -i64::from(libc::EINTR) && is_call(pc.wrapping_sub(4)) {
        // A futex call is left out, because readers would mistake its overwritten first argument for the lock.
        Activity::Waiting((number != libc::SYS_futex).then_some((number, arguments(0))))
    } else {
        Activity::Running
    }
}

/// Where the slot is, if these may be the registers of a thread in [`sleep_for_good`].
#[cfg(outside)]
pub(super) fn slot_if_asleep(now: &[u64; REGISTER_COUNT]) -> Option<u64> {
    (now[8] as i64 == libc::SYS_ppoll).then_some(now[19])
}

/// Gives `length` bytes at `start` back to the kernel, sends the signal as `halt::send` does, and sleeps.
///
/// It uses no stack. Its unwind rules lead to the registers in `slot`, so a debugger that reads the core goes
/// from here straight to where the thread was.
///
/// # Safety
/// All signals must be blocked, the slot must last, and nothing may need the bytes any more.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn sleep_for_good(
    slot: &Slot,
    start: usize,
    length: usize,
    pid: u32,
    unsent: &AtomicIsize,
) -> ! {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".cfi_signal_frame",
        ".cfi_return_column 32",
        "mov x19, x0",
        ".cfi_def_cfa x19, 0",
        // DWARF numbers the registers in the slot's order.
        ".set .Lsigdump_number, 0",
        ".rept 33",
        ".cfi_offset 0 + .Lsigdump_number, 8 * .Lsigdump_number",
        ".set .Lsigdump_number, .Lsigdump_number + 1",
        ".endr",
        "mov x0, x1",
        "mov x1, x2",
        "mov x2, {dont_need}",
        "mov x8, {madvise}",
        "svc 0",
        "2:",
        "mov w0, w3",
        "mov x1, {signal}",
        "mov x8, {kill}",
        "svc 0",
        "3:",
        "ldxr x9, [x4]",
        "subs x9, x9, 1",
        "stxr w10, x9, [x4]",
        "cbnz w10, 3b",
        "b.gt 2b",
        "4:",
        "mov x0, xzr",
        "mov x1, xzr",
        "mov x2, xzr",
        "mov x3, xzr",
        "mov x8, {ppoll}",
        "svc 0",
        "b 4b",
        ".cfi_endproc",
        dont_need = const libc::MADV_DONTNEED,
        madvise = const libc::SYS_madvise,
        signal = const SIGNAL,
        kill = const libc::SYS_kill,
        ppoll = const libc::SYS_ppoll,
    )
}
