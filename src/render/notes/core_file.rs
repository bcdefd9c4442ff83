//! What a core file lacks.

use std::fmt::{self, Display, Formatter};

use super::naming::module;
use crate::model::note::CoreNote;
use crate::model::text::bytes;

impl Display for CoreNote {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cut { missing_bytes } => write!(
                f,
                "the core is cut off, so the stacks, tasks and keepers in {} of memory are missing; look at `ulimit -c`, \
                 the limits in coredump.conf, and the room on the disk",
                bytes(*missing_bytes)
            ),
            Self::DamagedNotes => {
                f.write_str("the core's list of threads is damaged or cut off, so threads are missing")
            }
            Self::NoCode { path, build_id } => write!(
                f,
                "the code of {} is not on this machine, so stacks through it are cut short, and the first frame beyond it \
                 may be wrong; give --debug a copy of that file",
                module(path, build_id)
            ),
        }
    }
}
