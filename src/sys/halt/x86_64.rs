//! A halted thread's registers and its last instructions, on x86-64.

use std::sync::atomic::AtomicIsize;

use super::{Activity, ReadAll, SIGNAL, Slot};
use crate::sys::native::Registers;

/// The registers from `r8` to `rip`.
pub(super) const REGISTER_COUNT: usize = 17;

const SYSCALL: [u8; 2] = [0x0f, 0x05];
const MOV_EAX: u8 = 0xb8;

pub(super) fn saved(context: &libc::ucontext_t) -> impl Iterator<Item = u64> {
    context.uc_mcontext.gregs.iter().map(|value| *value as u64)
}

pub(crate) fn registers(saved: &[u64; REGISTER_COUNT]) -> Registers {
    let [pc, sp, fp] = [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|name| saved[name as usize]);
    Registers { pc, sp, fp, lr: 0 }
}

/// `syscall` leaves its return address in `rcx`. For a handler, the kernel either steps back to that instruction
/// with the call's number in `rax`, or ends the call with `EINTR`: see `handle_signal` in
/// <https://github.com/torvalds/linux/blob/master/arch/x86/kernel/signal.c>.
pub(crate) fn activity(saved: &[u64; REGISTER_COUNT], read: ReadAll<'_>) -> Activity {
    let register = |name: libc::c_int| saved[name as usize];
    let (pc, result) = (register(libc::REG_RIP), register(libc::REG_RAX) as i64);
    let number = match register(libc::REG_RCX).wrapping_sub(pc) {
        2 => Some(result),
        0 if result == -i64::from(libc::EINTR) => {
            number_in_code(pc, read).or_else(|| is_timed_futex_wait(saved).then_some(libc::SYS_futex))
        }
        _ => return Activity::Running,
    };
    let arguments = [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX, libc::REG_R10, libc::REG_R8, libc::REG_R9];
    Activity::Waiting(number.map(|number| (number, arguments.map(register))))
}

/// Most of libc's functions load the call's number just before they make the call.
fn number_in_code(after: u64, read: ReadAll<'_>) -> Option<i64> {
    let mut code = [0; 7];
    read(after.wrapping_sub(7), &mut code).then_some(())?;
    let [MOV_EAX, low, high, 0, 0, rest @ ..] = code else { return None };
    (rest == SYSCALL).then_some(u16::from_le_bytes([low, high]).into())
}

/// Rust's locks wait through libc's `syscall`, whose code has no number. Their arguments are still in the registers.
fn is_timed_futex_wait(saved: &[u64; REGISTER_COUNT]) -> bool {
    let [word, operation, timeout] =
        [libc::REG_RDI, libc::REG_RSI, libc::REG_R10].map(|name| saved[name as usize]);
    let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].map(|wait| wait | libc::FUTEX_PRIVATE_FLAG);
    let is_address = |value: u64| value >= 64 << 10 && value.is_multiple_of(4);
    waits.contains(&(operation as i32 & !libc::FUTEX_CLOCK_REALTIME))
        && is_address(word)
        && is_address(timeout)
}

/// Where the slot is, if these may be the registers of a thread in [`sleep_for_good`].
#[cfg(outside)]
pub(super) fn slot_if_asleep(now: &[u64; REGISTER_COUNT]) -> Option<u64> {
    (now[libc::REG_RSI as usize] == SIGNAL as u64).then_some(now[libc::REG_RBX as usize])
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
        "mov rbx, rdi",
        ".cfi_def_cfa rbx, 0",
        // DWARF's numbers of the registers, in the slot's order.
        ".set .Lsigdump_offset, 0",
        ".irp number, 8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16",
        ".cfi_offset \\number, .Lsigdump_offset",
        ".set .Lsigdump_offset, .Lsigdump_offset + 8",
        ".endr",
        "mov r9d, ecx",
        "mov rdi, rsi",
        "mov rsi, rdx",
        "mov edx, {dont_need}",
        "mov eax, {madvise}",
        "syscall",
        "mov edi, r9d",
        "mov esi, {signal}",
        "2:",
        "mov eax, {kill}",
        "syscall",
        "lock dec qword ptr [r8]",
        "jg 2b",
        "3:",
        "mov eax, {pause}",
        "syscall",
        "jmp 3b",
        ".cfi_endproc",
        dont_need = const libc::MADV_DONTNEED,
        madvise = const libc::SYS_madvise,
        signal = const SIGNAL,
        kill = const libc::SYS_kill,
        pause = const libc::SYS_pause,
    )
}
