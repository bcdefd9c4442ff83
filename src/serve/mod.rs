//! What talks to other programs: the command, HTTP clients and Pyroscope.

pub(crate) mod control;
#[cfg(any(feature = "http", feature = "pyroscope"))]
mod exported_labels;
#[cfg(feature = "http")]
pub(crate) mod http;
#[cfg(any(feature = "http", feature = "pyroscope"))]
mod net;
#[cfg(feature = "pyroscope")]
pub(crate) mod push;
pub(crate) mod record;
#[cfg(target_os = "linux")]
mod users;
