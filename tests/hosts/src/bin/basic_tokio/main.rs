//! The programs with the system's allocator and tokio.

mod crowded;
mod periodic;
mod process;
mod server;
mod stalls;
mod state;

sigdump_hosts::programs! {
    crowded,
    periodic,
    process,
    server,
    stalls,
    state,
}
