//! Reading many copies of this process's memory with types that are read only once, for tests and fuzzing.

use std::collections::BTreeMap;
use std::ops::Range;

use super::*;
use crate::target::in_memory::InMemory;
use crate::target::{Region, RegionKind, this_process};

/// A process image that has this process's constants and statics, and the part `heap` of its heap.
pub(crate) fn copy_of(heap: Range<u64>) -> InMemory {
    let real = this_process();
    let (mut copy, code) = (InMemory::with_code_of(&*real), real.code());
    let copied = |Region { range, kind }| {
        let is_data = code.find(range.end - 4096).is_none() && range.end - range.start < 4 << 20;
        let range = match kind {
            RegionKind::File if is_data && !heap.contains(&range.start) => range,
            _ => range.start.max(heap.start)..range.end.min(heap.end),
        };
        let mut bytes = vec![0; range.end.checked_sub(range.start).filter(|length| *length > 0)? as usize];
        real.read(range.start, &mut bytes).ok().map(|_| (range.start, bytes))
    };
    copy.memory = BTreeMap::from_iter(real.regions().into_iter().flatten().filter_map(copied));
    copy.files = copy.memory.keys().copied().filter(|start| !heap.contains(start)).collect();
    copy
}

/// Reads the tasks of a copy. The duration is its time limit.
pub(crate) type Read<'a> = dyn FnMut(&Arc<dyn Image>, Budget, Duration, &SecondLook) -> Tasks + 'a;

/// Calls `work` with a reader. `None` if this program has no tokio.
pub(crate) fn with_reader(work: impl FnOnce(&mut Read<'_>)) -> Option<()> {
    let real = this_process();
    let module = Arc::clone(real.frame_table().modules.iter().find(|module| module.is_executable)?);
    let program = Program::open(&*real, &module, 256 << 20);
    let task_types = TaskTypes::of(&program, &module)?;
    program.with_types(TimeLimit::of(Duration::from_secs(86_400)), |mut types| {
        work(&mut |copy, budget, limit, second_look| {
            let deadline = TimeLimit::of(limit);
            let request = Request { threads: &[], budget, deadline, second_look, own: &|_, _| false };
            read_module(copy, (&module, task_types.clone()), types.as_deref_mut(), &request)
        });
    });
    Some(())
}
