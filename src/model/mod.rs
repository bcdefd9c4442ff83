//! Plain data. Nothing here asks the operating system or keeps a global.

mod budget;
mod capture;
mod clues;
pub(crate) mod crash;
pub(crate) mod descriptors;
mod dump;
pub(crate) mod error;
mod event;
mod finding;
mod format;
mod frame;
mod interner;
mod labels;
mod long_stay;
mod mode;
pub(crate) mod moments;
mod names;
pub(crate) mod note;
mod own_code;
pub(crate) mod profile;
mod rows;
pub(crate) mod snapshot;
pub(crate) mod tasks;
pub(crate) mod text;
mod thread;
#[cfg(native)]
mod type_names;

pub(crate) use budget::Budget;
pub(crate) use capture::{Capture, Counts};
pub(crate) use clues::{NEAR_BYTES, RawEvidence, SoughtInCode, parse_address};
pub(crate) use descriptors::Descriptors;
pub use dump::{Dump, Kind, Status};
pub use error::Error;
pub(crate) use event::{Actor, Event, EventKind, Weight};
pub(crate) use finding::{Finding, code};
pub use format::Format;
pub(crate) use frame::{Frame, FrameTable, Module, Origin, Symbol};
pub(crate) use interner::Interner;
pub(crate) use labels::{Label, Labels};
pub(crate) use long_stay::{PollSpan, Proof};
pub use mode::Mode;
pub(crate) use names::Names;
pub(crate) use note::{Note, Notes};
pub(crate) use own_code::OwnCode;
pub(crate) use thread::{RawThread, ThreadName, Tid};
#[cfg(native)]
pub(crate) use type_names::{first_generic, plain_name};
