//! Reaching the server: directly or by a proxy, with TLS and credentials. It alone knows the
//! credentials, and no text that leaves it holds them. Redirects are not followed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::http::{self, Answer};
use super::socket::{Deadline, Socket};
use crate::agent::logger;
use crate::agent::settings::push::{Push, Url};
use crate::agent::settings::refuse;
use crate::model::error::{Error, Result};
use crate::model::text;

const ROUTE: &str = "/push.v1.PusherService/Push";
/// A system's whole bundle is about 200 KiB.
const MAX_CA_BYTES: u64 = 4 << 20;
/// A message that has this many bytes in a row in common with a secret is not shown.
const TELLING_BYTES: usize = 5;

/// Whether a request is worth sending again. All later ones wait while it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retry {
    /// The server is at fault, and would fail the others too.
    Always,
    /// Either the server or this one profile may be at fault.
    FewTimes,
    Never,
}

pub(super) struct Failure {
    /// `None` where there was no answer.
    pub(super) status: Option<u16>,
    /// Safe to log.
    pub(super) why: String,
    pub(super) retry: Retry,
    pub(super) retry_after: Option<Duration>,
}

pub(super) struct Client {
    /// The server, or else the proxy.
    peer: Url,
    is_proxied: bool,
    /// The request that makes a proxy connect us to the server.
    tunnel: Option<String>,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// Of each request, up to its length.
    head: String,
    secrets: Vec<String>,
}

