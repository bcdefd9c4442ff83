//! musl's records of its threads, which tell where their stacks and thread-locals are.

use std::ops::Range;

use super::Memory;
use crate::layouts::musl::{self, ThreadRecord};
use crate::layouts::waits::is_c_library;
use crate::model::order::Order;
use crate::sys::native::memory::PAGE;
use crate::target::{Image, Region, RegionKind, Residence};

/// A thread's record lies above its stack, and the first thread's record lies among the variables. This much of each
/// place is searched.
const SEARCHED_BYTES: u64 = 256 << 10;
const SEARCHED_STACKS: usize = 8;
const MAX_THREADS: usize = 1 << 16;

/// All the records, or none. Any one leads to the others. `data` are further places to look for it.
pub(crate) fn records(memory: &mut Memory<'_>, data: Vec<Range<u64>>) -> Vec<ThreadRecord> {
    let target = memory.target;
    let is_glibc = |name: &str| is_c_library(name) && !musl::is_its_file(name);
    if target.frame_table().modules.iter().any(|module| is_glibc(&module.file_name())) {
        return Vec::new();
    }
    let waiting = target.threads().into_iter().flatten().filter_map(|tid| target.blocked(tid).ok().flatten());
    // The first thread's stack has no record, so the others come first.
    let mut stacks = Vec::from_iter(waiting.take(SEARCHED_STACKS).map(|at| at.sp..u64::MAX));
    stacks.reverse();
    let word_at = &mut |address| memory.word(address);
    let mut addresses = stacks
        .into_iter()
        .chain(data)
        .flat_map(|range| in_memory(target, range))
        .flat_map(|range| range.step_by(8));
    let Some(first) =
        addresses.find_map(|at| ThreadRecord::at(at, word_at).filter(|record| record.id(word_at).is_some()))
    else {
        return Vec::new();
    };
    let mut all = vec![first];
    while let Some(next) = all.last().and_then(|last| last.next(word_at)).filter(|_| all.len() < MAX_THREADS)
    {
        if next == first {
            return all;
        }
        all.push(next);
    }
    Vec::new()
}

/// The pages in use at the start of `range`. Reading another would make the kernel map it.
fn in_memory(target: &dyn Image, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let start = range.start.min(1 << 56) / PAGE * PAGE;
    let used = target.residence(start..range.end.clamp(start, start + SEARCHED_BYTES).next_multiple_of(PAGE));
    used.into_iter()
        .flatten()
        .filter(|(_, residence)| *residence == Residence::InMemory)
        .map(|(range, _)| range)
}

/// musl maps its stacks as it maps its heap, so the kernel joins them. This tells them apart again.
pub(super) fn split_stacks(memory: &mut Memory<'_>) {
    let records = records(memory, Vec::new());
    let mut stacks =
        Vec::from_iter(records.into_iter().filter_map(|record| record.stack(&mut |at| memory.word(at))));
    stacks.order_by_key(|stack| stack.start);
    let first_threads = memory.regions.iter().rposition(|region| region.kind == RegionKind::Stack);
    if stacks.is_empty() {
        return;
    }
    for (index, Region { range, kind }) in std::mem::take(&mut memory.regions).into_iter().enumerate() {
        let its_stack = stacks.get(stacks.partition_point(|stack| stack.end <= range.start));
        let stack_end =
            its_stack.filter(|stack| stack.contains(&range.start)).map_or(range.start, |stack| stack.end);
        let end = if kind == RegionKind::Stack && Some(index) != first_threads {
            stack_end.min(range.end)
        } else {
            range.end
        };
        let parts = [
            Region { range: range.start..end, kind },
            Region { range: end..range.end, kind: RegionKind::Heap },
        ];
        memory.regions.extend(parts.into_iter().filter(|part| !part.range.is_empty()));
    }
}
