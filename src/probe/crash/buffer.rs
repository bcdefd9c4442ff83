//! Making text without the heap. All of it is safe in a signal handler.

use std::fmt::{self, Display, Write};

/// Room from which texts are cut, one after another.
pub(super) struct Buffer<'a> {
    room: &'a mut [u8],
    used: usize,
}

impl<'a> Buffer<'a> {
    pub(super) fn new(room: &'a mut [u8]) -> Self {
        Self { room, used: 0 }
    }

    /// What `write` writes, or nothing if that does not fit.
    pub(super) fn text(&mut self, write: impl FnOnce(&mut dyn Write) -> fmt::Result) -> &'a str {
        self.used = 0;
        let length = write(self).map_or(0, |()| self.used);
        let (text, rest) = std::mem::take(&mut self.room).split_at_mut(length);
        self.room = rest;
        str::from_utf8(text).unwrap_or_default()
    }
}

impl Write for Buffer<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.room
            .get_mut(self.used..self.used + text.len())
            .ok_or(fmt::Error)?
            .copy_from_slice(text.as_bytes());
        self.used += text.len();
        Ok(())
    }
}

/// Foreign bytes, without what could end a line or steer a terminal.
pub(super) struct Printable<'a>(pub(super) &'a [u8]);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut chars = self.0.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
        chars.try_for_each(|c| f.write_char(if c.is_control() { ' ' } else { c }))
    }
}

/// A JSON string. `serde_json` allocates its errors, so it will not do.
pub(super) struct Quoted<T>(pub(super) T);

impl<T: Display> Display for Quoted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        write!(Escaping(f), "{}", self.0)?;
        f.write_char('"')
    }
}

struct Escaping<'a>(&'a mut dyn Write);

impl Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| match c {
            '"' | '\\' => write!(self.0, "\\{c}"),
            ..' ' => write!(self.0, "\\u{:04x}", c as u32),
            _ => self.0.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_reads_back_and_what_does_not_fit_is_left_out() {
        let (mut room, odd) = ([0; 40], "a\"\\\n\u{1}é");
        let mut buffer = Buffer::new(&mut room);
        let json = buffer.text(|out| write!(out, "{}", Quoted(odd)));
        assert_eq!(buffer.text(|out| write!(out, "{:40}", "")), "");
        assert_eq!(buffer.text(|out| write!(out, "{}", Printable(b"a\xff\x1bb"))), "a b");
        assert_eq!(serde_json::from_str::<String>(json).unwrap(), odd);
    }
}
