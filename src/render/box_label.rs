//! A function's name for a box of a flame graph that is too narrow for the whole of it.

use crate::model::text;

const MAX_BYTES: usize = 120;
/// How deep types within types are followed.
const MAX_DEPTH: usize = 8;

/// The last two parts of the path, without generic arguments: `Range::next`. Closures do not count
/// as parts, and several become one: `service::run::{{closure}}`.
pub(super) fn short(function: &str) -> String {
    let parts = split(function, "::");
    let closure = parts.last().filter(|part| part.starts_with('{'));
    let mut named = Vec::from_iter(parts.iter().enumerate().filter_map(|(at, part)| name(part, at == 0, 0)));
    named.drain(..named.len().saturating_sub(2));
    named.extend(closure);
    let short = named.join("::");
    text::shorten(if short.is_empty() { function } else { &short }, MAX_BYTES).into_owned()
}

/// What a part of a path is called. Closures and lists of generic arguments have no name.
fn name(part: &str, is_first: bool, depth: usize) -> Option<&str> {
    let Some(inside) = part.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')) else {
        // A slice or a tuple is kept whole, as are the marks of other languages.
        let end = part.find(['<', '(', '[']).filter(|at| *at > 0 && part[*at..].starts_with('<'));
        return Some(&part[..end.unwrap_or(part.len())]).filter(|_| !part.starts_with('{'));
    };
    let owner = match inside.strip_prefix("impl ") {
        _ if depth == MAX_DEPTH => return None,
        Some(block) => split(block, " for ").pop()?,
        None if is_first => split(inside, " as ")[0],
        None => return None,
    };
    split(owner, "::").into_iter().enumerate().rev().find_map(|(at, part)| name(part, at == 0, depth + 1))
}

/// Splits at each `separator` that is in no brackets. There is always one part at least.
fn split<'a>(path: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    for (at, letter) in path.char_indices() {
        match letter {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' if path[..at].ends_with('-') => {}
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 && at >= start && path[at..].starts_with(separator) => {
                parts.push(&path[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&path[start..]);
    parts
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_short_name_is_cut_between_parts_and_names_a_function() {
        for (function, short) in [
            ("<core::ops::range::Range<A> as core::iter::Iterator>::next", "Range::next"),
            ("core::iter::range::<impl core::iter::Iterator for core::ops::Range<A>>::next", "Range::next"),
            ("core::num::<impl u64>::pow", "u64::pow"),
            ("shop::service::run::{{closure}}::{{closure}}", "service::run::{{closure}}"),
            ("shop::{impl#3}::pay::{async_fn#0}", "shop::pay::{async_fn#0}"),
            ("<shop::Queue<fn() -> u8>>::pop::<alloc::string::String>", "Queue::pop"),
            ("core::ptr::drop_in_place<shop::Cart>", "ptr::drop_in_place"),
            ("<(u8, shop::Id) as core::hash::Hash>::hash", "(u8, shop::Id)::hash"),
            ("<<a::A as a::B>::C as a::D>::run", "C::run"),
            ("db::Table::Get(std::string const&) const", "Table::Get(std::string const&) const"),
            ("net/http.(*conn).serve", "net/http.(*conn).serve"),
            ("{closure#0}", "{closure#0}"),
            ("<>", "<>"),
        ] {
            assert_eq!(super::short(function), short);
        }
    }
}
