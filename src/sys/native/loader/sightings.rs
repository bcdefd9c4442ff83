//! Telling, in a signal handler, which library holds an address at this moment.
//!
//! A library from `dlopen` may be gone, and another be in its place, before a sample is collected. So the
//! handler identifies the library by the build id in its memory, and notes it in a list that only grows.
//!
//! glibc's [`_dl_find_object`] takes no lock. A library's headers are read by the kernel, which cannot fault.
//! That call would double the cost of a sample, so later samples compare only the build id, with plain loads.
//! All but `prepare` is safe in a signal handler, and may change `errno`.
//!
//! [`_dl_find_object`]: https://sourceware.org/glibc/manual/latest/html_node/Dynamic-Linker-Introspection.html

use std::cell::UnsafeCell;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use object::NativeEndian;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::FileHeader;

use super::build_id_among;
use crate::sys::native::memory::copy_from;
use crate::sys::thread::Tid;

/// Later libraries are known only if they are still loaded when their samples are collected.
const MOST_LIBRARIES: usize = 256;
const MOST_PATH_BYTES: usize = 400;
/// Linkers put the program headers and the notes this close to the start of a file.
const HEAD_BYTES: usize = 1536;
const ENDIAN: NativeEndian = NativeEndian {};

/// `struct dl_find_object`, as it is on x86-64 and aarch64.
#[derive(Clone, Default, PartialEq)]
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: u64,
    end: u64,
    link_map: u64,
    eh_frame_hdr: u64,
    reserved: [u64; 7],
}

type FindObject = unsafe extern "C" fn(*mut c_void, *mut FoundObject) -> c_int;

static FIND_OBJECT: OnceLock<Option<FindObject>> = OnceLock::new();
static SLOTS: [Slot; MOST_LIBRARIES] = [const { Slot::empty() }; MOST_LIBRARIES];
/// How many slots were handed out, and how many of them have been filled.
static TAKEN: AtomicUsize = AtomicUsize::new(0);
static FILLED: AtomicUsize = AtomicUsize::new(0);

struct Slot {
    is_filled: AtomicBool,
    library: UnsafeCell<MaybeUninit<Library>>,
}

// SAFETY: only the thread that took the slot writes to it, once, and nobody reads it before `is_filled` is set.
unsafe impl Sync for Slot {}

impl Slot {
    const fn empty() -> Self {
        Self { is_filled: AtomicBool::new(false), library: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    fn get(&self) -> Option<&Library> {
        // SAFETY: the flag is set after the only write.
        self.is_filled.load(Acquire).then(|| unsafe { (*self.library.get()).assume_init_ref() })
    }
}

/// One build of a library that a sample has met.
pub(crate) struct Library {
    build_id: ([u8; 32], usize),
    path: [u8; MOST_PATH_BYTES],
    /// The span of its code in the file's addresses, and the code's offset in the file.
    pub(crate) code: (Range<u64>, u64),
    /// Where it was loaded when it was first met.
    pub(crate) bias: u64,
}

impl Library {
    pub(crate) fn build_id(&self) -> &[u8] {
        self.build_id.0.get(..self.build_id.1).unwrap_or_default()
    }

    /// The path as it was given to the loader, so it may be relative.
    pub(crate) fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(&self.path).unwrap_or_default().to_bytes()))
    }
}

/// A library at the place where it is loaded now.
#[derive(Clone)]
pub(crate) struct Sighting {
    /// The library's place in [`all`].
    pub(crate) index: u8,
    pub(crate) bias: u64,
    /// This range and the next are addresses in memory.
    pub(crate) mapped: Range<u64>,
    pub(crate) eh_frame_hdr: u64,
}

/// The libraries that one walker has identified lately, each with where the loader and its build id were.
#[derive(Default)]
pub(crate) struct Identified {
    places: [Option<(FoundObject, u64, Sighting)>; 16],
    next: usize,
}

impl Identified {
    /// The library at `address`, if there is one and it has a build id. `address` must be in a frame of the calling
    /// thread, which is `caller`.
    pub(crate) fn identify(&mut self, caller: Tid, address: u64) -> Option<Sighting> {
        let (find, mut found) = ((*FIND_OBJECT.get()?)?, FoundObject::default());
        // SAFETY: the function only compares the address, and writes no more than `found`.
        if unsafe { find(std::ptr::without_provenance_mut(address as usize), &mut found) } != 0 {
            return None;
        }
        let has_build_id = |at: u64, sighting: &Sighting| {
            let library = SLOTS.get(usize::from(sighting.index)).and_then(Slot::get);
            // SAFETY: the bytes are in the first page of a library that the loader lists at this moment, and
            // the kernel has read them there. The thread has a frame in that library, so a host that unloads
            // it just now would fault on its return. The unwinder of panics relies on the same.
            let byte = |offset: u64| unsafe { std::ptr::read_volatile((at + offset) as *const u8) };
            library.is_some_and(|library| library.build_id().iter().zip(0..).all(|(id, at)| *id == byte(at)))
        };
        let mut known = self.places.iter().flatten();
        if let Some((.., sighting)) =
            known.find(|(then, at, sighting)| *then == found && has_build_id(*at, sighting))
        {
            return Some(sighting.clone());
        }
        let (sighting, build_id_at) = read_headers(caller, &found)?;
        self.next = (self.next + 1) % self.places.len();
        *self.places.get_mut(self.next)? = Some((found, build_id_at, sighting.clone()));
        Some(sighting)
    }
}

