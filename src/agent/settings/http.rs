//! The settings of the built-in server.

use std::net::{Ipv4Addr, SocketAddr};

use super::variables::Variable;
use super::{parse, refuse};

#[derive(Default)]
pub(crate) struct Http {
    pub(crate) address: Option<SocketAddr>,
    /// Guards mounted routes too.
    pub(crate) token: Option<String>,
}

pub(super) const VARIABLES: &[Variable] = &[
    ("HTTP", |to, text| address(text).map(|address| to.http.address = address)),
    ("HTTP_TOKEN", |to, text| token(text).map(|token| to.http.token = Some(token))),
];

impl Http {
    pub(super) fn check(&mut self) -> crate::model::error::Result<()> {
        match self.address.filter(|address| !address.ip().to_canonical().is_loopback()) {
            Some(address) if self.token.is_none() => Err(refuse(
                "HTTP",
                &address.to_string(),
                "other machines could read dumps there; set SIGDUMP_HTTP_TOKEN too, \
                 or give only a port, which means loopback",
            )),
            _ => Ok(()),
        }
    }
}

fn needs_feature() -> Result<(), String> {
    if cfg!(feature = "http") { Ok(()) } else { Err(parse::feature_is_off("http")) }
}

/// No name is looked up, since a resolver could hold up the service's start.
fn address(text: &str) -> Result<Option<SocketAddr>, String> {
    let switch = parse::flag(text);
    if switch == Ok(false) {
        return Ok(None);
    }
    needs_feature()?;
    let text = text.to_ascii_lowercase();
    let text = text.strip_prefix("http://").unwrap_or(&text).trim_end_matches('/');
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let on_loopback = port.parse::<u16>().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    // `1` means "on", which names no port.
    on_loopback.ok().or(text.parse().ok()).filter(|_| switch.is_err()).map(Some).ok_or_else(|| {
        "expected off, a port such as 6060, or an IP address with a port, such as 0.0.0.0:6060 or [::1]:6060"
            .to_owned()
    })
}

fn token(text: &str) -> Result<String, String> {
    needs_feature()?;
    if (1..=1024).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(text.to_owned());
    }
    Err("expected 1 to 1024 ASCII characters without spaces, as from `openssl rand -hex 16`".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(feature = "http")]
    fn addresses_are_read_as_typed() {
        for (text, meant) in [
            ("6060", "127.0.0.1:6060"),
            (":6060", "127.0.0.1:6060"),
            (":0", "127.0.0.1:0"),
            ("HTTP://LocalHost:6060/", "127.0.0.1:6060"),
            ("[::1]:6060", "[::1]:6060"),
            ("0.0.0.0:6060", "0.0.0.0:6060"),
        ] {
            assert_eq!(address(text), Ok(meant.parse().ok()), "{text}");
        }
        assert_eq!(["off", "0"].map(address), [Ok(None), Ok(None)]);
        for text in ["", "1", "on", "65536", "-1", "localhost", "127.0.0.1", "example.com:80", "https://:80"]
        {
            assert!(address(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_loopback_does_without_a_token() {
        let passes = |address: &str, token: Option<&str>| {
            Http { address: address.parse().ok(), token: token.map(Into::into) }.check().is_ok()
        };
        assert!(["127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1"].iter().all(|at| passes(at, None)));
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert!(!passes(address, None) && passes(address, Some("t")), "{address}");
        }
    }

    #[test]
    fn the_check_runs_at_start_and_names_the_fix() {
        let http = Http { address: "0.0.0.0:6060".parse().ok(), token: None };
        let error = super::super::Settings { http, ..Default::default() }.finish().unwrap_err();
        assert!(error.to_string().contains("set SIGDUMP_HTTP_TOKEN too"), "{error}");
    }

    #[test]
    #[cfg(not(feature = "http"))]
    fn without_the_feature_the_error_names_it() {
        assert!(address("6060").unwrap_err().contains("feature `http`"));
        assert!(token("t").unwrap_err().contains("feature `http`"));
        assert_eq!(address("off"), Ok(None));
    }
}
