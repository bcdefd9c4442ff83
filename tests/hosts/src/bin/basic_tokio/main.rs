//! The programs with the system's allocator and tokio.

mod periodic;
mod process;
mod server;
mod stalls;
mod state;

sigdump_hosts::programs! {
    periodic,
    process,
    server,
    stalls,
    state,
}
