//! The musl C library. Its functions have the names of glibc's, and its locks' owners are not read.

/// How the names of its files begin.
pub(super) const FILES: &[&str] = &["ld-musl"];
