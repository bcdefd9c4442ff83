//! From the linker's name of a function to the programmer's.

use std::fmt::{self, Write};

use super::elf::MAX_TEXT;

pub(super) fn demangle(name: &str) -> String {
    // The optimiser numbers its copies of a function, and a C library's can carry a version.
    let name = [".llvm.", "@"].iter().fold(name, |name, mark| name.split(mark).next().unwrap_or(name));
    let mut plain = Bounded(String::new());
    let written = if !name.starts_with("_Z") && !name.starts_with("_R") {
        Err(fmt::Error)
    } else if let Ok(rust) = rustc_demangle::try_demangle(name) {
        write!(plain, "{rust:#}")
    } else {
        let cpp = cpp_demangle::Symbol::new(name).map_err(|_| fmt::Error);
        cpp.and_then(|cpp| cpp.structured_demangle(&mut plain, &Default::default()))
    };
    if written.is_ok() { plain.0 } else { name.to_owned() }
}

/// A mangled name refers back to its own parts, so a short one can stand for gigabytes.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        if self.0.len() + more.len() > MAX_TEXT { Err(fmt::Error) } else { self.0.write_str(more) }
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
    fn a_name_that_would_be_huge_stays_mangled() {
        // Each parameter is a pair of the one before.
        let pairs = ('0'..='9').chain('A'..='Z').map(|last| format!("S_IS{last}_S{last}_E"));
        let name = format!("_Z1f1PIiiE{}", String::from_iter(pairs));
        assert!(demangle(&name[..20]).starts_with("f(P<int, int>, P<P<int, int>, P<int, int>"));
        assert_eq!(demangle(&name), name);
    }
}
