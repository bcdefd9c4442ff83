//! The programs with sigdump's allocator and tokio.

mod faults;
mod http_service;
mod labelled;
mod released_api;
mod soak;
mod waits;

#[global_allocator]
static ALLOCATOR: sigdump::Allocator = sigdump::Allocator::system();

sigdump_hosts::programs! {
    faults,
    http_service,
    labelled,
    released_api,
    soak,
    waits,
}
