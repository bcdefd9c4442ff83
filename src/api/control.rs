//! The public side of the control socket.

use super::Builder;

impl Builder {
    /// Whether the `sigdump` command can reach this process; by default it can. It uses a local
    /// socket, on Linux, that serves only the process's own user and root. `SIGDUMP_CONTROL`.
    pub fn control(self, enabled: bool) -> Self {
        self.set("CONTROL", enabled.to_string())
    }
}
