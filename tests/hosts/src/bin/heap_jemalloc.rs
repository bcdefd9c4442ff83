//! Known amounts of memory, over jemalloc.

#[global_allocator]
static ALLOC: sigdump::Allocator<tikv_jemallocator::Jemalloc> =
    sigdump::Allocator::new(tikv_jemallocator::Jemalloc);

fn main() -> Result<(), sigdump::Error> {
    sigdump_hosts::heap::main()
}
