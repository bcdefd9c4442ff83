//! The programs with the system's allocator and without tokio.

mod cli_work;
mod names;
mod neighbours;
mod plain;
mod strained;
mod work;

sigdump_hosts::programs! {
    cli_work,
    names,
    neighbours,
    plain,
    strained,
    work,
}
