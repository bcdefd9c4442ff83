//! Plain data. Nothing here asks the operating system or keeps a global.

mod address;
mod budget;
mod capture;

pub(crate) mod crash;
pub(crate) mod descriptors;
#[cfg(any(feature = "cli", target_os = "linux"))]
pub(crate) mod diagnosis;
mod dump;
pub(crate) mod error;
mod event;
pub(crate) mod finding;
mod format;
mod frame;
mod interner;
pub(crate) mod keepers;
mod labels;

mod mode;
pub(crate) mod moments;
mod names;
pub(crate) mod note;
mod observation;
pub(crate) mod order;
mod own_code;
mod panic;
mod poll_span;
pub(crate) mod profile;
pub(crate) mod progress;
mod raw_evidence;
pub(crate) mod resident;
mod rows;
pub(crate) mod snapshot;
pub(crate) mod stuck;
pub(crate) mod tasks;
pub(crate) mod text;
mod thread;
pub(crate) mod trend;
pub(crate) mod trigger;
mod wait_kind;
mod words;

pub(crate) use address::{Address, parse_address};
pub(crate) use budget::Budget;
pub(crate) use capture::{Capture, Counts};
pub(crate) use descriptors::Descriptors;
pub use dump::{Dump, Kind, Status};
pub use error::Error;
pub(crate) use event::{Actor, Event, EventKind, Weight};
pub(crate) use finding::Finding;
pub use format::Format;
pub(crate) use frame::{Frame, FrameTable, Module, Origin, Symbol};
pub(crate) use interner::Interner;
pub(crate) use labels::{Label, Labels};
pub use mode::Mode;
pub(crate) use names::Names;
pub(crate) use note::{Note, Notes};
pub(crate) use observation::{EarlierThrottling, MemoryReport, Observation, Verdict};
pub(crate) use own_code::OwnCode;
pub(crate) use panic::Panic;
pub(crate) use poll_span::{NamedPollSpan, PollSpan, Proof};
pub(crate) use raw_evidence::{CallFor, NEAR_BYTES, RawEvidence, SoughtInCode, TypesAtFrame};
pub(crate) use thread::{RawThread, ThreadName, ThreadState, Tid};

pub(crate) use wait_kind::{Access, Primitive, WaitKind};
