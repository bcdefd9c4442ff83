//! From raw samples to a profile with names.

use std::collections::HashMap;
use std::time::Duration;

use super::locks;
use crate::model::capture::{Counts, Key, Samples, Weight};
use crate::model::profile::{Function, Line, Location, Mapping, Profile, ProfileBuilder, Sample, ValueType};
use crate::model::{Frame, Mode, Origin, Symbol, text};
use crate::symbols;
use crate::symbols::Names;

/// How long a profile waits for its symbols.
const PATIENCE: Duration = Duration::from_secs(60);
/// The root of a wait that may or may not be for a lock.
const UNKNOWN_WAIT: &str = "[unknown wait: no symbols]";

/// How much of a stack is shown.
enum Shown {
    /// All but this many of its innermost functions.
    From(usize),
    UnknownWait,
    Nothing,
}

impl Samples {
    /// The profile, with symbols read for it alone and then let go.
    pub(crate) fn to_profile(&self) -> (Profile, Counts) {
        self.to_profile_with(&symbols::resolve_once(self.frames(), PATIENCE))
    }

    /// The profile, given the names of its [`frames`](Self::frames).
    pub(crate) fn to_profile_with(&self, names: &Names) -> (Profile, Counts) {
        let mut tables = Tables {
            names,
            builder: ProfileBuilder::default(),
            symbols: HashMap::new(),
            locations: HashMap::new(),
        };
        tables.put_executable_first(self);
        let mut stacks: Vec<(&Key, &Weight)> = self.stacks.iter().collect();
        stacks.sort_unstable_by_key(|(key, _)| *key);
        let mut shown = Self::new(self.mode, self.period);
        let (mut samples, mut unknown_waits) = (Vec::new(), false);
        shown.lost = self.lost;
        for (key, weight) in stacks {
            let stack = match tables.shown(self.mode, &key.frames) {
                Shown::Nothing => continue,
                Shown::From(skip) => tables.stack(&key.frames, skip),
                Shown::UnknownWait => {
                    unknown_waits = true;
                    let mut stack = tables.stack(&key.frames, 0);
                    stack.push(tables.location(None, &[Symbol::bare(UNKNOWN_WAIT)]));
                    stack
                }
            };
            let amount = i64::try_from(weight.amount).unwrap_or(i64::MAX);
            let values = if self.mode == Mode::Wall {
                vec![amount]
            } else {
                vec![weight.count.round() as i64, amount]
            };
            samples.push(Sample { stack, values, thread: key.thread.text() });
            shown.add(key, *weight);
        }
        let mut notes: Vec<String> = self.notes.iter().chain(&names.notes).cloned().collect();
        if unknown_waits {
            notes.insert(0, format!(
                "without symbols a wait for a lock cannot be told from an idle one, so both are under {UNKNOWN_WAIT}"
            ));
        }
        notes.extend(shown.remarks(self.duration));
        let (types, period) = value_types(self.mode);
        let period = (period, if self.mode == Mode::Lock { 1 } else { self.period as i64 });
        let (started, duration) = (Some(self.started), self.duration);
        let profile = Profile {
            shown: types.len() - 1,
            types,
            period: Some(period),
            started,
            duration,
            samples,
            notes,
            ..Profile::default()
        };
        (tables.builder.finish(profile), shown.counts())
    }

