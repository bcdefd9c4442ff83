//! Searching a program's constants.

use std::path::Path;

use gimli::Reader;

use super::elf::Elf;
use super::reading::Reading;

/// The memory for a search, and how much of the constants it reads.
const MAX_MEMORY: usize = 1 << 20;
const MAX_SEARCHED: usize = 32 << 20;
const PIECE: usize = 8 << 10;

/// Whether the program at `path` has `text` among its constants. False if it cannot be read.
pub(crate) fn has_constant(path: &Path, text: &[u8]) -> bool {
    let file = Elf::open(path, &Reading::new(MAX_MEMORY));
    let Some(mut rest) = file.as_ref().and_then(|file| file.section(".rodata").ok()) else { return false };
    let (finder, mut window) = (memchr::memmem::Finder::new(text), Vec::new());
    for _ in 0..rest.len().min(MAX_SEARCHED).div_ceil(PIECE) {
        // The end of the piece before stays, as the text may lie across two.
        window.drain(..window.len().saturating_sub(text.len()));
        let kept = window.len();
        window.resize(kept + rest.len().min(PIECE), 0);
        if rest.read_slice(&mut window[kept..]).is_err() {
            break;
        } else if finder.find(&window).is_some() {
            return true;
        }
    }
    false
}
