//! A core file, as the kernel or `gcore` writes it. See <https://man7.org/linux/man-pages/man5/core.5.html>.
//!
//! It is read in pieces, and never loaded or mapped. Every number and path in it is untrusted: each count has a
//! bound, and a file that it names is used only if it is the very build that the process had loaded.

mod headers;
mod modules;
mod notes;
mod segments;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub(crate) use notes::CoreThread;
pub(super) use segments::Segments;

use self::modules::CoreModule;
use self::notes::Notes;
use super::code_map::Elsewhere;
use super::{CodeMap, Image, Live, Region, Residence};
use crate::model::note::{CoreNote, Note};
use crate::model::{FrameTable, Module, Tid};
use crate::sys::halt;
use crate::sys::native::task::Blocked;

/// A core whose modules do not have their files yet.
pub(crate) struct UnmatchedCore {
    segments: Segments,
    notes: Notes,
    /// The executable comes first.
    modules: Vec<CoreModule>,
    written: SystemTime,
}

pub(crate) struct CoreFile {
    pub(crate) pid: i32,
    /// When the file was last written. A core has no time of its own.
    pub(crate) written: SystemTime,
    /// The one that took the signal comes first.
    pub(crate) threads: Vec<CoreThread>,
    /// That signal's `siginfo_t`.
    pub(crate) signal: Option<[u8; 128]>,
    /// What is missing.
    pub(crate) notes: Vec<Note>,
    segments: Arc<Segments>,
    regions: Vec<Region>,
    modules: Vec<CoreModule>,
    code: Arc<CodeMap>,
}

impl UnmatchedCore {
    /// This many bytes of a file tell whether it is a core.
    pub(crate) const START_BYTES: usize = headers::START_BYTES;

    pub(crate) fn is_start_of_core(start: &[u8]) -> bool {
        headers::is_core(start)
    }

    /// An error completes a sentence that starts with the file.
    pub(crate) fn read(file: File, written: SystemTime) -> Result<Self, String> {
        let headers = headers::read(&file)?;
        let notes = Notes::read(&file, &headers.notes);
        let segments = Segments::new(file, headers.loads);
        let modules = modules::find(&segments, &notes);
        if !modules.first().is_some_and(|first| first.module.is_executable) {
            return Err(if segments.missing_bytes() > 0 {
                "is cut off before the first page of its program; raise the limit on cores, as with `ulimit -c unlimited`"
            } else {
                "does not have the first page of its program, which tells the build; set /proc/PID/coredump_filter to 0x33"
            }
            .to_owned());
        }
        Ok(Self { segments, notes, modules, written })
    }

    /// The executable comes first.
    pub(crate) fn modules(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter().map(|found| &*found.module)
    }

    /// Looks for each module at its own path, in `directory`, and among the files that `offered` gives for it, of
    /// which the one that tells most comes first. An error completes a sentence that starts with the core.
    pub(crate) fn with_files(
        self,
        directory: &Path,
        offered: &dyn Fn(&Module) -> Vec<PathBuf>,
    ) -> Result<CoreFile, String> {
        let Self { mut segments, notes, mut modules, written } = self;
        let missing_bytes = segments.missing_bytes();
        let mut remarks = Vec::from_iter((missing_bytes > 0).then_some(CoreNote::Cut { missing_bytes }));
        remarks.extend((notes.is_damaged || notes.threads.is_empty()).then_some(CoreNote::DamagedNotes));
        for found in &mut modules {
            found.match_files(directory, offered(&found.module), &mut segments)?;
        }
        let mut room = modules::MAX_TABLE_BYTES;
        let loaded = modules
            .iter()
            .zip(1..)
            .map(|(found, number)| found.loaded(number, &segments, &mut room))
            .collect();
        let segments = Arc::new(segments);
        let code = CodeMap {
            elsewhere: Some(Elsewhere::Core(Arc::clone(&segments))),
            ..CodeMap::new(loaded, Default::default())
        };
        let mut threads = notes.threads;
        for thread in &mut threads {
            thread.take_halted_state(&|address, into| segments.read(address, into) == into.len());
        }
        let is_in_use = |found: &&CoreModule| {
            let code = found.module.code_in_memory();
            found.module.is_executable || threads.iter().any(|thread| code.contains(&thread.registers().pc))
        };
        let without_code = modules.iter().filter(|found| !found.has_code(&segments)).filter(is_in_use);
        remarks.extend(without_code.map(|found| CoreNote::NoCode {
            path: found.module.path.display().to_string(),
            build_id: found.module.build_id_hex(),
        }));
        let mut files = Vec::from_iter(notes.mappings.into_iter().map(|mapping| mapping.range));
        if files.is_empty() {
            files.extend(modules.iter().flat_map(|found| found.ranges.iter().cloned()));
        }
        let stacks = threads.iter().map(|thread| thread.registers().sp).chain(notes.in_main_stack).collect();
        Ok(CoreFile {
            regions: segments.regions(files, stacks),
            pid: notes.pid,
            signal: notes.signal,
            notes: remarks.into_iter().map(Note::Core).collect(),
            code: Arc::new(code),
            written,
            threads,
            segments,
            modules,
        })
    }
}

