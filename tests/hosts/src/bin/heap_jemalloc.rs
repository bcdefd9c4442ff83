//! Known amounts of memory, over a jemalloc that serves C too.

#[global_allocator]
static ALLOC: sigdump::Allocator<tikv_jemallocator::Jemalloc> =
    sigdump::Allocator::new(tikv_jemallocator::Jemalloc);
sigdump::track_malloc!(tikv_jemalloc_sys);

fn main() -> Result<(), sigdump::Error> {
    sigdump_hosts::heap::main()
}
