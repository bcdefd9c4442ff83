//! The `SIGDUMP_` variables. The builder's methods go through this table too.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use super::{Action, Rule, Settings, parse, refuse};
use crate::collect::figures::Extras;
use crate::model::Format;
use crate::model::error::Result;
use crate::model::order::set_of;

/// A name without its prefix, and how to read a value into the settings, or else say what is accepted.
pub(super) type Variable = (&'static str, fn(&mut Settings, &str) -> Result<(), String>);

const DAY: Duration = Duration::from_secs(24 * 3600);

const VARIABLES: &[Variable] = &[
    ("ENABLED", |to, text| parse::flag(text).map(|on| to.enabled = on)),
    ("SERVICE", |to, text| service(text).map(|name| to.service = name)),
    ("DIR", |to, text| directory(to, text.as_ref())),
    ("USR1", |to, text| {
        Action::parse_list(text).map(|actions| drop(to.signals.insert(libc::SIGUSR1, actions)))
    }),
    ("USR2", |to, text| {
        Action::parse_list(text).map(|actions| drop(to.signals.insert(libc::SIGUSR2, actions)))
    }),
    ("MODE", |to, text| parse::mode(text).map(|mode| to.mode = mode)),
    ("DURATION", |to, text| parse::duration(text).map(|span| to.duration = Some(span))),
    ("MAX_DURATION", |to, text| parse::duration(text).map(|span| to.max_duration = span)),
    ("FREQUENCY", |to, text| frequency(text).map(|rate| to.sampling.frequency = rate)),
    ("FORMATS", |to, text| formats(text).map(|formats| to.formats = formats)),
    ("HISTORY_SIZE", |to, text| {
        parse::number(text, 1..=1_000_000).map(|count| to.store.history_size = count)
    }),
    ("HISTORY_BYTES", |to, text| parse::size(text).map(|size| to.store.history_bytes = size)),
    ("FILE_MODE", |to, text| parse::permissions(text, 0o600).map(|mode| to.store.file_mode = mode)),
    ("DIR_MODE", |to, text| parse::permissions(text, 0o700).map(|mode| to.store.directory_mode = mode)),
    ("STATE_TIMEOUT", |to, text| parse::duration(text).map(|span| to.state.timeout = span)),
    ("STATE_BYTES", |to, text| parse::size(text).map(|size| to.state.bytes = size)),
    ("STACKS", |to, text| parse::flag(text).map(|on| to.stacks = on)),
    ("TASKS", |to, text| parse::flag(text).map(|on| to.tasks = on)),
    ("INCLUDE", |to, text| extras(text).map(|extras| to.extras = extras)),
    ("MEMORY_LOG_INTERVAL", |to, text| {
        parse::duration_or_off(text, Duration::from_millis(10)..=DAY)
            .map(|span| to.memory_log_interval = span)
    }),
    ("LABELS", |to, text| labels(text).map(|labels| to.labels.extend(labels))),
    ("EXPORT_LABELS", |to, text| label_keys(text).map(|keys| to.export_labels = keys)),
    ("OWN", |to, text| parse::own_code(text).map(|own| to.own = own)),
    ("ALLOC_INTERVAL", |to, text| parse::size(text).map(|size| to.alloc_interval = size)),
    ("PROCESS_TIMER", |to, text| parse::flag(text).map(|on| to.sampling.process_timer = on)),
    ("SIGNAL_WAITING", |to, text| parse::flag(text).map(|on| to.sampling.signal_waiting = on)),
    ("RECENT", |to, text| {
        parse::duration_or_off(text, Duration::from_secs(1)..=DAY / 24).map(|span| to.recent = span)
    }),
    ("DUMP_WHEN", |to, text| Rule::parse_list(text).map(|rules| to.rules = rules)),
    ("ON_CRASH", |to, text| parse::flag(text).map(|on| to.on_crash = on)),
    ("ON_PANIC", |to, text| parse::flag(text).map(|on| to.on_panic = on)),
    ("WATCH", |to, text| parse::flag(text).map(|on| to.watch = on)),
];

fn all() -> impl Iterator<Item = &'static Variable> {
    [VARIABLES, super::control::VARIABLES, super::http::VARIABLES, super::push::VARIABLES]
        .into_iter()
        .flatten()
}

