//! How much memory one dump may take.

/// A dump takes at most this part of the memory that is spare, so that the host keeps the rest.
const SHARE: u64 = 4;
/// However much is spare.
const MOST: u64 = 256 << 20;
/// With less than this, a dump would be of no use.
const LEAST: u64 = 1 << 20;

/// The memory of one dump. Each step gets a share, and does without what does not fit in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Budget(usize);

impl Budget {
    /// `spare` is what the cgroup, the machine and `RLIMIT_AS` have left, where any of them tells.
    pub(crate) fn of(spare: Option<u64>) -> Self {
        Self(spare.map_or(MOST, |spare| (spare / SHARE).clamp(LEAST, MOST)) as usize)
    }

    #[cfg(all(test, native))]
    pub(crate) fn exactly(bytes: usize) -> Self {
        Self(bytes)
    }

    /// The bytes for the stacks that a recording gathers.
    pub(crate) fn stacks(self) -> usize {
        (self.0 / 4).min(8 << 20)
    }

    /// The bytes of stacks that can be named and rendered, which takes many times their own size.
    pub(crate) fn rendered_stacks(self) -> usize {
        self.0 / 24
    }

    /// The bytes for what is gathered of async tasks.
    pub(crate) fn tasks(self) -> usize {
        (self.0 / 4).min(16 << 20)
    }

    /// The bytes for reading symbols and debug information. They are freed before rendering begins.
    pub(crate) fn symbols(self) -> usize {
        self.0 / 4 * 3
    }
}
