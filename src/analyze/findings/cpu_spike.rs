//! `cpu-spike`: for a part of the profile, the process used clearly more CPU than in the rest.
//!
//! A stretch is looked for in each function's own series, where a spike stands out even on a busy host, and in the
//! series of the whole process, for a surge that no one function explains.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use crate::model::finding::{Certainty, CpuSpike, Facts};
use crate::model::order::Order;
use crate::model::profile::{Line, Profile, Sample, Timeline};
use crate::model::{Finding, Label, OwnCode, Symbol};

/// Anything shorter or smaller is a request, or the noise of sampling.
const SHORTEST: Duration = Duration::from_millis(500);
const LEAST_CPU: Duration = Duration::from_millis(300);
/// A function has a spike if it uses this many times its usual CPU, and adds at least the number of cores given next.
const FUNCTION_FACTOR: f64 = 4.0;
const FUNCTION_CORES: f64 = 0.2;
/// A spike must also add this share of what the process usually uses.
const LEAST_SHARE: f64 = 0.1;
/// The factor and the added cores for a surge of the whole process. What one busy thread gets of a crowded host varies by less than a core.
const SURGE_FACTOR: f64 = 2.5;
const SURGE_CORES: f64 = 0.9;
/// Chance gives such a stretch less than once in e to this power, and a profile has a million stretches.
const SURPRISE: f64 = 18.0;
/// Only this many functions are checked, the largest first.
const MOST_FUNCTIONS: usize = 200;

/// The samples that are charged to one function.
struct Charged<'a> {
    name: &'a str,
    samples: Vec<(&'a Sample, Line)>,
    total: i64,
}

/// The cores in use in each slot.
struct Series(Vec<f64>);

pub(super) fn find(profile: &Profile, own: &OwnCode) -> Vec<Finding> {
    let is_cpu = profile.shown_type().unit == "nanoseconds";
    let Some(timeline) = profile.timeline.as_ref().filter(|_| is_cpu) else { return Vec::new() };
    let period = profile.period.as_ref().map_or(1, |(_, period)| *period).max(1);
    let samples_a_slot = timeline.slot.as_nanos() as f64 / period as f64;
    let functions = by_function(profile, own);
    let series_of =
        |function: &Charged<'_>| Series::of(function.samples.iter().map(|(sample, _)| *sample), timeline);
    let all = Series::of(
        functions.iter().flat_map(|function| &function.samples).map(|(sample, _)| *sample),
        timeline,
    );
    let largest = || functions.iter().take(MOST_FUNCTIONS);
    let mut spikes = Vec::from_iter(largest().filter_map(|function| {
        let series = series_of(function);
        let slots = series.spike(timeline, FUNCTION_FACTOR, FUNCTION_CORES);
        let slots = slots.filter(|slots| series.is_beyond_chance(slots, samples_a_slot))?;
        // Work that only takes the place of other work is no spike.
        let rise = series.rise(&slots);
        (all.rise(&slots) >= rise / 2.0 && rise >= LEAST_SHARE * all.outside(&slots))
            .then_some((function, slots, rise))
    }));
    if spikes.is_empty()
        && let Some(slots) = all.spike(timeline, SURGE_FACTOR, SURGE_CORES)
        && all.is_beyond_chance(&slots, samples_a_slot)
    {
        let rises = largest().map(|function| (function, slots.clone(), series_of(function).rise(&slots)));
        spikes.extend(rises.max_by(|one, other| one.2.total_cmp(&other.2)));
    }
    spikes.order_by_key(|(_, slots, rise)| Reverse((rise * slots.len() as f64 * 1e3) as u64));
    // Functions that rise together are one spike.
    let mut distinct: Vec<(&Charged<'_>, Range<u32>)> = Vec::new();
    for (function, slots, _) in spikes {
        if distinct.iter().all(|(_, other)| slots.end <= other.start || other.end <= slots.start) {
            distinct.push((function, slots));
        }
    }
    distinct.iter().map(|(function, slots)| describe(profile, timeline, function, slots, &all)).collect()
}

/// Charges each sample to its innermost own function, or else to its innermost. The largest first.
fn by_function<'a>(profile: &'a Profile, own: &OwnCode) -> Vec<Charged<'a>> {
    let is_own =
        Vec::from_iter(profile.functions.iter().map(|function| own.has(&function.name, &function.file)));
    let mut functions: HashMap<&str, Charged<'_>> = HashMap::new();
    for sample in profile.samples.iter().filter(|sample| !sample.labels.is_on_our_thread()) {
        let lines = || sample.stack.iter().flat_map(|location| &profile.locations[*location as usize].lines);
        let Some(line) = lines().find(|line| is_own[line.function as usize]).or(lines().next()) else {
            continue;
        };
        let name = profile.functions[line.function as usize].charged_name();
        let charged = functions.entry(name).or_insert(Charged { name, samples: Vec::new(), total: 0 });
        charged.samples.push((sample, *line));
        charged.total = charged.total.saturating_add(sample.values[profile.shown]);
    }
    let mut functions = Vec::from_iter(functions.into_values());
    functions.order_by_key(|function| (Reverse(function.total), function.name));
    functions
}

