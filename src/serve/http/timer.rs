//! Deadlines for the built-in server and for hyper.

use std::future;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::serve::net::wake_at;

/// Ready at this time.
pub(super) struct Sleep(pub(super) Instant);

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        if Instant::now() >= self.0 {
            return Poll::Ready(());
        }
        wake_at(self.0);
        Poll::Pending
    }
}

/// Runs `work` to its end, or until `limit` has passed.
pub(super) async fn for_at_most(limit: Duration, work: impl Future) {
    let (mut work, mut sleep) = (pin!(work), pin!(Sleep(Instant::now() + limit)));
    future::poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(_) => Poll::Ready(()),
        Poll::Pending => sleep.as_mut().poll(context),
    })
    .await;
}

pub(super) struct HyperTimer;

impl hyper::rt::Sleep for Sleep {}

impl hyper::rt::Timer for HyperTimer {
    fn sleep(&self, span: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        self.sleep_until(Instant::now() + span)
    }

    fn sleep_until(&self, time: Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(Sleep(time))
    }
}
