//! Which memory may be searched where there is no `pagemap` to tell the pages in use, as under gVisor.
//!
//! There, reading a page that was never used makes it take memory for good. `smaps` tells only how much of
//! each mapping is in use. So a mapping is searched as a whole if little of it is unused, and else not at all.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

use super::{Region, RegionKind};
use crate::model::order::Order;
use crate::sys::maps::Map;
use crate::sys::process::{self, Process};

/// A search reads at most this many unused bytes, or the share of the spare memory given next if that is less.
const MOST_UNUSED: u64 = 2 << 20;
const SPARE_PART: u64 = 8;

/// Marks the `regions` that are not to be searched.
pub(super) fn mark_sparse(of: Process, regions: &mut [Region]) -> io::Result<()> {
    let resident = resident_bytes(of)?;
    let used = |region: &Region| resident.get(&region.range.end).copied();
    let unused =
        |region: &Region| (region.range.end - region.range.start).saturating_sub(used(region).unwrap_or(0));
    let mut allowed =
        process::memory_headroom().map_or(MOST_UNUSED, |spare| MOST_UNUSED.min(spare / SPARE_PART));
    let mut writable = Vec::from_iter(regions.iter_mut().filter(|region| region.kind != RegionKind::File));
    writable.order_by_key(|region| unused(region));
    for region in writable {
        // gVisor counts the 2 MiB around a used page as resident, which hides that most of a stack is unused.
        if region.kind == RegionKind::Stack || used(region) == Some(0) {
            // With musl, the kernel joins the heap to the stacks.
            let may_hold_heap = cfg!(target_env = "musl") && used(region) != Some(0);
            region.kind = RegionKind::Sparse { may_hold_heap };
        } else if let Some(left) = allowed.checked_sub(unused(region)) {
            allowed = left;
        } else {
            region.kind = RegionKind::Sparse { may_hold_heap: true };
        }
    }
    Ok(())
}

/// The resident bytes of each mapping, by the address at which it ends.
fn resident_bytes(of: Process) -> io::Result<HashMap<u64, u64>> {
    let (mut resident, mut end) = (HashMap::new(), 0);
    for line in BufReader::new(File::open(of.file("smaps"))?).split(b'\n') {
        let line = line?;
        let kibibytes =
            || str::from_utf8(line.strip_prefix(b"Rss:")?.strip_suffix(b"kB")?).ok()?.trim().parse().ok();
        end = Map::parse(&line).map_or(end, |map| map.range.end);
        resident.extend(kibibytes().map(|kibibytes: u64| (end, kibibytes.saturating_mul(1024))));
    }
    Ok(resident)
}