impl Series {
    fn of<'a>(samples: impl Iterator<Item = &'a Sample>, timeline: &Timeline) -> Self {
        // The changes from slot to slot, so that a long moment costs no more than a short one.
        let mut changes = vec![0.0; timeline.slots as usize + 1];
        for moment in samples.flat_map(|sample| &sample.moments) {
            let cores = moment.amount as f64 / (timeline.slot.as_nanos() as f64 * f64::from(moment.slots));
            changes[moment.slot as usize] += cores;
            changes[(moment.slot + moment.slots) as usize] -= cores;
        }
        changes.pop();
        Self(
            changes
                .iter()
                .scan(0.0, |cores, change| Some(*cores + change).inspect(|now| *cores = *now))
                .collect(),
        )
    }

    fn sum(&self, slots: &Range<u32>) -> f64 {
        self.0[slots.start as usize..slots.end as usize].iter().sum()
    }

    fn inside(&self, slots: &Range<u32>) -> f64 {
        self.sum(slots) / slots.len() as f64
    }

    fn outside(&self, slots: &Range<u32>) -> f64 {
        ((self.0.iter().sum::<f64>() - self.sum(slots)) / (self.0.len() - slots.len()).max(1) as f64).max(0.0)
    }

    fn rise(&self, slots: &Range<u32>) -> f64 {
        self.inside(slots) - self.outside(slots)
    }

    /// The stretch with the most above `level`, by Kadane's search.
    fn most_above(&self, level: f64) -> Option<Range<u32>> {
        let (mut most, mut best, mut start, mut sum) = (0.0, None, 0, 0.0);
        for (slot, cores) in (0..).zip(&self.0) {
            sum += cores - level;
            if sum <= 0.0 {
                (start, sum) = (slot + 1, 0.0);
            } else if sum > most {
                (most, best) = (sum, Some(start..slot + 1));
            }
        }
        best
    }

    /// Whether it is very unlikely that chance alone put this function's samples into `slots`.
    fn is_beyond_chance(&self, slots: &Range<u32>, samples_a_slot: f64) -> bool {
        let (length, rest) = (slots.len() as f64, (self.0.len() - slots.len()) as f64);
        let seen = self.sum(slots) * samples_a_slot;
        let expected = (self.outside(slots) * samples_a_slot + 1.0 / rest) * length;
        seen > expected && seen * (seen / expected).ln() - (seen - expected) >= SURPRISE
    }

    /// The stretch that stands out most, if it is `factor` times the rest and `cores` above it.
    fn spike(&self, timeline: &Timeline, factor: f64, cores: f64) -> Option<Range<u32>> {
        let width = SHORTEST.div_duration_f64(timeline.slot).ceil() as usize;
        let mut means =
            Vec::from_iter(self.0.windows(width).map(|slots| slots.iter().sum::<f64>() / width as f64));
        means.order_by(f64::total_cmp);
        let (usual, peak) = (*means.get(means.len() / 4)?, *means.last()?);
        let rough = self.most_above(usual + (peak - usual) / 3.0)?;
        // The level at which a slot is as likely to be of the spike as of the rest gives its edges.
        let inside = self.inside(&rough);
        let outside = self.outside(&rough).max(inside / 100.0);
        // What is usual cannot be told from less than a second.
        let longest = (self.0.len() * 2 / 3).min(self.0.len().saturating_sub(2 * width));
        let slots = self.most_above((inside - outside) / (inside / outside).ln());
        let slots = slots.filter(|slots| (width..=longest).contains(&slots.len()))?;
        let added = self.rise(&slots) * slots.len() as f64 * timeline.slot.as_secs_f64();
        let stands_out = self.inside(&slots) >= factor * self.outside(&slots) && self.rise(&slots) >= cores;
        (stands_out && added >= LEAST_CPU.as_secs_f64()).then_some(slots)
    }
}

