//! `allocator-retains`: most of the process's private memory is free, and still resident in its allocator.

use crate::model::Finding;
use crate::model::finding::{AllocatorRetains, Facts};
use crate::model::resident::Resident;

/// Allocators keep this much in reserve in any service.
const LEAST_BYTES: u64 = 64 << 20;

pub(super) fn find(resident: &Resident) -> Option<Finding> {
    let allocator = resident.allocators.iter().max_by_key(|allocator| allocator.free_bytes)?;
    let private = resident.rss_bytes.saturating_sub(resident.file_bytes);
    (allocator.free_bytes >= LEAST_BYTES.max(private / 2)).then(|| {
        let facts = AllocatorRetains { allocator: allocator.clone(), rss_bytes: resident.rss_bytes };
        Finding::of_process(Facts::AllocatorRetains(facts))
    })
}
