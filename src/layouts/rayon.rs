//! rayon, version 1.

use super::Names;
use super::waits::{Meaning, Waits};

pub(super) const WAITS: Waits = &[(Names(&["rayon_core::latch::*", "rayon_core::sleep::*"]), Meaning::Idle)];

/// Link-time optimisation may leave only the outer ones.
pub(super) const WORKER: Names =
    Names(&["rayon_core::sleep::*", "rayon_core::wait_until*", "rayon_core::*worker*"]);

/// Only a worker's stack has one of these.
pub(crate) const WORKER_LOOP: Names =
    Names(&["rayon_core::main_loop", "rayon_core::ThreadBuilder::run", "rayon_core::wait_until*"]);
/// A worker that sleeps in one of these would run any job that came.
pub(crate) const WAITS_FOR_JOB: Names = Names(&["rayon_core::sleep::*"]);
/// A thread outside the pool sleeps in one of these until its job is done.
pub(crate) const WAITS_FOR_POOL: Names =
    Names(&["rayon_core::in_worker_cold", "rayon_core::LockLatch::wait*"]);
