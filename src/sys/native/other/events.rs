//! Perf events that sample another process. The kernel copies each stack into a ring of ours, so
//! no thread is stopped or signalled, and the events end with the command's descriptors.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, SystemTime};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{CopiedStack, Mapping, filter};
use crate::sys::native::all_registers::{AllRegisters, Cpu};
use crate::sys::native::perf::{Attributes, EXCLUDE_HYPERVISOR, EXCLUDE_KERNEL};
use crate::sys::thread::Tid;
use crate::sys::{check, process, read_clock};

/// A record has at most 64 KiB.
const STACK_BYTES: u32 = 63 << 10;
/// The rings of all cores together, and the bounds of one.
const ALL_RINGS_BYTES: usize = 32 << 20;
const LARGEST_RING: usize = 2 << 20;
const SMALLEST_RING: usize = 128 << 10;
/// Each thread takes an event for each core.
const MOST_EVENTS: usize = 16 << 10;

/// Further bits of `perf_event_attr`'s flags.
const DISABLED: u64 = 1;
const INHERIT: u64 = 1 << 1;
const ENABLE_ON_EXEC: u64 = 1 << 12;
/// `mmap`, `comm`, `task`, `mmap2` and `comm_exec`.
const TELL_OF_CHANGES: u64 = 1 << 8 | 1 << 9 | 1 << 13 | 1 << 23 | 1 << 24;
/// `sample_id_all` and `use_clockid`.
const DATE_EVERY_RECORD: u64 = 1 << 18 | 1 << 25;

/// Which registers a sample has, by the kernel's numbers in `asm/perf_regs.h`: all general ones, and the counter.
const REGISTERS: u64 = if cfg!(target_arch = "x86_64") { 0xff_01ff } else { 0x1_ffff_ffff };
/// The DWARF number of each, in the order in which they come. The counter has none.
const X86_64_ORDER: [usize; 17] = [0, 3, 2, 1, 4, 5, 6, 7, usize::MAX, 8, 9, 10, 11, 12, 13, 14, 15];
const COUNTER_PLACE: usize = if cfg!(target_arch = "x86_64") { 8 } else { 32 };

/// Which threads are sampled.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    Only(&'a [Tid]),
    /// These threads, as many as there is room for, and all threads and processes that they start.
    Family(&'a [Tid]),
    /// The programs that the calling thread starts from now on, and all that they start.
    Commands,
}

pub(crate) struct Record {
    pub(crate) pid: i32,
    pub(crate) tid: Tid,
    pub(crate) time: SystemTime,
    pub(crate) news: News,
}

#[expect(clippy::large_enum_variant, reason = "nearly all records are samples")]
pub(crate) enum News {
    /// Without a stack in a 32-bit program.
    Sample(Option<CopiedStack>),
    /// A new mapping of code. Its path is not absolute if it has no file.
    Mapped(Mapping),
    Named {
        name: Vec<u8>,
        by_exec: bool,
    },
    Born {
        parent_pid: i32,
        parent_tid: Tid,
    },
    Exited,
    /// This many records did not fit into the buffer.
    Lost(u64),
}

pub(crate) struct Events {
    rings: Vec<Ring>,
    descriptors: Vec<OwnedFd>,
    /// Time in the kernel is sampled too, under the code that made the call.
    pub(crate) sees_kernel: bool,
    /// For how many of the threads there was no room.
    pub(crate) left_out: usize,
}

