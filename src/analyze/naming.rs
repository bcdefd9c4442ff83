//! Turns a capture into a profile with names.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::leaf::{self, Shown};
use crate::model::note::{Note, Remark};
use crate::model::order::Order;
use crate::model::profile::{Function, Line, Location, Mapping, Profile, ProfileBuilder, Sample, ValueType};
use crate::model::{Actor, Address, Capture, Counts, Event, EventKind, Frame, Mode, Names, Symbol, Weight};

/// The leaf for a closure that was inlined into its caller, in a build whose debug information does not show that.
pub(super) const CLOSURE: &str = "[unnamed closure]";

/// The profile of `capture`, given the names of its frames.
pub(crate) fn to_profile(capture: &Capture, names: &Names) -> (Profile, Counts) {
    let mut tables = ProfileTables {
        names,
        builder: ProfileBuilder::default(),
        symbols: HashMap::new(),
        locations: HashMap::new(),
    };
    tables.put_executable_first(capture);
    let (timeline, mut moments) = capture.time().unzip();
    let mut events = Vec::from_iter(capture.events().enumerate());
    events.sort_unstable_by(|(_, one), (_, other)| {
        (&one.labels, &one.stack, one.kind).cmp(&(&other.labels, &other.stack, other.kind))
    });
    let (mut samples, mut shown, mut doubts) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut counts = Counts { lost: capture.lost, ..Counts::default() };
    for (row, event) in events {
        tables.look_up(&event.stack);
        let part = leaf::shown(capture.mode, &event.stack, &tables.symbols);
        let (skip, root) = match part {
            Shown::Nothing => continue,
            Shown::From(skip) if capture.mode == Mode::Wall => {
                let root = if event.kind == EventKind::Running { "[running]" } else { "[waiting]" };
                (skip, Some(root))
            }
            Shown::From(skip) | Shown::InClosure(skip) => (skip, None),
            Shown::Doubtful(doubt) => {
                doubts.insert(doubt);
                (0, Some(doubt.root()))
            }
        };
        let mut stack = tables.stack(&event.stack, skip);
        if let Shown::InClosure(_) = part {
            stack.insert(0, tables.builder.location_of(None, &[Symbol::bare(CLOSURE)]));
        }
        stack.extend(root.map(|root| tables.builder.location_of(None, &[Symbol::bare(root)])));
        let Weight { count, amount, .. } = event.weight;
        let amount = i64::try_from(amount).unwrap_or(i64::MAX);
        let values = if matches!(capture.mode, Mode::Wall | Mode::Await | Mode::Tasks) {
            vec![amount]
        } else {
            vec![count.round() as i64, amount]
        };
        let moments = moments.as_mut().map(|by_row| std::mem::take(&mut by_row[row])).unwrap_or_default();
        samples.push(Sample { stack, values, labels: event.labels.clone(), moments });
        counts.add(&event);
        shown.push(event);
    }
    let mut notes: Vec<Note> = doubts.into_iter().map(leaf::Doubt::note).collect();
    notes.extend(capture.notes.iter().chain(&names.notes).cloned());
    notes.extend(remarks(capture, &shown, counts).into_iter().map(Note::from));
    let named = |frame: &Frame| {
        let symbols = names.symbols(*frame);
        let address = names.module(*frame).map_or(0, |module| frame.address().wrapping_add(module.bias));
        let addresses = Vec::from_iter(super::threads::kept_addresses(symbols.iter(), address));
        symbols
            .into_iter()
            .zip(addresses.into_iter().map(|address| (address != 0).then_some(Address(address))))
    };
    let functions = |stack: &[Frame]| stack.iter().flat_map(named).collect();
    let (types, period) = value_types(capture.mode);
    let period = (period, if capture.mode == Mode::Lock { 1 } else { capture.period as i64 });
    let (started, duration) = (Some(capture.started), capture.duration);
    let profile = Profile {
        shown: types.len() - 1,
        types,
        period: Some(period),
        started,
        duration,
        timeline,
        samples,
        polls: capture.poll_spans.iter().map(|span| span.map(|stack| functions(stack))).collect(),
        notes,
        ..Profile::default()
    };
    (tables.builder.finish(profile), counts)
}

