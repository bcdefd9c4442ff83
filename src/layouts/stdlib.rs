//! Rust's standard library, and the hashbrown inside it.

use super::Names;
use super::types::Route;
use super::types::Step::{self, Member, OfType};
use super::waits::LockAddress::WordAt;
use super::waits::{Meaning, Waits, lock, once};
use crate::model::Primitive;

pub(crate) const CRATES: [&str; 7] =
    ["std", "core", "alloc", "__rustc", "compiler_builtins", "panic_unwind", "std_detect"];
/// The crates whose functions lie between the allocator and the code that asked for memory.
pub(crate) const COLLECTIONS: &[&str] = &["alloc", "core", "std", "hashbrown"];
pub(crate) const ANY: Names = Names(&["std::*"]);

/// Where a thread's body is entered. Short bodies are inlined here.
pub(super) const THREAD_BODY: Names = Names(&["std::__rust_begin_short_backtrace"]);
pub(crate) const FAILED_ALLOCATION: Names = Names(&["std::handle_alloc_error"]);
pub(super) const CALLABLE: Names = Names(&["std::Fn*"]);
pub(super) const CALLS_CLOSURE: Names = Names(&["std::ops::call*"]);

/// The locks' words are in <https://github.com/rust-lang/rust/tree/master/library/std/src/sys/sync>.
pub(super) const WAITS: Waits = &[
    (Names(&["std::lock_contended"]), lock(Primitive::StdMutex, WordAt(0))),
    (Names(&["std::read_contended"]), lock(Primitive::StdRwLock, WordAt(0))),
    (Names(&["std::write_contended"]), lock(Primitive::StdRwLock, WordAt(4))),
    // `OnceLock` and `LazyLock` are made of a `Once`.
    (Names(&["std::once::call", "std::once::wait"]), once(Primitive::StdOnce, WordAt(0))),
    (Names(&["std::mpmc::*", "std::mpsc::*"]), Meaning::Channel),
    // Link-time optimisation may leave only the outer functions of these.
    (Names(&["std::condvar::*", "std::barrier::*", "std::thread::join", "std::scoped::*"]), Meaning::Idle),
    (Names(&["std::park", "std::park_*"]), Meaning::Park),
    (Names(&["std::futex_wait*", "std::futex::*"]), Meaning::Sleep),
];

pub(crate) const ARC: Names = Names(&["std::Arc"]);
/// What an `Arc` points to, and the way past its counts.
pub(crate) const ARC_INNER: (Names, Route) = (Names(&["std::ArcInner"]), &[Member("data")]);
pub(crate) const BOX: Names = Names(&["std::Box"]);
pub(crate) const PIN: Names = Names(&["std::Pin"]);
/// A vector's first pointer is to its items. This is the way to their number.
pub(crate) const VEC: (Names, Route) = (Names(&["std::Vec"]), &[Member("len")]);
pub(super) const FUTURE: Names = Names(&["std::Future"]);

pub(super) const RAW_WAKER: Step = OfType(Names(&["std::RawWaker"]));
/// From a `RawWaker` to its table of functions, and to what it wakes.
pub(crate) const WAKER: [Route; 2] = [&[Member("vtable")], &[Member("data")]];

pub(super) const SECONDS: Route = &[OfType(Names(&["std::Instant"])), Member("tv_sec")];
pub(super) const NANOSECONDS: Route = &[OfType(Names(&["std::Instant"])), Member("tv_nsec")];
