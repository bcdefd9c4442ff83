//! New names for a profile. They also tell which waits are for locks, and who called the allocator.

use std::collections::{BTreeSet, HashMap};

use super::{CodeFiles, Loaded, renew_findings};
use crate::analyze::findings;
use crate::analyze::leaf::{self, Doubt, Shown};
use crate::analyze::naming::CLOSURE;
use crate::layouts::waits::LOCK_CRATES;
use crate::model::note::{NamingNote, Note, Remark};
use crate::model::profile::{Function, Line, Location, Mapping, Profile, ProfileBuilder};
use crate::model::{Address, Mode, OwnCode, Symbol};

const JUDGED_WITHOUT_THREADS: Note = Note::Naming(NamingNote::JudgedWithoutThreads);

fn loaded(mapping: &Mapping) -> Loaded<'_> {
    Loaded { path: &mapping.path, build_id: &mapping.build_id, code: mapping.start..mapping.limit }
}

fn loaded_at(mappings: &[Mapping], Address(address): Address) -> Option<Loaded<'_>> {
    mappings.iter().map(loaded).find(|loaded| loaded.code.contains(&address))
}

fn symbols_of(profile: &Profile, location: &Location) -> Vec<Symbol> {
    let symbol = |line: &Line| {
        let Function { name, file } = profile.functions[line.function as usize].clone();
        let (file, line) =
            (Some(file).filter(|file| !file.is_empty()), Some(line.line).filter(|line| *line > 0));
        Symbol { function: name, file, line }
    };
    location.lines.iter().map(symbol).collect()
}

/// A file does not state its mode, but what it measures tells.
fn mode_of(profile: &Profile) -> Mode {
    match profile.shown_type().name.as_str() {
        "wall" => Mode::Wall,
        "await" => Mode::Await,
        "contentions" | "delay" => Mode::Lock,
        "alloc_objects" | "alloc_space" => Mode::Alloc,
        "inuse_objects" | "inuse_space" => Mode::Heap,
        "retained_items" | "retained_space" => Mode::Retained,
        _ => Mode::Cpu,
    }
}

impl CodeFiles {
    pub(crate) fn of_profile(profile: &Profile) -> Self {
        let mut files = Self::default();
        for location in &profile.locations {
            if let (Some(mapping), Ok([symbol])) =
                (location.mapping, <[_; 1]>::try_from(symbols_of(profile, location)))
            {
                files.add(&loaded(&profile.mappings[mapping as usize]), location.address, symbol);
            }
        }
        for (symbol, address) in profile.polls.iter().flat_map(|poll| poll.stack.iter().chain(&poll.outlier))
        {
            if let Some((loaded, address)) =
                address.and_then(|at| Some((loaded_at(&profile.mappings, at)?, at)))
            {
                files.add(&loaded, address.0, symbol.clone());
            }
        }
        profile.at_end.iter().for_each(|seen| files.add_threads(seen));
        files
    }

    fn rename_poll_stack(&self, stack: &mut Vec<(Symbol, Option<Address>)>, mappings: &[Mapping]) {
        let renamed = |(symbol, address): (Symbol, Option<Address>)| match address
            .and_then(|at| self.found(&loaded_at(mappings, at)?, at.0))
        {
            Some([only]) => vec![(only.clone(), address.filter(|_| only.line.is_none()))],
            Some(found) => found.iter().map(|symbol| (symbol.clone(), None)).collect(),
            None => vec![(symbol, address)],
        };
        *stack = std::mem::take(stack).into_iter().flat_map(renamed).collect();
    }

