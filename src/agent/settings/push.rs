//! The settings of pushing to Pyroscope.
// Without the feature they are still known, so that asking for it is an error and not a typo.
#![cfg_attr(not(feature = "pyroscope"), allow(dead_code))]

#[cfg(feature = "pyroscope")]
mod url;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

#[cfg(feature = "pyroscope")]
pub(crate) use url::Url;

use super::parse;
use super::variables::Variable;
use crate::model::{Mode, text};

/// The server refuses a window that began an hour ago, and there must be time left to retry.
const INTERVALS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(600);
/// What proxies commonly allow for one header.
const MAX_CREDENTIAL_BYTES: usize = 8192;
/// The server's limit.
pub(crate) const MAX_LABEL_VALUE_BYTES: usize = 2048;

/// Without the feature there is never one.
#[cfg(not(feature = "pyroscope"))]
pub(crate) enum Url {}

/// Holds credentials, and so has no `Debug`.
pub(crate) struct Push {
    /// Nothing is pushed without it.
    pub(crate) url: Option<Url>,
    pub(crate) proxy: Option<Url>,
    pub(crate) application: Option<String>,
    pub(crate) modes: Vec<Mode>,
    pub(crate) interval: Duration,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) token: Option<String>,
    pub(crate) tenant: Option<String>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) thread_label: bool,
}

impl Default for Push {
    fn default() -> Self {
        Self {
            url: None,
            proxy: None,
            application: None,
            modes: vec![Mode::Cpu],
            interval: Duration::from_secs(10),
            user: None,
            password: None,
            token: None,
            tenant: None,
            ca_file: None,
            thread_label: false,
        }
    }
}

pub(super) const VARIABLES: &[Variable] = &[
    ("PYROSCOPE_URL", |to, text| server(text).map(|url| to.push.url = url)),
    ("PYROSCOPE_PROXY_URL", |to, text| proxy(text).map(|url| to.push.proxy = url)),
    ("PYROSCOPE_APPLICATION", |to, text| {
        line(text, MAX_LABEL_VALUE_BYTES).map(|name| to.push.application = Some(name))
    }),
    ("PYROSCOPE_MODES", |to, text| modes(text).map(|modes| to.push.modes = modes)),
    ("PYROSCOPE_INTERVAL", |to, text| interval(text).map(|span| to.push.interval = span)),
    // Checked with the password, as an error here would repeat a `user:password` typed by mistake.
    ("PYROSCOPE_USER", |to, text| {
        to.push.user = Some(text.to_owned());
        Ok(())
    }),
    ("PYROSCOPE_PASSWORD", |to, text| {
        line(text, MAX_CREDENTIAL_BYTES).map(|password| to.push.password = Some(password))
    }),
    ("PYROSCOPE_TOKEN", |to, text| token(text).map(|token| to.push.token = Some(token))),
    ("PYROSCOPE_TENANT", |to, text| word(text, 255).map(|tenant| to.push.tenant = Some(tenant))),
    ("PYROSCOPE_CA_FILE", |to, text| line(text, 4096).map(|path| to.push.ca_file = Some(path.into()))),
    ("PYROSCOPE_THREAD_LABEL", |to, text| parse::flag(text).map(|on| to.push.thread_label = on)),
];

