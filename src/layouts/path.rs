//! The one parser of Rust's paths.
//!
//! The same function is `alloc::str::<impl str>::to_lowercase` in legacy symbols, `<str>::to_lowercase`
//! in v0 symbols, and only `to_lowercase` where line tables show it inlined. A v0 name also spells out its
//! generic arguments, which may name any crate. So never search a name for a word: parse it.
//! See <https://doc.rust-lang.org/rustc/symbol-mangling/v0.html>.

use super::{glibc, stdlib};
use crate::model::Symbol;

/// How deep types within types are followed.
const MAX_DEPTH: usize = 8;

/// The path of a function or type, without generic arguments and traits.
#[derive(Default)]
pub(crate) struct Path<'a> {
    /// The crate, modules, type and function. None is empty, and closures are left out.
    pub(crate) segments: Vec<&'a str>,
    /// The compiler's own last segment, such as `{{closure}}`, `{closure#0}` or `{async_fn#0}`.
    pub(crate) closure: Option<&'a str>,
}

impl<'a> Path<'a> {
    pub(crate) fn of(name: &'a str) -> Self {
        let mut path = Self::default();
        path.add(name, 0);
        path
    }

    /// Where a Rust function has no path of its own, its file's is used: `tokio::runtime::park::park`.
    pub(crate) fn of_symbol(symbol: &'a Symbol) -> Self {
        let mut path = Self::of(&symbol.function);
        if path.segments.len() < 2
            && let Some((package, file)) = symbol.file.as_deref().and_then(package_and_file)
        {
            path.segments.splice(..0, [package].into_iter().chain(file.split('/')));
        }
        path
    }

    fn add(&mut self, name: &'a str, depth: usize) {
        for (at, part) in split(name, "::").enumerate() {
            if let Some(inside) = part.strip_prefix('<') {
                // At the start this is a type and its trait. Later on it is generic arguments, or the
                // `impl` of a type from another module.
                let inside = inside.strip_suffix('>').unwrap_or(inside);
                let owner = match inside.strip_prefix("impl ") {
                    Some(block) => split(block, " for ").last(),
                    None => split(inside, " as ").next().filter(|_| at == 0),
                };
                if let Some(owner) = owner.filter(|_| depth < MAX_DEPTH) {
                    self.segments.clear();
                    self.add(behind_pointers(owner), depth + 1);
                }
            } else if part.starts_with('{') {
                self.closure = Some(without_generics(part));
            } else if !part.is_empty() {
                self.segments.push(without_generics(part));
                self.closure = None;
            }
        }
    }

    /// The function's or type's own name.
    pub(crate) fn name(&self) -> &'a str {
        self.segments.last().copied().unwrap_or_default()
    }

    /// The path as it reads in the source: `shop::Till::pay` for `<shop::Till<u8> as Pay>::pay::{closure#0}`.
    pub(crate) fn plain(&self) -> String {
        match self.segments[..] {
            [function] => glibc::public_name(function).to_owned(),
            _ => self.segments.join("::"),
        }
    }
}

/// Short for [`Path::plain`].
pub(crate) fn plain(name: &str) -> String {
    Path::of(name).plain()
}

/// The name of the function that a closure or an `async` body is in.
pub(crate) fn without_closures(mut function: &str) -> &str {
    while let Some((outer, last)) = function.rsplit_once("::")
        && ["{{closure}}", "{closure#", "{async_"].iter().any(|mark| last.starts_with(mark))
        && last.ends_with('}')
    {
        function = outer;
    }
    function
}

/// `A<B, C>` for `poll<A<B, C>, D>`. The name may have been cut short.
pub(crate) fn first_generic(name: &str) -> Option<&str> {
    let (_, arguments) = name.split_once('<')?;
    split(arguments.strip_suffix('>').unwrap_or(arguments), ",").next().map(str::trim)
}

/// The crate that a function's path begins with. For a method, the crates of its type and of its trait.
pub(crate) fn crates_of(function: &str) -> [Option<&str>; 2] {
    match split_method(function) {
        Some((of_type, of_trait, _)) => [crate_of(of_type), of_trait.and_then(crate_of)],
        None => [crate_of(function), None],
    }
}

/// `Type`, `Trait` and `::rest` of `<Type as Trait>::rest` or `<Type>::rest`.
pub(super) fn split_method(function: &str) -> Option<(&str, Option<&str>, &str)> {
    let first = function.starts_with('<').then(|| split(function, "::").next())??;
    let mut both = split(first[1..].strip_suffix('>')?, " as ");
    Some((both.next()?, both.next(), &function[first.len()..]))
}

