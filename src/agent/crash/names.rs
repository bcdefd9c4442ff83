//! Giving a crash's stack its names, from the addresses and modules in the report alone. So any process can.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::agent::Namer;
use crate::model::crash::{Crash, LoadedModule, parse_hex};
use crate::model::{Frame, FrameTable, OwnCode};
use crate::render::json_layout::write_fields;
use crate::store::crashes;
use crate::target::CUT;

/// Returns what a reader should know about missing names.
pub(super) fn name(crash: &mut Crash, own: &OwnCode, namer: &Namer) -> Vec<crate::model::Note> {
    let modules = crash.modules.iter().filter_map(LoadedModule::to_module).take(FrameTable::MAX_MODULES);
    let table = FrameTable::new(modules.map(Arc::new).collect());
    let frame = |address: u64| {
        let mut numbered = table.modules.iter().zip(1..);
        match numbered.find(|(module, _)| module.code_in_memory().contains(&address)) {
            Some((module, number)) => Frame::new(number, address.wrapping_sub(module.bias)),
            None if address == CUT => Frame::TRUNCATED,
            None => Frame::UNKNOWN,
        }
    };
    let frames =
        Vec::from_iter(crash.addresses.iter().map(|hex| parse_hex(hex).map_or(Frame::UNKNOWN, frame)));
    let mut names = namer.names(&table, frames.iter().copied());
    // These are from this process's own modules, and `addr2line` needs the very address anyway.
    names.starts.clear();

    let symbols = Vec::from_iter(frames.iter().map(|frame| names.symbols(*frame)));
    if let Some(recursion) = &mut crash.recursion {
        let before = |index: usize| symbols.iter().take(index).map(Vec::len).sum();
        recursion.stack = before(recursion.addresses.start)..before(recursion.addresses.end);
    }
    crash.stack = symbols.concat();
    let is_in_program = |frame: &&Frame| names.module(**frame).is_some_and(|module| module.is_executable);
    let mut in_program = frames.iter().filter(is_in_program).peekable();
    crash.named = match in_program.peek() {
        Some(_) => in_program.any(|frame| names.known.contains_key(frame)),
        None => !names.known.is_empty(),
    };
    crash.conclude(own);
    names.notes.into_iter().collect()
}

/// If the file is a crash report without names, and they can be found now, returns its text with them.
/// The file gets them too, if it is ours to write.
pub(crate) fn name_file(path: &Path) -> Option<String> {
    #[derive(Deserialize)]
    struct Found<'a> {
        #[serde(borrow)]
        crash: &'a RawValue,
        #[serde(default)]
        own_crates: OwnCode,
    }
    #[derive(Serialize)]
    struct Named {
        crash: Crash,
    }
    let text = crashes::read_if_unnamed(path)?;
    let Found { crash: old, own_crates: own } = serde_json::from_str(&text).ok()?;
    let mut crash: Crash = serde_json::from_str(old.get()).ok()?;
    name(&mut crash, &own, &Namer::default());
    let mut field = Vec::new();
    write_fields(&crash.named.then_some(Named { crash })?, &mut field).ok()?;
    let (_, new) = str::from_utf8(&field).ok()?.split_once(": ")?;
    let named = text.replacen(old.get(), new, 1);
    // Failing that, the names are looked for again next time.
    drop(crashes::rewrite(path, &text, &named));
    Some(named)
}
