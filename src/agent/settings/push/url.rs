//! The address of a server or a proxy. No error repeats any of it, since it can hold a password.

use std::fmt;
use std::net::Ipv6Addr;

use http::Uri;
use percent_encoding::percent_decode_str;

const MAX_BYTES: usize = 8192;
const MAX_HOST_BYTES: usize = 253;

/// Prints as its scheme, host and port only.
#[derive(Clone)]
pub(crate) struct Url {
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    /// Without the user and the password.
    uri: Uri,
}

impl Url {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let expected = |what: &str| format!("expected {what}, as in http://pyroscope:4040");
        let is_http = |scheme: &str| ["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme));
        let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| is_http(scheme)) else {
            return Err(expected("a URL that begins with http:// or https://"));
        };
        if text.len() > MAX_BYTES || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(expected(&format!("at most {MAX_BYTES} ASCII characters, without spaces")));
        }
        // `Uri` has no way to give these, and would print them.
        let (credentials, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        // Such a character leaves in doubt where a password ends and the host begins.
        if rest.contains(['?', '#']) || credentials.contains('/') {
            return Err("expected no query or fragment; in a password, write / ? # as %2F %3F %23".to_owned());
        }
        let bad_host = || expected("a host name, an IPv4 address or an IPv6 address in brackets");
        let uri = format!("{scheme}://{address}").parse().map_err(|_| bad_host())?;
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let url = Self { user: decode(user)?, password: decode(password)?, uri };
        // `Uri` checks neither the host nor the port.
        let is_name = (1..=MAX_HOST_BYTES).contains(&url.host().len())
            && url.host().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        if !is_name && url.name().parse::<Ipv6Addr>().is_err() {
            return Err(bad_host());
        }
        if url.authority().len() > url.host().len() && url.uri.port_u16().is_none_or(|port| port == 0) {
            return Err(expected("a port from 1 to 65535"));
        }
        Ok(url)
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    /// An IPv6 address keeps its brackets.
    pub(crate) fn host(&self) -> &str {
        self.uri.host().unwrap_or_default()
    }

    /// The host as a resolver or a certificate has it.
    pub(crate) fn name(&self) -> &str {
        self.host().trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.uri.port_u16().unwrap_or(if self.is_tls() { 443 } else { 80 })
    }

    /// The value of a `Host` header.
    pub(crate) fn authority(&self) -> String {
        self.uri.authority().map(|authority| authority.as_str().to_ascii_lowercase()).unwrap_or_default()
    }

    /// Empty, or with a slash first and none last.
    pub(crate) fn path(&self) -> &str {
        self.uri.path().trim_end_matches('/')
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.uri.scheme_str().unwrap_or_default(), self.authority())
    }
}

/// Undoes `%2F` and the like. Empty text is none.
fn decode(text: &str) -> Result<Option<String>, String> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) => {
            Ok(Some(decoded.into_owned()).filter(|text| !text.is_empty()))
        }
        _ => Err("expected a user and password in UTF-8, with % written as %25".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_are_found_and_only_the_origin_is_shown() {
        let url = Url::parse("HTTPS://me:p%2F@s:s^[@Example.org/a/b/").unwrap();
        assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("me"), Some("p/@s:s^[")));
        assert_eq!((&*url.to_string(), url.port(), url.path()), ("https://example.org", 443, "/a/b"));
        for (text, port) in [("http://[::1]:4040/", 4040), ("http://[::1]", 80)] {
            let url = Url::parse(text).unwrap();
            assert_eq!((url.name(), url.port(), url.path(), &url.user), ("::1", port, "", &None));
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
            "http://[secret]",
            "http://secret:65536",
            "http://me:secret@:4040",
        ] {
            assert!(Url::parse(text).is_err_and(|error| !error.contains("secret")), "{text}");
        }
    }
}
