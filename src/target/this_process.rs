//! The process that the library is linked into.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::code_map::{Loaded, UnwindTables};
use super::{CodeMap, Image, Live, Region, Residence, regions};
use crate::model::{FrameTable, Module, Tid};
use crate::sys::fork::PerProcess;
use crate::sys::native::loader::sightings::{self, Library};
use crate::sys::native::loader::{self, Changes};
use crate::sys::native::task::{self, Blocked, Status};
use crate::sys::native::{core_clocks, memory};
use crate::sys::process::Process;
use crate::sys::sync::Lock;
use crate::sys::{maps, process, thread};

pub(crate) fn this_process() -> Arc<dyn Live> {
    static THIS: PerProcess<Arc<ThisProcess>> = PerProcess::new();
    THIS.get().clone()
}

#[derive(Default)]
struct ThisProcess(Lock<Seen>);

/// The modules that have been loaded at any time.
#[derive(Default)]
struct Seen {
    modules: Vec<Arc<Module>>,
    /// Each module's number. The key is the module without its bias.
    numbers: HashMap<Module, u16>,
    latest: Weak<CodeMap>,
}

impl Image for ThisProcess {
    fn live(&self) -> Option<&dyn Live> {
        Some(self)
    }

    fn threads(&self) -> io::Result<Vec<Tid>> {
        task::list(Process::THIS)
    }

    fn blocked(&self, tid: Tid) -> io::Result<Option<Blocked>> {
        task::blocked(Process::THIS, tid)
    }

    fn read(&self, address: u64, into: &mut [u8]) -> io::Result<usize> {
        match memory::copy_by_kernel(address, into) {
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => Ok(0),
            Err(refusal) => match File::open(process::own("mem")) {
                Ok(memory) => Ok(memory.read_at(into, address).unwrap_or(0)),
                Err(error) => {
                    Err(io::Error::other(format!("process_vm_readv: {refusal}; /proc/self/mem: {error}")))
                }
            },
            copied => copied,
        }
    }

    fn regions(&self) -> io::Result<Vec<Region>> {
        regions::read(Process::THIS)
    }

    fn has_swapped(&self) -> bool {
        regions::has_swapped(Process::THIS)
    }

    fn residence(&self, range: Range<u64>) -> io::Result<Vec<(Range<u64>, Residence)>> {
        regions::residence(Process::THIS, range)
    }

    fn code(&self) -> Arc<CodeMap> {
        let mut seen = self.0.lock();
        let previous = seen.latest.upgrade();
        let is_current = |code: &&Arc<CodeMap>| {
            code.changes == loader::changes() && code.sighted.iter().flatten().count() == sightings::count()
        };
        if let Some(code) = previous.as_ref().filter(is_current) {
            return Arc::clone(code);
        }
        let code = Arc::new(seen.read(previous.as_deref()));
        seen.latest = Arc::downgrade(&code);
        code
    }

    fn frame_table(&self) -> FrameTable {
        FrameTable::new(self.0.lock().modules.clone())
    }

    fn module_paths<'a>(&'a self, module: &'a Module) -> Box<dyn Iterator<Item = PathBuf> + 'a> {
        // This link leads to the running executable even after a deploy has replaced it.
        let running = module.is_executable.then(|| process::own("exe").into());
        // The kernel follows a file that is moved, and lets root open one that was deleted.
        let mapped = std::iter::once_with(|| {
            let code = module.code.start.wrapping_add(module.bias);
            let file = module.path.is_absolute().then(|| file_at(code))??;
            let link = process::own(format_args!("map_files/{:x}-{:x}", file.range.start, file.range.end));
            Some([file.path, link.into()])
        });
        let mapped = mapped.flatten().flatten();
        Box::new([module.path.clone()].into_iter().chain(running).chain(mapped))
    }
}

impl Live for ThisProcess {
    fn process(&self) -> Process {
        Process::THIS
    }

    fn thread_known_as(&self, inner: Tid) -> Option<Tid> {
        Some(inner)
    }

    fn thread_count(&self) -> Option<u64> {
        Process::THIS.thread_count()
    }

    fn is_ours(&self, tid: Tid) -> bool {
        thread::is_ours(tid)
    }

    fn status(&self, tid: Tid) -> io::Result<Status> {
        task::status(Process::THIS, tid)
    }

