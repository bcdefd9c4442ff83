//! Whose code a method with a v0 name is.
//!
//! v0 spells a method by the type that it was compiled for. So std's `[T]::to_vec` reads `<[shop::Row]>::to_vec`,
//! and looks like the program's own code. The mangled name still has the crate that defines it.
//! See <https://doc.rust-lang.org/rustc/symbol-mangling/v0.html#paths>.

use super::{path, stdlib};

/// If a method was not written in its type's crate, its name with the crate in which it was, spelt as in
/// legacy symbols: `alloc::<impl [shop::Row]>::to_vec`.
pub(crate) fn with_defining_crate(mangled: &str, demangled: &str) -> Option<String> {
    let (of_type, of_trait, rest) = path::split_method(demangled)?;
    let [Some(type_crate), trait_crate] = path::crates_of(demangled) else { return None };
    let defining = match start_of(mangled.strip_prefix("_R")?)? {
        Start::Crate(name) => name,
        // A closure's own code is inlined into the methods of the `Fn` traits.
        Start::Trait if stdlib::CALLABLE.has(&path::Path::of(of_trait?)) => return None,
        Start::Trait => trait_crate?,
    };
    let of_trait = of_trait.map(|name| format!("{name} for ")).unwrap_or_default();
    (defining != type_crate && !stdlib::CRATES.contains(&type_crate))
        .then(|| format!("{defining}::<impl {of_trait}{of_type}>{rest}"))
}

/// Where a function is defined.
enum Start<'a> {
    Crate(&'a str),
    /// A method that the trait provides.
    Trait,
}

/// A mangled path has its outermost part last: the tags of generic arguments (`I`), names (`N` and a namespace)
/// and `impl` blocks (`M`, `X`) come before the crate (`C`).
fn start_of(mut mangled: &str) -> Option<Start<'_>> {
    loop {
        let (tag, rest) = mangled.split_at_checked(1)?;
        mangled = match tag {
            "I" => rest,
            "N" => rest.get(1..)?,
            "M" | "X" => past_disambiguator(rest)?,
            "Y" => return Some(Start::Trait),
            "C" => {
                let rest = past_disambiguator(rest)?;
                let (length, name) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit())?);
                return name.strip_prefix('_').unwrap_or(name).get(..length.parse().ok()?).map(Start::Crate);
            }
            _ => return None,
        };
    }
}

fn past_disambiguator(mangled: &str) -> Option<&str> {
    if mangled.starts_with('s') { Some(mangled.split_once('_')?.1) } else { Some(mangled) }
}
