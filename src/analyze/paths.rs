//! What a function's name tells of where it comes from.
//!
//! The same function is `alloc::str::<impl str>::to_lowercase` in legacy symbols,
//! `<str>::to_lowercase` in v0 symbols, and only `to_lowercase` where line tables show it inlined.

use crate::model::Symbol;

/// The module of a frame that is shown as `module+0xaddress`.
pub(super) fn unnamed_module(symbol: &Symbol) -> Option<&str> {
    symbol.function.rsplit_once("+0x").map(|(module, _)| module)
}

/// A function's path without its generic arguments, its trait, or the marks of glibc's aliases.
pub(super) fn plain(function: &str) -> String {
    let (owner, _, rest) = split_qualified(function).unwrap_or(("", None, function));
    let mut path = without_arguments(owner) + &without_arguments(rest);
    path.truncate(path.trim_end_matches(':').len());
    path.trim_start_matches('_').trim_start_matches("GI_").trim_start_matches('_').to_owned()
}

/// Whether `symbol` is in one of `crates`: by its path, or by its file where it has no path.
/// `crates` must have `core`, to which the methods of built-in types are counted.
pub(super) fn is_in(symbol: &Symbol, crates: &[&str]) -> bool {
    let is_listed = |path: &str| crate_of(path).map(|name| crates.contains(&name));
    if let Some((owner, of_trait, _)) = split_qualified(&symbol.function) {
        // An `impl` is in the crate of its type or of its trait, so one stranger is enough.
        return [Some(owner), of_trait].into_iter().flatten().all(|path| is_listed(path).unwrap_or(true));
    }
    is_listed(&symbol.function).unwrap_or_else(|| {
        let file = symbol.file.as_deref().unwrap_or_default();
        crates.iter().any(|name| is_file_of(file, name))
    })
}

/// The crate that a function's path begins with; for a method, those of its type and of its trait.
pub(super) fn crates_of(function: &str) -> [Option<&str>; 2] {
    match split_qualified(function) {
        Some((owner, of_trait, _)) => [crate_of(owner), of_trait.and_then(crate_of)],
        None => [crate_of(function), None],
    }
}

/// `library/NAME/src/…` in the standard library, and `NAME-VERSION/src/…` elsewhere.
fn is_file_of(file: &str, name: &str) -> bool {
    let folders = || file.split('/');
    folders().zip(folders().skip(1)).any(|(outer, inner)| {
        let version = outer.strip_prefix(name).and_then(|rest| rest.strip_prefix('-'));
        (outer, inner) == ("library", name)
            || inner == "src"
                && version.is_some_and(|version| version.starts_with(|c: char| c.is_ascii_digit()))
    })
}

/// The crate that a path begins with, or the one of what a reference, slice or tuple holds.
fn crate_of(path: &str) -> Option<&str> {
    let (before, _) = path.split_once("::")?;
    let name = before.rsplit([' ', '&', '[', '(']).next()?;
    (!before.contains(['<', '{'])).then_some(name)
}

/// The three parts of `<Type as Trait>::rest` or `<Type>::rest`.
fn split_qualified(function: &str) -> Option<(&str, Option<&str>, &str)> {
    let inside = function.strip_prefix('<')?;
    let mut outer = outside_arguments(inside);
    let (end, _) = outer.find(|(at, c)| *c == '>' && !inside[..*at].ends_with('-'))?;
    let (both, rest) = (&inside[..end], &inside[end + 1..]);
    Some(match outside_arguments(both).find(|(at, _)| both[*at..].starts_with(" as ")) {
        Some((at, _)) => (&both[..at], Some(&both[at + " as ".len()..]), rest),
        None => (both, None, rest),
    })
}

fn without_arguments(path: &str) -> String {
    outside_arguments(path).map(|(_, c)| c).collect()
}

/// The characters that are in no pair of angle brackets, with their offsets.
fn outside_arguments(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0_usize;
    text.char_indices().filter(move |&(at, c)| {
        let was_outside = depth == 0;
        match c {
            '<' => depth += 1,
            '>' if !text[..at].ends_with('-') => depth = depth.saturating_sub(1),
            _ => {}
        }
        was_outside && depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_library_is_told_from_the_program_in_every_spelling() {
        let is_std = |function: &str, file: &str| {
            is_in(&Symbol { file: Some(file.to_owned()), ..Symbol::bare(function) }, &["alloc", "core"])
        };
        for function in [
            "alloc::str::<impl str>::to_lowercase",
            "<str>::to_lowercase",
            "<[u8]>::repeat",
            "<&str as core::fmt::Display>::fmt",
            "<&mut alloc::string::String as core::fmt::Write>::write_str",
            "<alloc::vec::Vec<fn() -> app::Item>>::push",
            "<alloc::vec::Vec<<app::A as app::B>::C> as core::clone::Clone>::clone",
        ] {
            assert!(is_std(function, ""), "{function}");
        }
        for function in [
            "app::parse::<alloc::string::String>",
            "<app::Item as core::clone::Clone>::clone",
            "<&app::Item as core::ops::Add>::add",
            "<alloc::vec::Vec<u8> as app::Encode>::encode",
            "<T as app::Encode>::encode",
        ] {
            assert!(!is_std(function, "/rustc/1/library/core/src/ptr.rs"), "{function}");
        }
        assert!(is_std("map_or_else<&str, alloc::string::String>", "/rustc/1/library/core/src/option.rs"));
        assert!(is_std("{closure#0}", "library/alloc/src/fmt.rs"));
        for file in ["/home/me/shop/core/src/lib.rs", "/home/me/core-banking/src/lib.rs"] {
            assert!(!is_std("charge", file), "{file}");
        }
    }

    #[test]
    fn a_plain_path_is_the_same_in_both_manglings() {
        for function in
            ["app::Queue<T>::pop", "<app::Queue<fn() -> u8>>::pop::<u8>", "<app::Queue<T> as b::C>::pop"]
        {
            assert_eq!(plain(function), "app::Queue::pop");
        }
    }
}
