//! Who may ask: the token or the user, and the checks that keep other web pages out.

use std::hint::black_box;
use std::net::{IpAddr, TcpStream};

use base64::Engine;
use http::header::{self, AsHeaderName};
use http::request::Parts;
use http::uri::Authority;
use http::{StatusCode, Uri};

use super::reply::{HttpResult, Refusal};

pub(super) struct Access<'a> {
    pub(super) token: Option<&'a str>,
    /// Where no token is needed: the names, besides loopback's, that the server goes by.
    pub(super) hosts: Option<&'a [String]>,
}

impl Access<'_> {
    /// The page holds no data and asks for the token itself, so anyone may link to it.
    pub(super) fn check(&self, request: &Parts, is_page: bool) -> HttpResult<()> {
        let forbid = |message: &str| Err(Refusal::new(StatusCode::FORBIDDEN, message));
        let host = field(request, header::HOST).or(request.uri.authority().map(Authority::as_str));
        if !is_page && !is_from_here(request, host) {
            return forbid("a web page on another site may not ask for this; use the profiler's own page");
        }
        match (self.token, self.hosts) {
            (Some(token), _) if is_page || carries(request, token) => Ok(()),
            (Some(_), _) => {
                let message = "the token is missing or wrong; send SIGDUMP_HTTP_TOKEN's value as \
                               `Authorization: Bearer <token>`, or as the password in the URL";
                // A Basic challenge would make browsers keep the token and send it for any page.
                Err(Refusal::new(StatusCode::UNAUTHORIZED, message).with(header::WWW_AUTHENTICATE, "Bearer"))
            }
            (None, None) => forbid(
                "mounted routes need a token; set SIGDUMP_HTTP_TOKEN, or call token_optional if the \
                 server listens on loopback or checks its users itself",
            ),
            // Any site can point its own name at our address, and is then of the same origin.
            (None, Some(hosts)) => match host.filter(|host| !is_known(host, hosts)) {
                Some(host) => forbid(&format!(
                    "without a token, the Host {host:?} is not served; use localhost, or set SIGDUMP_HTTP_TOKEN"
                )),
                None => Ok(()),
            },
        }
    }
}

/// Why a client of the built-in server is refused where there is no token, unless it is our own user or root.
#[cfg(target_os = "linux")]
pub(super) fn refusal_of_user(stream: &TcpStream) -> Option<String> {
    use crate::serve::users::User;
    use crate::sys::{self, socket::tcp_owner};

    let (why, fix) = match tcp_owner::of_client(stream).map(|uid| (uid, User::of(uid))) {
        Ok((_, User::Served)) => return None,
        Ok((uid, User::Other)) => {
            (format!("this connection is from uid {uid}"), "use sudo, tunnel as one of them, or ")
        }
        Ok((_, User::Unmapped)) => ("its user namespace hides who made this connection".to_owned(), ""),
        Err(error) => (format!("it cannot tell who made this connection ({error})"), ""),
    };
    Some(format!(
        "without a token, only the service's user (uid {}) and root are served, and {why}; \
         {fix}start the service with SIGDUMP_HTTP_TOKEN and send that token",
        sys::uid()
    ))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn refusal_of_user(_: &TcpStream) -> Option<String> {
    let why = "this system does not tell who made a connection; start the service with SIGDUMP_HTTP_TOKEN and send that token";
    Some(why.to_owned())
}

/// A value that is not ASCII counts as present, and matches nothing.
fn field(request: &Parts, name: impl AsHeaderName) -> Option<&str> {
    request.headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// Whether the request comes from our own page, from the address bar, or from no browser.
fn is_from_here(request: &Parts, host: Option<&str>) -> bool {
    // The browser's own verdict holds behind any proxy, but is sent only to HTTPS and loopback.
    if let Some(site) = field(request, "sec-fetch-site") {
        return matches!(site, "same-origin" | "none");
    }
    let Some(source) = field(request, header::ORIGIN).or(field(request, header::REFERER)) else {
        return true;
    };
    // No page can set this header on a request to another origin without our consent.
    let forwarded = field(request, "x-forwarded-host").and_then(|hosts| hosts.split(',').next());
    let source = source.parse::<Uri>().ok().filter(|source| source.scheme().is_some());
    source.as_ref().and_then(Uri::authority).is_some_and(|source| {
        host.into_iter().chain(forwarded).any(|ours| source.as_str().eq_ignore_ascii_case(ours.trim()))
    })
}

/// The port is not compared, since a tunnel changes it.
fn is_known(host: &str, hosts: &[String]) -> bool {
    let name = |host: &str| {
        let authority = host.parse::<Authority>().ok().filter(|_| !host.contains('@'))?;
        Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
    };
    name(host).is_some_and(|asked| {
        asked == "localhost"
            || asked.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
            || hosts.iter().any(|known| name(known).as_ref() == Some(&asked))
    })
}

/// `go tool pprof` cannot set a header, so the token is also taken as any user's password.
fn carries(request: &Parts, token: &str) -> bool {
    let is_token = |given: &[u8]| {
        let difference = given.iter().zip(token.bytes()).fold(0, |sum, (a, b)| black_box(sum | a ^ b));
        difference == 0 && given.len() == token.len()
    };
    match field(request, header::AUTHORIZATION).and_then(|value| value.split_once(' ')) {
        Some((scheme, given)) if scheme.eq_ignore_ascii_case("bearer") => is_token(given.trim().as_bytes()),
        Some((scheme, given)) if scheme.eq_ignore_ascii_case("basic") => {
            let pair = base64::prelude::BASE64_STANDARD.decode(given.trim()).unwrap_or_default();
            pair.splitn(2, |byte| *byte == b':').nth(1).is_some_and(is_token)
        }
        _ => false,
    }
}
