//! The public handles, and the start and end of a dumper.

mod builder;
mod handle;
mod lifecycle;

pub use builder::Builder;
pub use handle::{Dumper, RunningProfile};
