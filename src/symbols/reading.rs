//! What the steps of reading one module's files share: their memory, and what went wrong.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{Error, Result};

use crate::model::text;
use crate::sys::native::memory::Pages;

/// Why names are poorer than they could be.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Problem {
    ShortOfMemory,
    /// A file was written to while it was open, so nothing that was read can be trusted.
    Changed,
    Unreadable(String),
    /// A file lies where the debug file should, but is not it.
    WrongDebugFile(PathBuf),
    /// A unit's functions are in a `.dwo` or `.dwp` file that was not found.
    NoSplitFile,
    /// The file to which `dwz` moved what several programs share was not found.
    NoSharedFile(PathBuf),
    DamagedPack,
    /// The section that `sigdump pack` made has this version of the format.
    NewerPack(u32),
}

/// The order in which sections are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Forwards,
    /// So a compressed section should be held whole.
    Any,
    /// All of them is read, again and again, so every section is held whole.
    Throughout,
}

pub(super) struct Reading {
    /// The bytes of memory that all steps together may hold.
    pub(super) allowed: usize,
    held: Cell<usize>,
    pub(super) order: Order,
    /// How many bytes were decompressed.
    pub(super) unpacked: Cell<usize>,
    pub(super) problems: RefCell<BTreeSet<Problem>>,
}

impl Reading {
    pub(super) fn new(allowed: usize) -> Rc<Self> {
        Self::in_order(Order::Forwards, allowed)
    }

    pub(super) fn in_order(order: Order, allowed: usize) -> Rc<Self> {
        let (held, unpacked, problems) = Default::default();
        Rc::new(Self { allowed, held, order, unpacked, problems })
    }

    pub(super) fn spare(&self) -> usize {
        self.allowed - self.held.get()
    }

    /// Records a problem. gimli's errors carry no cause of ours, so `Error::Io` stands for any
    /// that has been recorded.
    pub(super) fn report(&self, problem: Problem) -> Error {
        let mut problems = self.problems.borrow_mut();
        // Damage comes in floods, and its first sign is enough.
        let is_damage = |problem: &Problem| matches!(problem, Problem::Unreadable(_));
        if !(is_damage(&problem) && problems.iter().any(is_damage)) {
            problems.insert(problem);
        }
        Error::Io
    }

    pub(super) fn unreadable(&self, why: impl Display) -> Error {
        self.report(Problem::Unreadable(text::shorten(&why.to_string(), 200).to_string()))
    }

    /// The result of a step that others can do without. Its error is recorded.
    pub(super) fn optional<T>(&self, result: Result<T>) -> Option<T> {
        if let Err(error) = result
            && error != Error::Io
        {
            self.unreadable(error);
        }
        result.ok()
    }

    pub(super) fn has(&self, problem: &Problem) -> bool {
        self.problems.borrow().contains(problem)
    }

    pub(super) fn lease(self: &Rc<Self>, bytes: usize) -> Result<Lease> {
        let mut lease = Lease { reading: Rc::clone(self), bytes: 0 };
        lease.grow(bytes).map(|()| lease)
    }

    pub(super) fn buffer(self: &Rc<Self>, length: usize) -> Result<Buffer> {
        let lease = self.lease(length.saturating_add(PAGE_OVERHEAD))?;
        let pages = Pages::new(length).map_err(|_| self.report(Problem::ShortOfMemory))?;
        Ok(Buffer { pages, length, _lease: lease })
    }
}

/// A mapping's guard page, and the rest of its last page.
const PAGE_OVERHEAD: usize = 8 << 10;
/// What `malloc` adds to a block, at most.
pub(super) const MALLOC_OVERHEAD: usize = 24;

/// A part of the allowed memory, taken before it is allocated and given back when this is dropped.
pub(super) struct Lease {
    reading: Rc<Reading>,
    bytes: usize,
}

impl Lease {
    pub(super) fn grow(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.reading.spare() {
            return Err(self.reading.report(Problem::ShortOfMemory));
        }
        self.reading.held.update(|held| held + bytes);
        self.bytes += bytes;
        Ok(())
    }

    /// For one more item in a vector or a tree, either of which may be half empty.
    pub(super) fn grow_by_one<T>(&mut self) -> Result<()> {
        self.grow(2 * size_of::<T>())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.reading.held.update(|held| held - self.bytes);
    }
}

/// Bytes that come from the kernel and go straight back to it, past the host's allocator.
pub(super) struct Buffer {
    pages: Pages,
    length: usize,
    _lease: Lease,
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.pages.bytes()[..self.length]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.pages.bytes_mut()[..self.length]
    }
}
