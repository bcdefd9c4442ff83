//! The crates of smol, and the crates that runtimes make their system calls with.

use super::Names;
use super::waits::{Meaning, Waits};

pub(super) const WAITS: Waits = &[
    (Names(&["parking::*", "polling::*", "mio::poll", "mio::select"]), Meaning::Idle),
    (Names(&["rustix::*", "futures_lite::block_on"]), Meaning::Sleep),
];

pub(super) const REACTOR: Names = Names(&["async_io::driver::*", "async_io::reactor::*"]);
pub(super) const EXECUTOR: Names = Names(&["async_executor::sleep*"]);