impl Client {
    pub(super) fn new(url: &Url, settings: &Push) -> Result<Self> {
        let mut secrets = Vec::from_iter(settings.token.clone());
        let mut basic = |user: &Option<String>, password: &Option<String>| {
            let user = user.as_ref()?;
            let encoded = BASE64.encode(format!("{user}:{}", password.as_deref().unwrap_or_default()));
            // A user without a password is a key.
            secrets.extend([password.as_ref().unwrap_or(user).clone(), encoded.clone()]);
            Some(format!("Basic {encoded}"))
        };
        let header = |name: &str, value: Option<String>| {
            value.map(|value| format!("{name}: {value}\r\n")).unwrap_or_default()
        };
        let bearer = settings.token.as_ref().map(|token| format!("Bearer {token}"));
        let for_server = header("Authorization", bearer.or(basic(&settings.user, &settings.password)));
        let proxy = settings.proxy.as_ref();
        let for_proxy =
            header("Proxy-Authorization", proxy.and_then(|proxy| basic(&proxy.user, &proxy.password)));

        let path = format!("{}{ROUTE}", url.path().trim_end_matches(ROUTE));
        let (target, for_proxy, tunnel) = match proxy {
            None => (path, for_proxy, None),
            Some(_) if !url.is_tls() => (format!("{url}{path}"), for_proxy, None),
            Some(_) => {
                let to = format!("{}:{}", url.host(), url.port());
                (path, String::new(), Some(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{for_proxy}\r\n")))
            }
        };
        let head = format!(
            "POST {target} HTTP/1.1\r\nHost: {}\r\nUser-Agent: sigdump/{}\r\nConnection: close\r\n\
             Content-Type: application/proto\r\nConnect-Protocol-Version: 1\r\n{for_server}{for_proxy}{}",
            url.authority(),
            env!("CARGO_PKG_VERSION"),
            header("X-Scope-OrgID", settings.tenant.clone()),
        );
        let tls = url.is_tls().then(|| tls(url, settings.ca_file.as_deref())).transpose()?;
        let peer = proxy.unwrap_or(url).clone();
        let is_local = peer.host().eq_ignore_ascii_case("localhost")
            || peer.name().parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if !for_server.is_empty() && !url.is_tls() && !is_local {
            logger::warn(format_args!("pyroscope: credentials go to {url} unencrypted; prefer https://"));
        }
        Ok(Self { peer, is_proxied: proxy.is_some(), tunnel, tls, head, secrets })
    }

    pub(super) fn push(&self, body: &[u8], deadline: Deadline<'_>) -> Result<(), Failure> {
        match self.exchange(body, deadline) {
            Ok(answer) if answer.status < 300 && !answer.is_html => Ok(()),
            Ok(answer) => Err(Failure {
                status: Some(answer.status),
                why: self.explain(&answer),
                retry: retry(&answer),
                retry_after: answer.retry_after,
            }),
            Err(error) => Err(Failure {
                status: None,
                why: explain_error(&error),
                retry: Retry::Always,
                retry_after: None,
            }),
        }
    }

    fn exchange(&self, body: &[u8], deadline: Deadline<'_>) -> io::Result<Answer> {
        let of_peer = |error: io::Error| match self.is_proxied {
            true => io::Error::other(format!("the proxy {}: {error}", self.peer)),
            false => error,
        };
        let mut socket = Socket::connect(self.peer.name(), self.peer.port(), deadline).map_err(of_peer)?;
        if let Some(tunnel) = &self.tunnel {
            let answer = http::exchange(&mut socket, tunnel, &[]).map_err(of_peer)?;
            if answer.status >= 300 {
                return Err(of_peer(io::Error::other(format!("status {} to CONNECT", answer.status))));
            }
        }
        let head = format!("{}Content-Length: {}\r\n\r\n", self.head, body.len());
        let Some((config, name)) = &self.tls else { return http::exchange(&mut socket, &head, body) };
        let connection = ClientConnection::new(Arc::clone(config), name.clone()).map_err(io::Error::other)?;
        let mut stream = StreamOwned::new(connection, socket);
        let answer = http::exchange(&mut stream, &head, body)?;
        // A courtesy to a server that may have hung up already.
        stream.conn.send_close_notify();
        drop(stream.conn.write_tls(&mut stream.sock));
        Ok(answer)
    }

    fn explain(&self, answer: &Answer) -> String {
        let advice = match answer.status {
            ..=299 => " with a web page, so this is not Pyroscope; check SIGDUMP_PYROSCOPE_URL",
            300..=399 => {
                ", a redirect, which is not followed; set SIGDUMP_PYROSCOPE_URL to the final address"
            }
            401 | 403 => "; check SIGDUMP_PYROSCOPE_USER and _PASSWORD, or _TOKEN, and _TENANT",
            404 | 405 => "; check the port and path of SIGDUMP_PYROSCOPE_URL",
            407 => "; check the user and password in SIGDUMP_PYROSCOPE_PROXY_URL",
            429 if is_over_series_limit(answer) => {
                "; the tenant has too many series: raise its limit, or turn SIGDUMP_PYROSCOPE_THREAD_LABEL off"
            }
            _ => "",
        };
        let message = self.message(answer).map(|message| format!(" ({:?})", text::shorten(&message, 300)));
        format!("status {}{}{advice}", answer.status, message.unwrap_or_default())
    }

    /// What the server said, unless it may repeat a credential. A gateway can echo one in any
    /// encoding, so with credentials only Pyroscope's own kind of message is even considered.
    fn message(&self, answer: &Answer) -> Option<String> {
        let message = match pyroscope_message(answer) {
            _ if !self.secrets.is_empty() && matches!(answer.status, 401 | 403 | 407) => return None,
            Some(message) => message.into(),
            None if self.secrets.is_empty() && !answer.is_html => String::from_utf8_lossy(&answer.body),
            None => return None,
        };
        let tells = |secret: &String| {
            let width = secret.len().clamp(1, TELLING_BYTES);
            let is_in_secret = |piece: &[u8]| {
                secret.as_bytes().windows(width).any(|known| known.eq_ignore_ascii_case(piece))
            };
            message.as_bytes().windows(width).any(is_in_secret)
        };
        Some(message.trim().to_owned()).filter(|shown| !shown.is_empty() && !self.secrets.iter().any(tells))
    }
}

/// The text of an error in Pyroscope's own format, which a gateway in front of it does not use.
fn pyroscope_message(answer: &Answer) -> Option<String> {
    let json: serde_json::Value = serde_json::from_slice(&answer.body).ok()?;
    Some(json.get("code").and(json.get("message"))?.as_str()?.to_owned())
}

fn is_over_series_limit(answer: &Answer) -> bool {
    pyroscope_message(answer).is_some_and(|message| message.contains("series limit"))
}

fn retry(answer: &Answer) -> Retry {
    match answer.status {
        // Only new series are refused, so the other modes may well be taken.
        429 if is_over_series_limit(answer) => Retry::Never,
        // Its rate limit passes within seconds, but never for a profile that is larger than the burst.
        429 if pyroscope_message(answer).is_some() => Retry::FewTimes,
        // Also the answer to a profile that it cannot read.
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

/// The provider is ours alone: the process's default is the host's to choose.
fn tls(url: &Url, ca_file: Option<&Path>) -> Result<(Arc<ClientConfig>, ServerName<'static>)> {
    let name = ServerName::try_from(url.name().to_owned())
        .map_err(|_| refuse("PYROSCOPE_URL", "***", "expected a host that a certificate can name"))?;
    let roots = match ca_file {
        None => RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() },
        Some(path) => read_roots(path).map_err(|error| {
            let accepted = format!("{error}; expected a PEM file with the certificates of authorities");
            refuse("PYROSCOPE_CA_FILE", &path.to_string_lossy(), accepted)
        })?,
    };
    // Its one lack is post-quantum key exchange, for which every host would have to build AWS-LC.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Failed(format!("cannot set up TLS: {error}")))?;
    Ok((Arc::new(config.with_root_certificates(roots).with_no_client_auth()), name))
}

fn read_roots(path: &Path) -> io::Result<RootCertStore> {
    // Opening a pipe would block the host's start.
    if fs::metadata(path).map(|file| !file.is_file() || file.len() > MAX_CA_BYTES)? {
        return Err(io::Error::other(format!("it is not a file of up to {}", text::bytes(MAX_CA_BYTES))));
    }
    let (mut pem, mut roots) = (Vec::new(), RootCertStore::empty());
    File::open(path)?.take(MAX_CA_BYTES).read_to_end(&mut pem)?;
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).map_while(Result::ok));
    if roots.is_empty() { Err(io::Error::other("it holds no certificate")) } else { Ok(roots) }
}