    /// Says why a profile is empty, or that a notable part of it has no stack or is not the host's.
    fn remarks(&self, duration: Duration) -> Vec<String> {
        let total = self.amount();
        if self.counts().taken == 0 {
            let cpu = text::duration(Duration::from_nanos(total));
            return vec![match self.mode {
                Mode::Cpu | Mode::Itimer if total < 10 * self.period => {
                    format!(
                        "the process was idle: it used {cpu} of CPU in {}; the wall mode shows where it waits",
                        text::duration(duration)
                    )
                }
                Mode::Cpu | Mode::Itimer => {
                    format!("no samples arrived in {cpu} of CPU time; do the threads block SIGURG?")
                }
                Mode::Lock => "no thread was seen waiting for a lock; async locks are not seen".to_owned(),
                Mode::Wall => "too short for a sample".to_owned(),
                Mode::Alloc | Mode::Heap => {
                    format!("no allocation was sampled; one is for every {}", text::bytes(self.period))
                }
            }];
        }
        let share = |wanted: fn(&Key) -> bool| {
            let under = self.stacks.iter().filter(|(key, _)| wanted(key));
            100.0 * under.map(|(_, weight)| weight.amount as f64).sum::<f64>() / total as f64
        };
        let unsampled = share(|key| key.frames.first() == Some(&Frame::UNSAMPLED));
        let overflow = share(|key| key.frames.first() == Some(&Frame::OVERFLOW));
        let own = share(|key| key.thread.is_ours());
        let mut remarks = Vec::new();
        if unsampled >= 10.0 {
            remarks.push(format!("{unsampled:.0}% is [unsampled]: it was spent, but no sample shows where"));
        }
        if own >= 10.0 {
            remarks.push(format!("{own:.0}% is sigdump's own work, on the threads called sigdump-…"));
        }
        if overflow > 0.0 {
            remarks.push(format!("{overflow:.1}% is [overflow]: the table of stacks was full"));
        }
        remarks
    }
}

/// The sample types and the period's type.
fn value_types(mode: Mode) -> (Vec<ValueType>, ValueType) {
    let count = |name: &str| ValueType::new(name, "count");
    let time = |name: &str| ValueType::new(name, "nanoseconds");
    let bytes = |name: &str| ValueType::new(name, "bytes");
    match mode {
        Mode::Cpu | Mode::Itimer => (vec![count("samples"), time("cpu")], time("cpu")),
        Mode::Wall => (vec![time("wall")], time("wall")),
        Mode::Lock => (vec![count("contentions"), time("delay")], count("contentions")),
        Mode::Alloc => (vec![count("alloc_objects"), bytes("alloc_space")], bytes("space")),
        Mode::Heap => (vec![count("inuse_objects"), bytes("inuse_space")], bytes("space")),
    }
}

/// Whether `symbol` is in one of `crates`: by its path, or by its file where it has no path.
fn is_in(symbol: &Symbol, crates: &[&str]) -> bool {
    let path = symbol.function.trim_start_matches(['<', '&']);
    // `<T as alloc::…>::method` belongs to the trait's crate.
    let path = path.split_once(" as ").filter(|(ty, _)| !ty.contains("::")).map_or(path, |(_, rest)| rest);
    let by_file = |file: &String| {
        crates
            .iter()
            .any(|name| file.contains(&format!("/{name}/src/")) || file.contains(&format!("/{name}-")))
    };
    match path.split_once("::").filter(|(first, _)| !first.contains('<')) {
        Some((first, _)) => crates.contains(&first),
        None => symbol.file.as_ref().is_some_and(by_file),
    }
}

struct Tables<'a> {
    names: &'a Names,
    builder: ProfileBuilder,
    symbols: HashMap<Frame, Vec<Symbol>>,
    /// By frame, and by how many of its inlined functions are left out.
    locations: HashMap<(Frame, usize), u32>,
}