/// Says why a profile is empty, or that a notable part of it has no stack or is not the host's.
fn remarks(capture: &Capture, shown: &[Event], counts: Counts) -> Vec<Remark> {
    let total = shown.iter().fold(0, |sum: u64, event| sum.saturating_add(event.weight.amount));
    if counts.taken == 0 {
        let cpu = Duration::from_nanos(total);
        return vec![match capture.mode {
            Mode::Cpu | Mode::Itimer if total < 10 * capture.period => {
                Remark::Idle { cpu, duration: capture.duration }
            }
            Mode::Cpu | Mode::Itimer => Remark::NoSamples { cpu },
            Mode::Lock => Remark::NoLockWait,
            Mode::Tasks => Remark::NoTask,
            Mode::Await => Remark::NoAwait,
            Mode::Retained => Remark::NothingKept,
            Mode::Wall => Remark::TooShort,
            Mode::Alloc | Mode::Heap => Remark::NoAllocation { interval_bytes: capture.period },
        }];
    }
    let share = |wanted: fn(&Event) -> bool| {
        let under = shown.iter().filter(|event| wanted(event));
        100.0 * under.map(|event| event.weight.amount as f64).sum::<f64>() / total as f64
    };
    let unsampled = share(|event| event.stack.first() == Some(&Frame::UNSAMPLED));
    let overflow = share(|event| event.stack.first() == Some(&Frame::OVERFLOW));
    let own = share(|event| event.actor == Actor::Sigdump);
    let mut remarks = Vec::new();
    // A period or two is only the rounding of a short profile.
    if unsampled >= 10.0 && unsampled / 100.0 * total as f64 > 2.0 * capture.period as f64 {
        remarks.push(Remark::Unsampled { percent: unsampled.round() as u32 });
    }
    if own >= 10.0 {
        remarks.push(Remark::SigdumpsWork { percent: own.round() as u32 });
    }
    if overflow > 0.0 {
        remarks.push(Remark::Overflow { permille: (10.0 * overflow).round() as u32 });
    }
    remarks
}

/// The sample types and the period's type.
fn value_types(mode: Mode) -> (Vec<ValueType>, ValueType) {
    let count = |name: &str| ValueType::new(name, "count");
    let time = |name: &str| ValueType::new(name, "nanoseconds");
    let bytes = |name: &str| ValueType::new(name, "bytes");
    match mode {
        Mode::Cpu | Mode::Itimer => (vec![count("samples"), time("cpu")], time("cpu")),
        Mode::Tasks => (vec![count("tasks")], count("tasks")),
        Mode::Retained => (vec![count("retained_items"), bytes("retained_space")], count("retained_items")),
        Mode::Await => (vec![time("await")], time("await")),
        Mode::Wall => (vec![time("wall")], time("wall")),
        Mode::Lock => (vec![count("contentions"), time("delay")], count("contentions")),
        Mode::Alloc => (vec![count("alloc_objects"), bytes("alloc_space")], bytes("space")),
        Mode::Heap => (vec![count("inuse_objects"), bytes("inuse_space")], bytes("space")),
    }
}

struct ProfileTables<'a> {
    names: &'a Names,
    builder: ProfileBuilder,
    symbols: HashMap<Frame, Vec<Symbol>>,
    /// Each location's index. The key is a frame, and how many of its inlined functions are left out.
    locations: HashMap<(Frame, usize), u32>,
}

impl ProfileTables<'_> {
    fn put_executable_first(&mut self, capture: &Capture) {
        let mut modules: Vec<Frame> = Vec::new();
        for frame in capture.frames() {
            if !modules.iter().any(|seen| seen.module() == frame.module()) {
                modules.push(frame);
            }
        }
        // The executable is the first module to be registered.
        modules.order();
        modules.into_iter().for_each(|frame| _ = self.place(frame));
    }

    fn look_up(&mut self, frames: &[Frame]) {
        for frame in frames {
            self.symbols.entry(*frame).or_insert_with(|| self.names.symbols(*frame));
        }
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
                let location = self.builder.location_of(place, &symbols);
                self.locations.insert(key, location);
                location
            });
            stack.push(location);
        }
        stack
    }

    /// A frame's mapping and its address there.
    fn place(&mut self, frame: Frame) -> Option<(u32, u64)> {
        let module = self.names.module(frame)?;
        let (address, bias) = (frame.address(), module.bias);
        let mapping = self.builder.mapping(Mapping {
            start: module.code.start.wrapping_add(bias),
            limit: module.code.end.wrapping_add(bias),
            file_offset: module.code_offset,
            bias,
            path: module.path.to_string_lossy().into_owned(),
            build_id: module.build_id_hex(),
        });
        Some((mapping, address.wrapping_add(bias)))
    }
}

impl ProfileBuilder {
    /// `place` is a mapping and an address in it.
    pub(super) fn location_of(&mut self, place: Option<(u32, u64)>, symbols: &[Symbol]) -> u32 {
        let line = |symbol: &Symbol| {
            let function =
                Function { name: symbol.function.clone(), file: symbol.file.clone().unwrap_or_default() };
            Line { function: self.function(function), line: symbol.line.unwrap_or(0) }
        };
        let lines = symbols.iter().map(line).collect();
        let (mapping, address) = place.unzip();
        self.location(Location { mapping, address: address.unwrap_or(0), lines })
    }
}
