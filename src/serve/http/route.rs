//! Chooses the handler for a method and a path.

use http::{Method, StatusCode, header};

use super::exchange::Exchange;
use super::reply::{Dialect, HttpReply, HttpResult, Refusal};
use super::workers::Quota;
use super::{SharedState, dumps, metrics, page, pprof};
use crate::model::Kind;

/// What a handler is given.
pub(super) struct RouteCall<'a> {
    pub(super) shared: &'a SharedState,
    pub(super) exchange: &'a Exchange,
    /// The path's last segment, as it was sent.
    pub(super) name: &'a str,
    pub(super) query: &'a str,
}

pub(super) enum Route {
    /// Needs no thread.
    Fixed(HttpReply),
    Work {
        quota: Quota,
        reads_body: bool,
        handler: fn(&RouteCall<'_>) -> HttpResult,
    },
}

pub(super) fn dialect(segments: &[&str]) -> Dialect {
    if segments.starts_with(&["debug", "pprof"]) { Dialect::Go } else { Dialect::Flink }
}

impl Route {
    pub(super) fn find(method: &Method, segments: &[&str], ends_in_slash: bool) -> HttpResult<Self> {
        let work = |quota, handler| Some(Self::Work { quota, reads_body: false, handler });
        let reading = |quota, handler| Some(Self::Work { quota, reads_body: true, handler });
        let segments = match segments {
            ["v1", "jobmanager", rest @ ..] | ["v1" | "jobmanager", rest @ ..]
                if rest.first() == Some(&"profiler") =>
            {
                rest
            }
            _ => segments,
        };
        let (get, post) = match segments {
            [] => (Some(Self::Fixed(HttpReply::page(page::HTML))), None),
            ["profiler"] => {
                (work(Quota::QUICK, dumps::profiles), reading(Quota::QUICK, dumps::start_profile))
            }
            ["profiler", _] => (work(Quota::DOWNLOAD, |call| dumps::download(call, Kind::Profile)), None),
            ["snapshots"] => (work(Quota::QUICK, dumps::snapshots), work(Quota::DUMP, dumps::take_snapshot)),
            ["snapshots", _] => (work(Quota::DOWNLOAD, |call| dumps::download(call, Kind::Snapshot)), None),
            ["page", "snapshots", _] => (work(Quota::DUMP, page::snapshot), None),
            ["page", "threads"] => (work(Quota::DUMP, page::threads), None),
            ["page", "tasks"] => (work(Quota::DUMP, page::tasks), None),
            ["stop"] => (None, work(Quota::QUICK, dumps::stop_profile)),
            ["recent"] => (None, work(Quota::DUMP, dumps::recent)),
            ["threads"] => (work(Quota::DUMP, dumps::threads), None),
            ["tasks"] => (work(Quota::DUMP, dumps::tasks), None),
            ["memory"] => {
                (work(Quota::QUICK, |call| HttpReply::json(&call.shared.core.observer().memory())), None)
            }
            ["metrics"] => (work(Quota::QUICK, metrics::scrape), None),
            #[cfg(target_os = "linux")]
            ["diagnose"] => (work(Quota::DIAGNOSIS, dumps::diagnose), None),
            ["status"] => (work(Quota::QUICK, dumps::status), None),
            ["debug", "pprof"] => (Some(Self::Fixed(pprof::index(ends_in_slash))), None),
            ["debug", "pprof", "symbol"] => (
                work(Quota::SCRAPE, |call| pprof::symbol(call, call.query.as_bytes())),
                reading(Quota::SCRAPE, |call| pprof::symbol(call, &call.exchange.request_body()?)),
            ),
            ["debug", "pprof", _] => (work(Quota::SCRAPE, pprof::scrape), None),
            _ => {
                let message = "there is no such route; there are /, /profiler, /stop, /snapshots, /recent, \
                               /threads, /tasks, /memory, /diagnose, /metrics, /status and /debug/pprof/";
                return Err(Refusal::new(StatusCode::NOT_FOUND, message));
            }
        };
        let allowed = match (&get, &post) {
            (Some(_), Some(_)) => "GET, HEAD, POST",
            (Some(_), None) => "GET, HEAD",
            (None, _) => "POST",
        };
        let found = match *method {
            Method::GET | Method::HEAD => get,
            Method::POST => post,
            _ => None,
        };
        found.ok_or_else(|| {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {allowed}"))
                .with(header::ALLOW, allowed)
        })
    }
}
