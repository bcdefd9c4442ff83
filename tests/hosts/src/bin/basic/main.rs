//! The programs with the system's allocator and without tokio.

mod cli_work;
mod names;
mod plain;
mod strained;
mod work;

sigdump_hosts::programs! {
    cli_work,
    names,
    plain,
    strained,
    work,
}
