//! The memory figures as one line of the log.

use std::fmt;

use crate::model::snapshot::MemoryFigures;

impl fmt::Display for MemoryFigures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory stats:")?;
        self.listed().iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}
