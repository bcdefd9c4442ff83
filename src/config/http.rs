//! The settings of the built-in server.

use super::variables::Variable;

#[derive(Default)]
pub(crate) struct Http {}

pub(super) const VARIABLES: &[Variable] = &[];

impl Http {
    pub(super) fn check(&mut self) -> crate::error::Result<()> {
        Ok(())
    }
}
