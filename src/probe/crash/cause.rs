//! The cause of a crash, in words. All but `find_abort_message` runs in the handler.

use std::fmt::{self, Write};

use super::buffer::Printable;
use super::fault::Fault;
use super::panics;
use crate::layouts::glibc;
use crate::model::crash::{ABORT, FAILED_ALLOCATION};
use crate::probe::own_stack::is_readable;
use crate::sys::native::memory::copy_by_kernel;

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
        if self.is_abort() {
            self.write_abort(out)
        } else {
            self.fault.facts().write_cause(&is_readable, out)
        }
    }

    fn is_abort(&self) -> bool {
        self.fault.signal() == libc::SIGABRT && self.is_in_abort || self.fault.facts().is_abort()
    }

    /// The message of the panic that has ended in this abort, if any. It may hold the host's data, so it is no part
    /// of the cause, which goes to stderr, the log and listings.
    pub(super) fn panic_message<'a>(&self, text: &'a mut [u8; panics::MAX_BYTES]) -> Option<Printable<'a>> {
        let (_, message) =
            panics::of_this_thread(text).filter(|_| self.is_abort() && std::thread::panicking())?;
        Some(Printable(message))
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
        // The message begins with its size, in four bytes.
        let start = Some(u64::from_ne_bytes(pointer)).filter(|at| *at != 0)?.wrapping_add(4);
        let length = copy_by_kernel(start, text).ok()?;
        text.get(..length)?.split(|byte| *byte == 0).next()
    }
}