impl CoreFile {
    pub(crate) fn is_cut(&self) -> bool {
        self.segments.missing_bytes() > 0
    }

    /// What `/proc` would have told of the thread.
    pub(crate) fn place_of(&self, thread: &CoreThread) -> Blocked {
        let read = |address, into: &mut [u8]| self.segments.read(address, into) == into.len();
        let call = thread.call.or_else(|| match halt::activity_of(&thread.saved, &read) {
            halt::Activity::Waiting(call) => call,
            halt::Activity::Running => None,
        });
        Blocked { call, sp: thread.registers().sp, pc: thread.registers().pc }
    }

    /// Where a thread has entered a library that is missing here, and so cannot be unwound. That is the first word on
    /// its stack that follows a call out of known code.
    #[cfg(target_arch = "x86_64")]
    fn caller_of_missing_code(&self, at: Blocked) -> Option<Blocked> {
        const SEARCHED_BYTES: u64 = 1024;
        let image: &dyn Image = self;
        let missing = self.code.find(at.pc).filter(|loaded| loaded.tables.is_none())?;
        let word = |address: u64| image.array(address).map(u64::from_ne_bytes);
        let after = |end: u64, distance: &[u8]| {
            Some(end.wrapping_add_signed(i32::from_le_bytes(*distance.first_chunk()?).into()))
        };
        let enters_it = |slot: Option<u64>| slot.and_then(word).is_some_and(|to| missing.code.contains(&to));
        let follows_call = |address: u64| {
            match image.array::<6>(address.wrapping_sub(6)) {
            Some([0xff, 0x15, distance @ ..]) => enters_it(after(address, &distance)),
            Some([_, 0xe8, distance @ ..]) => after(address, &distance).is_some_and(|stub| {
                matches!(image.array::<6>(stub), Some([0xff, 0x25, distance @ ..]) if enters_it(after(stub + 6, &distance)))
            }),
            // Through a register.
            Some([.., 0xff, 0xd0..=0xd7]) => true,
            _ => false,
        }
        };
        (at.sp..at.sp.saturating_add(SEARCHED_BYTES)).step_by(8).find_map(|slot| {
            let pc = word(slot).filter(|pc| self.code.function_start(*pc).is_some() && follows_call(*pc))?;
            Some(Blocked { sp: slot + 8, pc, ..at })
        })
    }

    /// Frame records lead out of such code.
    #[cfg(target_arch = "aarch64")]
    fn caller_of_missing_code(&self, _: Blocked) -> Option<Blocked> {
        None
    }

    fn find(&self, module: &Module) -> Option<&CoreModule> {
        self.modules
            .iter()
            .find(|found| (&found.module.path, found.module.bias) == (&module.path, module.bias))
    }
}

impl Image for CoreFile {
    fn live(&self) -> Option<&dyn Live> {
        None
    }

    fn threads(&self) -> io::Result<Vec<Tid>> {
        Ok(self.threads.iter().map(|thread| thread.tid).collect())
    }

    fn blocked(&self, tid: Tid) -> io::Result<Option<Blocked>> {
        let at = self.place_of(self.threads.iter().find(|it| it.tid == tid).ok_or(io::ErrorKind::NotFound)?);
        Ok(Some(self.caller_of_missing_code(at).unwrap_or(at)))
    }

    fn read(&self, address: u64, into: &mut [u8]) -> io::Result<usize> {
        Ok(self.segments.read(address, into))
    }

    fn regions(&self) -> io::Result<Vec<Region>> {
        Ok(self.regions.clone())
    }

    fn has_swapped(&self) -> bool {
        false
    }

    fn residence(&self, range: Range<u64>) -> io::Result<Vec<(Range<u64>, Residence)>> {
        Ok(self.segments.stored_in(range).into_iter().map(|range| (range, Residence::InMemory)).collect())
    }

    fn code(&self) -> Arc<CodeMap> {
        Arc::clone(&self.code)
    }

    fn frame_table(&self) -> FrameTable {
        FrameTable::new(self.modules.iter().map(|found| Arc::clone(&found.module)).collect())
    }

    fn module_paths<'a>(&'a self, module: &'a Module) -> Box<dyn Iterator<Item = PathBuf> + 'a> {
        Box::new(self.find(module).and_then(|found| found.program.clone()).into_iter())
    }

    fn offered_file(&self, module: &Module) -> Option<PathBuf> {
        self.find(module)?.debug_file.clone()
    }
}
