//! Figures and foreign text, as people read them.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, SecondsFormat, Utc};

/// `text` with everything escaped that could end a line or steer a terminal.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    fn steers(c: char) -> bool {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    }
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if steers(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// At most `limit` bytes of `text`, with an ellipsis where it was cut.
pub(crate) fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return Cow::Borrowed(text);
    }
    Cow::Owned(format!("{}…", &text[..text.floor_char_boundary(limit)]))
}

/// `2,970`.
pub(crate) fn count(number: u64) -> String {
    let digits = number.to_string();
    let mut grouped = String::new();
    for (at, digit) in digits.chars().enumerate() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// `1 sample`, `2,970 samples`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `1.5 MiB`.
pub(crate) fn bytes(number: u64) -> String {
    bytesize::ByteSize(number).display().iec().to_string()
}

/// `250ms`, `2.97s`, `5m 30s`.
pub(crate) fn duration(span: Duration) -> String {
    let rounded = |number: f64| (number * 100.0).round() / 100.0;
    match span.as_secs_f64() {
        0.0 => "0s".to_owned(),
        seconds if seconds < 0.001 => format!("{}µs", rounded(seconds * 1e6)),
        seconds if seconds < 1.0 => format!("{}ms", rounded(seconds * 1e3)),
        seconds if seconds < 60.0 => format!("{}s", rounded(seconds)),
        _ => humantime::format_duration(Duration::from_secs(span.as_secs())).to_string(),
    }
}

/// `2026-12-25T04:31:51.123Z`.
pub(crate) fn time(at: SystemTime) -> String {
    DateTime::<Utc>::from(at).to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// `04:31:51.1`, in UTC.
pub(crate) fn clock(at: SystemTime) -> String {
    let rounded = at.checked_add(Duration::from_millis(50)).unwrap_or(at);
    time(rounded).split_once('T').and_then(|(_, clock)| clock.get(..10)).unwrap_or_default().to_owned()
}

/// The reverse of [`time`].
pub(crate) fn parse_time(text: &str) -> Option<SystemTime> {
    DateTime::parse_from_rfc3339(text).ok().map(SystemTime::from)
}

/// The message inside a panic's payload.
pub(crate) fn panic_message(payload: &(dyn std::any::Any + Send)) -> &str {
    let owned = || payload.downcast_ref::<String>().map(String::as_str);
    payload.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("no message")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_well() {
        assert_eq!([0, 999, 2970, 1234567].map(count), ["0", "999", "2,970", "1,234,567"]);
        let spans = [0, 250, 2970, 330_000].map(|ms| duration(Duration::from_millis(ms)));
        assert_eq!(spans, ["0s", "250ms", "2.97s", "5m 30s"]);
        assert_eq!(bytes(3 << 19), "1.5 MiB");
        assert_eq!(shorten("aéé", 2), "a…");
    }

    #[test]
    fn control_codes_are_escaped() {
        assert_eq!(printable("a\n\x1b[2J\u{9b}é\u{202e}"), "a\\n\\u{1b}[2J\\u{9b}é\\u{202e}");
    }
}