impl Push {
    /// Leaves the Basic credentials, wherever they were given, in `user` and `password`.
    #[cfg(feature = "pyroscope")]
    pub(super) fn check(&mut self) -> crate::model::error::Result<()> {
        let Some(url) = &mut self.url else { return Ok(()) };
        self.user = self.user.take().or(url.user.take());
        self.password = self.password.take().or(url.password.take());
        let is_bad = |user: &str| user.contains(':') || line(user, MAX_CREDENTIAL_BYTES).is_err();
        let (name, accepted) = match (&self.user, &self.password, &self.token) {
            (Some(_), _, Some(_)) | (_, Some(_), Some(_)) => (
                "PYROSCOPE_TOKEN",
                "a user or password is set too, in SIGDUMP_PYROSCOPE_USER, _PASSWORD or _URL; keep one kind",
            ),
            (None, Some(_), _) => ("PYROSCOPE_PASSWORD", "it needs a user; set SIGDUMP_PYROSCOPE_USER too"),
            (Some(user), ..) if is_bad(user) => (
                "PYROSCOPE_USER",
                "expected a name on one line, without a colon; the password goes in SIGDUMP_PYROSCOPE_PASSWORD",
            ),
            _ => return Ok(()),
        };
        Err(super::refuse(name, "***", accepted))
    }
}

fn server(text: &str) -> Result<Option<Url>, String> {
    match parse::flag(text) {
        Ok(false) => Ok(None),
        #[cfg(feature = "pyroscope")]
        _ => Url::parse(text).map(Some),
        #[cfg(not(feature = "pyroscope"))]
        _ => Err(parse::feature_is_off("pyroscope")),
    }
}

fn proxy(text: &str) -> Result<Option<Url>, String> {
    match server(text) {
        // A proxy variable by itself does not ask for pushing, so it is no error.
        _ if !cfg!(feature = "pyroscope") => Ok(None),
        #[cfg(feature = "pyroscope")]
        Ok(Some(url)) if url.is_tls() || !url.path().is_empty() => {
            Err("expected http://host:port without a path; an https server is reached through it".to_owned())
        }
        outcome => outcome,
    }
}

fn modes(text: &str) -> Result<Vec<Mode>, String> {
    let named: Vec<Mode> = parse::list(text).map(parse::mode).collect::<Result<_, _>>()?;
    if named.is_empty() {
        return Err(format!("expected at least one of {}", Mode::ALL.map(Mode::name).join(", ")));
    }
    if named.contains(&Mode::Cpu) && named.contains(&Mode::Itimer) {
        return Err("cpu and itimer would count the same CPU time twice; keep one, usually cpu".to_owned());
    }
    Ok(Mode::ALL.into_iter().filter(|mode| named.contains(mode)).collect())
}

fn interval(text: &str) -> Result<Duration, String> {
    parse::span(text).ok().filter(|span| INTERVALS.contains(span)).ok_or_else(|| {
        let (least, most) = (text::duration(*INTERVALS.start()), text::duration(*INTERVALS.end()));
        format!("expected a duration from {least} to {most}, such as 10s")
    })
}

fn token(text: &str) -> Result<String, String> {
    // A token is often copied together with the word `Bearer` from the header.
    let scheme = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    word(scheme.map_or(text, |(_, token)| token.trim_start()), MAX_CREDENTIAL_BYTES)
}

/// Text that can stand in a header as it is.
fn word(text: &str, most: usize) -> Result<String, String> {
    let fits = (1..=most).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
    fits.then(|| text.to_owned())
        .ok_or_else(|| format!("expected 1 to {most} ASCII characters, without spaces or line ends"))
}

fn line(text: &str, most: usize) -> Result<String, String> {
    let fits = (1..=most).contains(&text.len()) && !text.contains(char::is_control);
    fits.then(|| text.to_owned()).ok_or_else(|| format!("expected 1 to {most} bytes of text on one line"))
}

#[cfg(test)]
mod tests {
    use crate::agent::settings::Settings;

    #[test]
    fn a_url_needs_the_feature_but_off_does_not() {
        let mut settings = Settings::default();
        let outcome = settings.set("PYROSCOPE_URL", "http://localhost:4040".as_ref());
        let names_feature = outcome.map_err(|error| error.to_string().contains("feature `pyroscope`"));
        assert_eq!(names_feature, if cfg!(feature = "pyroscope") { Ok(()) } else { Err(true) });
        assert!(settings.set("PYROSCOPE_URL", "Off".as_ref()).is_ok() && settings.push.url.is_none());
    }
}
