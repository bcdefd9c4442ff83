//! The names that the compiler makes up, in symbols and in debug information. The types are made in
//! <https://github.com/rust-lang/rust/tree/master/compiler/rustc_codegen_llvm/src/debuginfo>.

use super::types::Route;
use super::types::Step::Member;
use super::{Names, Path, futures, hyper, stdlib};

/// The compiler writes these into the crate that declares the global allocator.
const ALLOCATOR_SHIMS: Names = Names(&["__rustc::__r*alloc*", "__rust_*alloc*", "__rg_*"]);

pub(crate) fn is_allocator_shim(function: &str) -> bool {
    function.starts_with("__r") && ALLOCATOR_SHIMS.has(&Path::of(function))
}

/// Whether this is where the standard library enters a thread's body or a boxed closure. That code
/// is inlined here, and the callers have nothing to do with it.
pub(crate) fn runs_a_closure(path: &Path<'_>) -> bool {
    stdlib::THREAD_BODY.has(path)
        || path.name().ends_with("{{vtable.shim}}")
        || path.closure.is_some_and(|last| last.starts_with("{shim:vtable"))
}

/// Whether this is a program's `main`, or a closure or `async` block in it. Inlined, it may lack its crate.
pub(crate) fn is_main(function: &str) -> bool {
    matches!(Path::of(function).segments[..], ["main"] | [_, "main"])
}

/// Whether this type is the state of an `async` function or block.
pub(crate) fn is_coroutine(type_name: &str) -> bool {
    type_name.rsplit("::").next().is_some_and(|last| last.starts_with("{async_") && last.contains("_env#"))
}

pub(crate) fn is_async_fn(coroutine: &str) -> bool {
    coroutine.trim_end_matches(|it: char| it == '}' || it.is_ascii_digit()).ends_with("{async_fn_env#")
}

/// Whether a member belongs to a tuple, or is a variable that the source does not name.
pub(crate) fn is_unnamed(member: &str) -> bool {
    member.strip_prefix("__").is_some_and(|number| number.bytes().all(|digit| digit.is_ascii_digit()))
}

/// Whether this variable of a coroutine tells if another one is still to be dropped.
pub(crate) fn is_drop_flag(member: &str, type_name: &str) -> bool {
    type_name == "bool" && is_unnamed(member)
}

pub(crate) fn is_dyn(type_name: &str) -> bool {
    type_name.trim_start_matches('(').starts_with("dyn ")
}

pub(crate) fn is_closure(type_name: &str) -> bool {
    type_name.rsplit("::").next().is_some_and(|last| last.starts_with("{closure_env#"))
}

pub(crate) fn is_reference(type_name: &str) -> bool {
    type_name.starts_with('&')
}

/// `self.items` for the member by which a closure or an `async` block has captured that.
pub(crate) fn captured(member: &str) -> String {
    member.trim_start_matches("_ref__").replace("__", ".")
}

/// The body of `{async_fn_env#0}<T>` is the function `{async_fn#0}<T>`.
pub(crate) fn body_of(coroutine: &str) -> String {
    coroutine.replacen("_env#", "#", 1)
}

/// The part of a path that follows `{impl#3}`, which is all that debug information says of a method's type.
pub(crate) fn inside_impl(path: &str) -> Option<&str> {
    Some(path.rsplit_once("{impl#")?.1.split_once("}::")?.1)
}

/// A coroutine's variants begin with these three: not yet started, returned and panicked.
pub(crate) const FIRST_AWAIT: u64 = 3;
/// The variable of a coroutine that holds the future which it awaits.
pub(crate) const AWAITED: &str = "__awaitee";
pub(crate) const RECEIVER: &str = "self";

/// The members of a pointer to a `dyn`: the address of the value, and the address of its table of functions.
pub(crate) const DYN_POINTER: [&str; 2] = ["pointer", "vtable"];
/// The offsets in that table of the drop function, the size, and the first method.
pub(crate) const DYN_TABLE: [u64; 3] = [0, 8, 24];
/// The offset in that table of the alignment.
pub(crate) const DYN_ALIGNMENT: u64 = 16;
/// The member of a pointer to a slice that has its address, and the way to its length.
pub(crate) const SLICE_POINTER: (&str, Route) = ("data_ptr", &[Member("length")]);

/// Whether this is a `dyn Future`, `dyn Stream` or `dyn Body`, whose first method polls it.
pub(crate) fn is_polled_dyn(type_name: &str) -> bool {
    let of_trait = type_name.trim_start_matches('(').strip_prefix("dyn ");
    of_trait
        .is_some_and(|name| [stdlib::FUTURE, futures::STREAM, hyper::BODY].iter().any(|it| it.has_type(name)))
}

/// The crate and its first source file, from a unit's name such as `src/main.rs/@/shop.3f2a-cgu.0`. In an
/// incremental build the last part is only a hash.
pub(crate) fn crate_of_unit(name: &str) -> Option<(&str, &str)> {
    let (file, unit) = name.split_once("/@/")?;
    Some((unit.split_once('.').map_or("main", |(name, _)| name), file))
}

/// Whether a unit with this first source file comes with the compiler, and so was not built with the user's settings.
#[cfg(outside)]
pub(crate) fn is_prebuilt(file: &str) -> bool {
    file.starts_with("library/")
        || ["/rustc/", "/rustc-", "/rust/deps/"].iter().any(|part| file.contains(part))
}

/// Whether a function, named as in debug information, drops a value of its first generic argument.
#[cfg(outside)]
pub(crate) fn is_drop_glue(function: &str) -> bool {
    function.starts_with("drop_in_place<") || function.starts_with("drop_glue<")
}

/// Whether such a function may be the first method of a `dyn` that is polled.
#[cfg(outside)]
pub(crate) fn may_poll(function: &str) -> bool {
    function.starts_with("poll") || function.starts_with("{async_")
}

/// Modules whose `read` and `write` functions have nothing to do with a lock.
#[cfg(outside)]
pub(crate) const RAW_ACCESS: Names = Names(&["std::ptr::*", "std::mem::*"]);
