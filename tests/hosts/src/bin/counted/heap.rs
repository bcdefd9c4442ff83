//! Known amounts of memory, over the system's allocator.

pub fn main() -> Result<(), sigdump::Error> {
    sigdump_hosts::heap::main()
}
