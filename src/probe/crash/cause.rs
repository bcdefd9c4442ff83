//! The cause of a crash, in words. All but `find_abort_message` runs in the handler.

use std::fmt::{self, Write};

use super::buffer::Printable;
use super::fault::{Fault, Origin, is_breakpoint};
use super::panics;
use crate::layouts::glibc;
use crate::model::crash::{ABORT, FAILED_ALLOCATION, STACK_OVERFLOW};
use crate::probe::own_stack::is_readable;
use crate::sys::native::memory::copy_by_kernel;

/// Linux maps nothing below this, so such an address is a field of a null pointer.
const NULL_BYTES: u64 = 64 << 10;
const SEGV_MAPERR: i32 = 1;
const FPE_INTDIV: i32 = 1;

/// Where glibc keeps a pointer to the message with which it aborts; 0 with another C library.
pub(super) fn find_abort_message() -> u64 {
    crate::sys::fork::hold_off(|| {
        // SAFETY: the name is a C string, and the result is only read by the kernel.
        unsafe { libc::dlsym(libc::RTLD_DEFAULT, glibc::ABORT_MESSAGE.as_ptr()) }.addr() as u64
    })
}

pub(super) struct Cause<'a> {
    pub(super) fault: &'a Fault,
    /// The stack leads through std's handler for a failed allocation.
    pub(super) lacks_memory: bool,
    /// The stack leads through `abort`. Where `ulimit -i` is used up, its signal does not tell who has sent it.
    pub(super) is_in_abort: bool,
    pub(super) abort_message: u64,
}

impl Cause<'_> {
    pub(super) fn write(&self, out: &mut dyn Write) -> fmt::Result {
        let (fault, info) = (self.fault, &self.fault.info);
        if let Some(number) = fault.forbidden_call() {
            let name = syscalls::Sysno::new(number as usize).map_or("unknown", |call| call.name());
            return write!(out, "forbidden system call: the seccomp filter does not allow {name} ({number})");
        }
        match (Origin::of(info), fault.signal(), fault.address()) {
            _ if self.is_abort() => self.write_abort(out),
            (Origin::ThisProcess, ..) => out.write_str("the process raised the signal itself"),
            (Origin::Sender, ..) => {
                // SAFETY: a `siginfo_t` is 128 initialised bytes, and a signal that was sent has these fields.
                match unsafe { (info.si_pid(), info.si_uid()) } {
                    _ if info.si_code == libc::SI_TIMER => out.write_str("the signal was sent by a timer"),
                    (0, _) => out.write_str("the signal was sent from outside this container"),
                    (pid, uid) => write!(out, "the signal was sent by pid {pid} of user {uid}"),
                }
            }
            (_, libc::SIGILL, _) => {
                out.write_str("illegal instruction: a trap, or one that this processor lacks")
            }
            (_, libc::SIGTRAP, _) if is_breakpoint(info) => {
                out.write_str("breakpoint: a trap instruction, with no debugger to take it")
            }
            (_, libc::SIGTRAP, _) => out.write_str("breakpoint: a single step or a watched address"),
            (_, libc::SIGFPE, _) if info.si_code == FPE_INTDIV => {
                out.write_str("integer division by zero, or its overflow")
            }
            (_, libc::SIGFPE, _) => out.write_str("arithmetic fault"),
            (_, _, Some(address)) => self.write_access(address, out),
            (_, libc::SIGSEGV, None) => {
                out.write_str("invalid address: a wild pointer, or a forbidden instruction")
            }
            _ => out.write_str("the kernel sent the signal without an address"),
        }
    }

    fn is_abort(&self) -> bool {
        self.fault.signal() == libc::SIGABRT
            && (self.is_in_abort || Origin::of(&self.fault.info) == Origin::ThisProcess)
    }

    /// The message of the panic that has ended in this abort, if any. It may hold the host's data, so it is no part
    /// of the cause, which goes to stderr, the log and listings.
    pub(super) fn panic_message<'a>(&self, text: &'a mut [u8; panics::MAX_BYTES]) -> Option<Printable<'a>> {
        let (_, message) =
            panics::of_this_thread(text).filter(|_| self.is_abort() && std::thread::panicking())?;
        Some(Printable(message))
    }

    fn write_access(&self, address: u64, out: &mut dyn Write) -> fmt::Result {
        let (fault, access, sp) = (self.fault, self.fault.access(), self.fault.registers().sp);
        let (what, why) = match (fault.signal(), fault.info.si_code) {
            (libc::SIGBUS, libc::BUS_ADRALN) => ("bus error", ", which is not aligned"),
            (libc::SIGBUS, libc::BUS_ADRERR) => {
                ("bus error", ", in a mapped file that was cut short, cannot be read or has no room")
            }
            (libc::SIGBUS, _) => ("bus error", ""),
            _ if address < NULL_BYTES => ("null pointer", ""),
            // The guard is just below the stack pointer, unless that has moved into it already.
            _ if fault.is_near_stack()
                && (address <= sp && address != fault.registers().pc || !is_readable(sp & !7)) =>
            {
                return out.write_str(STACK_OVERFLOW);
            }
            (_, SEGV_MAPERR) => ("invalid address", ", where nothing is mapped"),
            _ => ("invalid access", ", which that memory does not allow"),
        };
        write!(out, "{what}: {access} {address:#x}{why}")
    }

    fn write_abort(&self, out: &mut dyn Write) -> fmt::Result {
        let mut text = [0; panics::MAX_BYTES];
        if self.lacks_memory {
            return out.write_str(FAILED_ALLOCATION);
        } else if let Some(message) = self.read_abort_message(&mut text) {
            return write!(out, "{ABORT}: {}", Printable(message.trim_ascii()));
        } else if std::thread::panicking() {
            return match panics::of_this_thread(&mut text) {
                Some((place, _)) if !place.is_empty() => write!(out, "panic at {}", Printable(place)),
                _ => out.write_str("panic"),
            };
        }
        out.write_str(ABORT)
    }

    /// Such as "free(): invalid pointer", or a failed `assert`.
    fn read_abort_message<'a>(&self, text: &'a mut [u8]) -> Option<&'a [u8]> {
        let mut pointer = [0; 8];
        copy_by_kernel(Some(self.abort_message).filter(|at| *at != 0)?, &mut pointer).ok()?;
        // It begins with its size, in four bytes.
        let start = Some(u64::from_ne_bytes(pointer)).filter(|at| *at != 0)?.wrapping_add(4);
        let length = copy_by_kernel(start, text).ok()?;
        text.get(..length)?.split(|byte| *byte == 0).next()
    }
}
