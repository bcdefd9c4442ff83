//! What talks to other programs: the command, HTTP clients and Pyroscope.

pub(crate) mod control;
#[cfg(feature = "http")]
pub(crate) mod http;
#[cfg(any(feature = "http", feature = "pyroscope"))]
mod net;
#[cfg(feature = "pyroscope")]
pub(crate) mod push;
pub(crate) mod record;
#[cfg(any(feature = "http", feature = "pyroscope"))]
mod thread_names;
