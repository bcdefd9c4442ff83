//! What a core file tells besides memory: its threads, its signal and its mapped files.
//!
//! The records are defined in Linux's `include/linux/elfcore.h` and `fs/binfmt_elf.c`.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::headers::LIMIT;
use crate::model::{ThreadName, Tid};
use crate::sys::halt::{self, SavedRegisters};
use crate::sys::native::Registers;
use crate::sys::native::all_registers::AllRegisters;
use crate::sys::native::other::Mapping;

const NT_PRSTATUS: u32 = 1;
const NT_PRPSINFO: u32 = 3;
const NT_AUXV: u32 = 6;
const NT_SIGINFO: u32 = 0x5349_4749;
const NT_FILE: u32 = 0x4649_4c45;
/// Where `elf_prstatus` has the thread's id and its registers, and `elf_prpsinfo` the process's id.
const THREAD_ID: usize = 32;
const REGISTERS: usize = 112;
const PROCESS_ID: usize = 24;
/// The kernel writes no longer list of files.
const MAX_NOTE_BYTES: u64 = 16 << 20;
const MAX_NOTES: usize = 1 << 20;
const MAX_THREADS: usize = 1 << 16;

pub(crate) struct CoreThread {
    pub(crate) tid: Tid,
    /// A core has no names. Only a thread that sigdump has halted at a crash has left its own.
    pub(crate) name: ThreadName,
    pub(super) saved: SavedRegisters,
    /// The system call that the kernel says it was waiting in.
    pub(super) call: Option<(i64, [u64; 6])>,
}

pub(super) struct MappedFile {
    pub(super) range: Range<u64>,
    pub(super) is_start_of_file: bool,
    pub(super) path: PathBuf,
}

#[derive(Default)]
pub(super) struct Notes {
    pub(super) pid: i32,
    pub(super) threads: Vec<CoreThread>,
    pub(super) signal: Option<[u8; 128]>,
    pub(super) mappings: Vec<MappedFile>,
    /// This field and the next two are addresses.
    pub(super) in_executable: Option<u64>,
    pub(super) vdso: Option<u64>,
    pub(super) in_main_stack: Option<u64>,
    pub(super) is_damaged: bool,
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect()
}

fn id_at(bytes: &[u8], offset: usize) -> Option<i32> {
    Some(i32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?)).filter(|id| *id > 0)
}

impl Notes {
    /// `parts` are where the file has notes.
    pub(super) fn read(file: &File, parts: &[Range<u64>]) -> Self {
        let (mut notes, mut left) = (Self::default(), MAX_NOTES);
        for mut part in parts.iter().cloned() {
            while !part.is_empty() && !notes.is_damaged {
                left = left.saturating_sub(1);
                notes.is_damaged = left == 0 || notes.read_next(file, &mut part).is_none();
            }
        }
        let mut seen = BTreeSet::new();
        notes.threads.retain(|thread| seen.insert(thread.tid));
        notes
    }