/// Whether `symbol` is in one of `crates`: by its path, or by its file where it has no path.
/// `crates` must have `core`, to which the methods of built-in types are counted.
pub(crate) fn is_in(symbol: &Symbol, crates: &[&str]) -> bool {
    match crates_of(&symbol.function) {
        [None, None] if !symbol.function.starts_with('<') => {
            symbol.file.as_deref().and_then(package_and_file).is_some_and(|(name, _)| crates.contains(&name))
        }
        // An `impl` is in the crate of its type or of its trait, so one stranger is enough.
        both => both.into_iter().flatten().all(|name| crates.contains(&name)),
    }
}

/// `tokio-util` of `tokio-util-0.7.1`.
pub(crate) fn without_version(folder: &str) -> Option<&str> {
    let is_version = |text: &str| {
        let mut numbers = text.split(['.', '-', '+']);
        text.matches('.').count() >= 2 && numbers.by_ref().take(3).all(|part| part.parse::<u32>().is_ok())
    };
    folder.match_indices('-').find(|(at, _)| is_version(&folder[at + 1..])).map(|(at, _)| &folder[..at])
}

/// `tokio` and `runtime/park` for `…/tokio-1.40.0/src/runtime/park.rs`.
fn package_and_file(file: &str) -> Option<(&str, &str)> {
    let (folders, file) = file.strip_suffix(".rs")?.rsplit_once("/src/")?;
    let mut folders = folders.rsplit('/');
    let folder = folders.next()?;
    // A workspace may well have a folder `core` of its own.
    let is_foreign = !stdlib::CRATES.contains(&folder) || folders.next() == Some("library");
    is_foreign.then(|| (without_version(folder).unwrap_or(folder), file))
}

/// The crate that a path begins with, or the one of what a reference, slice or tuple holds.
fn crate_of(path: &str) -> Option<&str> {
    let (before, _) = path.split_once("::")?;
    let name = before.rsplit([' ', '&', '[', '(']).next()?;
    (!before.contains(['<', '{'])).then_some(name)
}

fn behind_pointers(mut name: &str) -> &str {
    while let Some(rest) = ["&", "mut ", "*const ", "*mut "].iter().find_map(|mark| name.strip_prefix(mark)) {
        name = rest;
    }
    name
}

/// A slice or a tuple is kept whole, as are the marks of other languages.
fn without_generics(part: &str) -> &str {
    let end = part.find(['<', '(', '[']).filter(|at| *at > 0 && part[*at..].starts_with('<'));
    &part[..end.unwrap_or(part.len())]
}

/// Splits where `separator` stands outside all brackets. There is always one part at least.
fn split<'a>(text: &'a str, separator: &'static str) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let (text, mut depth) = (rest?, 0_usize);
        let bytes = text.as_bytes();
        let end = (0..bytes.len()).find(|&at| {
            match bytes[at] {
                b'<' | b'(' | b'[' | b'{' => depth += 1,
                b'>' if bytes[..at].ends_with(b"-") => {}
                b'>' | b')' | b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            depth == 0 && bytes[at..].starts_with(separator.as_bytes())
        });
        rest = end.map(|at| &text[at + separator.len()..]);
        Some(end.map_or(text, |at| &text[..at]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source_in_every_spelling() {
        for (name, expected) in [
            ("shop::pay::{async_fn#0}::{async_block_env#3}<a::B<c::D>>", "shop::pay"),
            ("shop::Till<T>::pay::{{closure}}", "shop::Till::pay"),
            ("<shop::Till<fn() -> u8> as shop::Pay<u8>>::pay::{closure#0}", "shop::Till::pay"),
            ("<&mut shop::Till>::pay::<u8>::{closure#0}", "shop::Till::pay"),
            ("shop::cash::<impl shop::Pay for shop::Till>::pay::{{closure}}", "shop::Till::pay"),
            ("shop::cash::<impl shop::Till>::pay", "shop::Till::pay"),
            ("shop::run::<a::B>::inner", "shop::run::inner"),
            ("core::iter::range::<impl a::Iterator for core::ops::Range<A>>::next", "core::ops::Range::next"),
            ("<<shop::Till>::pay<u8>::{closure#0} as a::B>::call::{shim:vtable#0}", "shop::Till::pay::call"),
            ("__GI___nanosleep", "nanosleep"),
        ] {
            assert_eq!(plain(name), expected);
        }
        assert_eq!(first_generic("poll<A<fn(u8, u8) -> B, C>, D>"), Some("A<fn(u8, u8) -> B, C>"));
        assert_eq!([first_generic("poll<A<B, C"), first_generic("poll")], [Some("A<B, C"), None]);
    }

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
}
