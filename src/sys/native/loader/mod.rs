//! The executable and the shared libraries, as the dynamic loader lists them.

pub(crate) mod lock;
pub(crate) mod sightings;

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::ops::{ControlFlow, Deref, Range};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::{Arc, OnceLock};

use object::NativeEndian;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

use crate::sys::{fork, process};

/// The executable's path when sigdump started.
static FIRST_PATH: OnceLock<PathBuf> = OnceLock::new();
/// The device and inode of the root directory then.
static FIRST_ROOT: OnceLock<Option<(u64, u64)>> = OnceLock::new();

/// Looks up what may be out of reach by the time of a dump.
pub(crate) fn remember_start() {
    FIRST_PATH.get_or_init(process::own_executable);
    FIRST_ROOT.get_or_init(root);
    sightings::prepare();
}

fn root() -> Option<(u64, u64)> {
    std::fs::metadata("/").ok().map(|root| (root.dev(), root.ino()))
}

/// Whether the paths of what was loaded before now lead elsewhere, as after `chroot`.
pub(crate) fn has_changed_root() -> bool {
    FIRST_ROOT.get().is_some_and(|first| *first != root())
}

/// Where the executable is or was. After `chroot`, there may be no `/proc` to ask.
pub(crate) fn executable() -> PathBuf {
    let now = std::fs::read_link(process::own("exe")).ok();
    now.or_else(|| FIRST_PATH.get().cloned()).unwrap_or_else(process::own_executable)
}

/// How many objects have ever been loaded and unloaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Changes {
    pub(crate) loads: u64,
    pub(crate) unloads: u64,
}

/// One loaded object. The loader's lock is held while this exists, so its memory stays mapped.
pub(crate) struct Object<'a> {
    /// Empty for the executable.
    pub(crate) path: &'a Path,
    /// What is added to an address in the file to get the address in memory.
    pub(crate) bias: u64,
    /// The object was loaded with the program, and so is never unloaded.
    pub(crate) permanent: bool,
    pub(crate) changes: Changes,
    is_loader: bool,
    headers: &'a [libc::Elf64_Phdr],
}

/// Bytes of an object that stay readable after it is unloaded.
#[derive(Clone)]
pub(crate) enum Bytes {
    Mapped(&'static [u8]),
    Copied(Arc<[u8]>),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(bytes) => bytes,
            Self::Copied(bytes) => bytes,
        }
    }
}

impl Object<'_> {
    fn segments(&self, kind: u32) -> impl Iterator<Item = &libc::Elf64_Phdr> {
        self.headers.iter().filter(move |header| header.p_type == kind)
    }

    /// The span of the executable segments, in the file's addresses, and its offset in the file.
    pub(crate) fn code(&self) -> Option<(Range<u64>, u64)> {
        let code = || self.segments(libc::PT_LOAD).filter(|header| header.p_flags & libc::PF_X != 0);
        let (first, last) = (code().next()?, code().last()?);
        Some((first.p_vaddr..last.p_vaddr.checked_add(last.p_memsz)?, first.p_offset))
    }

    /// The bytes from a file's `address` to the end of its segment, if that is read-only.
    pub(crate) fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let read_only = |header: &&libc::Elf64_Phdr| header.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R;
        let length = self.segments(libc::PT_LOAD).filter(read_only).find_map(|header| {
            header.p_filesz.checked_sub(address.checked_sub(header.p_vaddr)?).filter(|length| *length > 0)
        })?;
        // SAFETY: the range lies in a loaded, read-only segment, which the loader's lock keeps mapped.
        Some(unsafe { slice::from_raw_parts(self.bias.wrapping_add(address) as *const u8, length as usize) })
    }

    /// The first `length` of [`bytes_from`](Self::bytes_from), for use after the lock is released.
    pub(crate) fn keep(&self, address: u64, length: usize) -> Option<Bytes> {
        let bytes = self.bytes_from(address)?.get(..length)?;
        Some(if self.permanent {
            // SAFETY: a permanent object stays mapped until the process ends.
            Bytes::Mapped(unsafe { slice::from_raw_parts(bytes.as_ptr(), bytes.len()) })
        } else {
            Bytes::Copied(bytes.into())
        })
    }

    /// The address and length of `.eh_frame_hdr`.
    pub(crate) fn eh_frame_hdr(&self) -> Option<(u64, usize)> {
        self.segments(libc::PT_GNU_EH_FRAME).next().map(|header| (header.p_vaddr, header.p_filesz as usize))
    }

    pub(crate) fn build_id(&self) -> Option<&[u8]> {
        self.segments(libc::PT_NOTE).find_map(|header| {
            let bytes = self.bytes_from(header.p_vaddr)?.get(..header.p_filesz as usize)?;
            build_id_among(bytes, header.p_align)
        })
    }

    /// The entry point, if this is the dynamic loader, in which the kernel starts the process.
    pub(crate) fn loaders_entry(&self) -> Option<u64> {
        let header = self.bytes_from(0).filter(|_| self.is_loader)?;
        Some(object::from_bytes::<FileHeader64<NativeEndian>>(header).ok()?.0.e_entry.get(NativeEndian))
    }

    /// Where in memory its first segment is.
    pub(crate) fn start(&self) -> Option<u64> {
        self.segments(libc::PT_LOAD).next().map(|header| header.p_vaddr.wrapping_add(self.bias))
    }
}

