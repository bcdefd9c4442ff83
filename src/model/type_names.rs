//! The compiler's names of futures and functions, as they read in the source.

/// `shop::Till::pay` for `shop::Till<T>::pay::{{closure}}` or `<shop::Till as Pay>::pay::{closure#0}`.
pub(crate) fn plain_name(name: &str) -> String {
    let mut parts = Vec::new();
    for part in split(name, "::") {
        if let Some(inside) = part.strip_prefix('<') {
            // At the start this is a type and its trait. Later on it is generic arguments, or the
            // `impl` of a type from another module.
            let inside = inside.strip_suffix('>').unwrap_or(inside);
            let of_impl = inside.strip_prefix("impl ").and_then(|inside| split(inside, " for ").last());
            if let Some(implementer) = of_impl.or(split(inside, " as ").next().filter(|_| parts.is_empty())) {
                parts = Vec::from_iter(split(implementer, "::").map(without_generics));
            }
        } else if !part.starts_with('{') {
            parts.push(without_generics(part));
        }
    }
    parts.retain(|part| !part.is_empty());
    parts.join("::")
}

fn without_generics(part: &str) -> &str {
    part.split('<').next().unwrap_or_default()
}

/// `A<B, C>` for `poll<A<B, C>, D>`.
pub(crate) fn first_generic(name: &str) -> Option<&str> {
    split(name.split_once('<')?.1.strip_suffix('>')?, ",").next().map(str::trim)
}

/// Splits where `separator` stands outside all brackets.
fn split<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let (text, mut depth) = (rest?, 0_usize);
        let end = text.char_indices().find(|&(at, letter)| {
            match letter {
                '<' | '(' | '[' => depth += 1,
                '>' if text[..at].ends_with('-') => {}
                '>' | ')' | ']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            depth == 0 && text[at..].starts_with(separator)
        });
        rest = end.map(|(at, _)| &text[at + separator.len()..]);
        Some(end.map_or(text, |(at, _)| &text[..at]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (name, plain) in [
            ("shop::pay::{async_fn#0}::{async_block_env#3}<a::B<c::D>>", "shop::pay"),
            ("tokio::sync::mutex::Mutex<T>::lock::{{closure}}", "tokio::sync::mutex::Mutex::lock"),
            ("<shop::Till<fn() -> u8> as shop::Pay<u8>>::pay::{closure#0}", "shop::Till::pay"),
            ("<shop::Till>::pay::<u8>::{closure#0}", "shop::Till::pay"),
            ("shop::cash::<impl shop::Pay for shop::Till>::pay::{{closure}}", "shop::Till::pay"),
            ("shop::cash::<impl shop::Till>::pay", "shop::Till::pay"),
        ] {
            assert_eq!(plain_name(name), plain);
        }
        assert_eq!(first_generic("poll<A<fn(u8, u8) -> B, C>, D>"), Some("A<fn(u8, u8) -> B, C>"));
        assert_eq!(first_generic("poll"), None);
    }
}
