//! Known amounts of memory, over the system's allocator.

#[global_allocator]
static ALLOC: sigdump::Allocator = sigdump::Allocator::system();

fn main() -> Result<(), sigdump::Error> {
    sigdump_hosts::heap::main()
}