fn describe(
    profile: &Profile,
    timeline: &Timeline,
    function: &Charged<'_>,
    slots: &Range<u32>,
    all: &Series,
) -> Finding {
    let (mut lines, mut labels, mut total) = (HashMap::<Line, i64>::new(), HashMap::<&Label, i64>::new(), 0);
    for (sample, line) in &function.samples {
        let amount: i64 = sample.moments.iter().map(|moment| moment.amount_in(slots)).sum();
        *lines.entry(*line).or_default() += amount;
        sample.labels.iter().for_each(|label| *labels.entry(label).or_default() += amount);
        total += amount;
    }
    let hottest =
        lines.into_iter().max_by_key(|(line, amount)| (*amount, line.line)).map(|(line, _)| Symbol {
            function: function.name.to_owned(),
            file: Some(profile.functions[line.function as usize].file.clone())
                .filter(|file| !file.is_empty()),
            line: Some(line.line).filter(|line| *line > 0),
        });
    let common = labels.into_iter().filter(|(_, amount)| *amount > total / 3 * 2);
    let spike = CpuSpike {
        symbol: hottest,
        start: timeline.time_of(slots.start),
        end: timeline.time_of(slots.end),
        cores: all.inside(slots),
        usual_cores: all.outside(slots),
        cpu: Duration::from_nanos(total.try_into().unwrap_or(0)),
        labels: common.map(|(label, _)| label.clone()).collect(),
    };
    Finding::new(Facts::CpuSpike(Box::new(spike)), Certainty::Certain, function.name.to_owned())
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::model::profile::{Function, Location, Moment, ValueType};

    fn findings(seed: u64, cores: impl Fn(u32, u32) -> f64) -> Vec<Finding> {
        find(&minute(seed, cores), &OwnCode::default())
    }

    /// A minute at 19 Hz. `cores` gives a function's use in a slot, and samples fall by chance.
    fn minute(seed: u64, cores: impl Fn(u32, u32) -> f64) -> Profile {
        let (mut random, period) = (fastrand::Rng::with_seed(seed), 52_631_579);
        let mut profile = Profile { types: vec![ValueType::new("cpu", "nanoseconds")], ..Profile::default() };
        profile.period = Some((profile.types[0].clone(), period));
        let (slot, usage) = (Duration::from_millis(100), Vec::new());
        profile.timeline = Some(Timeline { start: UNIX_EPOCH, slot, slots: 600, usage, gaps: Vec::new() });
        for function in 0..20 {
            let moment = |slot| {
                let samples = (0..16).filter(|_| random.f64() < cores(function, slot) * 1.9 / 16.0).count();
                Moment { slot, slots: 1, tid: 1, amount: samples as i64 * period }
            };
            let moments = Vec::from_iter((0..600).map(moment));
            let values = vec![moments.iter().map(|moment| moment.amount).sum()];
            profile.functions.push(Function { name: format!("shop::f{function}"), file: String::new() });
            profile.locations.push(Location {
                mapping: None,
                address: 0,
                lines: vec![Line { function, line: 0 }],
            });
            profile.samples.push(Sample { stack: vec![function], values, moments, ..Sample::default() });
        }
        profile
    }

    #[test]
    fn two_seconds_in_a_busy_minute_are_named_with_their_time() {
        let spike = |function, slot| match function {
            7 => f64::from((300..320).contains(&slot)),
            _ => 0.047,
        };
        for seed in 0..20 {
            let [found] = &findings(seed, spike)[..] else { panic!("seed {seed}") };
            let found = found.in_words();
            let second = |at: usize| found.summary[at..at + 4].parse::<f64>().unwrap();
            assert!(
                (second(11) - 30.0).abs() <= 0.7 && (second(25) - 32.0).abs() <= 0.7,
                "{}",
                found.summary
            );
            assert!(found.summary.ends_with("in shop::f7"), "{}", found.summary);
        }
    }

    #[test]
    fn a_spike_counts_the_closures_of_its_function() {
        let mut profile =
            minute(1, |function, slot| f64::from(function < 3 && (300..400).contains(&slot)) / 3.0);
        let names = ["shop::sort", "shop::sort::{{closure}}", "shop::sort::{{closure}}::{{closure}}"];
        for (function, name) in profile.functions.iter_mut().zip(names) {
            *function = Function { name: name.to_owned(), file: "src/main.rs".to_owned() };
        }
        let [found] = &find(&profile, &OwnCode::default())[..] else { panic!("not one spike") };
        let summary = found.in_words().summary;
        assert!(summary.ends_with("100% of it in shop::sort in src/main.rs"), "{summary}");
    }

    #[test]
    fn a_surge_of_everything_is_one_spike() {
        let found = findings(1, |_, slot| if (100..150).contains(&slot) { 0.12 } else { 0.03 });
        assert_eq!(found.len(), 1, "{found:?}");
    }

    #[test]
    fn steady_load_and_a_change_of_work_are_no_spike() {
        for seed in 0..50 {
            for level in [0.001, 0.01, 0.05, 0.2] {
                assert_eq!(findings(seed, |_, _| level), [], "seed {seed}, level {level}");
            }
            assert_eq!(findings(seed, |function, _| if function == 0 { 0.1 } else { 0.0 }), []);
            let phases = |function, slot: u32| f64::from(function == slot / 100);
            assert_eq!(findings(seed, phases), [], "seed {seed}");
        }
    }
}
