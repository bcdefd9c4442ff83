//! The routes as one async function, for our server and for the host's.

use std::fmt;
use std::net::TcpStream;
use std::sync::Arc;

use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body::Body;

use super::SharedState;
use super::access::{self, Access};
use super::exchange::{Exchange, HttpBody, TaskEnd};
use super::reply::{HttpResult, Refusal};
use super::route::{self, Route, RouteCall};
use crate::agent::Core;

/// The profiler's page, its REST API and `/debug/pprof`, for any server that speaks `http` 1.
///
/// The work is done on sigdump's own threads, so [`handle`](Self::handle) never blocks a runtime,
/// and needs no particular one. Requests are refused until there is a
/// [token](crate::Builder::http_token), or [`token_optional`](Self::token_optional) is called.
///
/// ```no_run
/// # fn main() -> Result<(), sigdump::Error> {
/// let routes = sigdump::init()?.http_routes();
/// let profiler = axum::routing::any(move |request: axum::extract::Request| routes.handle(request));
/// let app: axum::Router = axum::Router::new().nest_service("/ops", profiler);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use = "nothing is served until a server calls `handle`"]
pub struct HttpRoutes {
    core: Arc<Core>,
    prefix: Arc<str>,
    hosts: Option<Arc<[String]>>,
    /// The answer to every request, on a connection of a user who is not served.
    refusal: Option<Arc<str>>,
}

fn segments(path: &str) -> Vec<&str> {
    path.split('/').filter(|segment| !segment.is_empty()).collect()
}

impl HttpRoutes {
    pub(crate) fn new(core: &Arc<Core>) -> Self {
        Self { core: Arc::clone(core), prefix: "".into(), hosts: None, refusal: None }
    }

    /// The routes for one client of the built-in server.
    pub(super) fn for_client(&self, stream: &TcpStream) -> Self {
        let has_token = self.core.settings.http.token.is_some();
        let refusal = if has_token { None } else { access::refusal_of_user(stream) };
        Self { refusal: refusal.map(Into::into), ..self.clone() }
    }

    /// Takes `prefix`, such as `"/ops"`, off each path, and answers 404 where it is missing.
    ///
    /// For a server that hands over whole paths, as hyper does. axum's `nest_service` has taken
    /// its prefix off already.
    pub fn strip_prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Serves without a token where none is set. Call this only if the server listens on
    /// loopback, or checks its users itself: **whoever reaches it can read your service's state.**
    ///
    /// `hosts` are the names, besides loopback's, that a request's `Host` may have. They keep out
    /// web pages that point their own name at your server; they keep out no other client.
    pub fn token_optional(self, hosts: &[&str]) -> Self {
        Self { hosts: Some(hosts.iter().map(|host| (*host).to_owned()).collect()), ..self }
    }

    /// Answers one request. Dropping the future ends a scrape that is under way.
    ///
    /// After [`shutdown`](crate::Dumper::shutdown), or with sigdump turned off, the answer is 503.
    pub fn handle<B: Body>(&self, request: Request<B>) -> impl Future<Output = Response<HttpBody>> + use<B> {
        let (routes, (request, body)) = (self.clone(), request.into_parts());
        async move {
            let end = TaskEnd::default();
            let (path, prefix) = (segments(request.uri.path()), segments(&routes.prefix));
            let path = path.strip_prefix(prefix.as_slice());
            let reads_body = routes.begin(&request, path, &end.0).unwrap_or_else(|refusal| {
                end.0.respond(refusal.into_reply(route::dialect(path.unwrap_or_default())));
                false
            });
            end.response(reads_body.then_some(body)).await
        }
    }

    /// Sees to it that `exchange` is answered. Returns whether that takes the request's body.
    fn begin(&self, request: &Parts, path: Option<&[&str]>, exchange: &Arc<Exchange>) -> HttpResult<bool> {
        if let Some(refusal) = &self.refusal {
            return Err(Refusal::new(StatusCode::FORBIDDEN, refusal.to_string()));
        }
        let outside = || Refusal::new(StatusCode::NOT_FOUND, format!("the routes are under {}", self.prefix));
        let path = path.ok_or_else(outside)?;
        let shared = SharedState::of(&self.core)?;
        let guard = Access { token: self.core.settings.http.token.as_deref(), hosts: self.hosts.as_deref() };
        guard.check(request, path.is_empty())?;
        match Route::find(&request.method, path, request.uri.path().ends_with('/'))? {
            Route::Fixed(reply) => {
                exchange.respond(reply);
                Ok(false)
            }
            Route::Work { quota, reads_body, handler } => {
                let [name, query] = [path.last().copied(), request.uri.query()]
                    .map(|text| text.unwrap_or_default().to_owned());
                shared.serve((quota, route::dialect(path)), exchange, move |shared, exchange| {
                    handler(&RouteCall { shared, exchange, name: &name, query: &query })
                })?;
                Ok(reads_body)
            }
        }
    }
}

impl fmt::Debug for HttpRoutes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpRoutes").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
