//! The stack of a running thread of another process, from a copy.

use std::sync::Arc;

use super::{Cache, Cursor, End, MAX_FRAMES, Modules, walk};
use crate::model::Frame;
use crate::sys::native::other::CopiedStack;
use crate::target::{CUT, Interval};

pub(crate) struct CopyWalker {
    cache: Cache,
    addresses: Vec<u64>,
}

impl Default for CopyWalker {
    fn default() -> Self {
        Self { cache: Cache::new(0), addresses: vec![0; MAX_FRAMES] }
    }
}

impl CopyWalker {
    /// Returns the frames, and where the stack ends if the walk has reached its root.
    pub(crate) fn walk(&mut self, modules: &Modules, copy: &CopiedStack) -> (Arc<[Frame]>, Option<u64>) {
        let (sp, mut highest) = (copy.registers.sp, copy.registers.sp);
        let mut read = |address: u64| {
            // A function that is about to return has popped a register that its table still looks
            // for on the stack. The register has that value already.
            let Some(offset) = address.checked_sub(sp) else {
                return (sp - address <= 128).then_some(copy.registers.fp);
            };
            let word = copy.bytes.get(usize::try_from(offset).ok()?..)?.first_chunk()?;
            highest = highest.max(address);
            Some(u64::from_ne_bytes(*word))
        };
        let (length, end) =
            walk(modules, &mut self.cache, &mut Cursor::new(copy.registers), &mut read, &mut self.addresses);
        let (cut, interval) = ((end != End::Root).then_some(&CUT), Interval::new(modules, modules));
        let frames =
            self.addresses[..length].iter().chain(cut).map(|address| interval.frame(*address)).collect();
        (frames, (end == End::Root).then_some(highest.saturating_add(8)))
    }
}