/// Values that may hold a credential, and so are never repeated in a message.
fn is_secret(name: &str) -> bool {
    ["TOKEN", "PASSWORD", "URL"].iter().any(|ending| name.ends_with(ending))
}

/// What is kept of a value that is given in code. No shell or env file has added quotes to it.
fn from_code<'a>(name: &str, text: &'a str) -> &'a str {
    match name {
        "SERVICE" | "DIR" => text,
        // These values cannot contain a line end, but a value that was read from a file often ends in one.
        "PYROSCOPE_APPLICATION" | "PYROSCOPE_USER" | "PYROSCOPE_PASSWORD" | "PYROSCOPE_CA_FILE" => {
            text.trim_end_matches(['\r', '\n'])
        }
        // These values can contain quotes, but no spaces.
        "HTTP_TOKEN" | "PYROSCOPE_TOKEN" | "PYROSCOPE_TENANT" => parse::trim(text),
        // Keywords, numbers and addresses, in which neither means anything.
        _ => parse::bare(text),
    }
}

impl Settings {
    /// Sets from code what the variable `SIGDUMP_<name>` sets.
    pub(crate) fn set(&mut self, name: &str, value: &OsStr) -> Result<()> {
        self.read(name, value, |text| from_code(name, text))
    }

    fn read(&mut self, name: &str, value: &OsStr, strip: impl Fn(&str) -> &str) -> Result<()> {
        let outcome = match (all().find(|(known, _)| *known == name), value.to_str()) {
            (None, _) => Err("there is no such setting".to_owned()),
            (Some((known, set)), Some(text)) => set(self, strip(text)).map(|()| self.given.push(known)),
            (Some(_), None) if name == "DIR" => directory(self, value),
            (Some(_), None) => Err("expected text in UTF-8".to_owned()),
        };
        outcome.map_err(|accepted| {
            refuse(name, &if is_secret(name) { "***".into() } else { value.to_string_lossy() }, accepted)
        })
    }

    /// Applies every variable that is set. Returns warnings about unknown ones, and the first error.
    pub(crate) fn apply(
        &mut self,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> (Vec<String>, Result<()>) {
        let (mut warnings, mut outcome) = (Vec::new(), Ok(()));
        for (name, value) in environment {
            let full = name.to_string_lossy();
            let upper = full.to_ascii_uppercase();
            let Some(name) = upper.strip_prefix("SIGDUMP_") else { continue };
            let text = value.to_string_lossy();
            if parse::bare(&text).is_empty() {
                continue;
            }
            if upper == full && all().any(|(known, _)| *known == name) {
                outcome = outcome.and(self.read(name, &value, parse::bare));
            } else if !is_service_link(name, &text) {
                let advice = nearest(name).map(|known| format!("; did you mean SIGDUMP_{known}?"));
                warnings
                    .push(format!("{full} is not a setting and is ignored{}", advice.unwrap_or_default()));
            }
        }
        (warnings, outcome)
    }
}

/// The setting that a name ends like, or else one that it is a misspelling of.
fn nearest(name: &str) -> Option<&'static str> {
    let score = |known: &str| {
        f64::from(name.ends_with(known) || known.ends_with(&format!("_{name}")))
            + strsim::jaro_winkler(name, known)
    };
    all()
        .map(|(known, _)| *known)
        .max_by(|a, b| score(a).total_cmp(&score(b)))
        .filter(|known| score(known) >= 0.8)
}

/// Kubernetes sets such variables in every pod for a service whose name begins with `sigdump`.
fn is_service_link(name: &str, value: &str) -> bool {
    let words: Vec<&str> = name.split('_').collect();
    words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|three| matches!(three, ["PORT", _, "TCP" | "UDP" | "SCTP"]))
        || words.last() == Some(&"PORT") && value.contains("://")
}

