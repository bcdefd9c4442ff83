//! Reaching a process in `/proc` after its main thread has exited.
//!
//! `/proc/PID` describes the main thread. That thread stays listed when it exits before the others, but it
//! has no memory, descriptors, root directory or namespaces any more. Each other thread has an unlisted
//! `/proc/TID` with the same files. See <https://man7.org/linux/man-pages/man5/proc_pid_task.5.html>.

use std::fmt::Display;
use std::{fs, io};

use super::thread::NAME_PREFIX;

/// The path of `file` for `process`, which is a pid or `self`.
pub(crate) fn path(process: impl Display, file: impl Display) -> String {
    let file = file.to_string();
    // These files stay right after the first thread has ended, and a thread's own `stat` would have the start time of
    // that thread.
    let is_about_all_threads = file == "stat" || file.starts_with("task");
    match (!is_about_all_threads).then(|| in_place_of_main(&process)).flatten() {
        Some(tid) => format!("/proc/{tid}/{file}"),
        None => format!("/proc/{process}/{file}"),
    }
}

/// A thread that runs on, if the main thread of `process` has exited.
pub(crate) fn in_place_of_main(process: impl Display) -> Option<i32> {
    if has_memory(&format!("/proc/{process}")) {
        return None;
    }
    let mut of_sigdump = None;
    for entry in fs::read_dir(format!("/proc/{process}/task")).ok()?.flatten() {
        let Some(tid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        let directory = format!("/proc/{process}/task/{tid}");
        if !has_memory(&directory) {
            continue;
        }
        // Most of sigdump's threads have a private table of descriptors. The one named `spawn` has the host's.
        let name = fs::read(format!("{directory}/comm")).unwrap_or_default();
        match name.strip_prefix(NAME_PREFIX.as_bytes()) {
            None | Some(b"spawn\n") => return Some(tid),
            Some(_) => of_sigdump = of_sigdump.or(Some(tid)),
        }
    }
    of_sigdump
}

/// Reading the link takes one call and no descriptor. For another user's thread only `statm` may be read.
fn has_memory(directory: &str) -> bool {
    match fs::read_link(format!("{directory}/exe")) {
        Ok(_) => true,
        Err(error) if error.kind() == io::ErrorKind::NotFound => false,
        Err(_) => fs::read(format!("{directory}/statm")).is_ok_and(|sizes| !sizes.starts_with(b"0 ")),
    }
}
