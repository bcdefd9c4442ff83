//! What the fuzz targets call. The parsers are private, so this file is compiled into the library, as
//! `sigdump::fuzzing`, under `cfg(sigdump_fuzz)`.
//!
//! Each function takes any bytes, and also puts what was parsed to the uses that the product has for it.
#![allow(missing_docs)]

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::agent::settings::Settings;
use crate::analyze::renaming::CodeFiles;
use crate::analyze::{Merger, findings};
use crate::collect::tasks::copies;
use crate::model::crash::LoadedModule;
use crate::model::profile::Profile;
use crate::model::progress::{STUCK_AFTER, SecondLook, Signs};
use crate::model::snapshot::Snapshot;
use crate::model::{Budget, Format, Frame, FrameTable, Mode, Module, OwnCode, Symbol};
use crate::render::About;
use crate::render::read::{self, Content};
use crate::store::{Meta, Name};
use crate::symbols::{DebugFile, Resolver};
use crate::sys::native::Registers;
use crate::sys::native::other::{CopiedStack, Mapping};
use crate::sys::process::Process;
use crate::target::{Catalog, this_process};
use crate::unwind::{CopyWalker, Modules};
use crate::wire::control::{self, Reply};
use crate::wire::record;

/// `run` gives each target a temporary directory of its own, and removes it.
fn scratch(name: &str) -> PathBuf {
    std::env::temp_dir().join(name)
}

fn budget() -> Budget {
    Budget::of(Some(256 << 20))
}

/// ELF, its compressed sections and DWARF, as a service reads them for its own frames.
pub fn elf(bytes: &[u8]) {
    let path = scratch("lib.so");
    std::fs::write(&path, bytes).unwrap();
    unwind_by(&path, bytes);
    let Some(file) = DebugFile::open(&path) else { return };
    let named = LoadedModule { build_id: file.build_id(), ..Default::default() };
    let inode = Some(std::os::unix::fs::MetadataExt::ino(&path.metadata().unwrap()));
    let module =
        Module { path, inode, is_executable: true, code: 0x200..0x2000, ..named.to_module().unwrap() };
    let frames = BTreeSet::from_iter(module.code.clone().step_by(7).map(|address| Frame::new(1, address)));
    Resolver::default().resolve(
        &*this_process(),
        &FrameTable::new(vec![Arc::new(module)]),
        &frames,
        budget(),
    );
}

/// The file's segments and unwind tables, as the command reads them for another process.
fn unwind_by(path: &Path, stack: &[u8]) {
    const START: u64 = 1 << 40;
    let inode = std::os::unix::fs::MetadataExt::ino(&path.metadata().unwrap());
    let (range, file) = (START..START + 0x2000, (0, 0, inode));
    let mapping = Mapping { range, offset: 0, file, path: path.into(), moved_code: None };
    let modules = Modules::new(Arc::new(Catalog::default().code_map(Process::THIS, &[mapping], None)));
    let mut walker = CopyWalker::default();
    for pc in modules.loaded.iter().flat_map(|loaded| loaded.code.clone().step_by(13).take(100)) {
        let registers = Registers { pc, sp: 2 * START, fp: 2 * START + 16, lr: 0 }.into();
        let bytes = stack.iter().copied().take(256).collect();
        walker.walk(&modules, &CopiedStack { registers, bytes, taken: std::time::UNIX_EPOCH });
    }
}

pub fn pprof(bytes: &[u8]) {
    if let Some(profile) =
        read::decode_pprof(bytes).ok().filter(|profile| read::check_sums([profile]).is_ok())
    {
        use_profile(&profile);
    }
}

/// Also gzip, the encodings of text, and how the kind of a file is told.
pub fn folded(bytes: &[u8]) {
    if let Ok(Content::Profile(profile)) = read::read(bytes, 1 << 20) {
        use_profile(&profile);
    }
}

