//! The modules that are loaded at one moment, with their unwind tables.

use std::ops::{ControlFlow, Range};
use std::sync::{Arc, Weak};

use framehop::{ExplicitModuleSectionInfo, MustNotAllocateDuringUnwind, Unwinder as _};

use super::CUT;
use crate::model::{Frame, Module};
use crate::sys::fork::PerProcess;
use crate::sys::native::loader::{self, Bytes, Changes, Object};
use crate::sys::process;
use crate::sys::sync::Lock;

pub(super) type Unwinder = framehop::UnwinderNative<Bytes, MustNotAllocateDuringUnwind>;

/// The first bytes of `.eh_frame_hdr` as every linker writes it: version 1, a relative pointer to
/// `.eh_frame`, a count, and a sorted table of 32-bit offsets.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

static LATEST: PerProcess<Lock<Weak<Modules>>> = PerProcess::new();

/// Never changes once made, and owns or outlives all that it points to, so a signal handler can
/// use it while libraries come and go.
pub(crate) struct Modules {
    /// In order of address.
    loaded: Vec<Loaded>,
    changes: Changes,
    pub(super) unwinder: Unwinder,
}

pub(super) struct Loaded {
    number: u16,
    bias: u64,
    pub(super) code: Range<u64>,
    permanent: bool,
    tables: Option<Tables>,
}

/// `.eh_frame_hdr` and `.eh_frame`, each with its address in the file.
#[derive(Clone)]
struct Tables {
    index: (u64, Bytes),
    frames: (u64, Bytes),
}

impl Modules {
    /// What is loaded now. Costs little while someone holds the last answer and nothing changed.
    pub(crate) fn current() -> Arc<Self> {
        let mut latest = LATEST.get().lock();
        let previous = latest.upgrade();
        if let Some(modules) = previous.as_ref().filter(|modules| modules.changes == loader::changes()) {
            return Arc::clone(modules);
        }
        let modules = Arc::new(Self::read(previous.as_deref()));
        *latest = Arc::downgrade(&modules);
        modules
    }

    fn read(previous: Option<&Self>) -> Self {
        let mut modules = Self { loaded: Vec::new(), changes: Changes::default(), unwinder: Unwinder::new() };
        let executable =
            std::env::current_exe().unwrap_or_else(|_| std::env::args_os().next().unwrap_or_default().into());
        let executable = executable
            .to_str()
            .and_then(|path| path.strip_suffix(" (deleted)"))
            .map_or(executable.clone(), Into::into);
        let mut executable = Some(executable);
        let mut maps: Option<String> = None;
        loader::for_each(|object| {
            modules.changes = object.changes;
            let executable = executable.take();
            let Some((code, code_offset)) = object.code() else { return ControlFlow::Continue(()) };
            let in_memory = code.start.wrapping_add(object.bias)..code.end.wrapping_add(object.bias);
            let build_id = object.build_id().unwrap_or_default().to_vec();
            let inode = build_id.is_empty().then(|| {
                inode_at(
                    maps.get_or_insert_with(|| process::read_text("/proc/self/maps").unwrap_or_default()),
                    in_memory.start,
                )
            });
            let is_executable = executable.is_some();
            let path = executable.unwrap_or_else(|| object.path.to_owned());
            let module = Module { path, is_executable, build_id, inode: inode.flatten(), code, code_offset };
            if let Some(number) = module.register(object.bias) {
                let known = previous.and_then(|previous| previous.numbered(number)?.tables.clone());
                let tables = known.or_else(|| Tables::read(object));
                modules.add(Loaded {
                    number,
                    bias: object.bias,
                    code: in_memory,
                    permanent: object.permanent,
                    tables,
                });
            }
            ControlFlow::Continue(())
        });
        modules.loaded.sort_by_key(|loaded| loaded.code.start);
        modules
    }

    fn add(&mut self, loaded: Loaded) {
        if let Some(Tables { index, frames }) = loaded.tables.clone() {
            let span = |(address, bytes): &(u64, Bytes)| Some(*address..address + bytes.len() as u64);
            let sections = ExplicitModuleSectionInfo {
                base_svma: 0,
                text_svma: None,
                text: None,
                stubs_svma: None,
                stub_helper_svma: None,
                got_svma: None,
                unwind_info: None,
                eh_frame_svma: span(&frames),
                eh_frame: Some(frames.1),
                eh_frame_hdr_svma: span(&index),
                eh_frame_hdr: Some(index.1),
                debug_frame: None,
                text_segment_svma: None,
                text_segment: None,
            };
            self.unwinder.add_module(framehop::Module::new(
                String::new(),
                loaded.code.clone(),
                loaded.bias,
                sections,
            ));
        }
        self.loaded.push(loaded);
    }

