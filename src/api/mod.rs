//! The public handles, and the start and end of a dumper.

mod builder;
mod control;
mod handle;
mod http;
mod lifecycle;
mod push;

pub use builder::Builder;
pub use handle::{Dumper, RunningProfile};
