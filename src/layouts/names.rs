//! Picking functions and types by their crate and their own name.

use super::{Path, stdlib};
use crate::model::Symbol;

/// A list of patterns, such as `std::mutex::lock_contended`.
///
/// A pattern's first segment is the crate, where `std` stands for `core` and `alloc` too. Its last is the
/// function or type. Those between are only there to tell it from others of that name: they must occur in
/// this order, in either case, but any modules may lie around them. A `*` stands for any letters. A pattern
/// with one segment is for a function of C.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Names(pub(super) &'static [&'static str]);

impl Names {
    pub(crate) fn has(self, path: &Path<'_>) -> bool {
        self.0.iter().any(|pattern| matches(pattern, path.segments.iter().copied()))
    }

    /// The address of the list. Lists are constants, so different lists have different addresses.
    pub(crate) fn address(self) -> usize {
        self.0.as_ptr().addr() + self.0.len()
    }

    pub(crate) fn has_symbol(self, symbol: &Symbol) -> bool {
        self.has(&Path::of_symbol(symbol))
    }

    /// `name` is a type's, from debug information. This is asked many times for each task, so most names
    /// are turned down by their last letters.
    pub(crate) fn has_type(self, name: &str) -> bool {
        self.0.iter().any(|pattern| {
            let last_letters = pattern.bytes().rev().take_while(|letter| !b":*".contains(letter));
            last_letters.zip(name.bytes().rev()).all(|(wanted, found)| wanted == found)
                && matches(pattern, segments(name))
        })
    }
}

fn segments(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split(':').filter(|segment| !segment.is_empty())
}

fn matches<'a>(pattern: &str, mut found: impl DoubleEndedIterator<Item = &'a str>) -> bool {
    let mut wanted = segments(pattern);
    let is_in_crate = |wanted: Option<&str>, found: Option<&str>| match (wanted, found) {
        (Some("std"), Some(found)) => stdlib::CRATES.contains(&found),
        (Some(wanted), Some(found)) => fits(wanted, found, false),
        _ => wanted == found,
    };
    let names = wanted.next_back().zip(found.next_back());
    is_in_crate(wanted.next(), found.next())
        && names.is_some_and(|(wanted, found)| fits(wanted, found, false))
        && wanted.all(|module| found.any(|segment| fits(module, segment, true)))
}

/// A package's folder has `-` where its crate has `_`.
fn fits(pattern: &str, segment: &str, in_either_case: bool) -> bool {
    let mut found = segment.bytes();
    for (at, wanted) in pattern.bytes().enumerate() {
        if wanted == b'*' {
            let mut ends = (at..=segment.len()).rev().filter_map(|from| segment.get(from..));
            return ends.any(|end| fits(&pattern[at + 1..], end, in_either_case));
        }
        let is_same = |found: u8| {
            found == wanted
                || (found, wanted) == (b'-', b'_')
                || in_either_case && found.eq_ignore_ascii_case(&wanted)
        };
        if !found.next().is_some_and(is_same) {
            return false;
        }
    }
    found.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_wherever_its_module_has_moved_but_not_among_generic_arguments() {
        let names = Names(&["std::Arc", "parking_lot::*condvar::wait*", "*pthread_join"]);
        for (name, is_found) in [
            ("alloc::sync::Arc", true),
            ("alloc::rcs::arc::Arc", true),
            ("<parking_lot::sync::RawCondvar>::wait_for::<u8>::{closure#0}", true),
            ("___pthread_join", true),
            ("alloc::sync::ArcInner", false),
            ("&alloc::sync::Arc", false),
            ("shop::Arc", false),
            ("shop::keep::<alloc::sync::Arc>", false),
            ("parking_lot::once::Once::wait", false),
            ("shop::pthread_join", false),
        ] {
            assert_eq!(names.has(&Path::of(name)), is_found, "{name}");
        }
        let file = Some("/x/parking_lot-0.13.0/src/raw_condvar.rs".to_owned());
        assert!(names.has_symbol(&Symbol { file, ..Symbol::bare("wait<u8>") }));
    }
}
