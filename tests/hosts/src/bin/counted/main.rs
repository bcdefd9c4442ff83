//! The programs with sigdump's allocator and without tokio.

mod handlers;
mod heap;
mod push_service;
mod stripped;

#[global_allocator]
static ALLOCATOR: sigdump::Allocator = sigdump::Allocator::system();

sigdump_hosts::programs! {
    handlers,
    heap,
    push_service,
    stripped,
}
