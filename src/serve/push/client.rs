//! Reaching the server: directly or by a proxy, with TLS and credentials. It alone knows the
//! credentials, and no text that leaves it holds them. Redirects are not followed.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use http::Request;
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, HOST, PROXY_AUTHORIZATION, USER_AGENT};

use super::connection::{self, Answer, Deadline, ServerStream};
use super::failure::{self, PushFailure};
use super::tls::Tls;
use crate::agent::logger;
use crate::agent::settings::push::{Push, Url};
use crate::model::error::{Error, Result};
use crate::serve::net::EventLoop;

const ROUTE: &str = "/push.v1.PusherService/Push";

pub(super) struct PushClient {
    /// The server, or else the proxy.
    peer: Url,
    /// The peer's, as of the last lookup that worked.
    addresses: Vec<SocketAddr>,
    is_proxied: bool,
    /// The request that makes a proxy connect us to the server.
    tunnel: Option<Request<Bytes>>,
    tls: Option<Tls>,
    /// Each request but for its body.
    head: Request<()>,
    secrets: Vec<String>,
}

impl PushClient {
    pub(super) fn new(url: &Url, settings: &Push) -> Result<Self> {
        let mut secrets = Vec::from_iter(settings.token.clone());
        let mut basic = |user: &Option<String>, password: &Option<String>| {
            let user = user.as_ref()?;
            let encoded = BASE64.encode(format!("{user}:{}", password.as_deref().unwrap_or_default()));
            // A user without a password is a key.
            secrets.extend([password.as_ref().unwrap_or(user).clone(), encoded.clone()]);
            Some(format!("Basic {encoded}"))
        };
        let bearer = settings.token.as_ref().map(|token| format!("Bearer {token}"));
        let for_server = bearer.or(basic(&settings.user, &settings.password));
        let proxy = settings.proxy.as_ref();
        let mut for_proxy = proxy.and_then(|proxy| basic(&proxy.user, &proxy.password));
        let peer = proxy.unwrap_or(url).clone();
        let is_local = peer.host().eq_ignore_ascii_case("localhost")
            || peer.name().parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if for_server.is_some() && !url.is_tls() && !is_local {
            logger::warn(format_args!("pyroscope: credentials go to {url} unencrypted; prefer https://"));
        }

        let with = |request: http::request::Builder, name: &str, value: Option<String>| {
            value.into_iter().fold(request, |request, value| request.header(name, value))
        };
        let tunnel = (proxy.is_some() && url.is_tls()).then(|| {
            let to = format!("{}:{}", url.host(), url.port());
            let request = Request::connect(&to).header(HOST, &to);
            with(request, PROXY_AUTHORIZATION.as_str(), for_proxy.take()).body(Bytes::new())
        });
        // A plain proxy, unlike a tunnel, gets the whole URL in the request line.
        let origin = if proxy.is_some() && tunnel.is_none() { url.to_string() } else { String::new() };
        let head = Request::post(format!("{origin}{}{ROUTE}", url.path().trim_end_matches(ROUTE)))
            .header(HOST, url.authority())
            .header(USER_AGENT, concat!("sigdump/", env!("CARGO_PKG_VERSION")))
            .header(CONNECTION, "close")
            .header(CONTENT_TYPE, "application/proto")
            .header("connect-protocol-version", "1");
        let head = with(head, AUTHORIZATION.as_str(), for_server);
        let head = with(head, PROXY_AUTHORIZATION.as_str(), for_proxy);
        let head = with(head, "x-scope-orgid", settings.tenant.clone());
        let invalid = |error| Error::Failed(format!("cannot make a request to {url}: {error}"));
        Ok(Self {
            peer,
            addresses: Vec::new(),
            is_proxied: proxy.is_some(),
            tunnel: tunnel.transpose().map_err(invalid)?,
            tls: url.is_tls().then(|| Tls::new(url, settings.ca_file.as_deref())).transpose()?,
            head: head.body(()).map_err(invalid)?,
            secrets,
        })
    }

    pub(super) fn push(
        &mut self,
        events: &EventLoop,
        body: Bytes,
        deadline: Deadline<'_>,
    ) -> Result<(), PushFailure> {
        let outcome = events.block_on(self.send(events, body, deadline));
        failure::check(outcome, &self.secrets)
    }

    async fn send(&mut self, events: &EventLoop, body: Bytes, deadline: Deadline<'_>) -> io::Result<Answer> {
        let mut stream = self.connect(events, deadline).await.map_err(|error| match self.is_proxied {
            true => io::Error::other(format!("the proxy {}: {error}", self.peer)),
            false => error,
        })?;
        let request = self.head.clone().map(|()| body);
        let Some(tls) = &self.tls else { return connection::send(&mut stream, request).await };
        let mut stream = tls.handshake(stream).await?;
        let answer = connection::send(&mut stream, request).await?;
        // The server may have hung up already.
        stream.conn.send_close_notify();
        drop(stream.conn.write_tls(&mut stream.sock));
        Ok(answer)
    }

    /// The name is looked up on this thread, so a resolver that hangs holds one thread and no more.
    async fn connect<'a>(
        &mut self,
        events: &EventLoop,
        deadline: Deadline<'a>,
    ) -> io::Result<ServerStream<'a>> {
        match (self.peer.name(), self.peer.port()).to_socket_addrs() {
            Ok(addresses) => self.addresses = addresses.collect(),
            Err(error) if self.addresses.is_empty() => return Err(error),
            // A lookup needs descriptors of the host's, which may have none left.
            Err(_) => {}
        }
        let mut stream = ServerStream::connect(events, &self.addresses, deadline)?;
        if let Some(tunnel) = &self.tunnel {
            let status = connection::send(&mut stream, tunnel.clone()).await?.status();
            if !status.is_success() {
                return Err(io::Error::other(format!("status {} to CONNECT", status.as_u16())));
            }
        }
        Ok(stream)
    }
}