fn use_profile(profile: &Profile) {
    let (own, about) = (OwnCode::default(), About::default());
    let mut written = Vec::new();
    crate::render::encode_pprof(profile, &about, &mut written).unwrap();
    assert_eq!(read::decode_pprof(&written).unwrap().total(), profile.total());
    Format::ALL.iter().for_each(|format| drop(format.write(profile, &about, &mut io::sink())));
    profile.hottest(&own, 5);
    [Mode::Cpu, Mode::Wall].into_iter().for_each(|mode| drop(findings::of_profile(mode, profile, &own)));
    with_names(CodeFiles::of_profile(profile)).rename_profile(profile, &own);
    let mut merger = Merger::default();
    merger.add(profile, None).unwrap();
    assert_eq!(merger.finish().unwrap().total(), profile.total());
}

/// As if a debug file had been read.
fn with_names(mut code: CodeFiles) -> CodeFiles {
    let names = ["std::sys::sync::mutex::futex::Mutex::lock_contended", "__rust_alloc", "shop::charge"];
    for (offset, frame) in code.0.values_mut().flat_map(|file| &mut file.frames) {
        let symbol = |name: &&str| Symbol { line: Some(1), ..Symbol::bare(*name) };
        frame.found = names[*offset as usize % 4..].iter().map(symbol).collect();
    }
    code
}

pub fn snapshot(bytes: &[u8]) {
    let Some(mut snapshot) =
        str::from_utf8(bytes).ok().and_then(|json| Snapshot::parse_for_reading(json).ok())
    else {
        return;
    };
    let own = snapshot.seen.own_crates.clone();
    snapshot.describe(&own, true);
    with_names(CodeFiles::of_snapshot(&snapshot)).rename_snapshot(&mut snapshot, &own);
    snapshot.header.crash.iter_mut().for_each(|crash| crash.conclude(&own));
    snapshot.describe(&own, false);
    snapshot.write(&mut io::sink()).unwrap();
}

/// The raw part of a crash report, as the next start and the command find it.
pub fn crash(bytes: &[u8]) {
    let path = scratch("crash-shop-20260101T000000.000Z-1.json");
    std::fs::write(&path, bytes).unwrap();
    crate::store::list(&scratch(""), None).unwrap();
    snapshot(crate::agent::crash::name_file(&path).as_ref().map_or(bytes, String::as_bytes));
}

/// Lines of `NAME=value`. Nothing is started with them.
pub fn settings(bytes: &[u8]) {
    let variable = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b'=')?);
        Some((OsString::from_vec([b"SIGDUMP_", name].concat()), OsString::from_vec(value[1..].to_vec())))
    };
    let mut settings = Settings::default();
    let (_, applied) = settings.apply(bytes.split(|byte| *byte == b'\n').filter_map(variable));
    drop(applied.and_then(|()| settings.finish()).map_err(|error| error.to_string()));
}

/// A file's name, and on the lines after it a `.meta.json`.
pub fn file_names(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (file, meta) = text.split_once('\n').unwrap_or((&text, ""));
    let Some((name, extension)) = Name::parse(file) else { return };
    assert_eq!(name.file(extension), file);
    let dump = match serde_json::from_str::<Meta>(meta) {
        Ok(meta) => meta.into_dump(&name, Vec::new()),
        Err(_) => crate::Dump::named(&name, Vec::new()),
    };
    control::send(io::sink(), &control::Entry::from(&dump)).unwrap();
}

/// The bytes go to the control socket of this very process, and through the command's parsers.
pub fn control(bytes: &[u8]) {
    static SOCKET: LazyLock<String> = LazyLock::new(|| {
        let builder =
            crate::Dumper::builder().usr1("none").usr2("none").on_crash(false).root_dir(scratch("dumps"));
        builder.max_duration(Duration::from_secs(1)).start().unwrap();
        let ours = format!("@{}{}.", control::NAME_PREFIX, std::process::id());
        let sockets = std::fs::read_to_string("/proc/self/net/unix").unwrap();
        sockets.split_whitespace().find(|word| word.starts_with(&ours)).unwrap().to_owned()
    });
    for line in bytes.split(|byte| *byte == b'\n') {
        drop(serde_json::from_slice::<record::Message>(line));
        serde_json::from_slice::<Reply>(line)
            .iter()
            .for_each(|reply| control::send(io::sink(), reply).unwrap());
    }
    let mut stream = UnixStream::connect_addr(&record::socket_address(&SOCKET).unwrap()).unwrap();
    // The service may hang up before it has read all.
    drop(stream.write_all(bytes).and_then(|()| stream.shutdown(std::net::Shutdown::Write)));
    let mut answer = Vec::new();
    drop(stream.read_to_end(&mut answer));
    for line in answer.split_inclusive(|byte| *byte == b'\n').take(2) {
        serde_json::from_slice::<Reply>(line).unwrap();
    }
}

