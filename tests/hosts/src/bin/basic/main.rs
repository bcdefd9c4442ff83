//! The programs with the system's allocator and without tokio.

mod cli_work;
mod names;
mod plain;
mod shared_process;
mod strained;
mod work;

sigdump_hosts::programs! {
    cli_work,
    names,
    plain,
    shared_process,
    strained,
    work,
}
