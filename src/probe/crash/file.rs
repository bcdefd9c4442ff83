//! Putting the raw report into the dump directory, by the store's rules but without the heap.
//! All but `share_with_children` runs in the handler.

use std::ffi::CStr;
use std::fmt::{self, Display};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use chrono::{DateTime, Datelike, Timelike};
use rustix::fs::{self, FileType, FlockOperation, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

const PATH_BYTES: usize = 4096;
const STREAM_BYTES: usize = 8 << 10;
const MOST_CHILDREN: usize = 500;
/// A pid has this many bits at most.
const PID_BITS: u32 = 22;

/// How many forked children have crashed, and the time and pid of the latest. They all share this memory.
#[repr(C)]
struct Children {
    count: AtomicU64,
    latest: [AtomicU64; MOST_CHILDREN],
}

static CHILDREN: OnceLock<Option<&'static Children>> = OnceLock::new();

/// Nobody rolls the history for a forked child that crashes, so such children do it among themselves.
pub(super) fn share_with_children() {
    let (access, size) = (ProtFlags::READ | ProtFlags::WRITE, size_of::<Children>());
    // SAFETY: asks for a new mapping, which is zeroed, aligned and never unmapped. Zeroes are valid atomics.
    CHILDREN.get_or_init(|| unsafe {
        rustix::mm::mmap_anonymous(std::ptr::null_mut(), size, access, MapFlags::SHARED)
            .ok()?
            .cast::<Children>()
            .as_ref()
    });
}

/// Where reports go.
pub(crate) struct Destination {
    pub(crate) directory: PathBuf,
    /// The directory must prove to be ours.
    pub(crate) is_default: bool,
    pub(crate) file_mode: u32,
    pub(crate) directory_mode: u32,
    pub(crate) history_size: usize,
    /// The service's name as it stands in file names.
    pub(crate) service: String,
}

/// Milliseconds since 1970, and what stands between the parts of the date and of the time.
pub(super) struct Time(pub(super) u64, pub(super) [&'static str; 2]);

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (at, [dash, colon]) =
            (DateTime::from_timestamp_millis(self.0 as i64).unwrap_or_default(), self.1);
        write!(f, "{:04}{dash}{:02}{dash}{:02}T", at.year(), at.month(), at.day())?;
        write!(f, "{:02}{colon}{:02}{colon}{:02}.{:03}Z", at.hour(), at.minute(), at.second(), self.0 % 1000)
    }
}

impl Destination {
    pub(super) fn file_name(&self, millis: u64, pid: u32) -> impl Display {
        fmt::from_fn(move |f| write!(f, "crash-{}-{}-{pid}.json", self.service, Time(millis, ["", ""])))
    }

    fn path<'a>(&self, name: impl Display, room: &'a mut [u8; PATH_BYTES]) -> Result<&'a CStr> {
        let mut rest = &mut room[..];
        let written = rest
            .write_all(self.directory.as_os_str().as_encoded_bytes())
            .and_then(|()| write!(rest, "{name}\0"));
        written.ok().and_then(|()| CStr::from_bytes_until_nul(room).ok()).ok_or(Errno::NAMETOOLONG)
    }

    /// The file gets its name only when it is whole.
    pub(super) fn write(
        &self,
        name: &str,
        json: impl FnOnce(&mut dyn fmt::Write) -> fmt::Result,
    ) -> Result<()> {
        let [one, other] = &mut [[0; PATH_BYTES]; 2];
        self.make_directory(self.path("", one)?)?;
        let (draft, path) =
            (self.path(format_args!("/.{name}.tmp"), one)?, self.path(format_args!("/{name}"), other)?);
        let file = create(draft, Mode::from_raw_mode(self.file_mode))?;
        // The lock shows that the draft is no leftover, and the mode undoes the umask. Not all file systems have them.
        let _ = (
            fs::flock(&file, FlockOperation::NonBlockingLockExclusive),
            fs::fchmod(&file, Mode::from_raw_mode(self.file_mode)),
        );
        let mut stream = Stream { file, room: [0; STREAM_BYTES], used: 0, error: Errno::IO };
        let written = json(&mut stream).and_then(|()| stream.flush()).or(Err(stream.error));
        let written = written.and_then(|()| fs::rename(draft, path));
        written.inspect_err(|_| _ = fs::unlink(draft))
    }

    fn make_directory(&self, directory: &CStr) -> Result<()> {
        // The directory was made at the start, but may have been removed since.
        let _ = fs::mkdir(directory, Mode::from_raw_mode(self.directory_mode));
        let found = fs::statat(fs::CWD, directory, fs::AtFlags::SYMLINK_NOFOLLOW)?;
        let is_ours = FileType::from_raw_mode(found.st_mode) == FileType::Directory
            && found.st_uid == crate::sys::uid()
            && found.st_mode & 0o002 == 0;
        if is_ours || !self.is_default { Ok(()) } else { Err(Errno::ACCESS) }
    }

    /// Counts a forked child's report, and removes the oldest but the first once there are too many.
    pub(super) fn roll_children(&self, millis: u64, pid: u32) {
        let Some(Some(children)) = CHILDREN.get() else { return };
        let Some(later) = children.count.fetch_add(1, SeqCst).checked_sub(1) else { return };
        let place = later as usize % self.history_size.saturating_sub(1).clamp(1, MOST_CHILDREN);
        let old = children.latest[place].swap(millis << PID_BITS | u64::from(pid), SeqCst);
        if old != 0 {
            let name = self.file_name(old >> PID_BITS, old as u32 & ((1 << PID_BITS) - 1));
            let _ = self.path(format_args!("/{name}"), &mut [0; PATH_BYTES]).and_then(fs::unlink);
        }
    }
}

fn create(path: &CStr, mode: Mode) -> Result<OwnedFd> {
    let create =
        || fs::openat(fs::CWD, path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, mode);
    create().or_else(|error| {
        let last = getrlimit(Resource::Nofile).current.unwrap_or(0).saturating_sub(1);
        if error == Errno::MFILE && last > 2 {
            // A descriptor that was set aside in the host's table could be closed or reused by the host.
            // SAFETY: the thread takes a copy of the table and closes the number only there. It never
            // returns to the code that owns it.
            unsafe { libc::syscall(libc::SYS_close_range, last, last, libc::CLOSE_RANGE_UNSHARE) };
        }
        create()
    })
}

/// Writes text of any length to a file, through a buffer.
struct Stream {
    file: OwnedFd,
    room: [u8; STREAM_BYTES],
    used: usize,
    /// Why a write has failed.
    error: Errno,
}

impl Stream {
    fn flush(&mut self) -> fmt::Result {
        let mut rest = &self.room[..std::mem::take(&mut self.used)];
        while !rest.is_empty() {
            let written = rustix::io::retry_on_intr(|| rustix::io::write(&self.file, rest));
            let written = written.inspect_err(|error| self.error = *error).or(Err(fmt::Error))?;
            rest = rest.get(written..).filter(|_| written > 0).ok_or(fmt::Error)?;
        }
        Ok(())
    }
}

impl fmt::Write for Stream {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for part in text.as_bytes().chunks(STREAM_BYTES) {
            if self.used + part.len() > STREAM_BYTES {
                self.flush()?;
            }
            self.room[self.used..][..part.len()].copy_from_slice(part);
            self.used += part.len();
        }
        Ok(())
    }
}

/// Our threads with private descriptors have a stand-in at its number.
pub(super) fn has_stderr() -> bool {
    // SAFETY: touches no memory.
    unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_GETFL) & libc::O_PATH == 0 }
}
