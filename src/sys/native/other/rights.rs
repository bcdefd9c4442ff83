//! Why the kernel does not let us read or trace a process. It answers `EPERM` for every cause.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::{field, filter};
use crate::sys::process::{Process, own, read_text};

const CAP_SYS_PTRACE: u64 = 1 << 19;

/// What the kernel's decision rests on.
#[derive(Clone, Default)]
struct Rights {
    our_uid: u32,
    our_gid: u32,
    our_capabilities: u64,
    /// Real, effective and saved.
    uids: Vec<u32>,
    gids: Vec<u32>,
    capabilities: u64,
    is_dumpable: bool,
    yama_scope: u8,
}

/// The cause of a refusal to read the process, and the least fix.
pub(crate) fn why_refused(process: Process) -> String {
    let [ours, its] = [own("status"), process.file("status")].map(|path| read_text(path).unwrap_or_default());
    let ids =
        |key| Vec::from_iter(field(&its, key).unwrap_or("").split('\t').take(3).flat_map(str::parse::<u32>));
    let set = |status, key| field(status, key).and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0);
    let (uids, scope) = (ids("Uid"), read_text("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default());
    let rights = Rights {
        our_uid: crate::sys::uid(),
        our_gid: rustix::process::getegid().as_raw(),
        our_capabilities: set(&ours, "CapEff"),
        // The files of a process that is not dumpable belong to root.
        is_dumpable: fs::metadata(process.file("mem")).is_ok_and(|file| Some(&file.uid()) == uids.get(1)),
        uids,
        gids: ids("Gid"),
        capabilities: set(&its, "CapPrm"),
        yama_scope: scope.trim().parse().unwrap_or(0),
    };
    rights.explain()
}

impl Rights {
    fn explain(&self) -> String {
        let privileged = match self.our_uid {
            0 => {
                "give this command CAP_SYS_PTRACE (docker run --cap-add SYS_PTRACE, or docker exec --privileged)"
            }
            _ => "run this with sudo",
        };
        let other = |ids: &[u32], ours: u32| ids.iter().copied().find(|id| *id != ours);
        let is_privileged = self.our_capabilities & CAP_SYS_PTRACE != 0;
        match (other(&self.uids, self.our_uid), other(&self.gids, self.our_gid), self.yama_scope) {
            (_, _, 3..) => {
                "Yama forbids reading any process (kernel.yama.ptrace_scope is 3), until the next boot; \
                            link the library into it instead"
                    .to_owned()
            }
            _ if is_privileged => UNKNOWN_CAUSE.to_owned(),
            (Some(uid), _, 0) if self.is_dumpable => {
                format!("it belongs to another user (uid {uid}); become that user, or {privileged}")
            }
            (Some(uid), _, _) => format!("it belongs to another user (uid {uid}); {privileged}"),
            (_, Some(gid), _) => {
                format!("it runs in another group (gid {gid}); run this with that group, or {privileged}")
            }
            _ if !self.is_dumpable => format!(
                "it is not dumpable, as after setuid or prctl(PR_SET_DUMPABLE, 0), or with file capabilities; {privileged}"
            ),
            _ if self.capabilities & !self.our_capabilities != 0 => {
                format!("it has capabilities that this command lacks; {privileged}")
            }
            (_, _, 1) => format!(
                "Yama lets you read only what you start yourself (kernel.yama.ptrace_scope is 1); {privileged}, or \
                 start it under `sigdump record`"
            ),
            (_, _, 2) => {
                format!("Yama lets only root read a process (kernel.yama.ptrace_scope is 2); {privileged}")
            }
            _ if self.our_uid == 0 => {
                format!("it is not dumpable, or a security module protects it; {privileged}")
            }
            _ => UNKNOWN_CAUSE.to_owned(),
        }
    }
}

const UNKNOWN_CAUSE: &str = "the kernel refuses, so a security module (SELinux, AppArmor or Landlock) or a user \
                             namespace protects it; see the kernel's log, or run this as root on the host";

/// Why the threads of a process that we may read cannot be paused, and the least fix.
pub(crate) fn why_not_traceable(process: Process) -> Option<String> {
    if !filter::allows(filter::Call::Ptrace) {
        return Some(
            "this command's seccomp filter forbids ptrace; run it outside the sandbox, or allow the call \
             (SystemCallFilter=@debug, or docker run --cap-add SYS_PTRACE)"
                .to_owned(),
        );
    }
    let tracer = || field(&read_text(process.file("status")).ok()?, "TracerPid")?.parse::<i32>().ok();
    let first = tracer().filter(|tracer| *tracer != 0)?;
    // A pause, be it ours or another sigdump's, is over by then.
    std::thread::sleep(std::time::Duration::from_millis(20));
    let name = read_text(format!("/proc/{first}/comm"))
        .ok()
        .filter(|name| !name.starts_with(crate::sys::thread::NAME_PREFIX))?;
    (tracer() == Some(first))
        .then(|| format!("it is already traced, by {} (pid {first}); detach that", name.trim_end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_has_its_cause_and_fix() {
        let own = Rights {
            our_uid: 1000,
            our_gid: 1000,
            uids: vec![1000; 3],
            gids: vec![1000; 3],
            is_dumpable: true,
            ..Rights::default()
        };
        let cases = [
            (Rights { yama_scope: 1, ..own.clone() }, ["ptrace_scope is 1", "sigdump record"]),
            (Rights { yama_scope: 2, ..own.clone() }, ["ptrace_scope is 2", "sudo"]),
            (Rights { yama_scope: 3, our_capabilities: !0, ..own.clone() }, ["ptrace_scope is 3", "library"]),
            (Rights { uids: vec![33; 3], ..own.clone() }, ["another user (uid 33)", "become that user"]),
            (Rights { uids: vec![33; 3], yama_scope: 1, ..own.clone() }, ["uid 33); run this with sudo", ""]),
            (Rights { our_uid: 0, ..own.clone() }, ["another user (uid 1000)", "--cap-add SYS_PTRACE"]),
            (Rights { gids: vec![7; 3], ..own.clone() }, ["another group (gid 7)", "sudo"]),
            (Rights { is_dumpable: false, yama_scope: 1, ..own.clone() }, ["not dumpable", "sudo"]),
            (Rights { capabilities: 1 << 10, ..own.clone() }, ["capabilities", "sudo"]),
            (own, ["security module", "log"]),
        ];
        for (rights, parts) in cases {
            assert!(parts.iter().all(|part| rights.explain().contains(part)), "{}", rights.explain());
        }
    }
}