impl Tables<'_> {
    fn put_executable_first(&mut self, samples: &Samples) {
        let mut modules: Vec<Frame> = Vec::new();
        for frame in samples.frames() {
            if !modules.iter().any(|seen| seen.module() == frame.module()) {
                modules.push(frame);
            }
        }
        // The executable is the first module to be registered.
        modules.sort_unstable();
        modules.into_iter().for_each(|frame| _ = self.place(frame));
    }

    /// Leaves out the inside of the allocator or the lock, so that its caller is the leaf.
    fn shown(&mut self, mode: Mode, frames: &[Frame]) -> Shown {
        for frame in frames {
            self.symbols.entry(*frame).or_insert_with(|| self.names.symbols(*frame));
        }
        let symbols = || frames.iter().flat_map(|frame| &self.symbols[frame]);
        let callers = |from: usize, crates: &[&str]| {
            let outside = symbols().skip(from).position(|symbol| !is_in(symbol, crates));
            Shown::From(outside.map_or(0, |outside| from + outside))
        };
        match mode {
            Mode::Cpu | Mode::Itimer | Mode::Wall => Shown::From(0),
            Mode::Alloc | Mode::Heap => {
                let is_entry = |symbol: &Symbol| {
                    symbol.function.contains("__rust_") && symbol.function.contains("alloc")
                        || symbol.function.contains("sigdump::probe::alloc::")
                };
                let entry = symbols().enumerate().take(24).filter(|(_, symbol)| is_entry(symbol)).last();
                let from = entry.map_or(0, |(at, _)| at + 1);
                match symbols()
                    .skip(from)
                    .any(|symbol| symbol.function.trim_start_matches('<').starts_with("sigdump::"))
                {
                    true => Shown::Nothing,
                    false => callers(from, &["alloc", "core", "std", "hashbrown"]),
                }
            }
            Mode::Lock => {
                match symbols().enumerate().filter(|(_, symbol)| locks::slow_path(symbol).is_some()).last() {
                    Some((at, _)) => callers(at + 1, &["std", "core", "lock_api", "parking_lot"]),
                    None if matches!(frames, [Frame::OVERFLOW | Frame::UNREADABLE]) => Shown::From(0),
                    None if self.lacks_names(frames) => Shown::UnknownWait,
                    None => Shown::Nothing,
                }
            }
        }
    }

    /// Whether the innermost frame in the executable, where Rust's locks are, has no name.
    fn lacks_names(&self, frames: &[Frame]) -> bool {
        let ours =
            |frame: &&Frame| matches!(frame.origin(), Origin::Code { module, .. } if module.is_executable);
        frames.iter().find(ours).is_some_and(|frame| self.names.found(*frame).is_empty())
    }

    fn stack(&mut self, frames: &[Frame], mut skip: usize) -> Vec<u32> {
        let mut stack = Vec::with_capacity(frames.len());
        for &frame in frames {
            if skip > 0
                && let Some(left) = skip.checked_sub(self.symbols[&frame].len())
            {
                skip = left;
                continue;
            }
            let key = (frame, std::mem::take(&mut skip));
            let location = self.locations.get(&key).copied().unwrap_or_else(|| {
                let (place, symbols) = (self.place(frame), self.symbols[&frame][key.1..].to_vec());
                let location = self.location(place, &symbols);
                self.locations.insert(key, location);
                location
            });
            stack.push(location);
        }
        stack
    }

    /// A frame's mapping and its address there.
    fn place(&mut self, frame: Frame) -> Option<(u32, u64)> {
        let Origin::Code { module, bias, address } = frame.origin() else { return None };
        let mapping = self.builder.mapping(Mapping {
            start: module.code.start.wrapping_add(bias),
            limit: module.code.end.wrapping_add(bias),
            file_offset: module.code_offset,
            path: module.path.to_string_lossy().into_owned(),
            build_id: module.build_id_hex(),
        });
        Some((mapping, address.wrapping_add(bias)))
    }

    fn location(&mut self, place: Option<(u32, u64)>, symbols: &[Symbol]) -> u32 {
        let line = |symbol: &Symbol| {
            let function =
                Function { name: symbol.function.clone(), file: symbol.file.clone().unwrap_or_default() };
            Line { function: self.builder.function(function), line: symbol.line.unwrap_or(0) }
        };
        let lines = symbols.iter().map(line).collect();
        let (mapping, address) = place.unzip();
        self.builder.location(Location { mapping, address: address.unwrap_or(0), lines })
    }
}