/// Reads the tasks whose memory all lies in `arena`, and searches for who holds what they wait for. Returns how many
/// have a known await, and how many findings there are. The types are read once, by a thread that stays.
pub fn tasks(arena: std::ops::Range<u64>) -> (u64, usize) {
    use std::sync::{Mutex, OnceLock, mpsc};
    type Reader = (mpsc::Sender<()>, mpsc::Receiver<(u64, usize)>);
    static READER: OnceLock<Mutex<Reader>> = OnceLock::new();
    let start = || {
        let ((order, orders), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || {
            let mut copy = Arc::new(copies::copy_of(arena.clone()));
            copies::with_reader(|read| {
                for () in orders {
                    let heap = Arc::get_mut(&mut copy).unwrap().memory.range_mut(arena.clone());
                    heap.for_each(|(start, bytes)| _ = this_process().read(*start, bytes).unwrap());
                    answer.send(judge_tasks(&(copy.clone() as _), read)).unwrap();
                }
            })
        });
        Mutex::new((order, answers))
    };
    let reader = READER.get_or_init(start).lock().unwrap();
    reader.0.send(()).ok().and_then(|()| reader.1.recv().ok()).expect("the reader has ended")
}

fn judge_tasks(copy: &Arc<dyn crate::target::Image>, read: &mut copies::Read<'_>) -> (u64, usize) {
    let (limit, own) = (Duration::from_secs(20), OwnCode::default());
    let signs = read(copy, budget(), limit, &SecondLook::Later).signs;
    let tasks = read(copy, budget(), limit, &SecondLook::Done(Signs { watched: STUCK_AFTER, ..signs }));
    let known = tasks.groups.iter().filter(|group| !group.awaits.is_empty()).map(|group| group.count).sum();
    let mut snapshot = Snapshot::parse(r#"{"format": 1, "state": {}}"#).unwrap();
    snapshot.seen.tasks = Some(tasks);
    snapshot.findings = findings::of_observation(&snapshot.seen, &own);
    snapshot.describe(&own, false);
    (known, snapshot.findings.len())
}

/// The bytes say how a packed library is damaged, behind the checksums that would give that away.
pub fn packed(bytes: &[u8]) {
    use crate::symbols::damage;
    let (sound, path) = (scratch("sound.so"), scratch("lib.so"));
    if !sound.exists() {
        std::fs::write(&sound, include_bytes!("../tests/suite/released/packed/lib.so")).unwrap();
    }
    std::fs::write(&path, damage::damaged(&sound, bytes).unwrap()).unwrap();
    damage::answers(&path).unwrap();
}

/// The bytes replace the start of a real core, where its headers, its notes and the program's first page are.
pub fn core_file(bytes: &[u8]) {
    use crate::agent::core_file::{UnmatchedCore, dumper};
    static SOUND: LazyLock<Vec<u8>> = LazyLock::new(|| std::fs::read(scratch("sound")).unwrap());
    let path = scratch("damaged");
    std::fs::write(&path, [bytes, SOUND.get(bytes.len()..).unwrap_or_default()].concat()).unwrap();
    let Ok(core) = UnmatchedCore::read(std::fs::File::open(&path).unwrap(), std::time::UNIX_EPOCH) else {
        return;
    };
    let Ok(core) = dumper(core, &path, &|_| Vec::new(), Some(&scratch("dumps"))) else { return };
    let (mut watch, own) = (crate::analyze::diagnosis::Watch::default(), OwnCode::default());
    drop(crate::agent::diagnosis::watch(&core, &mut |part| {
        watch.add(part);
        Ok(())
    }));
    watch.diagnose(&own).describe(&crate::model::snapshot::Header::new(&core.settings, "fuzz"), &own);
}
