//! Giving a crash's stacks their names, from the addresses and modules in the report alone. So any process can.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::agent::Namer;
use crate::analyze;
use crate::model::crash::{Crash, LoadedModule, fill_in_shared_stacks};
use crate::model::snapshot::Thread;
use crate::model::{Frame, FrameTable, Names, Note, OwnCode, RawThread, Symbol};
use crate::render::json_layout::write_fields;
use crate::store::crashes;
use crate::target::CUT;

/// Names the crash's stack, and those of `threads` that are still addresses. Returns what a reader should know
/// about missing names.
pub(in crate::agent) fn name(
    crash: &mut Crash,
    threads: &mut [Thread],
    own: &OwnCode,
    namer: &Namer,
) -> Vec<Note> {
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
    let frames = Vec::from_iter(crash.addresses.iter().map(|address| frame(address.0)));
    let unnamed = Vec::from_iter(threads.iter_mut().filter_map(|thread| {
        let frames: Arc<[Frame]> = addresses(thread)?.into_iter().map(frame).collect();
        Some((thread, frames))
    }));
    let of_threads = unnamed.iter().flat_map(|(_, frames)| frames.iter());
    let mut names = namer.names(&table, frames.iter().chain(of_threads).copied());
    // The function starts belong to this process's own modules, and `addr2line` needs the exact address anyway.
    names.starts.clear();
    name_threads(unnamed, &names);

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

/// The address of each of a thread's frames, if the report has kept them all.
fn addresses(thread: &Thread) -> Option<Vec<u64>> {
    let (symbols, kept) = (thread.stack.as_ref()?.symbols(), &thread.evidence.addresses);
    let address = |(symbol, address): (&Symbol, &u64)| match *address {
        0 => (symbol.function == "[truncated]").then_some(CUT),
        address => Some(address),
    };
    (symbols.len() == kept.len()).then(|| symbols.zip(kept.iter()).map(address).collect())?
}

/// Names also tell which lock a thread waits for.
fn name_threads(unnamed: Vec<(&mut Thread, Arc<[Frame]>)>, names: &Names) {
    let raw = |(thread, frames): &(&mut Thread, Arc<[Frame]>)| RawThread {
        futex: thread.evidence.futex,
        evidence: thread.evidence.clone(),
        stack: Some(Ok(Arc::clone(frames))),
        ..RawThread::default()
    };
    let named = analyze::threads::name(unnamed.iter().map(raw).collect(), names).threads.unwrap_or_default();
    for ((thread, _), named) in unnamed.into_iter().zip(named) {
        (thread.stack, thread.evidence) = (named.stack, named.evidence);
        thread.lock = thread.lock.take().or(named.lock);
    }
}

/// If the file is a crash report without names, and they can be found now, returns its text with them.
/// The file gets them too, if it is ours to write.
pub(crate) fn name_file(path: &Path) -> Option<String> {
    #[derive(Deserialize)]
    struct Found<'a> {
        #[serde(borrow)]
        crash: &'a RawValue,
        #[serde(borrow)]
        threads: Option<&'a RawValue>,
        #[serde(default)]
        own_crates: OwnCode,
    }
    let text = crashes::read_if_unnamed(path)?;
    let found: Found<'_> = serde_json::from_str(&text).ok()?;
    let mut crash: Crash = serde_json::from_str(found.crash.get()).ok()?;
    let mut threads: Vec<Thread> = serde_json::from_str(found.threads.map_or("[]", RawValue::get)).ok()?;
    fill_in_shared_stacks(&mut threads);
    name(&mut crash, &mut threads, &found.own_crates, &Namer::default());
    let mut named = text.replacen(found.crash.get(), &as_field(&crash.named.then_some(crash)?)?, 1);
    if let Some(old) = found.threads {
        named = named.replacen(old.get(), &as_field(&threads)?, 1);
    }
    // Failing that, the names are looked for again next time.
    drop(crashes::rewrite(path, &text, &named));
    Some(named)
}

/// The value as JSON, laid out as a field of the document is.
fn as_field<T: Serialize>(value: &T) -> Option<String> {
    #[derive(Serialize)]
    struct Document<'a, T> {
        value: &'a T,
    }
    let mut field = Vec::new();
    write_fields(&Document { value }, &mut field).ok()?;
    Some(str::from_utf8(&field).ok()?.split_once(": ")?.1.to_owned())
}