    fn numbered(&self, number: u16) -> Option<&Loaded> {
        self.loaded.iter().find(|loaded| loaded.number == number)
    }

    /// The module whose code holds `address`. Safe in a signal handler.
    pub(super) fn find(&self, address: u64) -> Option<&Loaded> {
        let after = self.loaded.partition_point(|loaded| loaded.code.start <= address);
        self.loaded.get(after.checked_sub(1)?).filter(|loaded| address < loaded.code.end)
    }

    /// Where the function around `address` starts in memory.
    pub(super) fn function_start(&self, address: u64) -> Option<u64> {
        let loaded = self.find(address)?;
        Some(
            loaded
                .tables
                .as_ref()?
                .function_start(address.wrapping_sub(loaded.bias))?
                .wrapping_add(loaded.bias),
        )
    }

    /// Where the function around `frame` starts in its file.
    pub(crate) fn function_start_in_file(&self, frame: Frame) -> Option<u64> {
        self.numbered(frame.module())?.tables.as_ref()?.function_start(frame.address())
    }
}

impl Loaded {
    /// Whether its frames can be unwound. Safe in a signal handler.
    pub(super) fn has_tables(&self) -> bool {
        self.tables.is_some()
    }
}

impl Tables {
    fn read(object: &Object<'_>) -> Option<Self> {
        let (index_address, index_length) = object.eh_frame_hdr()?;
        let index =
            object.keep(index_address, index_length).filter(|index| index.starts_with(&USUAL_HEADER))?;
        let distance = i32::from_ne_bytes(*index.get(4..)?.first_chunk()?);
        let address = (index_address + 4).checked_add_signed(distance.into())?;
        let rest = object.bytes_from(address)?;
        // Nothing records the section's length. It matters only where the bytes are copied.
        let mut length = if object.permanent { rest.len() } else { 0 };
        while let Some(record @ 1..) =
            rest.get(length..).and_then(<[u8]>::first_chunk).map(|word| u32::from_ne_bytes(*word))
        {
            length += 4 + record as usize;
        }
        let frames = object.keep(address, (length + 4).min(rest.len()))?;
        Some(Self { index: (index_address, index), frames: (address, frames) })
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        let (base, index) = &self.index;
        let (rows, _) = index.get(12..)?.as_chunks::<8>();
        let start =
            |&[a, b, c, d, ..]: &[u8; 8]| base.wrapping_add_signed(i32::from_ne_bytes([a, b, c, d]).into());
        rows.get(rows.partition_point(|row| start(row) <= address).checked_sub(1)?).map(start)
    }
}

fn inode_at(maps: &str, address: u64) -> Option<u64> {
    maps.lines().find_map(|line| {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let span = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        span.contains(&address).then(|| fields.nth(3)?.parse().ok())?
    })
}

/// The time between two looks at the modules. It gives the frame for an address that was sampled
/// in that time, and never one in a library that may have been somewhere else just then.
pub(crate) struct Interval<'a> {
    before: &'a Modules,
    after: &'a Modules,
    /// No library came and went unseen.
    all_seen: bool,
}

impl<'a> Interval<'a> {
    pub(crate) fn new(before: &'a Modules, after: &'a Modules) -> Self {
        let is_new =
            |loaded: &&Loaded| !before.find(loaded.code.start).is_some_and(|old| old.is_same(loaded));
        let all_seen = before.changes.unloads == after.changes.unloads
            || after.loaded.iter().filter(is_new).count() as u64
                == after.changes.loads.wrapping_sub(before.changes.loads);
        Self { before, after, all_seen }
    }

    pub(crate) fn frame(&self, address: u64) -> Frame {
        if address == CUT {
            return Frame::TRUNCATED;
        }
        let owner = match (self.before.find(address), self.after.find(address)) {
            (Some(old), Some(new)) => old.is_same(new).then_some(old),
            (old, new) => old.or(new),
        };
        let sure = owner.filter(|loaded| loaded.permanent || self.all_seen);
        sure.map_or(Frame::UNKNOWN, |loaded| Frame::new(loaded.number, address.wrapping_sub(loaded.bias)))
    }

    /// Whether `address` still means at the end what it meant when it was sampled.
    pub(crate) fn still_holds(&self, address: u64) -> bool {
        address == CUT || self.frame(address) != Frame::UNKNOWN && self.after.find(address).is_some()
    }
}

impl Loaded {
    fn is_same(&self, other: &Self) -> bool {
        (self.number, self.bias) == (other.number, other.bias)
    }
}
