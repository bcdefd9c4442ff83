//! sigdump's own functions and types, as they appear in a program of this or an earlier version.

use super::Names;
use super::types::Route;
use super::types::Step::Member;
use crate::model::Symbol;

pub(crate) const CRATE: &str = "sigdump";
pub(crate) const ANY: Names = Names(&["sigdump::*"]);
/// Our functions that run the host's code under labels, or pass a signal on to the host's handler.
pub(crate) const AROUND_HOST_CODE: Names =
    Names(&["sigdump::api::labels::*", "sigdump::crash::handler::*", "sigdump::sample_signal::*"]);
/// Any other call of the host's code goes through this.
pub(crate) const RUN_HOST_CODE: Names = Names(&["sigdump::run_host_code"]);
/// Our functions in which a thread of the host waits for a dump that it has asked for.
pub(crate) const WAITS_FOR_DUMP: Names =
    Names(&["sigdump::agent::*", "sigdump::api::handle::*", "sigdump::sys::resident::*"]);

/// A thread with one of these on its stack is sigdump's, unless it has one of the next too.
pub(crate) const OWN_THREAD: Names = Names(&[
    "sigdump::sys::thread::*",
    "sigdump::sys::resident::*",
    "sigdump::sys::sync::*",
    "sigdump::serve::*",
    "sigdump::agent::logger::serve",
]);
pub(crate) const ASKS_OUR_THREADS: Names =
    Names(&["sigdump::api::*", "sigdump::probe::*", "sigdump::panic::*", "sigdump::run_host_code"]);

pub(crate) const LABELLED_FUTURE: Names = Names(&["sigdump::LabelledFuture"]);
pub(crate) const LABEL_SET: Route = &[Member("label_set")];

/// Where one of its functions was inlined and has no path, its file tells, in a checkout of any name.
pub(crate) fn is_allocator(symbol: &Symbol) -> bool {
    let is_its_file = |file: &str| {
        ["probe/alloc/allocator.rs", "sample/alloc/allocator.rs"].iter().any(|end| file.ends_with(end))
    };
    Names(&["sigdump::alloc::*"]).has_symbol(symbol) || symbol.file.as_deref().is_some_and(is_its_file)
}

/// Whether it is one of the functions that `track_malloc!` defines, or one that they call.
pub(crate) fn is_malloc(symbol: &Symbol) -> bool {
    const NAMES: [&str; 8] =
        ["malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "memalign", "valloc", "pvalloc"];
    NAMES.contains(&&*symbol.function)
        || symbol.file.as_deref().is_some_and(|file| file.ends_with("probe/alloc/malloc_hooks.rs"))
}
