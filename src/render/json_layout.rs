//! Spreading compact JSON over lines, so that `less` and `grep` serve where there is no `jq`.

use std::io::{self, Write};

/// A list or object of plain values stays on one line up to this length, or if it is in a list.
const ONE_LINE_BYTES: usize = 80;

/// The length of the string at the start of `json`, or else 1.
fn token_length(json: &[u8]) -> usize {
    if json.first() != Some(&b'"') {
        return 1;
    }
    let mut escaped = false;
    let closes = |byte: &u8| {
        let closes = *byte == b'"' && !escaped;
        escaped = *byte == b'\\' && !escaped;
        closes
    };
    json[1..].iter().position(closes).map_or(json.len(), |at| at + 2)
}

/// The length of the list or object at the start of `json`, if it holds no other.
fn flat_length(json: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        match json.get(at)? {
            b'[' | b'{' => return None,
            b']' | b'}' => return Some(at + 1),
            _ => at += token_length(&json[at..]),
        }
    }
}

fn new_line(level: usize, out: &mut impl Write) -> io::Result<()> {
    out.write_all(b"\n")?;
    (0..level).try_for_each(|_| out.write_all(b"  "))
}

/// Starts the next item of a list or object at `level`, with its name if it has one.
pub(crate) fn item(is_first: bool, level: usize, name: Option<&str>, out: &mut impl Write) -> io::Result<()> {
    out.write_all(if is_first { b"" } else { b"," })?;
    new_line(level, out)?;
    name.map_or(Ok(()), |name| write!(out, "{}: ", serde_json::Value::from(name)))
}

/// Writes `json`, whose first line is already indented to `level`.
pub(crate) fn spread(json: &[u8], mut level: usize, out: &mut impl Write) -> io::Result<()> {
    let (mut at, mut one_line_until) = (0, 0);
    while let Some(&byte) = json.get(at) {
        let token = &json[at..at + token_length(&json[at..])];
        if matches!(byte, b'[' | b'{') {
            let is_row = byte == b'{' && at > 0 && json[at - 1] != b':';
            one_line_until = flat_length(&json[at..])
                .filter(|length| is_row || *length <= ONE_LINE_BYTES)
                .map_or(0, |length| at + length);
        }
        let breaks = at >= one_line_until;
        if breaks && matches!(byte, b']' | b'}') {
            level = level.saturating_sub(1);
            new_line(level, out)?;
        }
        out.write_all(token)?;
        match byte {
            b'[' | b'{' | b',' if breaks => {
                level += usize::from(byte != b',');
                new_line(level, out)?;
            }
            b',' | b':' => out.write_all(b" ")?,
            _ => {}
        }
        at += token.len();
    }
    Ok(())
}
