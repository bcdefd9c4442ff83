//! The records in which allocators keep track of their memory. All are known by their shape, so no symbol is needed.

pub(crate) mod glibc;
pub(crate) mod jemalloc;
pub(crate) mod mimalloc;
pub(crate) mod musl;

use crate::model::resident::AllocatorName;

/// The room that an allocator takes for a request of `bytes`.
pub(crate) fn room_for(allocator: AllocatorName, bytes: u64) -> u64 {
    let step = match allocator {
        AllocatorName::Glibc => return bytes.saturating_add(8 + 15).max(32) & !15,
        AllocatorName::Musl => return musl::room_for(bytes),
        // There are four sizes between two powers of two. The unused end of a large block is not resident.
        _ if bytes <= 8 => 8,
        _ => (1 << (bytes - 1).ilog2().saturating_sub(2)).clamp(16, 4096),
    };
    bytes.checked_next_multiple_of(step).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_rounded_up_as_the_allocators_do() {
        assert_eq!([1, 24, 25, 1000].map(|bytes| room_for(AllocatorName::Glibc, bytes)), [32, 32, 48, 1008]);
        assert_eq!([1, 12, 13, 1000].map(|bytes| room_for(AllocatorName::Musl, bytes)), [16, 16, 32, 1008]);
        let rooms = [1, 9, 65, 129, 1024, 1025].map(|bytes| room_for(AllocatorName::Jemalloc, bytes));
        assert_eq!(rooms, [8, 16, 80, 160, 1024, 1280]);
    }
}
