//! Starting a thread without std, during a crash.
//!
//! std reports a stack overflow with its table of threads locked, and aborts from there. From then on
//! each thread that it starts waits for that lock, for good.

use std::ffi::{CString, c_void};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, mem, ptr};

use super::task;
use crate::sys::fork;
use crate::sys::thread::Tid;

/// The generation of the process that is crashing, or 0.
static NEEDED: AtomicU32 = AtomicU32::new(0);

/// A thread's name and its work.
type Job = (CString, Box<dyn FnOnce() + Send>);

/// Safe in a signal handler.
pub(crate) fn use_from_now_on() {
    NEEDED.store(fork::generation(), SeqCst);
}

pub(crate) fn is_needed() -> bool {
    NEEDED.load(SeqCst) == fork::generation()
}

/// Returns the id of the thread, which nobody joins. `work` must not panic.
pub(crate) fn start(
    name: &str,
    stack_bytes: usize,
    work: Box<dyn FnOnce() + Send>,
) -> io::Result<Option<Tid>> {
    extern "C" fn run(job: *mut c_void) -> *mut c_void {
        // SAFETY: it is the box from below, and only this thread gets it.
        let (name, work) = *unsafe { Box::from_raw(job.cast::<Job>()) };
        // The thread keeps the inherited name if this fails.
        let _ = rustix::thread::set_name(&name);
        work();
        ptr::null_mut()
    }
    let job: *mut Job = Box::into_raw(Box::new((CString::new(name)?, work)));
    // SAFETY: the attributes are initialised before they are used. `job` goes to the new thread, or is
    // freed here if there is none. The thread's record is valid until it is detached.
    unsafe {
        let (mut attributes, mut thread) = (mem::zeroed(), mem::zeroed());
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, stack_bytes);
        let error = libc::pthread_create(&mut thread, &attributes, run, job.cast());
        libc::pthread_attr_destroy(&mut attributes);
        if error != 0 {
            drop(Box::from_raw(job));
            return Err(io::Error::from_raw_os_error(error));
        }
        let tid = task::id_of_pthread(thread);
        libc::pthread_detach(thread);
        Ok(tid)
    }
}
