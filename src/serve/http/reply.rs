//! What a handler answers, and how a refusal reads.

use std::fmt::Display;
use std::fs::File;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::{HeaderValue, Response, StatusCode};
use serde::Serialize;

use crate::model::{Error, text};
use crate::sys::descriptors::Held;

pub(super) const JSON: &str = "application/json; charset=UTF-8";
pub(super) const TEXT: &str = "text/plain; charset=utf-8";
pub(super) const HTML: &str = "text/html; charset=utf-8";
pub(super) const BINARY: &str = "application/octet-stream";

/// For all but the page. A report's script runs, but in an origin of its own and with no network.
const SANDBOX: &str = "sandbox allow-scripts; default-src 'none'; style-src 'unsafe-inline'; \
                       script-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'";

pub(super) type HttpResult<T = HttpReply> = Result<T, Refusal>;

pub(super) enum ReplyBody {
    Whole(Bytes),
    /// A file, and its length.
    File(Held<File>, u64),
}

pub(super) struct HttpReply(pub(super) Response<ReplyBody>);

impl HttpReply {
    pub(super) fn new(kind: &str, content: ReplyBody) -> Self {
        Self(Response::new(content))
            .with(header::CONTENT_TYPE, kind)
            .with(header::CACHE_CONTROL, "no-store")
            .with(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .with(header::CONTENT_SECURITY_POLICY, SANDBOX)
            .with(HeaderName::from_static("cross-origin-resource-policy"), "same-origin")
    }

    pub(super) fn whole(kind: &str, bytes: impl Into<Bytes>) -> Self {
        Self::new(kind, ReplyBody::Whole(bytes.into()))
    }

    pub(super) fn json(value: &impl Serialize) -> HttpResult {
        let json = serde_json::to_string(value).map_err(Refusal::internal)?;
        Ok(Self::whole(JSON, json + "\n"))
    }

    /// Lines of foreign text, safe for a terminal.
    pub(super) fn lines(lines: impl IntoIterator<Item = String>) -> Self {
        Self::whole(
            TEXT,
            String::from_iter(lines.into_iter().map(|line| format!("{}\n", text::printable(&line)))),
        )
    }

    /// One of our own documents, which holds no foreign text and may call the other routes.
    pub(super) fn page(html: impl Into<Bytes>) -> Self {
        let policy = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
        Self::whole(HTML, html).with(header::CONTENT_SECURITY_POLICY, policy)
    }

    /// `name` is a route's or a dump's, and so needs no escaping.
    pub(super) fn attachment(self, name: &str) -> Self {
        self.with(header::CONTENT_DISPOSITION, &format!("attachment; filename=\"{name}\""))
    }

    fn with(mut self, name: HeaderName, value: &str) -> Self {
        if let Ok(value) = HeaderValue::from_str(value) {
            self.0.headers_mut().insert(name, value);
        }
        self
    }
}

/// Whose clients an error is written for.
#[derive(Clone, Copy)]
pub(super) enum Dialect {
    Flink,
    Go,
}

pub(super) struct Refusal {
    status: StatusCode,
    message: String,
    header: Option<(HeaderName, String)>,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        let message = text::printable(&text::shorten(&message.to_string(), 1000)).into_owned();
        Self { status, message, header: None }
    }

    pub(super) fn bad(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub(super) fn overloaded(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message).retry_after(Duration::ZERO)
    }

    pub(super) fn shut_down() -> Self {
        Error::NotRunning("it was shut down").into()
    }

    pub(super) fn with(self, name: HeaderName, value: impl Display) -> Self {
        Self { header: Some((name, value.to_string())), ..self }
    }

    fn retry_after(self, wait: Duration) -> Self {
        self.with(header::RETRY_AFTER, wait.as_secs() + 1)
    }

    fn flink_body(&self) -> String {
        format!("{}\n", serde_json::json!({ "errors": [self.message] }))
    }

    pub(super) fn into_reply(self, dialect: Dialect) -> HttpReply {
        let mut reply = match dialect {
            Dialect::Flink => HttpReply::whole(JSON, self.flink_body()),
            // pprof shows the text only with this header.
            Dialect::Go => HttpReply::lines([self.message]).with(HeaderName::from_static("x-go-pprof"), "1"),
        };
        *reply.0.status_mut() = self.status;
        self.header.into_iter().fold(reply, |reply, (name, value)| reply.with(name, &value))
    }

    /// The whole response, for a connection on which no request was read.
    pub(super) fn on_the_wire(&self) -> String {
        let (status, body) = (self.status, self.flink_body());
        let head = format!("connection: close\r\ncontent-type: {JSON}\r\ncontent-length: {}", body.len());
        format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}")
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Busy { remaining, .. } => Self::new(StatusCode::CONFLICT, error).retry_after(remaining),
            Error::Duration { .. } => Self::bad(error),
            Error::Unsupported(_) => Self::new(StatusCode::NOT_IMPLEMENTED, error),
            Error::NotRunning(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
            _ => Self::internal(error),
        }
    }
}
