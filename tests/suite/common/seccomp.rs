//! Starting a host under a seccomp filter.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;

use super::{Host, output, quoted, section};

/// What any Rust program needs to be loaded and to reach `main`.
const START_UP: [&str; 4] = ["execve", "access", "faccessat", "set_tid_address"];

/// The system calls that the manual says sigdump makes under a filter.
pub fn listed_calls() -> BTreeSet<String> {
    let table = section("reference/host.md", "### System calls");
    table
        .lines()
        .filter(|line| line.starts_with('|') || super::is_musl() && line.starts_with("- musl"))
        .flat_map(quoted)
        .collect()
}

/// This architecture's calls, from the C library's headers.
static NUMBERS: LazyLock<HashMap<String, u32>> = LazyLock::new(|| {
    let macros =
        output(Command::new("cc").args(["-E", "-dM", "-include", "sys/syscall.h", "-xc", "/dev/null"]));
    let values: HashMap<&str, &str> =
        macros.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' ')).collect();
    let call = |(name, value): (&&str, &&str)| {
        // On aarch64 some are given by way of another macro.
        Some((name.strip_prefix("__NR_")?.to_owned(), values.get(value).unwrap_or(value).parse().ok()?))
    };
    values.iter().filter_map(call).collect()
});

impl Host {
    /// It dies of `SIGSYS` if it makes a call that the manual does not list. To see which, run the test
    /// under `strace -f`.
    pub fn under_a_filter_that_kills(self) -> Self {
        let names = listed_calls().into_iter().chain(START_UP.map(str::to_owned));
        let allowed = Vec::from_iter(names.filter_map(|name| NUMBERS.get(&name).copied()));
        self.filtered(&allowed, libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_KILL_PROCESS)
    }

    /// Adds a filter that meets `call` with `verdict`.
    pub fn forbidding(self, call: i64, verdict: u32) -> Self {
        self.filtered(&[call as u32], verdict, libc::SECCOMP_RET_ALLOW)
    }

    fn filtered(self, calls: &[u32], for_those: u32, for_others: u32) -> Self {
        let step = |code: u32, k: u32, jt: u8| libc::sock_filter { code: code as u16, jt, jf: 0, k };
        // The call's number is loaded, and each match jumps over all that lies before the last step.
        let mut steps = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
        for (number, distance) in calls.iter().zip((1..=u8::try_from(calls.len()).unwrap()).rev()) {
            steps.push(step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, *number, distance));
        }
        steps.extend([for_others, for_those].map(|verdict| step(libc::BPF_RET, verdict, 0)));
        self.with_filter(steps)
    }

    /// Adds a filter that is this program.
    pub fn with_filter(mut self, mut steps: Vec<libc::sock_filter>) -> Self {
        let install = move || {
            let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
            let is_installed = unsafe {
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) == 0
                    && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program) == 0
            };
            is_installed.then_some(()).ok_or_else(std::io::Error::last_os_error)
        };
        unsafe { self.command.pre_exec(install) };
        self
    }
}