    fn last_ran(&self, tid: Tid) -> Option<Duration> {
        task::last_ran(Process::THIS, tid)
    }

    fn core_clocks(&self, cores: &BTreeSet<usize>) -> BTreeMap<usize, Duration> {
        core_clocks::read(cores)
    }

    fn cpu_time(&self, tid: Tid) -> Option<Duration> {
        task::cpu_time(tid)
    }
}

impl Seen {
    fn read(&mut self, previous: Option<&CodeMap>) -> CodeMap {
        let mut executable = Some(without_deleted_mark(loader::executable()));
        let (mut loaded, mut changes) = (Vec::new(), Changes::default());
        loader::for_each(|object| {
            changes = object.changes;
            let executable = executable.take();
            let Some((code, code_offset)) = object.code() else { return ControlFlow::Continue(()) };
            let in_memory = code.start.wrapping_add(object.bias)..code.end.wrapping_add(object.bias);
            let mut module = Module {
                is_executable: executable.is_some(),
                path: executable.unwrap_or_else(|| object.path.to_owned()),
                build_id: object.build_id().unwrap_or_default().to_vec(),
                inode: None,
                code,
                code_offset,
                bias: object.bias,
            };
            // The kernel's list is long, so it is read only for what the loader does not know.
            let is_relative = module.path.is_relative() && !module.is_vdso();
            if (is_relative || module.build_id.is_empty())
                && let Some(MappedFile { path, inode, .. }) =
                    file_at(in_memory.start).or_else(|| file_at(object.start()?))
            {
                module.inode = module.build_id.is_empty().then_some(inode);
                module.path = if is_relative { without_deleted_mark(path) } else { module.path };
            }
            let is_vdso = module.is_vdso();
            if let Some(number) = self.number(module) {
                let known = previous.and_then(|previous| previous.numbered(number)?.tables.clone());
                let tables = known.or_else(|| UnwindTables::read(object));
                loaded.push(Loaded {
                    number,
                    bias: object.bias,
                    code: in_memory,
                    permanent: object.permanent,
                    is_vdso,
                    tables,
                    loaders_entry: object.loaders_entry(),
                });
            }
            ControlFlow::Continue(())
        });
        let sighted = sightings::all().map(|library| self.number_of_sighted(library?, &loaded)).collect();
        CodeMap { sighted, ..CodeMap::new(loaded, changes) }
    }

    /// The module number of a library that a signal handler has met. We may never have seen that library loaded.
    fn number_of_sighted(&mut self, library: &Library, loaded: &[Loaded]) -> Option<u16> {
        let is_it = |number: &u16| self.modules[usize::from(*number) - 1].build_id == library.build_id();
        let all = (1..=self.modules.len() as u16).rev();
        loaded.iter().map(|loaded| loaded.number).chain(all).find(is_it).or_else(|| {
            self.number(Module {
                path: std::path::absolute(library.path()).unwrap_or_else(|_| library.path().to_owned()),
                build_id: library.build_id().to_vec(),
                code: library.code.0.clone(),
                code_offset: library.code.1,
                bias: library.bias,
                ..Module::default()
            })
        })
    }

    /// The module's number in frames, or `None` once there are too many.
    fn number(&mut self, module: Module) -> Option<u16> {
        let key = Module { bias: 0, ..module.clone() };
        if !self.numbers.contains_key(&key) && self.modules.len() < FrameTable::MAX_MODULES {
            self.modules.push(Arc::new(module));
            self.numbers.insert(key.clone(), self.modules.len() as u16);
        }
        self.numbers.get(&key).copied()
    }
}

struct MappedFile {
    range: Range<u64>,
    path: PathBuf,
    inode: u64,
}

/// The file that is mapped at `address`.
fn file_at(address: u64) -> Option<MappedFile> {
    let found = maps::for_each(Process::THIS, |map| {
        if !map.range.contains(&address) {
            return ControlFlow::Continue(());
        }
        let path = PathBuf::from(OsStr::from_bytes(map.name));
        ControlFlow::Break(MappedFile { range: map.range, path, inode: map.inode })
    });
    found.ok()?.filter(|file| file.path.is_absolute())
}

fn without_deleted_mark(path: PathBuf) -> PathBuf {
    path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(Into::into).unwrap_or(path)
}
