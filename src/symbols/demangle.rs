//! Turns the linker's name of a function into the programmer's.

use std::fmt::{self, Write};

use super::elf::MAX_TEXT;
use crate::layouts::v0;

pub(super) fn demangle(name: &str) -> String {
    // The optimiser numbers its copies of a function, and a C library's can carry a version.
    let name = [".llvm.", "@"].iter().fold(name, |name, mark| name.split(mark).next().unwrap_or(name));
    let mut plain = Bounded::new(usize::MAX);
    let written = if !name.starts_with("_Z") && !name.starts_with("_R") {
        Err(fmt::Error)
    } else if let Ok(rust) = rustc_demangle::try_demangle(name) {
        // A v0 name spells out its generic arguments. If they are too long, the inner ones are left out.
        let mut write_to_depth = |depth| {
            plain = Bounded::new(depth);
            write!(plain, "{rust:#}")
        };
        write_to_depth(usize::MAX).or_else(|_| write_to_depth(4)).or_else(|_| write_to_depth(1))
    } else {
        let cpp = cpp_demangle::Symbol::new(name).map_err(|_| fmt::Error);
        cpp.and_then(|cpp| cpp.structured_demangle(&mut plain, &Default::default()))
    };
    match written {
        Ok(()) => v0::with_defining_crate(name, &plain.text).unwrap_or(plain.text),
        Err(_) => name.to_owned(),
    }
}

/// A mangled name refers back to its own parts, so a short one can stand for gigabytes.
struct Bounded {
    text: String,
    /// How many angle brackets are open. What lies inside more than `max_depth` of them is written as `_`.
    depth: usize,
    max_depth: usize,
}

impl Bounded {
    fn new(max_depth: usize) -> Self {
        Self { text: String::new(), depth: 0, max_depth }
    }
}

impl Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        // The demangler writes each bracket of a v0 name by itself.
        self.depth = self.depth.saturating_sub(usize::from(more == ">"));
        let is_shown = self.depth <= self.max_depth;
        self.depth += usize::from(more == "<");
        if is_shown {
            self.text.push_str(more);
            self.text.extend((self.depth > self.max_depth).then_some('_'));
        }
        if self.text.len() > MAX_TEXT { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rust_and_cpp_names_are_demangled_and_c_names_are_kept() {
        for (linked, plain) in [
            ("_ZN4shop6charge17h0123456789abcdefE.llvm.42", "shop::charge"),
            ("_RNvCs1234_4shop6charge", "shop::charge"),
            ("_ZN4shop6chargeEi@@SHOP_1", "shop::charge(int)"),
            ("memcpy@GLIBC_2.2.5", "memcpy"),
            // To a C++ demangler this is the type `float`.
            ("f", "f"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(demangle(linked), plain);
        }
    }

    #[test]
    fn a_method_for_the_programs_type_is_named_after_the_crate_that_wrote_it() {
        for (linked, plain) in [
            ("_RNvMNtCs1_5alloc5sliceSNtCs2_4shop3Row6to_vec", "alloc::<impl [shop::Row]>::to_vec"),
            (
                "_RNvXs_Cs1_4axumNvCs2_4shop3payNtCs1_4axum7Handler4call",
                "axum::<impl axum::Handler for shop::pay>::call",
            ),
            (
                "_RNvYNtCs2_4shop3RowNtCs1_4core8Iterator4fold",
                "core::<impl core::Iterator for shop::Row>::fold",
            ),
            ("_RNvXCs2_4shopNtCs2_4shop3RowNtCs1_4core8Iterator4next", "<shop::Row as core::Iterator>::next"),
            ("_RNvYNvCs2_4shop3payNtCs1_4core6FnOnce9call_once", "<shop::pay as core::FnOnce>::call_once"),
        ] {
            assert_eq!(demangle(linked), plain);
        }
    }

    #[test]
    fn a_name_that_would_be_huge_stays_mangled() {
        // Each parameter is a pair of the one before.
        let pairs = ('0'..='9').chain('A'..='Z').map(|last| format!("S_IS{last}_S{last}_E"));
        let name = format!("_Z1f1PIiiE{}", String::from_iter(pairs));
        assert!(demangle(&name[..20]).starts_with("f(P<int, int>, P<P<int, int>, P<int, int>"));
        assert_eq!(demangle(&name), name);
    }
}
