//! New names for a snapshot or a crash report. They also tell who waits for which lock, and who may hold it.

use std::sync::Arc;

use super::{CodeFiles, Loaded, renew_findings};
use crate::analyze::findings;
use crate::analyze::waits::Wait;
use crate::analyze::{holders, threads};
use crate::layouts::tokio;
use crate::model::crash::{Crash, LoadedModule};
use crate::model::note::{Note, TaskNote};
use crate::model::snapshot::{NamedStack, Snapshot, Thread};
use crate::model::{Observation, OwnCode, Symbol, parse_address};

/// The modules of one process.
struct Modules<'a>(Vec<Loaded<'a>>);

impl<'a> Modules<'a> {
    fn new(modules: &'a [LoadedModule]) -> Self {
        let loaded = |module: &'a LoadedModule| Loaded {
            path: &module.path,
            build_id: &module.build_id,
            code: module.start.0..module.end.0,
        };
        Self(modules.iter().map(loaded).collect())
    }

    /// `None` also where two libraries have been in that place.
    fn at(&self, address: u64) -> Option<&Loaded<'a>> {
        let mut all = self.0.iter().filter(|loaded| loaded.code.contains(&address));
        all.next().filter(|_| all.next().is_none())
    }
}

/// Each entry of a thread's stack, with its address if that was kept.
fn entries_of_thread(thread: &Thread) -> Vec<(&Symbol, Option<u64>)> {
    let symbols = Vec::from_iter(thread.stack.iter().flat_map(NamedStack::symbols));
    // Someone may have edited the stack.
    let addresses = Some(&*thread.evidence.addresses).filter(|addresses| addresses.len() == symbols.len());
    let address = |at: usize| addresses.map(|addresses| addresses[at]).filter(|address| *address != 0);
    symbols.into_iter().enumerate().map(|(at, symbol)| (symbol, address(at))).collect()
}

/// Each entry of a crash's stack, with its address. Where inlined functions make its stack longer than its list of addresses,
/// only an offset tells which address an entry has.
fn entries_of_crash(crash: &Crash) -> Vec<(&Symbol, Option<u64>)> {
    if crash.stack.len() == crash.addresses.len() {
        return crash.stack.iter().zip(crash.addresses.iter().map(|address| Some(address.0))).collect();
    }
    let address = |symbol: &Symbol| {
        let name = symbol.unnamed_module()?;
        let mut alike = crash.modules.iter().filter(|module| module.path.rsplit('/').next() == Some(name));
        let module = alike.next().filter(|_| alike.next().is_none())?;
        parse_address(&symbol.function[name.len() + 1..])?.checked_add(module.bias.0)
    };
    crash.stack.iter().map(|symbol| (symbol, address(symbol))).collect()
}

impl CodeFiles {
    pub(crate) fn of_snapshot(snapshot: &Snapshot) -> Self {
        let mut files = Self::default();
        if let Some(crash) = &snapshot.header.crash {
            files.add_stack(&Modules::new(&crash.modules), entries_of_crash(crash));
        }
        files.add_threads(&snapshot.seen);
        files
    }

    pub(super) fn add_threads(&mut self, seen: &Observation) {
        let modules = Modules::new(&seen.modules);
        seen.threads().iter().for_each(|thread| self.add_stack(&modules, entries_of_thread(thread)));
    }

    fn add_stack(&mut self, modules: &Modules<'_>, entries: Vec<(&Symbol, Option<u64>)>) {
        for (symbol, address) in entries {
            if let Some((loaded, address)) = address.and_then(|address| Some((modules.at(address)?, address)))
            {
                self.add(loaded, address, symbol.clone());
            }
        }
    }

    /// Names the threads' stacks, and works out again which locks they wait for and hold.
    pub(super) fn rename_threads(&self, seen: &mut Observation, own: &OwnCode) {
        let modules = Modules::new(&seen.modules);
        if let Some(threads) = &mut seen.threads {
            threads.iter_mut().for_each(|thread| self.rename_thread(thread, &modules));
            let locks = holders::waited_for(threads);
            holders::mark(threads, &locks, own);
        }
        self.drop_outdated(&mut seen.notes);
    }

    /// The caller is left to sum up the crash again.
    pub(crate) fn rename_snapshot(&self, snapshot: &mut Snapshot, own: &OwnCode) {
        let Snapshot { header, findings, seen, .. } = snapshot;
        let before = findings::of_observation(seen, &seen.own_crates);
        header.crash.iter_mut().for_each(|crash| self.rename_crash(crash));
        self.rename_threads(seen, own);
        *findings = renew_findings(findings, &before, findings::of_observation(seen, own));

        let mut named =
            self.0.values().flat_map(|file| file.frames.values()).filter(|frame| frame.was_nameless());
        let is_in_tokio = named.any(|frame| frame.found.iter().any(|symbol| tokio::ANY.has_symbol(symbol)));
        let is_said = seen.notes.iter().any(|note| matches!(note, Note::Tasks(_)));
        if is_in_tokio && seen.tasks.is_none() && !is_said {
            seen.notes.push(TaskNote::CannotBeAddedLater.into());
        }
    }

    /// What each entry of a stack becomes, and its address for as long as it has no line.
    fn renamed(
        &self,
        modules: &Modules<'_>,
        entries: Vec<(&Symbol, Option<u64>)>,
    ) -> Vec<(Vec<Symbol>, u64)> {
        let entry = |(symbol, address): (&Symbol, Option<u64>)| {
            let address = address.filter(|_| symbol.line.is_none());
            let found = address.and_then(|address| self.found(modules.at(address)?, address));
            (found.map_or_else(|| vec![symbol.clone()], <[_]>::to_vec), address.unwrap_or(0))
        };
        entries.into_iter().map(entry).collect()
    }

    fn rename_thread(&self, thread: &mut Thread, modules: &Modules<'_>) {
        let frames = self.renamed(modules, entries_of_thread(thread));
        let addresses =
            frames.iter().flat_map(|(symbols, address)| threads::kept_addresses(symbols.iter(), *address));
        thread.evidence.addresses = addresses.collect();
        if let Some(stack) = &mut thread.stack {
            *stack = NamedStack(frames.into_iter().flat_map(|(symbols, _)| symbols).map(Arc::new).collect());
            thread.lock = thread
                .lock
                .take()
                .or_else(|| threads::waited_lock(Wait::of(stack.symbols()), &thread.evidence));
        }
        (thread.holds, thread.may_hold) = Default::default();
    }

    fn rename_crash(&self, crash: &mut Crash) {
        let frames = self.renamed(&Modules::new(&crash.modules), entries_of_crash(crash));
        if let Some(recursion) = &mut crash.recursion {
            let before = |index: usize| frames.iter().take(index).map(|(symbols, _)| symbols.len()).sum();
            recursion.stack = before(recursion.stack.start)..before(recursion.stack.end);
        }
        crash.stack = frames.into_iter().flat_map(|(symbols, _)| symbols).collect();
        let program = crash.modules.iter().find(|module| module.executable);
        let program = program.and_then(|module| self.0.get(&module.build_id));
        crash.named |= program.map_or(self.has_new_names(), |file| file.gained() > 0);
    }
}
