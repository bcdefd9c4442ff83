//! A dump for a client, with the files that the client wants copies of.

use std::fs::File;
use std::io::{self, Read, Write};

use crate::model::Dump;
use crate::model::error::{Context, Error, Result};

/// If the dump could not be stored, its status is `Failed`, its message says why, and the copies are all
/// that there is of it.
pub(crate) struct Delivery {
    pub(crate) dump: Dump,
    pub(crate) copies: Vec<FileCopy>,
}

pub(crate) enum FileCopy {
    /// A file on disk, and its length. It must be read on the thread that opened it.
    Stored(File, u64),
    InMemory(Vec<u8>),
}

impl Delivery {
    /// Opens the dump's files that end in one of `extensions`, in the order of `extensions`.
    pub(super) fn of_stored(dump: Dump, extensions: &[String]) -> Result<Self> {
        let find = |extension: &String| {
            dump.files.iter().find(|path| path.to_string_lossy().ends_with(&format!(".{extension}")))
        };
        let open = |path: &std::path::PathBuf| {
            // Others may be able to write to the directory, and must not make us send another file.
            let file = crate::store::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
            file.map(|(length, file)| FileCopy::Stored(file, length))
                .context(format_args!("read {}", path.display()))
        };
        Ok(Self { copies: extensions.iter().filter_map(find).map(open).collect::<Result<_>>()?, dump })
    }

    pub(super) fn of_unstored(dump: Dump, why: &Error, copies: Vec<Vec<u8>>) -> Self {
        let (status, message) = (crate::model::Status::Failed, Some(why.to_string()));
        let dump = Dump { status, message, files: Vec::new(), ..dump };
        Self { dump, copies: copies.into_iter().map(FileCopy::InMemory).collect() }
    }
}

impl FileCopy {
    pub(crate) fn length(&self) -> u64 {
        match self {
            Self::Stored(_, length) => *length,
            Self::InMemory(bytes) => bytes.len() as u64,
        }
    }

    /// Writes [`length`](Self::length) bytes, or fails.
    pub(crate) fn write_to(self, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Stored(file, length) if io::copy(&mut (&file).take(length), out)? == length => Ok(()),
            Self::Stored(..) => Err(io::ErrorKind::UnexpectedEof.into()),
            Self::InMemory(bytes) => out.write_all(&bytes),
        }
    }
}
