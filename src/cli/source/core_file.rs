//! Opening a core file as a source. One that is compressed is unpacked into a temporary file first.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use crate::agent::Core;
use crate::agent::core_file::{self, UnmatchedCore};
use crate::cli::debug_files::DebugFiles;
use crate::cli::{CommandResult, output};
use crate::model::text;

const CHUNK_BYTES: usize = 1 << 20;
const PAGE_BYTES: usize = 4096;
/// Unpacking leaves this much of the disk to others.
const SPARE_DISK_BYTES: u64 = 256 << 20;

/// What a compressed file holds. `None` if it is not compressed in a way that we read.
fn unpacked(file: &File) -> Option<Box<dyn Read + '_>> {
    let mut source = BufReader::with_capacity(CHUNK_BYTES / 8, file);
    match source.fill_buf().ok()? {
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Box::new(ZstdFrames(Some(StreamingDecoder::new(source).ok()?)))),
        [0x1f, 0x8b, ..] => Some(Box::new(MultiGzDecoder::new(source))),
        _ => None,
    }
}

/// The decoder stops after one frame, and a file may have several.
struct ZstdFrames<R: Read>(Option<StreamingDecoder<R, FrameDecoder>>);

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(frame) = &mut self.0 {
            let length = frame.read(into)?;
            if length > 0 || into.is_empty() || frame.get_mut().fill_buf()?.is_empty() {
                return Ok(length);
            }
            let rest = self.0.take().map(StreamingDecoder::into_inner);
            self.0 = rest.map(StreamingDecoder::new).transpose().map_err(io::Error::other)?;
        }
        Ok(0)
    }
}

fn starts_as_core(file: &File) -> bool {
    let mut start = [0; UnmatchedCore::START_BYTES];
    file.read_exact_at(&mut start, 0).is_ok() && UnmatchedCore::is_start_of_core(&start)
}

pub(in crate::cli) fn is_core(path: &Path) -> bool {
    let Some(file) = path.is_file().then(|| File::open(path).ok()).flatten() else { return false };
    let mut start = [0; UnmatchedCore::START_BYTES];
    starts_as_core(&file)
        || unpacked(&file).is_some_and(|mut it| {
            it.read_exact(&mut start).is_ok() && UnmatchedCore::is_start_of_core(&start)
        })
}

/// A dumper for the core file. Its dumps go to `directory`, or where the command's variables say.
pub(super) fn dumper(path: &Path, debug: &DebugFiles, directory: Option<&Path>) -> CommandResult<Arc<Core>> {
    let name = path.display();
    let mut file = File::open(path).map_err(|error| format!("cannot open {name}: {error}"))?;
    let written = file.metadata()?.modified()?;
    if !starts_as_core(&file) {
        // `coredumpctl` uses /var/tmp too, since /tmp is often in memory.
        let place = std::env::var_os("TMPDIR").map_or(PathBuf::from("/var/tmp"), PathBuf::from);
        let source = unpacked(&file).ok_or_else(|| format!("{name} is not a core file"))?;
        output::say(format_args!("unpacking {name} into {}", place.display()));
        let copy = unpack(source, &place);
        file = copy
            .map_err(|error| format!("cannot unpack {name} into {}: {error}; set TMPDIR", place.display()))?;
    }
    let core = UnmatchedCore::read(file, written).map_err(|why| format!("{name} {why}"))?;
    let offered = debug.for_core(core.modules())?;
    let of_module =
        |module: &crate::model::Module| offered.get(&module.build_id_hex()).cloned().unwrap_or_default();
    Ok(core_file::dumper(core, path, &of_module, directory)?)
}

/// The copy has no name, and pages of zeroes take no room in it. Damage ends it, so that it reads as a core that is cut off.
fn unpack(mut source: impl Read, directory: &Path) -> io::Result<File> {
    let (copy, mut chunk, mut length) = (tempfile::tempfile_in(directory)?, Vec::new(), 0);
    loop {
        chunk.clear();
        let read = source.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
        if let Err(error) = &read {
            output::note(format_args!(
                "the compressed file is damaged ({error}), so what follows may be wrong or partial; copy it again"
            ));
        }
        if crate::sys::free_space(&copy).is_some_and(|free| free < SPARE_DISK_BYTES) {
            return Err(io::Error::other(format!(
                "less than {} would be left there",
                text::bytes(SPARE_DISK_BYTES)
            )));
        }
        let is_used =
            Vec::from_iter(chunk.chunks(PAGE_BYTES).map(|page| *page != [0; PAGE_BYTES][..page.len()]));
        let mut start = 0;
        for run in is_used.chunk_by(PartialEq::eq) {
            let end = chunk.len().min(start + run.len() * PAGE_BYTES);
            if run[0] {
                copy.write_all_at(&chunk[start..end], length + start as u64)?;
            }
            start = end;
        }
        length += chunk.len() as u64;
        if read.is_err() || chunk.len() < CHUNK_BYTES {
            return copy.set_len(length).map(|()| copy);
        }
    }
}
