//! Sending the queue in order, and deciding what is tried again and when.

use std::time::{Duration, Instant};

use super::client::PushClient;
use super::failure::{PushFailure, Retry};
use super::outage::Problem;
use super::queue::UploadQueue;
use crate::serve::net::EventLoop;

/// For one request, from connecting to the end of the answer.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after a failure doubles from the first, up to three intervals or the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// For [`Retry::FewTimes`].
const MAX_TRIES: u32 = 5;

/// Returns when the queue is closed and all that can be sent in time is.
pub(super) fn run(
    mut client: PushClient,
    events: &EventLoop,
    queue: &UploadQueue,
    interval: Duration,
    mut random: fastrand::Rng,
) {
    let longest = (interval * 3).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    let mut pause = FIRST_PAUSE;
    while let Some(mut upload) = queue.next() {
        let is_last_try = queue.deadline().is_some();
        let timeout = Instant::now() + TIMEOUT;
        let deadline = || queue.deadline().map_or(timeout, |closed| closed.min(timeout));
        let Err(PushFailure { status, why, retry, retry_after }) =
            client.push(events, upload.body.clone(), &deadline)
        else {
            queue.delivered();
            pause = FIRST_PAUSE;
            continue;
        };
        upload.refusals += u32::from(retry == Retry::FewTimes);
        match status.filter(|_| retry == Retry::Never || upload.refusals >= MAX_TRIES) {
            Some(status) => queue.failed(Problem::Refused(status), &why, None),
            None => {
                queue.failed(Problem::Unavailable, &why, Some(upload));
                if is_last_try {
                    return;
                }
                // A fleet that lost its server together must not come back together.
                let jittered = pause.mul_f64(0.5 + random.f64() / 2.0);
                queue.pause(jittered.max(retry_after.unwrap_or_default().min(LONGEST_PAUSE)));
                pause = (pause * 2).min(longest);
            }
        }
    }
}
