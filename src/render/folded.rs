//! Folded stacks: `root;caller;leaf value`, a line for each distinct stack.

use std::io::{self, Write};

use crate::analyze::SortedStacks;
use crate::model::profile::Profile;
use crate::model::text;

/// A name that cannot be taken for two frames, a value or a comment.
fn frame_name(name: &str) -> String {
    let name = text::printable(name.trim()).replace(';', ",");
    match name.rsplit_once(' ') {
        _ if name.is_empty() => "[unknown]".to_owned(),
        Some((rest, last)) if last.parse::<f64>().is_ok() || name.starts_with("# ") => {
            format!("{rest}_{last}").replacen("# ", "#_", 1)
        }
        _ => name,
    }
}

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let stacks = SortedStacks::of(profile, None);
    let names: Vec<String> = stacks.names.iter().copied().map(frame_name).collect();
    stacks.try_for_each(|stack| {
        if stack.value == 0 || stack.path.is_empty() {
            return Ok(());
        }
        for (depth, name) in stack.path.iter().enumerate() {
            out.write_all(if depth == 0 { b"" } else { b";" })?;
            out.write_all(names[*name as usize].as_bytes())?;
        }
        writeln!(out, " {}", stack.value)
    })
}

#[cfg(test)]
mod tests {
    use super::frame_name;

    #[test]
    fn names_cannot_break_a_line() {
        let names = ["<[u8; 4] as A>::f", "a\nb 7", "# note", " "].map(frame_name);
        assert_eq!(names, ["<[u8, 4] as A>::f", "a\\nb_7", "#_note", "[unknown]"]);
    }
}
