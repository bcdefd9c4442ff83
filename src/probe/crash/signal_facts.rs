//! What a fatal signal tells by itself, in words. It is safe in the handler, and serves core files too.

use std::ffi::c_int;
use std::fmt::{self, Write};

use super::fault::{NEAR_STACK_BYTES, Origin, SYS_SECCOMP, is_trap_instruction};
use crate::model::crash::{ABORT, STACK_OVERFLOW};
use crate::sys::native::Registers;

/// Linux maps nothing below this, so such an address is a field of a null pointer.
const NULL_BYTES: u64 = 64 << 10;
const SEGV_MAPERR: i32 = 1;
const FPE_INTDIV: i32 = 1;

pub(crate) struct SignalFacts {
    pub(crate) signal: c_int,
    pub(crate) code: c_int,
    origin: Origin,
    /// The first words of the `siginfo_t` after its code: an address, or a sender's pid and uid; then a call's number.
    details: [u64; 2],
    at: Registers,
    /// Whether the instruction was writing, where the processor tells.
    is_write: Option<bool>,
}

impl SignalFacts {
    /// `info` is the start of a `siginfo_t`, and `pid` is the process that took the signal.
    pub(crate) fn new(info: [u64; 4], pid: u32, at: Registers, is_write: Option<bool>) -> Self {
        let (signal, code) = (info[0] as c_int, info[1] as c_int);
        let origin = Origin::by(signal, code, || info[2] as u32 == pid);
        Self { signal, code, origin, details: [info[2], info[3]], at, is_write }
    }

    /// Whether the process has sent itself `SIGABRT`, as `abort` does.
    pub(super) fn is_abort(&self) -> bool {
        self.signal == libc::SIGABRT && self.origin == Origin::ThisProcess
    }

    /// Whether it comes from outside, so that the thread which took it has done nothing wrong.
    #[cfg(outside)]
    pub(crate) fn was_sent(&self) -> bool {
        self.origin == Origin::Sender
    }

    /// The address that faulted.
    pub(crate) fn address(&self) -> Option<u64> {
        (self.origin == Origin::Instruction && self.code != libc::SI_KERNEL).then_some(self.details[0])
    }

    /// `is_readable` says whether the word at an address can be read.
    pub(crate) fn write_cause(&self, is_readable: &dyn Fn(u64) -> bool, out: &mut dyn Write) -> fmt::Result {
        if (self.signal, self.code) == (libc::SIGSYS, SYS_SECCOMP) {
            let number = self.details[1] as c_int;
            let name = syscalls::Sysno::new(number as usize).map_or("unknown", |call| call.name());
            return write!(out, "forbidden system call: the seccomp filter does not allow {name} ({number})");
        }
        match (self.origin, self.signal, self.address()) {
            _ if self.is_abort() => out.write_str(ABORT),
            (Origin::ThisProcess, ..) => out.write_str("the process raised the signal itself"),
            (Origin::Sender, ..) => match (self.details[0] as i32, self.details[0] >> 32) {
                _ if self.code == libc::SI_TIMER => out.write_str("the signal was sent by a timer"),
                (0, _) => out.write_str("the signal was sent from outside this container"),
                (pid, uid) => write!(out, "the signal was sent by pid {pid} of user {uid}"),
            },
            (_, libc::SIGILL, _) => {
                out.write_str("illegal instruction: a trap, or one that this processor lacks")
            }
            (_, libc::SIGTRAP, _) if is_trap_instruction(self.signal, self.code) => {
                out.write_str("breakpoint: a trap instruction, with no debugger to take it")
            }
            (_, libc::SIGTRAP, _) => out.write_str("breakpoint: a single step or a watched address"),
            (_, libc::SIGFPE, _) if self.code == FPE_INTDIV => {
                out.write_str("integer division by zero, or its overflow")
            }
            (_, libc::SIGFPE, _) => out.write_str("arithmetic fault"),
            (_, _, Some(address)) => self.write_access(address, is_readable, out),
            (_, libc::SIGSEGV, None) => {
                out.write_str("invalid address: a wild pointer, or a forbidden instruction")
            }
            _ => out.write_str("the kernel sent the signal without an address"),
        }
    }

    fn write_access(
        &self,
        address: u64,
        is_readable: &dyn Fn(u64) -> bool,
        out: &mut dyn Write,
    ) -> fmt::Result {
        let Registers { pc, sp, .. } = self.at;
        let (what, why) = match (self.signal, self.code) {
            (libc::SIGBUS, libc::BUS_ADRALN) => ("bus error", ", which is not aligned"),
            (libc::SIGBUS, libc::BUS_ADRERR) => {
                ("bus error", ", in a mapped file that was cut short, cannot be read or has no room")
            }
            (libc::SIGBUS, _) => ("bus error", ""),
            _ if address < NULL_BYTES => ("null pointer", ""),
            // The guard is just below the stack pointer, unless that has moved into it already.
            _ if address.abs_diff(sp) < NEAR_STACK_BYTES
                && (address <= sp && address != pc || !is_readable(sp & !7)) =>
            {
                return out.write_str(STACK_OVERFLOW);
            }
            (_, SEGV_MAPERR) => ("invalid address", ", where nothing is mapped"),
            _ => ("invalid access", ", which that memory does not allow"),
        };
        let access = match self.is_write {
            _ if address == pc => "a jump to",
            Some(true) => "a write to",
            Some(false) => "a read of",
            None => "an access to",
        };
        write!(out, "{what}: {access} {address:#x}{why}")
    }
}
