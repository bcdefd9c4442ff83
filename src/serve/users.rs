//! Which users of this machine are served without a token: the service's own, and root.

use std::fs;

use crate::sys::{self, process};

pub(super) enum User {
    Served,
    Other,
    /// In a user namespace, every user from outside it has this one uid, which may be ours too.
    Unmapped,
}

impl User {
    pub(super) fn of(uid: u32) -> Self {
        match uid {
            0 => Self::Served,
            _ if uid == overflow_uid() && !are_all_mapped() => Self::Unmapped,
            _ if uid == sys::uid() => Self::Served,
            _ => Self::Other,
        }
    }
}

/// See "Unmapped user and group IDs" in <https://man7.org/linux/man-pages/man7/user_namespaces.7.html>.
fn overflow_uid() -> u32 {
    let text = fs::read_to_string("/proc/sys/kernel/overflowuid");
    text.ok().and_then(|uid| uid.trim().parse().ok()).unwrap_or(65534)
}

fn are_all_mapped() -> bool {
    match fs::read_to_string(process::own("uid_map")) {
        Ok(map) => map.split_whitespace().eq(["0", "0", "4294967295"]),
        // A kernel without user namespaces.
        Err(_) => {
            fs::exists(process::own("uid_map")).is_ok_and(|exists| !exists)
                && fs::metadata(process::own("")).is_ok()
        }
    }
}
