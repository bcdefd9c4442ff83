//! One name for functions that the compiler has merged, because their machine code is the same.
//!
//! Each keeps its symbol, and nothing tells which of them was called: a read from a `TcpStream` runs the very
//! code of `UdpSocket::recv`. So the name says only what is true of all of them.
//! See <https://llvm.org/docs/MergeFunctions.html>.

use super::{Path, path, rustc, stdlib};
use crate::model::order::Order;

/// At most this many of the merged functions are named.
const MAX_LISTED: usize = 3;

/// `std::[read or recv]`, or `core::fmt::[DebugList or DebugSet]::entry`. Copies of one generic function
/// get its name without arguments. `names` are demangled, and the first is the one that people know best.
pub(crate) fn name(mut names: Vec<String>) -> String {
    // C's functions have several names for other reasons.
    if names.len() < 2 || !names[0].contains("::") {
        return names.drain(..).next().unwrap_or_default();
    }
    names.retain(|name| name.contains("::"));
    // A function that only calls another one becomes equal to it once that is inlined.
    let only_calls = |name: &&String| {
        let path = Path::of(name);
        rustc::runs_a_closure(&path) || stdlib::CALLS_CLOSURE.has(&path) || rustc::is_allocator_shim(name)
    };
    let mut kept = Vec::from_iter(names.iter().filter(|name| !only_calls(name)));
    if kept.is_empty() {
        kept.extend(&names);
    }
    let first = kept[0];
    if kept.iter().all(|name| *name == first) {
        return first.clone();
    }
    let paths = Vec::from_iter(kept.iter().map(|name| Path::of(name).segments));
    let mut segments = paths[0].clone();
    // Whose code it is goes by the first segment.
    let crates = kept.iter().flat_map(|name| path::crates_of(name)).flatten();
    let of_crate = crates.min_by_key(|name| stdlib::CRATES.contains(name)).unwrap_or("core");
    let joined = |segments: &[&str]| match segments.first() {
        Some(first) if *first == of_crate => segments.join("::"),
        _ => format!("{of_crate}::{}", segments.join("::")),
    };
    if paths.iter().all(|path| *path == segments) {
        segments.extend(Path::of(first).closure);
        return joined(&segments);
    }
    let shortest = paths.iter().map(Vec::len).min().unwrap_or(0);
    let shared = |most: usize, index: fn(usize, usize) -> usize| {
        let is_shared = |at: &usize| {
            paths.iter().all(|path| path[index(path.len(), *at)] == segments[index(segments.len(), *at)])
        };
        (0..most).take_while(is_shared).count()
    };
    let end = shared(shortest.saturating_sub(1), |length, at| length - 1 - at);
    let start = shared(shortest.saturating_sub(end + 1), |_, at| at);
    let mut differing = Vec::from_iter(paths.iter().filter_map(|path| path.iter().nth_back(end).copied()));
    differing.order();
    differing.dedup();
    if differing.len() > MAX_LISTED {
        differing.splice(MAX_LISTED.., ["others"]);
    }
    let differing = format!("[{}]", differing.join(" or "));
    segments.splice(start..segments.len() - end, [differing.as_str()]);
    joined(&segments)
}

/// Whether [`name`] has made this of different functions.
pub(crate) fn is_of_several(name: &str) -> bool {
    name.contains("::[")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_true_of_all_the_functions() {
        for (names, expected) in [
            (
                "<std::net::udp::UdpSocket>::recv;<std::net::tcp::TcpStream as std::io::Read>::read",
                "std::net::[read or recv]",
            ),
            ("<a::fmt::List>::entry;<a::fmt::Set>::entry", "a::fmt::[List or Set]::entry"),
            (
                "<u64 as core::fmt::Display>::fmt;<usize as core::fmt::Display>::fmt",
                "core::[u64 or usize]::fmt",
            ),
            ("<alloc::RawVec<u8>>::grow_one;<alloc::RawVec<shop::Id>>::grow_one", "alloc::RawVec::grow_one"),
            ("core::hint::a;shop::b;shop::c;shop::d", "shop::[a or b or c or others]"),
            ("core::ops::function::FnOnce::call_once;shop::main::{{closure}}", "shop::main::{{closure}}"),
            (
                "alloc::<impl [shop::A]>::to_vec;alloc::<impl [shop::B]>::to_vec",
                "alloc::[[shop::A] or [shop::B]]::to_vec",
            ),
            (
                "alloc::<impl a::B for shop::C<u8>>::new;alloc::<impl a::B for shop::C<i8>>::new",
                "alloc::shop::C::new",
            ),
            ("read;__libc_read", "read"),
        ] {
            assert_eq!(super::name(Vec::from_iter(names.split(';').map(str::to_owned))), expected);
        }
    }
}
