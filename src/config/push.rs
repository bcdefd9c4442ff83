//! The settings of pushing to Pyroscope.

use super::variables::Variable;

#[derive(Default)]
pub(crate) struct Push {}

pub(super) const VARIABLES: &[Variable] = &[];

impl Push {
    pub(super) fn check(&mut self) -> crate::error::Result<()> {
        Ok(())
    }
}
