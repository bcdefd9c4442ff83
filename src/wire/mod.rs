//! What the service and the command say to each other.

pub(crate) mod control;
pub(crate) mod record;
