//! What a failed push means: whether to try it again, and what to tell the operator.

use std::io;
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};

use super::connection::Answer;
use crate::model::text;

/// A message that has this many bytes in a row in common with a secret is not shown.
const SECRET_RUN_BYTES: usize = 5;

/// Whether a request is worth sending again. All later ones wait while it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retry {
    /// The server is at fault, and would fail the others too.
    Always,
    /// Either the server or this one profile may be at fault.
    FewTimes,
    Never,
}

pub(super) struct PushFailure {
    /// `None` where there was no answer.
    pub(super) status: Option<u16>,
    /// Safe to log.
    pub(super) why: String,
    pub(super) retry: Retry,
    pub(super) retry_after: Option<Duration>,
}

/// Judges how a push ended. The failure repeats none of `secrets`.
pub(super) fn check(outcome: io::Result<Answer>, secrets: &[String]) -> Result<(), PushFailure> {
    match outcome {
        Ok(answer) if answer.status().is_success() && !is_html(&answer) => Ok(()),
        Ok(answer) => {
            let seconds =
                answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            Err(PushFailure {
                status: Some(answer.status().as_u16()),
                why: explain(&answer, secrets),
                retry: retry(&answer),
                retry_after: seconds.map(Duration::from_secs),
            })
        }
        Err(error) => Err(PushFailure {
            status: None,
            why: explain_error(&error),
            retry: Retry::Always,
            retry_after: None,
        }),
    }
}

fn is_html(answer: &Answer) -> bool {
    let kind = answer.headers().get(CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(b"text/html"))
}

fn explain(answer: &Answer, secrets: &[String]) -> String {
    let advice = match answer.status().as_u16() {
        ..=299 => " with a web page, so this is not Pyroscope; check SIGDUMP_PYROSCOPE_URL",
        300..=399 => ", a redirect, which is not followed; set SIGDUMP_PYROSCOPE_URL to the final address",
        401 | 403 => "; check SIGDUMP_PYROSCOPE_USER and _PASSWORD, or _TOKEN, and _TENANT",
        404 | 405 => "; check the port and path of SIGDUMP_PYROSCOPE_URL",
        407 => "; check the user and password in SIGDUMP_PYROSCOPE_PROXY_URL",
        429 if is_over_series_limit(answer) => {
            "; the tenant has too many series: raise its limit, or turn SIGDUMP_PYROSCOPE_THREAD_LABEL off"
        }
        _ => "",
    };
    let message = message(answer, secrets).map(|message| format!(" ({:?})", text::shorten(&message, 300)));
    format!("status {}{}{advice}", answer.status().as_u16(), message.unwrap_or_default())
}

/// What the server said, unless it may repeat a credential. A gateway can echo one in any
/// encoding, so with credentials only Pyroscope's own kind of message is even considered.
fn message(answer: &Answer, secrets: &[String]) -> Option<String> {
    let message = match pyroscope_message(answer) {
        _ if !secrets.is_empty() && matches!(answer.status().as_u16(), 401 | 403 | 407) => return None,
        Some(message) => message.into(),
        None if secrets.is_empty() && !is_html(answer) => String::from_utf8_lossy(answer.body()),
        None => return None,
    };
    let is_repeated = |secret: &String| {
        let width = secret.len().clamp(1, SECRET_RUN_BYTES);
        let is_in_secret =
            |piece: &[u8]| secret.as_bytes().windows(width).any(|known| known.eq_ignore_ascii_case(piece));
        message.as_bytes().windows(width).any(is_in_secret)
    };
    Some(message.trim().to_owned()).filter(|shown| !shown.is_empty() && !secrets.iter().any(is_repeated))
}

/// The text of an error in Pyroscope's own format, which a gateway in front of it does not use.
fn pyroscope_message(answer: &Answer) -> Option<String> {
    let json: serde_json::Value = serde_json::from_slice(answer.body()).ok()?;
    Some(json.get("code").and(json.get("message"))?.as_str()?.to_owned())
}

fn is_over_series_limit(answer: &Answer) -> bool {
    pyroscope_message(answer).is_some_and(|message| message.contains("series limit"))
}

fn retry(answer: &Answer) -> Retry {
    match answer.status().as_u16() {
        // Only new series are refused, so the other modes may well be taken.
        429 if is_over_series_limit(answer) => Retry::Never,
        // Pyroscope's rate limit passes within seconds, but never for a profile that is larger than its burst size.
        429 if pyroscope_message(answer).is_some() => Retry::FewTimes,
        // Pyroscope also gives this answer for a profile that it cannot read.
        500 => Retry::FewTimes,
        408 | 429 | 501.. => Retry::Always,
        _ => Retry::Never,
    }
}

fn explain_error(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
            "its certificate is from an unknown authority; name that in SIGDUMP_PYROSCOPE_CA_FILE".to_owned()
        }
        Some(rustls::Error::InvalidMessage(_)) => {
            "the answer is not TLS; check the URL's scheme and port".to_owned()
        }
        _ if error.kind() == io::ErrorKind::UnexpectedEof => {
            "the connection was closed without an answer".to_owned()
        }
        _ => text::shorten(&error.to_string(), 300).into_owned(),
    }
}
