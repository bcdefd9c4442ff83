//! The local socket that the command line uses.
//!
//! It has a name in Linux's abstract namespace, so it needs no directory, is found from a pid
//! through `/proc`, and goes with its process. Anyone may connect to such a name or take one, so
//! the name has a random part, and each side asks the kernel who the other is.

#[cfg(target_os = "linux")]
mod listen;

use std::sync::Arc;

use crate::agent::Core;
use crate::agent::triggers::Stop;
use crate::model::error::Result;

/// A service is better off without the socket than not started.
#[cfg(target_os = "linux")]
pub(crate) fn start(core: &Arc<Core>) -> Result<Option<Stop>> {
    let warn = |error: &std::io::Error| {
        crate::agent::logger::warn(format_args!(
            "the sigdump command cannot reach this process, though signals can: cannot open its socket: {error}"
        ))
    };
    Ok(core.settings.control.enabled.then(|| listen::start(core).inspect_err(warn).ok()).flatten())
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn start(_: &Arc<Core>) -> Result<Option<Stop>> {
    Ok(None)
}
