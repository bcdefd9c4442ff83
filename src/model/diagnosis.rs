//! What a diagnosis takes of a process, in the parts in which it is handed over.

use std::time::Duration;

use super::profile::Profile;
use super::snapshot::MemoryFigures;
use super::{Mode, Note, Observation};

/// Each part is handed over as soon as it is made. So the service holds only one at a time, and a service
/// that dies meanwhile leaves what was seen of it before.
pub(crate) enum DiagnosisPart {
    /// There is one before the sampling and one after it. Times count from the start of the first.
    Look(Duration, Box<Observation>),
    /// A heap profile belongs to the look before it.
    Profile(Mode, Box<Profile>),
    /// A reading during the sampling, while nothing else of ours takes memory.
    Memory(Duration, Box<MemoryFigures>),
    Missing(Note),
}
