//! Which function a stack is charged to: the caller of the allocator or of the lock.

use std::collections::HashMap;

use super::locks;
use crate::model::{Frame, Mode, Names, Symbol};

/// How much of a stack is shown.
pub(super) enum Shown {
    /// All but this many of its innermost functions.
    From(usize),
    UnknownWait,
    Nothing,
}

/// Leaves out the inside of the allocator or the lock, so that its caller is the leaf.
/// `by_frame` has what `names` gives for each of `frames`.
pub(super) fn shown(
    mode: Mode,
    frames: &[Frame],
    names: &Names,
    by_frame: &HashMap<Frame, Vec<Symbol>>,
) -> Shown {
    let symbols = || frames.iter().flat_map(|frame| &by_frame[frame]);
    let callers = |from: usize, crates: &[&str]| {
        let outside = symbols().skip(from).position(|symbol| !is_in(symbol, crates));
        Shown::From(outside.map_or(0, |outside| from + outside))
    };
    match mode {
        Mode::Cpu | Mode::Itimer | Mode::Wall => Shown::From(0),
        Mode::Alloc | Mode::Heap => {
            let is_entry = |symbol: &Symbol| {
                symbol.function.contains("__rust_") && symbol.function.contains("alloc")
                    || symbol.function.contains("sigdump::probe::alloc::")
            };
            let entry = symbols().enumerate().take(24).filter(|(_, symbol)| is_entry(symbol)).last();
            let from = entry.map_or(0, |(at, _)| at + 1);
            match symbols()
                .skip(from)
                .any(|symbol| symbol.function.trim_start_matches('<').starts_with("sigdump::"))
            {
                true => Shown::Nothing,
                false => callers(from, &["alloc", "core", "std", "hashbrown"]),
            }
        }
        Mode::Lock => {
            match symbols().enumerate().filter(|(_, symbol)| locks::slow_path(symbol).is_some()).last() {
                Some((at, _)) => callers(at + 1, &["std", "core", "lock_api", "parking_lot"]),
                None if matches!(frames, [Frame::OVERFLOW | Frame::UNREADABLE]) => Shown::From(0),
                None if lacks_names(names, frames) => Shown::UnknownWait,
                None => Shown::Nothing,
            }
        }
    }
}

/// Whether the innermost frame in the executable, where Rust's locks are, has no name.
fn lacks_names(names: &Names, frames: &[Frame]) -> bool {
    let ours = |frame: &&Frame| names.module(**frame).is_some_and(|module| module.is_executable);
    frames.iter().find(ours).is_some_and(|frame| names.found(*frame).is_empty())
}

/// Whether `symbol` is in one of `crates`: by its path, or by its file where it has no path.
fn is_in(symbol: &Symbol, crates: &[&str]) -> bool {
    let path = symbol.function.trim_start_matches(['<', '&']);
    // `<T as alloc::…>::method` belongs to the trait's crate.
    let path = path.split_once(" as ").filter(|(ty, _)| !ty.contains("::")).map_or(path, |(_, rest)| rest);
    let by_file = |file: &String| {
        crates
            .iter()
            .any(|name| file.contains(&format!("/{name}/src/")) || file.contains(&format!("/{name}-")))
    };
    match path.split_once("::").filter(|(first, _)| !first.contains('<')) {
        Some((first, _)) => crates.contains(&first),
        None => symbol.file.as_ref().is_some_and(by_file),
    }
}