/// Looks for the function, which glibc has since 2.35. It is done at the start, because `dlsym` would wait
/// for a thread that hangs in a library's constructor.
pub(super) fn prepare() {
    // SAFETY: the name is a C string, and a symbol of this name is glibc's function, which has this type.
    FIND_OBJECT.get_or_init(|| unsafe {
        let function = libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr());
        std::mem::transmute::<*mut c_void, Option<FindObject>>(function)
    });
}

/// Grows whenever [`all`] has one more library.
pub(crate) fn count() -> usize {
    FILLED.load(Acquire)
}

/// `None` stands for a library that another thread is just adding.
pub(crate) fn all() -> impl Iterator<Item = Option<&'static Library>> {
    SLOTS.iter().take(TAKEN.load(Relaxed)).map(Slot::get)
}

/// Adds the library to the list if it is new. Also returns where its build id lies.
fn read_headers(caller: Tid, found: &FoundObject) -> Option<(Sighting, u64)> {
    // Words, so that the headers are aligned.
    let mut head = [0_u64; HEAD_BYTES / 8];
    copy_from(caller, found.start, object::bytes_of_slice_mut(&mut head)).ok()?;
    let head = object::bytes_of_slice(&head);
    let segments = FileHeader64::<NativeEndian>::parse(head).ok()?.program_headers(ENDIAN, head).ok()?;
    let of_kind = |kind| segments.iter().filter(move |segment| segment.p_type.get(ENDIAN) == kind);
    let build_id = of_kind(elf::PT_NOTE).find_map(|notes| {
        let bytes = head.get(notes.p_offset.get(ENDIAN) as usize..)?;
        build_id_among(bytes.get(..notes.p_filesz.get(ENDIAN) as usize)?, notes.p_align.get(ENDIAN))
    })?;
    let bias = found.start.wrapping_sub(of_kind(elf::PT_LOAD).next()?.p_vaddr.get(ENDIAN));
    let index = all().position(|library| library.is_some_and(|library| library.build_id() == build_id));
    let index = index.or_else(|| {
        let mut library = Library {
            build_id: ([0; 32], build_id.len()),
            path: read_path(caller, found.link_map)?,
            code: code_of(of_kind(elf::PT_LOAD))?,
            bias,
        };
        library.build_id.0.get_mut(..build_id.len())?.copy_from_slice(build_id);
        add(library)
    })?;
    let index = index.try_into().ok()?;
    let sighting = Sighting { index, bias, mapped: found.start..found.end, eh_frame_hdr: found.eh_frame_hdr };
    Some((sighting, found.start + (build_id.as_ptr().addr() - head.as_ptr().addr()) as u64))
}

fn code_of<'a>(loads: impl Iterator<Item = &'a ProgramHeader64<NativeEndian>>) -> Option<(Range<u64>, u64)> {
    let mut code = loads.filter(|segment| segment.p_flags.get(ENDIAN).contains(elf::PF_X));
    let first = code.next()?;
    let last = code.last().unwrap_or(first);
    let end = last.p_vaddr.get(ENDIAN).checked_add(last.p_memsz.get(ENDIAN))?;
    Some((first.p_vaddr.get(ENDIAN)..end, first.p_offset.get(ENDIAN)))
}

/// `l_name` is the second word of the public part of `struct link_map`.
fn read_path(caller: Tid, link_map: u64) -> Option<[u8; MOST_PATH_BYTES]> {
    let (mut name, mut path) = ([0; 8], [0; MOST_PATH_BYTES]);
    copy_from(caller, link_map.wrapping_add(8), &mut name).ok()?;
    copy_from(caller, u64::from_ne_bytes(name), &mut path).ok()?;
    path.contains(&0).then_some(path)
}

fn add(library: Library) -> Option<usize> {
    let index = TAKEN.fetch_add(1, Relaxed);
    let slot = SLOTS.get(index)?;
    // SAFETY: no other thread got this index, and nobody reads the slot before the flag is set.
    unsafe { slot.library.get().write(MaybeUninit::new(library)) };
    slot.is_filled.store(true, Release);
    FILLED.fetch_add(1, Release);
    Some(index)
}
