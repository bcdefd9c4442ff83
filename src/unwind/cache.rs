//! What one walker keeps between walks. Working out a rule costs as much as 50 steps with known rules.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::rules::{Context, Rule};
use crate::sys::native::loader::sightings::Identified;

/// The longest entry that is copied out of a library whose tables we lack.
const MOST_ENTRY_BYTES: usize = 4 << 10;

/// Tells one set of unwind tables from all others, so that their rules can share a cache.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct TablesId(u32);

impl TablesId {
    const NONE: Self = Self(0);
    /// For addresses that say which library they are in, and so mean the same at any time.
    pub(super) const SIGHTED: Self = Self(1);

    pub(super) fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(2);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

pub(crate) struct Cache {
    /// The length is a power of two. An address has one place, which the latest rule takes.
    places: Box<[(u64, TablesId, Rule)]>,
    pub(super) context: Box<Context>,
    pub(super) entry: Box<[u8]>,
    pub(super) libraries: Box<Identified>,
}

impl Cache {
    /// The first two walkers of a pool do nearly all of its work, so only they get much room.
    pub(crate) fn new(place_in_pool: usize) -> Self {
        let places = if place_in_pool < 2 { 4096 } else { 256 };
        Self {
            places: vec![(0, TablesId::NONE, Rule::Missing); places].into(),
            context: Box::new(Context::new_in()),
            entry: vec![0; MOST_ENTRY_BYTES].into(),
            libraries: Box::default(),
        }
    }

    /// For a walk that is made once.
    pub(crate) fn small() -> Self {
        Self::new(usize::MAX)
    }

    #[inline(always)]
    fn index(&self, address: u64) -> usize {
        (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52) as usize & self.places.len().wrapping_sub(1)
    }

    #[inline(always)]
    pub(super) fn get(&self, address: u64, tables: TablesId) -> Option<Rule> {
        let place = self.places.get(self.index(address))?;
        (place.0 == address && place.1 == tables).then_some(place.2)
    }

    pub(super) fn put(&mut self, address: u64, tables: TablesId, rule: Rule) {
        if let Some(place) = self.places.get_mut(self.index(address)) {
            *place = (address, tables, rule);
        }
    }
}
