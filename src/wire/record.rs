//! What a recorded process sends to `sigdump record`.

use std::io;
use std::os::unix::net::SocketAddr;

use serde::{Deserialize, Serialize};

pub(crate) const VERSION: u32 = 1;

/// What a process tells the recorder, one JSON value to a line.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    Hello {
        version: u32,
        secret: String,
        service: String,
        pid: u32,
    },
    /// Why there will be no samples.
    Failed(String),
    /// A bare pprof message of this many bytes follows the line. After the `last`, nothing is lost.
    Slice {
        bytes: u64,
        taken: u64,
        lost: u64,
        truncated: u64,
        last: bool,
    },
}

/// A path, or `@` and an abstract name.
pub(crate) fn socket_address(address: &str) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = address.strip_prefix('@') {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(address)
}
