//! What only our own samplers need: Linux on x86-64 and aarch64.

pub(crate) mod all_registers;
pub(crate) mod bare_thread;
pub(crate) mod core_clocks;
pub(crate) mod interrupted;
pub(crate) mod leftovers;
pub(crate) mod loader;
pub(crate) mod mask;
pub(crate) mod memory;

#[cfg(outside)]
pub(crate) mod other;
pub(crate) mod perf;
pub(crate) mod task;
pub(crate) mod timer;
pub(crate) mod wait;

/// The registers that unwinding starts from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Registers {
    pub(crate) pc: u64,
    pub(crate) sp: u64,
    pub(crate) fp: u64,
    /// The link register; x86-64 has none.
    pub(crate) lr: u64,
}

impl Registers {
    /// The caller's registers. They describe its frame only until it returns.
    #[inline(always)]
    pub(crate) fn here() -> Self {
        let (pc, sp, fp, lr): (u64, u64, u64, u64);
        // The outputs are named, so that none can be a register that is still to be read.
        #[cfg(target_arch = "x86_64")]
        // SAFETY: only copies registers.
        unsafe {
            std::arch::asm!(
                "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") pc, out("rcx") sp, out("rdx") fp, options(nomem, preserves_flags)
            );
            lr = 0;
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: only copies registers.
        unsafe {
            std::arch::asm!(
                "adr x9, .", "mov x10, sp", "mov x11, x29", "mov x12, x30",
                out("x9") pc, out("x10") sp, out("x11") fp, out("x12") lr, options(nomem, preserves_flags)
            );
        }
        Self { pc, sp, fp, lr }
    }

    /// Whether a signal met the thread on its way back from the kernel. Safe in a signal handler;
    /// changes `errno`.
    pub(crate) fn is_leaving_kernel(context: &libc::ucontext_t) -> bool {
        // `syscall` leaves its return address in rcx, and a page fault sets the resume flag.
        #[cfg(target_arch = "x86_64")]
        return {
            let register = |name: libc::c_int| context.uc_mcontext.gregs[name as usize];
            matches!(register(libc::REG_RCX).wrapping_sub(register(libc::REG_RIP)), 0 | 2)
                || register(libc::REG_EFL) & 1 << 16 != 0
        };
        // The instruction before is `svc #0`. A page fault leaves no trace.
        #[cfg(target_arch = "aarch64")]
        return {
            let mut before = [0; 4];
            memory::copy_by_kernel(context.uc_mcontext.pc.wrapping_sub(4), &mut before).is_ok()
                && u32::from_le_bytes(before) == 0xd400_0001
        };
    }

    /// The registers of the code that a signal interrupted.
    pub(crate) fn interrupted(context: &libc::ucontext_t) -> Self {
        let saved = &context.uc_mcontext;
        #[cfg(target_arch = "x86_64")]
        return Self {
            pc: saved.gregs[libc::REG_RIP as usize] as u64,
            sp: saved.gregs[libc::REG_RSP as usize] as u64,
            fp: saved.gregs[libc::REG_RBP as usize] as u64,
            lr: 0,
        };
        #[cfg(target_arch = "aarch64")]
        return Self { pc: saved.pc, sp: saved.sp, fp: saved.regs[29], lr: saved.regs[30] };
    }
}

/// Runs `work` and leaves `errno` as it was. Safe in a signal handler.
#[inline(always)]
pub(crate) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: returns the address of this thread's `errno`.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: `errno` lives as long as the thread.
    let before = unsafe { errno.read() };
    let result = work();
    // SAFETY: as above.
    unsafe { errno.write(before) };
    result
}
