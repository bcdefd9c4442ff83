//! Values as people type them. Each error says what is accepted.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::model::{Mode, OwnCode};

/// Longer than any use, and short enough to add to any clock.
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// `text` without the spaces, line ends and byte order marks around it.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// `text` without the spaces, line ends and quotes around it.
pub(crate) fn bare(text: &str) -> &str {
    let text = trim(text);
    let quoted = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')].into_iter().find_map(|(open, close)| {
        text.strip_prefix(open)?.strip_suffix(close).filter(|inside| !inside.contains([open, close]))
    });
    quoted.map_or(text, bare)
}

/// The items of a list with commas, without the empty ones.
pub(crate) fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(bare).filter(|item| !item.is_empty())
}

pub(crate) fn flag(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" | "y" | "t" | "enabled" => Ok(true),
        "false" | "no" | "off" | "0" | "n" | "f" | "disabled" | "none" => Ok(false),
        _ => Err("expected true or false (or yes, no, on, off, 1, 0)".to_owned()),
    }
}

pub(crate) fn number<T: TryFrom<u64>>(text: &str, range: RangeInclusive<u64>) -> Result<T, String> {
    let number = text.replace('_', "").parse::<u64>().ok().filter(|number| range.contains(number));
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
}

/// A span of time, which may be zero. A bare number is seconds.
pub(crate) fn span(text: &str) -> Result<Duration, String> {
    let text = text.to_lowercase();
    let span = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // humantime would read `1 5s` as 15 seconds.
        Err(_)
            if text
                .split_whitespace()
                .zip(text.split_whitespace().skip(1))
                .any(|(a, b)| a.ends_with(char::is_numeric) && b.starts_with(char::is_numeric)) =>
        {
            None
        }
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    span.filter(|span| *span <= LONGEST)
        .ok_or_else(|| "expected a duration of up to a year, such as 30s, 5 min or 1m30s".to_owned())
}

/// A span of time above zero.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    Some(span(text)?)
        .filter(|span| !span.is_zero())
        .ok_or_else(|| "expected a duration above zero, such as 30s, 5 min or 1m30s".to_owned())
}

/// A span of time within `range`, or `off`.
pub(crate) fn duration_or_off(
    text: &str,
    range: RangeInclusive<Duration>,
) -> Result<Option<Duration>, String> {
    match span(text) {
        Ok(Duration::ZERO) => Ok(None),
        Ok(span) if range.contains(&span) => Ok(Some(span)),
        _ if flag(text) == Ok(false) => Ok(None),
        _ => {
            let (least, most) =
                (crate::model::text::duration(*range.start()), crate::model::text::duration(*range.end()));
            Err(format!("expected off, or a duration from {least} to {most}, such as 60s"))
        }
    }
}

/// A size above zero. `512M` is `512MiB`, as for the JVM, Docker and systemd; `512MB` is decimal.
pub(crate) fn size(text: &str) -> Result<u64, String> {
    let mut text = text.to_ascii_lowercase().replace('_', "");
    if text.ends_with(['k', 'm', 'g', 't']) {
        text.push_str("ib");
    }
    let size = text
        .parse::<bytesize::ByteSize>()
        .ok()
        .map(|size| size.0)
        .filter(|size| (1..=1 << 60).contains(size));
    size.ok_or_else(|| "expected a size above zero, such as 4096, 512M or 0.5 GiB".to_owned())
}

pub(crate) fn mode(text: &str) -> Result<Mode, String> {
    match text.parse::<Mode>().map_err(|error| error.to_string())? {
        Mode::Itimer if !cfg!(feature = "itimer") => Err(feature_is_off("itimer")),
        mode => Ok(mode),
    }
}

pub(crate) fn feature_is_off(feature: &str) -> String {
    format!("this needs sigdump's feature `{feature}`, which is off in this build")
}

/// Permissions in octal, which must grant at least `needed`.
pub(crate) fn permissions(text: &str, needed: u32) -> Result<u32, String> {
    let mode = u32::from_str_radix(text.trim_start_matches("0o"), 8)
        .ok()
        .filter(|mode| *mode <= 0o777 && mode & needed == needed);
    mode.ok_or_else(|| {
        format!(
            "expected permissions in octal that include {needed:o}, such as {:o}",
            needed | (needed >> 3 & 0o050)
        )
    })
}

/// One of `choices`, by its name in any letter case.
pub(crate) fn choice<T: Copy, N: Display>(
    text: &str,
    choices: &[T],
    name: impl Fn(T) -> N,
) -> Result<T, String> {
    let names: Vec<String> = choices.iter().map(|choice| name(*choice).to_string()).collect();
    let found = names.iter().zip(choices).find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|(_, choice)| *choice).ok_or_else(|| format!("{text:?} is not one of {}", names.join(", ")))
}

/// Crate names with commas between them, or `auto`.
pub(crate) fn own_code(text: &str) -> Result<OwnCode, String> {
    let names = list(text).filter(|_| !text.eq_ignore_ascii_case("auto"));
    let crates = Vec::from_iter(names.map(|name| name.replace('-', "_")));
    if crates.iter().any(|name| name.contains(|c: char| !c.is_alphanumeric() && c != '_')) {
        return Err("expected the names of crates with commas between them, such as shop,billing".to_owned());
    }
    Ok(OwnCode { crates })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_typed() {
        for (text, seconds) in [
            ("30", 30.0),
            ("30S", 30.0),
            ("5 min", 300.0),
            ("1m30s", 90.0),
            ("1m 30s", 90.0),
            ("5M", 300.0),
            ("0.5", 0.5),
            ("1.5s", 1.5),
            ("2 Hours", 7200.0),
        ] {
            assert_eq!(
                duration(bare(&format!(" \"{text}\"\r"))),
                Ok(Duration::from_secs_f64(seconds)),
                "{text}"
            );
        }
        for (text, bytes) in [
            ("512M", 512 << 20),
            ("512 m", 512 << 20),
            ("0.5 GiB", 512 << 20),
            ("512Mi", 512 << 20),
            ("2kB", 2000),
            ("4096", 4096),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        assert_eq!(["Yes", "ON", "0"].map(flag), [Ok(true), Ok(true), Ok(false)]);
        assert_eq!(bare("\"a\",\"b\""), "\"a\",\"b\"");
    }

    #[test]
    fn doubtful_values_are_refused() {
        for text in ["", "0", "-1", "1,5s", "1 5s", "nan", "inf", "1e30", "soon", "99999999999y"] {
            assert!(duration(text).is_err(), "{text}");
        }
        for text in ["", "0", "-1", "1,5G", "big", "1e99", "99999999999999T"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