fn service(text: &str) -> Result<String, String> {
    if (1..=255).contains(&text.len()) {
        Ok(text.to_owned())
    } else {
        Err("expected a name of 1 to 255 bytes".to_owned())
    }
}

fn directory(to: &mut Settings, path: &OsStr) -> Result<(), String> {
    // No shell expands a tilde in a unit file or a manifest.
    let in_home = std::path::Path::new(path)
        .strip_prefix("~")
        .ok()
        .and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    if path.is_empty() {
        return Err("expected the path of a directory".to_owned());
    }
    (to.store.directory, to.store.is_default) = (in_home.unwrap_or_else(|| path.into()), false);
    Ok(())
}

fn frequency(text: &str) -> Result<u32, String> {
    parse::number(text.to_ascii_lowercase().trim_end_matches("hz").trim_end(), 1..=1000)
}

fn formats(text: &str) -> Result<Vec<Format>, String> {
    let named: Vec<Format> = parse::list(text)
        .map(|name| parse::choice(name, &Format::ALL, Format::name))
        .collect::<Result<_, _>>()?;
    let formats: Vec<Format> = Format::ALL.into_iter().filter(|format| named.contains(format)).collect();
    if formats.is_empty() {
        Err("expected at least one of pprof, html, svg, folded".to_owned())
    } else {
        Ok(formats)
    }
}

fn extras(text: &str) -> Result<Extras, String> {
    let choices = ["environment", "command_line", "smaps", "mallinfo", "none"];
    let named: Vec<&str> =
        parse::list(text).map(|name| parse::choice(name, &choices, |name| name)).collect::<Result<_, _>>()?;
    let [environment, command_line, smaps, mallinfo, _] = choices.map(|choice| named.contains(&choice));
    Ok(Extras { environment, command_line, smaps, mallinfo })
}

fn labels(text: &str) -> Result<Vec<(String, String)>, String> {
    let label = |item: &str| {
        let (key, value) = item.split_once('=').filter(|(key, _)| !parse::bare(key).is_empty())?;
        Some((parse::bare(key).to_owned(), parse::bare(value).to_owned()))
    };
    let items = parse::list(text).filter(|_| !text.eq_ignore_ascii_case("none"));
    items.map(label).collect::<Option<_>>().ok_or_else(|| {
        "expected key=value pairs with commas between them, such as zone=eu-1,tier=web".to_owned()
    })
}

