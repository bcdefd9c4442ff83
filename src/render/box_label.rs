//! A function's name for a box of a flame graph that is too narrow for the whole of it.

use crate::layouts::Path;
use crate::model::text;

const MAX_BYTES: usize = 120;

/// The last two parts of the path, without generic arguments: `Range::next`. Closures do not count
/// as parts, and several become one: `service::run::{{closure}}`.
pub(super) fn short(function: &str) -> String {
    let Path { segments: mut named, closure } = Path::of(function);
    named.drain(..named.len().saturating_sub(2));
    named.extend(closure);
    let short = named.join("::");
    text::shorten(if short.is_empty() { function } else { &short }, MAX_BYTES).into_owned()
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
