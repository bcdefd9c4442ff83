//! Continuous push to Pyroscope.
//!
//! ```text
//! recordings ──▶ collector ──▶ queue ──▶ sender ──▶ client ──▶ connection
//!                (split, request)  (outage)       (tls, failure)
//! ```
//!
//! The collector and the sender have a thread each and share only the bounded queue, so nothing
//! that a server does can make a gap between two windows. The sender runs beside the host, since
//! rustls may call the host's logger and the resolver may keep descriptors. Its socket is private.

mod client;
mod collector;
mod connection;
mod failure;
mod labels;
mod outage;
mod queue;
mod request;
mod sender;
mod split;
mod tls;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::client::PushClient;
use self::collector::WindowCollector;
use self::queue::UploadQueue;
use self::request::RequestEncoder;
use crate::agent::triggers::Stop;
use crate::agent::{Core, logger};
use crate::model::error::{Context, Result};
use crate::model::text;
use crate::serve::net::EventLoop;
use crate::sys::thread;

/// The longest that shutdown waits for the last window to be sent.
const FLUSH: Duration = Duration::from_secs(3);

pub(crate) fn start(core: &Arc<Core>) -> Result<Option<Stop>> {
    let settings = &core.settings;
    let Some(url) = &settings.push.url else { return Ok(None) };
    let interval = settings.push.interval;
    // The thread's own generator would give each child of a `fork` the same ids.
    let seed = crate::sys::random_number();
    let mut random = fastrand::Rng::with_seed(seed);
    let labels = labels::of(settings, &format!("{:016x}", random.u64(..)))?;
    let client = PushClient::new(url, &settings.push)?;
    let identity = labels::identity(&labels);
    let Some(collector) = WindowCollector::start(settings, RequestEncoder::new(labels, random.fork())) else {
        logger::error("pyroscope: nothing is pushed, as none of SIGDUMP_PYROSCOPE_MODES can be recorded");
        return Ok(None);
    };
    let modes = collector.modes();

    let queue = Arc::new(UploadQueue::new(url.to_string(), interval));
    let events = EventLoop::beside_host().context("prepare to push")?;
    let sending = thread::spawn_beside_host("send", {
        let queue = Arc::clone(&queue);
        move || sender::run(client, &events, &queue, interval, random)
    });
    let sending = sending.context("start a thread")?;
    let collecting = thread::spawn("collect", {
        let (core, queue) = (Arc::clone(core), Arc::clone(&queue));
        move || collector.run(&core, &queue)
    });
    let collecting = collecting.inspect_err(|_| queue.close(Instant::now())).context("start a thread")?;
    logger::info(format_args!(
        "pyroscope: pushing {modes} to {url} every {} as {identity}",
        text::duration(interval)
    ));

    Ok(Some(Box::new(move |deadline| {
        let deadline = deadline.min(Instant::now() + FLUSH);
        if collecting.join(Some(deadline)).is_none() {
            logger::warn("pyroscope: the last window is lost, as its symbols were not read in time");
        }
        queue.close(deadline);
        sending.join(Some(deadline + connection::DEADLINE_CHECK));
        queue.abandon();
    })))
}