fn label_keys(text: &str) -> Result<Vec<String>, String> {
    let keys = parse::list(text).filter(|_| !text.eq_ignore_ascii_case("none"));
    let keys = set_of(keys.map(str::to_owned));
    if keys.iter().any(|key| key.contains(['=', '*'])) {
        return Err("expected the keys of labels with commas between them, such as route,tenant".to_owned());
    }
    Ok(keys.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(variables: &[(&str, &str)]) -> (Settings, Vec<String>, Result<()>) {
        let mut settings = Settings::default();
        let (warnings, outcome) =
            settings.apply(variables.iter().map(|(name, value)| (name.into(), value.into())));
        let outcome = outcome.and_then(|()| settings.finish());
        (settings, warnings, outcome)
    }

    #[test]
    fn unknown_variables_get_the_nearest_name_but_service_links_pass() {
        let (_, warnings, outcome) = apply(&[
            ("SIGDUMP_HISTROY_SIZE", "3"),
            ("sigdump_dir", "/x"),
            ("SIGDUMP_SERVICE_HOST", "10.0.0.1"),
            ("SIGDUMP_UI_SERVICE_PORT_HTTP", "80"),
            ("SIGDUMP_PORT", "tcp://10.0.0.1:80"),
            ("SIGDUMP_PORT_80_TCP_ADDR", "10.0.0.1"),
            ("SIGDUMP_FREQUENCY", " '' "),
        ]);
        assert!(outcome.is_ok());
        assert_eq!(warnings.len(), 2, "{warnings:?}");
        assert!(
            warnings[0].ends_with("SIGDUMP_HISTORY_SIZE?") && warnings[1].ends_with("SIGDUMP_DIR?"),
            "{warnings:?}"
        );
    }

    #[test]
    fn free_text_from_code_is_kept_and_that_of_variables_is_unquoted() {
        let names = ["SERVICE", "DIR", "PYROSCOPE_APPLICATION", "PYROSCOPE_USER", "PYROSCOPE_PASSWORD"];
        let (mut code, mut variables) = (Settings::default(), Settings::default());
        for name in names.into_iter().chain(["PYROSCOPE_CA_FILE"]) {
            code.set(name, " 'a b' ".as_ref()).unwrap();
            let variable = (format!("SIGDUMP_{name}").into(), " 'a b' ".into());
            variables.apply([variable].into_iter()).1.unwrap();
        }
        for (Settings { service, store, push, .. }, kept) in [(code, " 'a b' "), (variables, "a b")] {
            let texts = [Some(service), push.application, push.user, push.password];
            assert_eq!(texts.map(Option::unwrap), [kept; 4]);
            assert_eq!([&store.directory, &push.ca_file.unwrap()].map(|path| path.as_os_str()), [kept; 2]);
        }
    }

    #[test]
    #[cfg(all(feature = "http", feature = "pyroscope"))]
    fn stray_space_in_code_fails_no_keyword_address_or_credential() {
        let mut settings = Settings::default();
        for (name, value) in [
            ("USR1", " 'snapshot, log'\n"),
            ("INCLUDE", " smaps\n"),
            ("HTTP", " \"6060\"\n"),
            ("HTTP_TOKEN", " 'a'\n"),
            ("PYROSCOPE_URL", " \"http://localhost:4040\"\n"),
            ("PYROSCOPE_PROXY_URL", "off\n"),
            ("PYROSCOPE_TOKEN", " Bearer b\r\n"),
            ("PYROSCOPE_TENANT", " c\n"),
            ("PYROSCOPE_PASSWORD", "d \r\n"),
        ] {
            settings.set(name, value.as_ref()).unwrap();
        }
        let Settings { http, push, .. } = settings;
        assert_eq!(
            [http.token, push.token, push.tenant, push.password].map(Option::unwrap),
            ["'a'", "b", "c", "d "]
        );
    }

    #[test]
    fn settings_are_checked_against_each_other() {
        assert_eq!(apply(&[("SIGDUMP_MAX_DURATION", "10s")]).0.duration(), Duration::from_secs(10));
        for (name, value) in
            [("SIGDUMP_DURATION", "6m"), ("SIGDUMP_USR1", "profile:wall:6m"), ("SIGDUMP_USR2", "recent")]
        {
            let error = apply(&[(name, value)]).2.unwrap_err().to_string();
            assert!(error.contains(name) && error.contains(value), "{error}");
        }
    }

    #[test]
    fn no_text_makes_a_setting_panic() {
        let mut random = fastrand::Rng::with_seed(11);
        let parts = [
            "0",
            "9",
            "999999999999",
            ".",
            ",",
            ":",
            ";",
            ">",
            "%",
            " ",
            "\"",
            "'",
            "é",
            "-",
            "e",
            "s",
            "m",
            "G",
            "=",
            "rss",
            "profile",
            "for",
            "do",
        ];
        let mut refused = 0;
        for _ in 0..1000 {
            let text: String = (0..random.usize(..8)).map(|_| parts[random.usize(..parts.len())]).collect();
            let mut settings = Settings::default();
            for (name, _) in all() {
                if let Err(error) = settings.set(name, text.as_ref()) {
                    assert!(error.to_string().starts_with(&format!("SIGDUMP_{name}=")));
                    refused += 1;
                }
            }
        }
        assert!(refused > 10_000);
    }

    #[test]
    fn only_a_near_name_is_offered() {
        let offered =
            ["ROOT_DIR", "DUMP_DIR", "TIMEOUT", "SIGUSR1", "FREQENCY", "ENABLE", "PATH"].map(nearest);
        let wanted = ["DIR", "DIR", "STATE_TIMEOUT", "USR1", "FREQUENCY", "ENABLED", ""];
        assert_eq!(offered.map(Option::unwrap_or_default), wanted);
    }
}
