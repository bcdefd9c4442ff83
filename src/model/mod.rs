//! Plain data, and the words for it. Nothing here asks the operating system or keeps a global.

mod budget;
pub(crate) mod capture;
mod dump;
pub(crate) mod error;
mod format;
mod frame;
mod mode;
pub(crate) mod profile;
pub(crate) mod snapshot;
pub(crate) mod text;

pub(crate) use budget::Budget;
pub use dump::{Dump, Kind, Status};
pub use error::Error;
pub use format::Format;
pub(crate) use frame::{Frame, Module, Origin, Symbol};
pub use mode::Mode;
