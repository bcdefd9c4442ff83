//! The address of a server or a proxy. No error repeats any of it, since it can hold a password.

use std::fmt;
use std::net::Ipv6Addr;

const MAX_BYTES: usize = 8192;

/// Prints as its scheme, host and port only. Its host and path are safe to put in a request.
#[derive(Clone)]
pub(crate) struct Url {
    pub(crate) is_tls: bool,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    /// An IPv6 address keeps its brackets.
    pub(crate) host: String,
    port: Option<u16>,
    /// Empty, or with a slash first and none last.
    pub(crate) path: String,
}

impl Url {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let expected = |what: &str| format!("expected {what}, as in http://pyroscope:4040");
        let (is_tls, rest) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            _ => return Err(expected("a URL that begins with http:// or https://")),
        };
        if text.len() > MAX_BYTES || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(expected(&format!("at most {MAX_BYTES} ASCII characters, without spaces")));
        }
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        // With such a character in a password, a part of it would be taken for the host.
        if rest.contains(['?', '#']) || path.contains('@') {
            return Err("expected no query or fragment; in a password, write / ? # as %2F %3F %23".to_owned());
        }
        let (credentials, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => {
                let port = port.parse().ok().filter(|port| *port > 0);
                (host, Some(port.ok_or_else(|| expected("a port from 1 to 65535"))?))
            }
            None => (address, None),
        };
        if !is_host(host) {
            return Err(expected("a host name, an IPv4 address or an IPv6 address in brackets"));
        }
        Ok(Self {
            is_tls,
            user: decode(user)?,
            password: decode(password)?,
            host: host.to_ascii_lowercase(),
            port,
            path: path.trim_end_matches('/').to_owned(),
        })
    }

    /// The host as a resolver or a certificate has it.
    pub(crate) fn name(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.port.unwrap_or(if self.is_tls { 443 } else { 80 })
    }

    /// The value of a `Host` header.
    pub(crate) fn authority(&self) -> String {
        self.port.map_or_else(|| self.host.clone(), |port| format!("{}:{port}", self.host))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.is_tls { "https" } else { "http" }, self.authority())
    }
}

fn is_host(host: &str) -> bool {
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => {
            (1..=253).contains(&host.len())
                && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        }
    }
}

/// Undoes `%2F` and the like. Empty text is none.
fn decode(text: &str) -> Result<Option<String>, String> {
    let refused = || "expected a user and password in UTF-8, with % written as %25".to_owned();
    let (mut bytes, mut decoded) = (text.bytes(), Vec::new());
    while let Some(byte) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        decoded.push(match byte {
            b'%' => digit().zip(digit()).map(|(high, low)| (high * 16 + low) as u8).ok_or_else(refused)?,
            other => other,
        });
    }
    Ok(Some(String::from_utf8(decoded).map_err(|_| refused())?).filter(|text| !text.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_are_found_and_only_the_origin_is_shown() {
        let url = Url::parse("HTTPS://me:p%2F@s:s@Example.org/a/b/").unwrap();
        assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("me"), Some("p/@s:s")));
        assert_eq!((&*url.to_string(), url.port(), &*url.path), ("https://example.org", 443, "/a/b"));
        for (text, port) in [("http://[::1]:4040/", 4040), ("http://[::1]", 80)] {
            let url = Url::parse(text).unwrap();
            assert_eq!((url.name(), url.port(), &*url.path, &url.user), ("::1", port, "", &None));
        }
    }

    #[test]
    fn doubtful_urls_are_refused_without_being_repeated() {
        for text in [
            "secret:4040",
            "ftp://secret",
            "http://",
            "http://secret:0",
            "http://me:secret",
            "http://me:12/secret@host",
            "http://me:secret%2@host",
            "http://me:secret%ff@host",
            "http://host/?key=secret",
            "http://host/secret\r\nX: y",
            "http://::1/secret",
        ] {
            assert!(Url::parse(text).is_err_and(|error| !error.contains("secret")), "{text}");
        }
    }
}
