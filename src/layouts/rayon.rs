//! rayon, version 1.

use super::Names;
use super::waits::{Meaning, Waits};

pub(super) const WAITS: Waits = &[(Names(&["rayon_core::latch::*", "rayon_core::sleep::*"]), Meaning::Idle)];

/// Link-time optimisation may leave only the outer ones.
pub(super) const WORKER: Names =
    Names(&["rayon_core::sleep::*", "rayon_core::wait_until*", "rayon_core::*worker*"]);