impl Events {
    /// The error says why there can be none, as a clause.
    pub(crate) fn open(scope: Scope<'_>, period: Duration) -> Result<Self, String> {
        if !filter::allows(filter::Call::PerfEvents) {
            return Err("a seccomp filter forbids them".to_owned());
        }
        let is_refusal = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        let opened = match Self::open_with(scope, period, true) {
            Err(error) if is_refusal(&error) => Self::open_with(scope, period, false),
            opened => opened,
        };
        opened.map_err(|error| {
            let level = process::read_text("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
            match level.trim().parse::<i32>() {
                Ok(level @ 3..) if is_refusal(&error) => {
                    format!("kernel.perf_event_paranoid is {level}, and they need 2")
                }
                _ => error.to_string(),
            }
        })
    }

    fn open_with(scope: Scope<'_>, period: Duration, sees_kernel: bool) -> io::Result<Self> {
        const THREAD_TIME_REGISTERS_AND_STACK: u64 = 1 << 1 | 1 << 2 | 1 << 12 | 1 << 13;
        let (tids, flags) = match scope {
            Scope::Only(tids) => (tids, 0),
            Scope::Family(tids) => (tids, INHERIT | TELL_OF_CHANGES),
            Scope::Commands => (&[0][..], INHERIT | TELL_OF_CHANGES | DISABLED | ENABLE_ON_EXEC),
        };
        let attributes = Attributes {
            sample_type: THREAD_TIME_REGISTERS_AND_STACK,
            flags: flags
                | DATE_EVERY_RECORD
                | EXCLUDE_HYPERVISOR
                | if sees_kernel { 0 } else { EXCLUDE_KERNEL },
            user_registers: REGISTERS,
            user_stack: STACK_BYTES,
            clock: libc::CLOCK_MONOTONIC,
            ..Attributes::task_clock(period)
        };
        let cores = online_cores(tids)?;
        let limit = process::Process::THIS
            .descriptor_limit()
            .map_or(MOST_EVENTS, |limit| (limit as usize / 4).min(MOST_EVENTS));
        let (tids, left_out) = tids.split_at(tids.len().min((limit / cores.len()).max(1)));
        let mut by_core = Vec::new();
        for core in &cores {
            let opened = tids.iter().map(|tid| attributes.open(*tid, Some(*core)));
            let living = opened.filter(|event| {
                !event.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
            });
            by_core.push(living.collect::<io::Result<Vec<OwnedFd>>>()?);
        }
        let mut bytes =
            (ALL_RINGS_BYTES / cores.len().next_power_of_two()).clamp(4 * SMALLEST_RING, LARGEST_RING);
        let rings = loop {
            let mapped =
                by_core.iter().filter_map(|events| events.first()).map(|event| Ring::map(event, bytes));
            match mapped.collect::<io::Result<Vec<Ring>>>() {
                Ok(rings) => break rings,
                Err(_) if bytes > SMALLEST_RING => bytes /= 2,
                Err(error) => {
                    return Err(io::Error::other(format!(
                        "their memory was refused ({error}); raise ulimit -l"
                    )));
                }
            }
        };
        for (first, others) in by_core.iter().filter_map(|events| events.split_first()) {
            const SET_OUTPUT: libc::Ioctl = 0x2405;
            for event in others {
                // SAFETY: both descriptors are open, and the request touches no memory.
                check(unsafe { libc::ioctl(event.as_raw_fd(), SET_OUTPUT, first.as_raw_fd()) })?;
            }
        }
        Ok(Self {
            rings,
            descriptors: by_core.into_iter().flatten().collect(),
            sees_kernel,
            left_out: left_out.len(),
        })
    }

    /// What has come since the last call, in order of time.
    pub(crate) fn drain(&mut self) -> Vec<Record> {
        let (now, clock) = (SystemTime::now(), read_clock(libc::CLOCK_MONOTONIC).unwrap_or_default());
        let date = |time: u64| now + Duration::from_nanos(time) - clock;
        // All ends are read first, so that no record overtakes an earlier one in another ring.
        let ends = Vec::from_iter(self.rings.iter().map(|ring| ring.head().load(Acquire)));
        let mut records = Vec::new();
        for (ring, end) in self.rings.iter_mut().zip(ends) {
            records.extend(std::iter::from_fn(|| ring.next(end)).filter_map(|bytes| parse(&bytes, date)));
        }
        records.sort_by_key(|record| record.time);
        records
    }

    /// Whether every thread had ended before it could be sampled.
    pub(crate) fn is_empty(&self) -> bool {
        self.descriptors.is_empty()
    }
}

/// The online cores, from the lines `cpu0` and so on, which a container has even without `/sys`. lxcfs lists fewer
/// cores there, under other numbers, so the cores that we or any of `tids` may run on are added.
fn online_cores(tids: &[Tid]) -> io::Result<Vec<c_int>> {
    let listed = process::read_text("/proc/stat")?;
    let mut cores = std::collections::BTreeSet::from_iter(
        listed.lines().filter_map(|line| line.strip_prefix("cpu")?.split(' ').next()?.parse::<c_int>().ok()),
    );
    let threads = tids.iter().map(|tid| rustix::process::Pid::from_raw(*tid)).chain([None]);
    for allowed in threads.filter_map(|thread| sched_getaffinity(thread).ok()) {
        cores.extend((0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).map(|core| core as c_int));
    }
    if cores.is_empty() {
        Err(io::Error::other("/proc/stat lists no cores"))
    } else {
        Ok(Vec::from_iter(cores))
    }
}

/// The layouts are in `perf_event_open(2)`.
fn parse(bytes: &[u8], date: impl Fn(u64) -> SystemTime) -> Option<Record> {
    const LOST: u32 = 2;
    const COMM: u32 = 3;
    const EXIT: u32 = 4;
    const FORK: u32 = 7;
    const SAMPLE: u32 = 9;
    const MMAP2: u32 = 10;
    const BY_EXEC: u16 = 1 << 13;
    const ABI_64: u64 = 2;
    let half = |at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let word = |at: usize| Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let text = |at: usize| bytes.get(at..)?.split(|byte| *byte == 0).next();
    let (kind, last) = (half(0)?, word(bytes.len().checked_sub(8)?)?);
    let news = match kind {
        SAMPLE if word(24)? != ABI_64 => News::Sample(None),
        SAMPLE => {
            let end = 32 + 8 * REGISTERS.count_ones() as usize;
            let number = |place: usize| if Cpu::THIS == Cpu::X86_64 { X86_64_ORDER[place] } else { place };
            let values = (32..end).step_by(8).filter_map(word).enumerate();
            let values = values.map(|(place, value)| (number(place), value));
            let registers = AllRegisters::new(word(32 + 8 * COUNTER_PLACE)?, values);
            // The last word says how much of the room for the stack is filled.
            let stack = bytes.get(end + 8..)?.get(..last as usize).unwrap_or_default();
            News::Sample(Some(CopiedStack { registers, bytes: stack.to_vec(), taken: date(word(16)?) }))
        }
        MMAP2 => News::Mapped(Mapping {
            range: word(16)?..word(16)?.checked_add(word(24)?)?,
            offset: word(32)?,
            file: (half(40)?, half(44)?, word(48)?),
            path: Mapping::path_of(text(72).filter(|name| !name.starts_with(b"//")).unwrap_or_default()),
            moved_code: None,
        }),
        COMM => News::Named { name: text(16)?.to_vec(), by_exec: half(4)? as u16 & BY_EXEC != 0 },
        FORK => News::Born { parent_pid: half(12)? as i32, parent_tid: half(20)? as Tid },
        EXIT => News::Exited,
        LOST => News::Lost(word(16)?),
        _ => return None,
    };
    let tid = half(if matches!(kind, FORK | EXIT) { 16 } else { 12 })? as Tid;
    Some(Record {
        pid: half(8)? as i32,
        tid,
        time: date(if kind == SAMPLE { word(16)? } else { last }),
        news,
    })
}

/// A page of counters, and then the records. The kernel writes at the head, never past the tail.
struct Ring {
    mapping: NonNull<u8>,
    page: usize,
    bytes: usize,
}

// SAFETY: the mapping is owned, like a `Box`.
unsafe impl Send for Ring {}

impl Ring {
    /// `bytes` is a power of two.
    fn map(event: &OwnedFd, bytes: usize) -> io::Result<Self> {
        let (page, access) = (process::page_size() as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: asks for a new mapping at an address of the kernel's choice.
        let mapping = unsafe { mmap(ptr::null_mut(), page + bytes, access, MapFlags::SHARED, event, 0) }?;
        Ok(Self { mapping: NonNull::new(mapping.cast()).ok_or(io::ErrorKind::OutOfMemory)?, page, bytes })
    }

    fn counter(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both counters are aligned words in the first page, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.mapping.as_ptr().add(offset).cast()) }
    }

    fn head(&self) -> &AtomicU64 {
        self.counter(1024)
    }

    /// The next record that ends by `head`.
    fn next(&mut self, head: u64) -> Option<Vec<u8>> {
        let tail = self.counter(1032);
        let start = tail.load(Acquire);
        let header = (start < head).then(|| self.copy(start, 8))?;
        let length = u64::from(u16::from_ne_bytes(*header.last_chunk()?)).clamp(8, (head - start).max(8));
        let record = self.copy(start, length as usize);
        tail.store(start + length, Release);
        Some(record)
    }

    fn copy(&self, start: u64, length: usize) -> Vec<u8> {
        let start = start as usize % self.bytes;
        let before_wrap = length.min(self.bytes - start);
        // SAFETY: a record is shorter than the ring, so both parts lie in the mapping. They are between
        // the tail and the head, where the kernel does not write.
        unsafe {
            let part = |at: usize, length| {
                std::slice::from_raw_parts(self.mapping.as_ptr().add(self.page + at), length)
            };
            [part(start, before_wrap), part(0, length - before_wrap)].concat()
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: unmaps exactly what `map` mapped, which nothing borrows any more.
        _ = unsafe { munmap(self.mapping.as_ptr().cast(), self.page + self.bytes) };
    }
}
