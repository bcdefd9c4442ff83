//! JSON spread over lines, so that `less` and `grep` serve where there is no `jq`.
//!
//! A list or object of plain values stays on one line if it is short, or if it is an object in a
//! list. Any other has a line for each item.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, Write};

use serde::de::{MapAccess, Visitor};
use serde::{Deserializer, Serialize, Serializer};
use serde_json::ser::Formatter;
use serde_json::value::RawValue;

const ONE_LINE_BYTES: usize = 90;
/// What lies deeper stays as it is, which bounds the recursion.
const MAX_DEPTH: u32 = 110;

/// Writes the fields of `object` without its braces, as part of a document that is written in pieces.
pub(crate) fn write_fields(object: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    write(object, 0, out)
}

/// Starts a section of a snapshot's `state`.
pub(crate) fn begin_section(is_first: bool, name: &str, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{}\n    {}: ", if is_first { "" } else { "," }, serde_json::Value::from(name))
}

/// Writes a section that is held as compact JSON.
pub(crate) fn write_section(json: &[u8], out: &mut dyn Write) -> io::Result<()> {
    match serde_json::from_slice(json) {
        Ok(json) => write(&Replayed { json, depth: 0 }, 2, out),
        Err(_) => out.write_all(json),
    }
}

fn write(value: &impl Serialize, level: usize, out: &mut dyn Write) -> io::Result<()> {
    let lines = RefCell::new(Lines { out, level, is_in_list: false, undecided: None });
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(Layout(&lines), Layout(&lines)))?)
}

struct Lines<'a> {
    out: &'a mut dyn Write,
    /// How many lists and objects are open.
    level: usize,
    /// Whether the value that comes next is an item of a list.
    is_in_list: bool,
    undecided: Option<Undecided>,
}

/// The innermost list or object, while it may yet fit on one line.
struct Undecided {
    /// The items so far, with a newline before each. The JSON of an item has no newline of its own.
    items: Vec<u8>,
    limit: usize,
}

impl Lines<'_> {
    fn text(&mut self, text: &[u8]) -> io::Result<()> {
        let Some(undecided) = &mut self.undecided else { return self.out.write_all(text) };
        undecided.items.extend_from_slice(text);
        if undecided.items.len() > undecided.limit { self.spread() } else { Ok(()) }
    }

    fn new_line(&mut self) -> io::Result<()> {
        if let Some(undecided) = &mut self.undecided {
            undecided.items.push(b'\n');
            return Ok(());
        }
        self.out.write_all(b"\n")?;
        (0..self.level).try_for_each(|_| self.out.write_all(b"  "))
    }

    /// Gives each item of the undecided list or object a line.
    fn spread(&mut self) -> io::Result<()> {
        let items = self.undecided.take().map(|undecided| undecided.items).unwrap_or_default();
        items.split(|byte| *byte == b'\n').skip(1).try_for_each(|item| {
            self.new_line()?;
            self.text(item)
        })
    }

    fn open(&mut self, bracket: &[u8]) -> io::Result<()> {
        self.spread()?;
        self.level += 1;
        // The outermost braces are the caller's.
        if self.level > 1 {
            self.text(bracket)?;
            let limit = if self.is_in_list && bracket == b"{" { usize::MAX } else { ONE_LINE_BYTES };
            self.undecided = Some(Undecided { items: Vec::new(), limit });
        }
        Ok(())
    }

    fn item(&mut self, is_first: bool, is_in_list: bool) -> io::Result<()> {
        self.is_in_list = is_in_list;
        self.text(if is_first { b"" } else { b"," })?;
        self.new_line()
    }

    fn close(&mut self, bracket: &[u8]) -> io::Result<()> {
        self.level -= 1;
        match self.undecided.take() {
            Some(Undecided { mut items, .. }) => {
                items.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
                self.text(items.trim_ascii_start())?;
            }
            None if self.level == 0 => return Ok(()),
            None => self.new_line()?,
        }
        self.text(bracket)
    }
}

/// Both the serializer's formatter and its writer, as plain values go straight to the latter.
struct Layout<'a, 'b>(&'a RefCell<Lines<'b>>);

impl Write for Layout<'_, '_> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().text(text).map(|()| text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Formatter for Layout<'_, '_> {
    fn begin_array<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.0.borrow_mut().open(b"[")
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, _: &mut W, is_first: bool) -> io::Result<()> {
        self.0.borrow_mut().item(is_first, true)
    }

    fn end_array<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.0.borrow_mut().close(b"]")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.0.borrow_mut().open(b"{")
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, _: &mut W, is_first: bool) -> io::Result<()> {
        self.0.borrow_mut().item(is_first, false)
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    fn end_object<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.0.borrow_mut().close(b"}")
    }
}

/// JSON text that serializes as the value that it spells. A `serde_json::Value` would sort the
/// keys, drop repeated ones and round large numbers.
struct Replayed<'a> {
    json: &'a RawValue,
    depth: u32,
}

impl Serialize for Replayed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let inner = |json| Replayed { json, depth: self.depth + 1 };
        let start = self.json.get().bytes().next().filter(|_| self.depth < MAX_DEPTH);
        if start == Some(b'[')
            && let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(self.json.get())
        {
            serializer.collect_seq(items.into_iter().map(inner))
        } else if start == Some(b'{')
            && let Ok(fields) = self.json.deserialize_map(FieldsInOrder)
        {
            serializer.collect_map(fields.into_iter().map(|(name, json)| (name, inner(json))))
        } else {
            self.json.serialize(serializer)
        }
    }
}

struct FieldsInOrder;

impl<'de> Visitor<'de> for FieldsInOrder {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn section(json: &str) -> String {
        let mut out = Vec::new();
        write_section(json.as_bytes(), &mut out).unwrap();
        String::from_utf8(out).unwrap().replace("\n    ", "\n")
    }

    #[test]
    fn short_and_plain_values_share_a_line() {
        let long = "x".repeat(ONE_LINE_BYTES);
        let json =
            format!(r#"{{"z":[1,"a,\n["],"z":{{}},"rows":[{{"a":"{long}","b":2}}],"long":[1,"{long}"]}}"#);
        let expected = format!(
            r#"{{
  "z": [1, "a,\n["],
  "z": {{}},
  "rows": [
    {{"a": "{long}", "b": 2}}
  ],
  "long": [
    1,
    "{long}"
  ]
}}"#
        );
        assert_eq!(section(&json), expected);
    }

    #[test]
    fn every_item_is_indented_wherever_the_limit_falls() {
        for length in ONE_LINE_BYTES - 8..ONE_LINE_BYTES {
            let text = "x".repeat(length);
            assert_eq!(section(&format!(r#"["{text}",12345]"#)), format!("[\n  \"{text}\",\n  12345\n]"));
        }
    }

    #[test]
    fn digits_and_any_depth_survive() {
        assert_eq!(section(&format!("[{},1.10]", u128::MAX)), format!("[{}, 1.10]", u128::MAX));
        let deep = "[".repeat(20_000) + &"]".repeat(20_000);
        assert_eq!(section(&deep).replace(['\n', ' '], ""), deep);
    }
}
