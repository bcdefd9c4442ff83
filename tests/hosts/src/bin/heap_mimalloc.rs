//! Known amounts of memory, over mimalloc.

#[global_allocator]
static ALLOC: sigdump::Allocator<mimalloc::MiMalloc> = sigdump::Allocator::new(mimalloc::MiMalloc);

fn main() -> Result<(), sigdump::Error> {
    sigdump_hosts::heap::main()
}
