//! Where each thread has the executable's thread-locals, by the C library's lists of threads.

use std::collections::BTreeMap;

use super::module_data;
use crate::layouts::glibc;
use crate::layouts::musl::{self, ThreadRecord};
use crate::model::Tid;
use crate::target::Image;
use crate::values::{Memory, musl_threads};

const MAX_THREADS: usize = 1 << 16;

pub(super) fn blocks(target: &dyn Image, memory: &mut Memory<'_>) -> Vec<u64> {
    let found = in_glibc(target, memory);
    if found.is_empty() { in_musl(target, memory) } else { found }
}

fn in_musl(target: &dyn Image, memory: &mut Memory<'_>) -> Vec<u64> {
    let data = module_data::of_modules(memory, |module| {
        module.is_executable || musl::is_its_file(&module.file_name())
    });
    let block = |record: ThreadRecord, memory: &mut Memory<'_>| {
        let word_at = &mut |address| memory.word(address);
        target.hosts_thread_called(record.id(word_at)?)?;
        record.thread_locals(word_at)
    };
    musl_threads::records(memory, data).into_iter().filter_map(|record| block(record, memory)).collect()
}

fn in_glibc(target: &dyn Image, memory: &mut Memory<'_>) -> Vec<u64> {
    let has_lists = |name: &str| glibc::FILES_WITH_THREADS.iter().any(|start| name.starts_with(start));
    let mut by_thread = BTreeMap::new();
    for range in module_data::of_modules(memory, |module| has_lists(&module.file_name())) {
        // Any two words may be the head of a ring that is linked both ways.
        for head in range.step_by(8) {
            let mut link = head;
            for _ in 0..MAX_THREADS {
                let next = memory.word(link).filter(|next| *next != head && next % 8 == 0);
                let Some(next) = next.filter(|next| memory.word(next.wrapping_add(8)) == Some(link)) else {
                    break;
                };
                // A thread that has ended keeps its place in a list of stacks to reuse, without an id.
                let id = memory.number(next.wrapping_add(glibc::THREAD_ID_AFTER_LINK), 4).unwrap_or(0) as Tid;
                let tid = Some(id).filter(|id| *id > 0).and_then(|id| target.hosts_thread_called(id));
                if let Some(tid) = tid {
                    by_thread.extend(
                        glibc::thread_locals_of(next, |at| memory.word(at)).map(|block| (tid, block)),
                    );
                }
                link = next;
            }
        }
    }
    by_thread.into_values().collect()
}
