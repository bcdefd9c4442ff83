//! Walking a stack to its end. Safe in a signal handler.

use super::{Cache, Cursor, Modules, Stepper};

pub(crate) const MAX_FRAMES: usize = 1024;
/// The room that a walk needs: its frames and `CUT`.
pub(crate) const MAX_WORDS: usize = MAX_FRAMES + 1;

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Root,
    /// There was no room for more frames.
    Full,
    /// The last frame has no unwind entry, and its code does not show where its caller is.
    Unknown,
    /// The last frame's entry is damaged, or needs a register or a part of the stack that cannot be had.
    Stuck,
}

/// Writes addresses to `out`, the innermost first, and returns how many.
pub(crate) fn walk(
    modules: &Modules,
    cache: &mut Cache,
    cursor: &mut Cursor,
    read: &mut impl FnMut(u64) -> Option<u64>,
    out: &mut [u64],
) -> (usize, End) {
    let mut stepper = Stepper::new(modules, cache);
    for (index, slot) in out.iter_mut().enumerate() {
        let step = stepper.step(cursor, read);
        *slot = step.address;
        if let Some(end) = step.end {
            return (index + 1, end);
        }
    }
    (out.len(), End::Full)
}
