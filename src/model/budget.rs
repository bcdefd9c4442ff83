//! How much memory one dump may take, and what each part of a dump costs.
//!
//! The costs include the kernel's memory, which a cgroup charges to the process that causes it.

use super::error::{Error, Result};
use super::text;

/// Each step of a dump takes at most this part of the memory that is spare, so that the host keeps the rest.
const SHARE: u64 = 4;
/// However much is spare.
const MOST: u64 = 256 << 20;

/// The kernel's dentry and inode for one name in `/proc`. They measured 860 bytes on Linux 7.3.
const PROC_ENTRY_BYTES: usize = 1 << 10;
/// A thread's directory and three files in `/proc`, and its records before and after naming.
const THREAD_BYTES: usize = 4 * PROC_ENTRY_BYTES + 1024;
/// A thread's directory and two files in `/proc`, its timer, and a sampler's records.
const SAMPLED_THREAD_BYTES: usize = 3 * PROC_ENTRY_BYTES + 1024;
/// A descriptor's link in `/proc`, and its group if no other descriptor is like it.
const DESCRIPTOR_BYTES: usize = PROC_ENTRY_BYTES + 768;
/// A mapping in the list of regions and in the order of the search, either of which may be half empty.
#[cfg(native)]
const MAPPING_BYTES: usize = 80;
/// A state provider's two threads and their buffers, while it writes a large section. They measured 500 KiB.
const PROVIDER_BYTES: usize = 640 << 10;
/// The unwinders and buffers that the signal handler has for each core.
const CORE_BYTES: u64 = 128 << 10;

/// What must be spare for work whose cost cannot be made smaller: threads, buffers, a compressor's tables.
const SPARE_FOR_A_LOOK: u64 = 448 << 10;
const SPARE_FOR_A_PROFILE: u64 = 3 << 20;
#[cfg(target_os = "linux")]
const SPARE_FOR_TASKS: u64 = 4 << 20;

/// Following the tasks keeps their types in memory for as long as it lasts, while the host may grow.
const SPARE_FOR_FOLLOWING: u64 = 48 << 20;

/// The memory of one step of a dump. The step does without what does not fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Budget {
    spare: u64,
}

impl Budget {
    /// `spare` is what the cgroup, the machine and `RLIMIT_AS` have left, where any of them tells.
    pub(crate) fn of(spare: Option<u64>) -> Self {
        Self { spare: spare.unwrap_or(u64::MAX) }
    }

    #[cfg(all(test, native))]
    pub(crate) fn exactly(bytes: usize) -> Self {
        Self { spare: bytes as u64 * SHARE }
    }

    fn bytes(self) -> usize {
        (self.spare / SHARE).min(MOST) as usize
    }

    /// Refuses a snapshot, or any other look at one moment, that could get the process killed for memory.
    pub(crate) fn admit_look(self) -> Result<()> {
        self.admit("a dump", SPARE_FOR_A_LOOK)
    }

    /// Fails if there is no room to sample these threads on these cores and write the profile. A sampler that left
    /// out threads would mislead, so it may take up to half of what is spare.
    pub(crate) fn admit_profile(self, threads: u64, cores: u64) -> Result<()> {
        let sampling = threads * SAMPLED_THREAD_BYTES as u64 + cores * CORE_BYTES;
        self.admit("this profile", SPARE_FOR_A_PROFILE + 2 * sampling)
    }

    /// Fails if there is no room to name and write the samples. The host may have grown while they were taken.
    pub(crate) fn admit_rendering(self) -> Result<()> {
        self.admit("writing the profile", SPARE_FOR_A_PROFILE / 2)
    }

    /// Fails if there is no room to follow the tasks over time.
    pub(crate) fn admit_following(self) -> Result<()> {
        self.admit("following the tasks", SPARE_FOR_FOLLOWING)
    }

    /// Whether that can begin again without having to end at once, as it takes some of what is spare.
    #[cfg(native)]
    pub(crate) fn has_ample_room(self) -> bool {
        self.spare >= 2 * SPARE_FOR_FOLLOWING
    }

    /// Fails if there is no room for the `pprof` crate, which takes about `bytes` whatever we do.
    #[cfg(feature = "itimer")]
    pub(crate) fn admit_itimer(self, bytes: u64) -> Result<()> {
        self.admit("itimer, unlike the cpu mode,", 2 * bytes)
    }

    fn admit(self, what: &str, needed: u64) -> Result<()> {
        if self.spare >= needed {
            return Ok(());
        }
        Err(Error::Failed(format!(
            "memory is short: {} is spare, and {what} is safe only with {}; raise the limit, or run the sigdump \
             command from outside the service's cgroup",
            text::bytes(self.spare),
            text::bytes(needed)
        )))
    }

    /// Whether there is enough memory for every kind of dump, with all threads and tasks, in a process that has
    /// `threads` threads.
    #[cfg(target_os = "linux")]
    pub(crate) fn has_room_for_all(self, threads: u64, cores: u64) -> bool {
        self.spare >= SPARE_FOR_TASKS
            && self.threads() as u64 >= threads
            && self.admit_profile(threads, cores).is_ok()
    }

    /// Whether async tasks can be searched for.
    #[cfg(native)]
    pub(crate) fn has_room_for_tasks(self) -> bool {
        self.spare >= SPARE_FOR_TASKS
    }

    /// How many threads can be looked at.
    pub(crate) fn threads(self) -> usize {
        self.bytes() / THREAD_BYTES
    }

    /// How many state providers can run at once. They may take half of what is spare, so that even little is enough for one.
    pub(crate) fn providers(self) -> usize {
        2 * self.bytes() / PROVIDER_BYTES
    }

    /// The bytes for the starts of the providers' sections, which stay in memory until the snapshot is written.
    pub(crate) fn sections(self) -> usize {
        self.bytes()
    }

    /// How many descriptors can be looked at.
    pub(crate) fn descriptors(self) -> usize {
        self.bytes() / 2 / DESCRIPTOR_BYTES
    }

    /// How many mappings can be searched for tasks.
    #[cfg(native)]
    pub(crate) fn mappings(self) -> usize {
        self.bytes() / 2 / MAPPING_BYTES
    }

    /// The bytes for the stacks that a recording gathers.
    pub(crate) fn stacks(self) -> usize {
        (self.bytes() / 4).min(8 << 20)
    }

    /// The bytes of stacks that can be named and rendered, which takes many times their own size.
    pub(crate) fn rendered_stacks(self) -> usize {
        self.bytes() / 24
    }

    /// The bytes for what is gathered of async tasks.
    pub(crate) fn tasks(self) -> usize {
        (self.bytes() / 4).min(16 << 20)
    }

    /// The bytes for the search for the keepers of memory, which follows the reading of the tasks.
    #[cfg(native)]
    pub(crate) fn keepers(self) -> usize {
        self.tasks()
    }

    /// The bytes for reading symbols and debug information. They are freed before rendering begins.
    pub(crate) fn symbols(self) -> usize {
        self.bytes() / 4 * 3
    }
}
