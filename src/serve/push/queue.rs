//! The requests that wait to be sent, in bounded memory, and the count of requests that were dropped.
//!
//! The collector adds at the back and never waits. The sender takes from the front, and puts back
//! there what is to be tried again. When the queue is full the oldest requests go.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;

use super::outage::{Outages, Problem};
use crate::model::text;
use crate::sys::sync::Watched;

const MAX_BYTES: usize = 4 << 20;
const MAX_UPLOADS: usize = 512;
/// The server refuses a window that began an hour ago, by its own clock.
const MAX_AGE: Duration = Duration::from_secs(50 * 60);

/// One request. It is the same at each try, its id included.
pub(super) struct Upload {
    pub(super) body: Bytes,
    /// How often the server has refused it in a way that may or may not pass.
    pub(super) refusals: u32,
    started: SystemTime,
}

impl Upload {
    /// `started` is when its window began.
    pub(super) fn new(body: Vec<u8>, started: SystemTime) -> Self {
        Self { body: body.into_boxed_slice().into(), refusals: 0, started }
    }
}

pub(super) struct UploadQueue(Watched<QueueState>);

struct QueueState {
    uploads: VecDeque<Upload>,
    bytes: usize,
    /// The sender is sending a request, which is not in `uploads`.
    in_flight: bool,
    /// Nothing more is added, and sending must end by then.
    closed: Option<Instant>,
    outages: Outages,
}

impl UploadQueue {
    /// `server` names it in the log.
    pub(super) fn new(server: String, interval: Duration) -> Self {
        let outages = Outages::new(server, interval);
        Self(Watched::new(QueueState {
            uploads: VecDeque::new(),
            bytes: 0,
            in_flight: false,
            closed: None,
            outages,
        }))
    }

    pub(super) fn add(&self, upload: Upload) {
        self.0.update(|state| {
            if state.closed.is_none() {
                state.bytes += upload.body.len();
                state.uploads.push_back(upload);
                state.trim();
            }
        });
    }

    /// Waits for the oldest request. `None` once the queue is closed, and empty or out of time.
    pub(super) fn next(&self) -> Option<Upload> {
        loop {
            let mut state = self.0.wait(None, |state| !state.uploads.is_empty() || state.closed.is_some());
            state.trim();
            if state.closed.is_some_and(|deadline| state.uploads.is_empty() || Instant::now() >= deadline) {
                return None;
            }
            if let Some(upload) = state.pop() {
                state.in_flight = true;
                return Some(upload);
            }
        }
    }

    /// The server has taken the request from [`next`](Self::next).
    pub(super) fn delivered(&self) {
        self.end_try(|state| state.outages.delivered(Instant::now(), state.uploads.is_empty()));
    }

    /// Records that an upload has failed. Unless the request is handed back to be tried `again`, it is dropped.
    pub(super) fn failed(&self, problem: Problem, why: &str, again: Option<Upload>) {
        self.end_try(|state| {
            state.outages.failed(Instant::now(), problem, why, u64::from(again.is_none()));
            if let Some(upload) = again {
                state.bytes += upload.body.len();
                state.uploads.push_front(upload);
                state.trim();
            }
        });
    }

    /// Records how the request in flight ended, unless shutdown has counted it as dropped already.
    fn end_try(&self, outcome: impl FnOnce(&mut QueueState)) {
        let mut state = self.0.lock();
        if std::mem::take(&mut state.in_flight) {
            outcome(&mut state);
        }
    }

    /// Sleeps for `pause`, or until the queue is closed.
    pub(super) fn pause(&self, pause: Duration) {
        drop(self.0.wait(Some(Instant::now() + pause), |state| state.closed.is_some()));
    }

    pub(super) fn close(&self, deadline: Instant) {
        self.0.update(|state| state.closed = Some(deadline));
    }

    /// By when sending must end, once the queue is closed.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.0.lock().closed
    }

    /// Drops what is left of a closed queue, and logs the final count.
    pub(super) fn abandon(&self) {
        let mut state = self.0.lock();
        let left =
            std::mem::take(&mut state.uploads).len() + usize::from(std::mem::take(&mut state.in_flight));
        state.bytes = 0;
        state.outages.finish(left as u64);
    }
}

impl QueueState {
    fn pop(&mut self) -> Option<Upload> {
        self.uploads.pop_front().inspect(|upload| self.bytes -= upload.body.len())
    }

    fn trim(&mut self) {
        while let Some(oldest) = self.uploads.front() {
            let why = if self.bytes > MAX_BYTES || self.uploads.len() > MAX_UPLOADS {
                format!("the queue is full ({MAX_UPLOADS} profiles or {})", text::bytes(MAX_BYTES as u64))
            } else if oldest.started.elapsed().is_ok_and(|age| age > MAX_AGE) {
                format!("after {} a profile is too old for the server", text::duration(MAX_AGE))
            } else {
                return;
            };
            self.pop();
            self.outages.failed(Instant::now(), Problem::Backlog, &why, 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds uploads of these sizes and ages. Returns the numbers of the uploads that the queue has kept.
    fn survivors(uploads: impl Iterator<Item = (usize, Duration)>) -> Vec<u32> {
        let queue = UploadQueue::new("server".to_owned(), Duration::from_secs(10));
        let mut added = 0;
        for (bytes, age) in uploads {
            queue.add(Upload { refusals: added, ..Upload::new(vec![0; bytes], SystemTime::now() - age) });
            added += 1;
        }
        queue.close(Instant::now() + Duration::from_secs(3600));
        let left = Vec::from_iter(std::iter::from_fn(|| queue.next()).map(|upload| upload.refusals));
        assert_eq!(queue.0.lock().outages.dropped + left.len() as u64, u64::from(added));
        left
    }

    #[test]
    fn the_oldest_go_and_are_counted() {
        let fresh = |bytes, count| std::iter::repeat_n((bytes, Duration::ZERO), count);
        assert_eq!(survivors(fresh(1 << 20, 6)), [2, 3, 4, 5]);
        assert_eq!(survivors(fresh(1, 600)), Vec::from_iter(88..600));
        assert_eq!(
            survivors([55, 45, 0].into_iter().map(|minutes| (1, Duration::from_secs(minutes * 60)))),
            [1, 2]
        );
    }
}