/// The build id in a segment of notes. Safe in a signal handler.
pub(crate) fn build_id_among(notes: &[u8], alignment: u64) -> Option<&[u8]> {
    let notes = NoteIterator::<FileHeader64<NativeEndian>>::new(NativeEndian, alignment, notes);
    let mut notes = notes.ok()?.map_while(Result::ok).filter(|note| note.name() == ELF_NOTE_GNU);
    notes.find(|note| note.n_type(NativeEndian) == NT_GNU_BUILD_ID).map(|note| note.desc())
}

struct Visit<'a> {
    each: &'a mut dyn FnMut(&Object<'_>) -> ControlFlow<()>,
    /// The loader lists what came with the program up to itself, and what `dlopen` added after.
    before_loader: bool,
}

/// Visits the objects in load order, the executable first. `each` must not panic.
pub(crate) fn for_each(mut each: impl FnMut(&Object<'_>) -> ControlFlow<()>) {
    unsafe extern "C" fn callback(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: `visit` is the value passed below, and the loader passes a valid `info`, whose
        // name is a C string and whose headers are an array, where they are not null.
        let (visit, info, name, headers, loader) = unsafe {
            let info = &*info;
            let name = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            let headers = if info.dlpi_phdr.is_null() {
                &[]
            } else {
                slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into())
            };
            (&mut *visit.cast::<Visit<'_>>(), info, name, headers, libc::getauxval(libc::AT_BASE))
        };
        let object = Object {
            path: Path::new(OsStr::from_bytes(name.to_bytes())),
            bias: info.dlpi_addr,
            permanent: visit.before_loader,
            changes: Changes { loads: info.dlpi_adds, unloads: info.dlpi_subs },
            is_loader: loader != 0 && info.dlpi_addr == loader,
            headers,
        };
        visit.before_loader &= loader != 0 && info.dlpi_addr != loader;
        (visit.each)(&object).is_break().into()
    }
    let mut visit = Visit { each: &mut each, before_loader: true };
    // SAFETY: `visit` outlives the call, and `callback` reads it as what it is.
    let has_stopped =
        fork::hold_off(|| unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut visit).cast()) });
    // A static musl lists only the executable.
    if has_stopped == 0 && cfg!(all(target_env = "musl", target_feature = "crt-static")) {
        vdso().inspect(|vdso| _ = each(vdso));
    }
}

/// The code that the kernel maps into every process.
fn vdso() -> Option<Object<'static>> {
    // SAFETY: the kernel gives the address of a whole ELF file, or zero. That file stays mapped and never changes.
    let (start, headers) = unsafe {
        let header = (libc::getauxval(libc::AT_SYSINFO_EHDR) as *const libc::Elf64_Ehdr).as_ref()?;
        let start = std::ptr::from_ref(header).addr() as u64;
        (
            start,
            slice::from_raw_parts((start + header.e_phoff) as *const libc::Elf64_Phdr, header.e_phnum.into()),
        )
    };
    let first = headers.iter().find(|header| header.p_type == libc::PT_LOAD)?;
    Some(Object {
        path: Path::new("linux-vdso.so.1"),
        bias: start.wrapping_sub(first.p_vaddr),
        permanent: true,
        changes: Changes::default(),
        is_loader: false,
        headers,
    })
}

pub(crate) fn changes() -> Changes {
    let mut changes = Changes::default();
    for_each(|object| {
        changes = object.changes;
        ControlFlow::Break(())
    });
    changes
}

/// The path of the library that holds this code, if that library came from `dlopen`.
pub(crate) fn own_library() -> Option<CString> {
    let (here, mut library) = (own_library as fn() -> _ as usize as u64, None);
    for_each(|object| {
        let holds_us = object.code().is_some_and(|(code, _)| code.contains(&here.wrapping_sub(object.bias)));
        if holds_us && !object.permanent {
            library = CString::new(object.path.as_os_str().as_bytes()).ok();
        }
        ControlFlow::Continue(())
    });
    library.filter(|path| !path.is_empty())
}

/// Keeps the shared library that holds this code, if any, from ever being unloaded. Our signal
/// handlers and hooks point into it for good.
pub(crate) fn stay_loaded() {
    // A program that is linked statically is no shared library, and linking `dlopen` into it is warned of.
    #[cfg(not(target_feature = "crt-static"))]
    if let Some(path) = own_library() {
        // SAFETY: the library is loaded already, so none of its code is run. The handle is never closed.
        unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}
