//! Several programs in one binary, which runs the one whose name it was started under.

use std::path::PathBuf;
use std::process::ExitCode;

/// A program's name and its `main`.
pub type Program = (&'static str, fn() -> ExitCode);

/// Defines `main` for a binary that holds these modules, each with a `pub fn main`.
#[macro_export]
macro_rules! programs {
    ($($name:ident,)*) => {
        fn main() -> std::process::ExitCode {
            $crate::programs::chosen(&[$((stringify!($name), || {
                // An opaque call keeps the program's `main` a frame of its own, as it is in a real program.
                std::process::Termination::report(std::hint::black_box($name::main as fn() -> _)())
            })),*])()
        }
    };
}

/// The `main` of the program that the first argument names. A program that starts itself again as
/// `/proc/self/exe` is known by the name of its file.
pub fn chosen(programs: &[Program]) -> fn() -> ExitCode {
    let named = |path: PathBuf| programs.iter().find(|(name, _)| path.ends_with(name));
    let found = named(crate::arg(0).into()).or_else(|| named(std::env::current_exe().ok()?));
    found.unwrap_or_else(|| panic!("{} is not in this binary's `programs!`", crate::arg(0))).1
}
