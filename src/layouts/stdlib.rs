//! Rust's standard library.

use super::Names;
use super::collections::{Collection, Collections};
use super::keeping::{Keeping, Keepings};
use super::types::Step::{self, Member, OfType, Pointee};
use super::types::{Amount, Handle, Layout, Role, Route, Types, When};
use super::waits::LockAddress::WordAt;
use super::waits::{Meaning, Waits, lock, once};
use crate::model::{Access, Primitive};

pub(crate) const CRATES: [&str; 7] =
    ["std", "core", "alloc", "__rustc", "compiler_builtins", "panic_unwind", "std_detect"];
/// The crates whose functions lie between the allocator and the code that asked for memory.
pub(crate) const COLLECTIONS: &[&str] = &["alloc", "core", "std", "hashbrown"];
pub(crate) const ANY: Names = Names(&["std::*"]);

/// Where a thread's body is entered. Short bodies are inlined here.
pub(super) const THREAD_BODY: Names = Names(&["std::__rust_begin_short_backtrace"]);
pub(crate) const FAILED_ALLOCATION: Names = Names(&["std::handle_alloc_error"]);
/// The handler that aborts when a stack has overflowed.
pub(crate) const REPORTS_OVERFLOW: Names = Names(&["std::stack_overflow::signal_handler"]);
pub(crate) const PANICS: Names = Names(&["std::panic_fmt", "std::*panic_with_hook", "std::panic_nounwind*"]);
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
pub(crate) const ARC_INNER: (Names, Route) =
    (Names(&["std::ArcInner", "std::RcInner"]), &[Step::AnyOf(&[&[Member("data")], &[Member("value")]])]);
pub(crate) const COUNTED: Names = Names(&["std::Arc", "std::Rc"]);
/// An `Arc` or `Rc` begins with two counts: of its owners, and of its weak pointers.
pub(crate) const COUNTS_BYTES: u64 = 16;
/// The pipes from a child, and the handle that has them until they are taken out.
pub(crate) const CHILDS_OUTPUT: Names = Names(&["std::ChildStdout", "std::ChildStderr"]);
pub(crate) const CHILD: Names = Names(&["std::process::Child"]);
pub(crate) const BOX: Names = Names(&["std::Box"]);
pub(crate) const PIN: Names = Names(&["std::Pin"]);
/// A vector's first pointer is to its items. This is the way to their number.
pub(crate) const VEC: (Names, Route) = (Names(&["std::Vec"]), &[Member("len")]);
pub(super) const FUTURE: Names = Names(&["std::Future"]);

pub(super) const RAW_WAKER: Step = OfType(Names(&["std::RawWaker"]));
/// The routes from a `RawWaker` to its table of functions, and to what it wakes.
pub(crate) const WAKER: [Route; 2] = [&[Member("vtable")], &[Member("data")]];

pub(super) const SECONDS: Route = &[OfType(Names(&["std::Instant"])), Member("tv_sec")];
pub(super) const NANOSECONDS: Route = &[OfType(Names(&["std::Instant"])), Member("tv_nsec")];

pub(super) const RING: Collection =
    Collection::Ring { first: Some(&[Member("head")]), length: &[Member("len")], capacity: &[Member("cap")] };

/// The state of a `Once` is zero when it has run.
const HAS_RUN: When = When::BitsAre(&[Member("once")], 0b11, 0);

pub(super) const COLLECTION_TYPES: Collections = &[
    (VEC.0, Collection::Ring { first: None, length: VEC.1, capacity: &[Member("cap")] }),
    (Names(&["std::VecDeque"]), RING),
    (Names(&["std::OnceLock"]), Collection::Cell { is_set: HAS_RUN, slot: &[Member("value")] }),
    (Names(&["std::LazyLock"]), Collection::Cell { is_set: HAS_RUN, slot: &[Member("data")] }),
    (
        Names(&["std::BTreeMap"]),
        Collection::Tree {
            root: &[Member("root"), Member("node"), Pointee],
            height: &[Member("root"), Member("height")],
            length: &[Member("len")],
            keys: &[Member("keys")],
            values: &[Member("vals")],
        },
    ),
];

/// The route from a `BTreeMap` to the number of its items. The next constant is how much larger an inner node is than a
/// leaf.
pub(crate) const TREE_LENGTH: Route = &[Member("length")];
pub(crate) const TREE_EDGES_BYTES: u64 = 12 * 8;

/// The words that threads sleep on.
pub(super) const LOCKS: Names = Names(&["std::sys::Mutex", "std::sys::RwLock"]);

pub(super) const TYPES: Types = &[
    (
        Names(&["std::MutexGuard"]),
        Layout::Handle(Handle::guard(Role::of(Primitive::StdMutex), &[Pointee, OfType(LOCKS)])),
    ),
    (
        Names(&["std::RwLockReadGuard"]),
        Layout::Handle(Handle::guard(
            Role::to(Primitive::StdRwLock, Access::Read),
            &[Member("inner_lock"), Pointee],
        )),
    ),
    (
        Names(&["std::RwLockWriteGuard"]),
        Layout::Handle(Handle::guard(
            Role::to(Primitive::StdRwLock, Access::Write),
            &[Pointee, OfType(LOCKS)],
        )),
    ),
];

pub(super) const KEEPING: Keepings = &[
    (Names(&["std::Weak"]), Keeping::Weak),
    (
        Names(&["std::LinkedList"]),
        Keeping::Items(Collection::List {
            first: &[Member("head"), Pointee],
            next: &[Member("next"), Pointee],
            item: &[Member("element")],
            length: Amount::At(&[Member("len")]),
            others: None,
        }),
    ),
    (
        // A thread-local that is made at its first use.
        Names(&["std::thread_local::lazy::Storage"]),
        Keeping::Items(Collection::Cell {
            is_set: When::Reaches(&[Member("state"), Member("Alive")]),
            slot: &[Member("value")],
        }),
    ),
];

/// `shop::CACHE`, from the name of the static that `thread_local!` or `lazy_static!` has made for it.
pub(crate) fn name_of_static(symbol: &str) -> String {
    let name = super::path::plain(symbol);
    let endings = ["::__RUST_STD_INTERNAL_VAL", "::VAL", super::containers::LAZY_STATIC];
    endings.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name).to_owned()
}
