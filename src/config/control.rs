//! The settings of the control socket.

use super::variables::Variable;

#[derive(Default)]
pub(crate) struct Control {}

pub(super) const VARIABLES: &[Variable] = &[];
