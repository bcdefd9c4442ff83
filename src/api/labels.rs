//! Labels for a future, or for a stretch of ordinary code.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::probe::labels::{Entered, LabelSet};

/// Gives every future the method [`labelled`](Self::labelled).
pub trait Labelled: Future + Sized {
    /// Labels all that this future does, on whichever thread and runtime it is polled.
    ///
    /// Profiles can then be split and filtered by the labels, and snapshots show them. Labels nest,
    /// and the inner value of a key wins. A task that the future spawns needs labels of its own.
    ///
    /// A process keeps 32 keys with 1,000 values each, of up to 128 bytes. Later ones are `[other]`.
    ///
    /// ```
    /// use sigdump::Labelled;
    ///
    /// # async fn serve() {}
    /// # #[tokio::main] async fn main() {
    /// let tenant = String::from("acme");
    /// tokio::spawn(serve().labelled([("tenant", &tenant)]));
    /// # }
    /// ```
    fn labelled<K, V>(self, labels: impl IntoIterator<Item = (K, V)>) -> LabelledFuture<Self>
    where
        K: AsRef<str>,
        V: AsRef<str>,
    {
        LabelledFuture { future: self, label_set: set_of(labels) }
    }
}

impl<F: Future> Labelled for F {}

pin_project_lite::pin_project! {
    /// A future with labels, from [`Labelled::labelled`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are awaited or polled"]
    pub struct LabelledFuture<F> {
        #[pin]
        future: F,
        // The reader of tasks finds this by its name.
        label_set: LabelSet,
    }
}

impl<F: Future> Future for LabelledFuture<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _entered = Entered::new(*this.label_set, true);
        this.future.poll(context)
    }
}

/// Runs `work` with these labels on the calling thread. They end with it, also if it panics.
///
/// For async code, and for the limits, see [`Labelled::labelled`].
///
/// ```
/// # fn compact() -> u64 { 0 }
/// let freed = sigdump::with_labels([("job", "compaction")], || compact());
/// ```
pub fn with_labels<K, V, R>(labels: impl IntoIterator<Item = (K, V)>, work: impl FnOnce() -> R) -> R
where
    K: AsRef<str>,
    V: AsRef<str>,
{
    let _entered = Entered::new(set_of(labels), false);
    work()
}

fn set_of(labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> LabelSet {
    labels.into_iter().fold(LabelSet::default(), |set, (key, value)| set.with(key.as_ref(), value.as_ref()))
}

#[cfg(test)]
pub(super) mod tests {
    use std::future::poll_fn;
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::pin::pin;
    use std::task::Waker;

    use super::*;

    pub(in crate::api) fn now() -> String {
        crate::probe::labels::current().labels().to_string()
    }

    fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
        future.poll(&mut Context::from_waker(Waker::noop()))
    }

    #[test]
    fn labels_nest_and_the_inner_value_wins() {
        with_labels([("a", "1"), ("b", "1"), ("", "no key")], || {
            let future = async { now() }.labelled([("a", "3")]).labelled([("a", "2"), ("c", "2")]);
            assert_eq!(poll(pin!(future)), Poll::Ready("a=3, b=1, c=2".to_owned()));
            assert_eq!(now(), "a=1, b=1");
        });
        assert_eq!(now(), "");
    }

    #[test]
    fn a_future_takes_its_labels_along_and_leaves_none_behind() {
        let mut seen = Vec::new();
        let waiting = poll_fn(|_| {
            seen.push(now());
            Poll::<()>::Pending
        });
        let mut future = Box::pin(waiting.labelled([("a", String::from("1"))]));
        assert!(poll(future.as_mut()).is_pending() && now().is_empty());
        std::thread::scope(|scope| {
            scope.spawn(move || with_labels([("b", "2")], || poll(future.as_mut()).is_pending()));
        });
        assert_eq!(seen, ["a=1", "a=1, b=2"]);

        let failing = async { with_labels([("b", "2")], || panic!("planted")) }.labelled([("a", "1")]);
        assert!(catch_unwind(AssertUnwindSafe(|| poll(pin!(failing)))).is_err());
        assert_eq!(now(), "");
    }

    #[test]
    fn deep_nesting_keeps_each_key_once_and_long_text_is_cut() {
        fn descend(depth: usize) -> String {
            let label = (["a", "b", "c"][depth % 3], (depth % 7).to_string());
            with_labels([label], || if depth == 0 { now() } else { descend(depth - 1) })
        }
        assert_eq!(descend(300), "a=0, b=1, c=2");
        assert_eq!(with_labels([("a", "é".repeat(999))], now), format!("a={}…", "é".repeat(64)));
    }
}
