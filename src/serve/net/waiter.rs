//! A private thread that makes the blocking socket calls of a thread beside the host.
//!
//! The worker could make them, but a server that stalls would then keep it from dumps.

use std::io;
use std::sync::mpsc;

use crate::sys::thread;

/// The thread ends when this is dropped.
pub(super) struct Waiter(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Waiter {
    pub(super) fn start() -> io::Result<Self> {
        let (jobs, received) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        thread::spawn("poll", move || received.into_iter().for_each(|job| job()))?;
        Ok(Self(jobs))
    }

    pub(super) fn run<R: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<R> + Send + 'static,
    ) -> io::Result<R> {
        let (answer, answered) = mpsc::sync_channel(1);
        // If the thread is gone, so is `answer`, and that is reported.
        drop(self.0.send(Box::new(move || drop(answer.send(call())))));
        answered.recv().map_err(|_| io::Error::other("the thread that waits for sockets has panicked"))?
    }
}