    /// Reads the note at the start of `part`, and takes it off that.
    fn read_next(&mut self, file: &File, part: &mut Range<u64>) -> Option<()> {
        let mut start = [0; 20];
        file.read_exact_at(&mut start, part.start).ok()?;
        let [name_bytes, bytes, kind] = [0, 1, 2].map(|at| u32::from_ne_bytes(start.as_chunks().0[at]));
        let at = part.start + 12 + u64::from(name_bytes).next_multiple_of(4);
        part.start = at + u64::from(bytes).next_multiple_of(4);
        (part.start <= part.end).then_some(())?;
        let is_new = match kind {
            NT_PRSTATUS => self.threads.len() < MAX_THREADS,
            NT_PRPSINFO => self.pid == 0,
            NT_AUXV => self.in_executable.is_none(),
            NT_SIGINFO => self.signal.is_none(),
            NT_FILE => self.mappings.is_empty(),
            _ => false,
        };
        if !is_new || !start[12..].starts_with(b"CORE\0") {
            return Some(());
        }
        let mut body =
            vec![0; u64::from(bytes).min(if kind == NT_FILE { MAX_NOTE_BYTES } else { 1024 }) as usize];
        file.read_exact_at(&mut body, at).ok()?;
        match kind {
            NT_PRSTATUS => self.threads.push(CoreThread::of(&body)?),
            NT_PRPSINFO => self.pid = id_at(&body, PROCESS_ID)?,
            NT_SIGINFO => self.signal = Some(*body.first_chunk()?),
            NT_FILE => self.mappings = mapped_files(&body).filter(|all| !all.is_empty())?,
            _ => {
                let pairs = words(&body);
                let value = |key| Some(pairs.as_chunks::<2>().0.iter().find(|[found, _]| *found == key)?[1]);
                (self.in_executable, self.vdso, self.in_main_stack) =
                    (value(libc::AT_ENTRY), value(libc::AT_SYSINFO_EHDR), value(libc::AT_EXECFN));
            }
        }
        Some(())
    }
}

/// The note has a count, the size of a page, three words for each mapping, and then their paths.
fn mapped_files(body: &[u8]) -> Option<Vec<MappedFile>> {
    let count = usize::try_from(u64::from_ne_bytes(*body.first_chunk()?)).ok()?;
    let (table, paths) = body.get(16..)?.split_at_checked(count.checked_mul(24)?)?;
    let mapping = |(&[start, end, page], path): (&[u64; 3], &[u8])| {
        let path = Mapping::path_of(path);
        (start < end && end < LIMIT).then_some(MappedFile {
            range: start..end,
            is_start_of_file: page == 0,
            path,
        })
    };
    Some(words(table).as_chunks().0.iter().zip(paths.split(|byte| *byte == 0)).filter_map(mapping).collect())
}

impl CoreThread {
    #[cfg(target_arch = "x86_64")]
    fn of(status: &[u8]) -> Option<Self> {
        /// Where `user_regs_struct` has each register of a signal's context, the call's number, its result and its arguments.
        const ORDER: [usize; 17] = [9, 8, 7, 6, 3, 2, 1, 0, 14, 13, 4, 5, 12, 10, 11, 19, 16];
        const CALL: (usize, usize, [usize; 6]) = (15, 10, [14, 13, 12, 7, 9, 8]);
        /// The kernel's own results for a call that is to be made again.
        const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;
        let registers = words(status.get(REGISTERS..REGISTERS + 27 * 8)?);
        let (number, result) = (registers[CALL.0] as i64, registers[CALL.1] as i64);
        let was_waiting = number >= 0 && (RESTARTS.contains(&result) || result == -i64::from(libc::EINTR));
        Some(Self {
            tid: id_at(status, THREAD_ID)?,
            name: ThreadName::default(),
            saved: ORDER.map(|at| registers[at]),
            call: was_waiting.then(|| (number, CALL.2.map(|at| registers[at]))),
        })
    }

    /// The kernel has stepped back to the call, as for a signal's handler.
    #[cfg(target_arch = "aarch64")]
    fn of(status: &[u8]) -> Option<Self> {
        let saved = *words(status.get(REGISTERS..)?).first_chunk()?;
        Some(Self { tid: id_at(status, THREAD_ID)?, name: ThreadName::default(), saved, call: None })
    }

    pub(crate) fn all_registers(&self) -> AllRegisters {
        AllRegisters::from_saved(&self.saved)
    }

    pub(crate) fn registers(&self) -> Registers {
        halt::registers_of(&self.saved)
    }

    /// A thread that sigdump has halted at a crash sleeps in our code. This puts it back where it was.
    pub(super) fn take_halted_state(&mut self, read: halt::ReadAll<'_>) {
        if let Some((name, saved)) = halt::find_in_core(self.tid, &self.saved, read) {
            (self.name, self.saved, self.call) = (ThreadName(name), saved, None);
        }
    }
}