    /// `old` as it would have been with these names. Samples that turn out to be idle waits or sigdump's
    /// own allocations are left out, as the service would have done.
    pub(crate) fn rename_profile(&self, old: &Profile, own: &OwnCode) -> Profile {
        let symbols = |location: &Location| {
            let mapping = location.mapping.filter(|_| location.lines.len() == 1);
            let found =
                mapping.and_then(|at| self.found(&loaded(&old.mappings[at as usize]), location.address));
            found.map_or_else(|| symbols_of(old, location), <[_]>::to_vec)
        };
        let mut builder = ProfileBuilder::default();
        let mut tables = Tables {
            old,
            mappings: old.mappings.iter().map(|mapping| builder.mapping(mapping.clone())).collect(),
            symbols: old.locations.iter().map(symbols).collect(),
            builder,
            locations: HashMap::new(),
            doubts: BTreeSet::new(),
        };
        let (mode, mut profile) = (mode_of(old), old.clone());
        profile
            .samples
            .retain_mut(|sample| tables.stack(mode, &sample.stack).map(|new| sample.stack = new).is_some());

        let notes = &mut profile.notes;
        self.drop_outdated(notes);
        notes.retain(|note| {
            !Doubt::ALL.iter().any(|doubt| *note == doubt.note()) && *note != JUDGED_WITHOUT_THREADS
        });
        notes.splice(..0, tables.doubts.iter().map(|doubt| doubt.note()));
        if mode == Mode::Lock && profile.samples.is_empty() {
            notes.push(Remark::NoLockWait.into());
        }
        if self.has_new_names() && mode != Mode::Heap && old.at_end.is_none() {
            notes.push(JUDGED_WITHOUT_THREADS);
        }
        for stack in profile.polls.iter_mut().flat_map(|poll| [&mut poll.stack, &mut poll.outlier]) {
            self.rename_poll_stack(stack, &old.mappings);
        }
        profile.at_end.iter_mut().for_each(|seen| self.rename_threads(seen, own));
        let profile = tables.builder.finish(profile);
        let [before, after] = [old, &profile].map(|profile| findings::of_profile(mode, profile, own));
        Profile { findings: renew_findings(&old.findings, &before, after), ..profile }
    }
}

struct Tables<'a> {
    old: &'a Profile,
    /// For each old mapping its new index, and for each old location its functions now.
    mappings: Vec<u32>,
    symbols: Vec<Vec<Symbol>>,
    builder: ProfileBuilder,
    /// Each new location's index. The key is the old location, and how many of its inlined functions are left out.
    locations: HashMap<(u32, usize), u32>,
    doubts: BTreeSet<Doubt>,
}

impl Tables<'_> {
    /// `None` if the sample does not belong in the profile.
    fn stack(&mut self, mode: Mode, mut old: &[u32]) -> Option<Vec<u32>> {
        // The frames that only stood for what was not known are decided anew.
        let is_called = |location: &&u32, name: &str| self.symbols[**location as usize][0].function == name;
        let was_doubtful =
            old.last().is_some_and(|root| Doubt::ALL.iter().any(|doubt| is_called(&root, doubt.root())));
        old = &old[..old.len() - usize::from(was_doubtful)];
        old = &old[usize::from(old.first().is_some_and(|leaf| is_called(&leaf, CLOSURE)))..];
        let symbols = old.iter().flat_map(|location| &self.symbols[*location as usize]);
        let shown = match mode {
            // The wait was already known to be for a lock, and the lock's own frames have been removed.
            Mode::Lock if !was_doubtful => leaf::caller(symbols, 0, LOCK_CRATES),
            _ => leaf::shown_of(mode, symbols),
        };
        let (mut skip, leaf, root) = match shown {
            Shown::Nothing => return None,
            Shown::From(skip) => (skip, None, None),
            Shown::InClosure(skip) => (skip, Some(CLOSURE), None),
            Shown::Doubtful(doubt) => {
                self.doubts.insert(doubt);
                (0, None, Some(doubt.root()))
            }
        };
        let mut stack = Vec::from_iter(leaf.map(|name| self.builder.named(name)));
        for &location in old {
            match skip.checked_sub(self.symbols[location as usize].len()) {
                Some(left) => skip = left,
                None => stack.push(self.location(location, std::mem::take(&mut skip))),
            }
        }
        stack.extend(root.map(|name| self.builder.named(name)));
        Some(stack)
    }

    fn location(&mut self, index: u32, skip: usize) -> u32 {
        *self.locations.entry((index, skip)).or_insert_with(|| {
            let Location { mapping, address, .. } = self.old.locations[index as usize];
            let place = mapping.map(|mapping| (self.mappings[mapping as usize], address));
            self.builder.location_of(place, &self.symbols[index as usize][skip..])
        })
    }
}
