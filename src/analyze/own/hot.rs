//! A profile by the user's own functions. Each is charged with the other code that it calls.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::{Home, place, short_file, short_name};
use crate::model::OwnCode;
use crate::model::order::Order;
use crate::model::profile::{Line, Profile};

/// Which functions get a row: the first of these kinds that a profile has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lead {
    Own,
    Crates,
    All,
}

impl Lead {
    fn of(home: Home<'_>) -> Self {
        match home {
            Home::Own => Self::Own,
            Home::Crate(_) => Self::Crates,
            _ => Self::All,
        }
    }
}

/// A function and its file; and the line, where rows are lines.
type Key<'a> = (&'a str, &'a str, u32);

/// One function's share of the shown values.
pub(crate) struct OwnShare<'a> {
    pub(crate) key: Key<'a>,
    /// The function's name and hottest line, and the other code in which most of `own` is spent.
    pub(crate) label: String,
    /// The value in the function itself, and in the functions it calls that have no row of their own.
    pub(crate) own: i64,
    /// The value in the function and all that it calls. Recursion counts once.
    pub(crate) total: i64,
}

pub(crate) struct OwnTop<'a> {
    /// The largest own share first, whatever its sign.
    pub(crate) rows: Vec<OwnShare<'a>>,
    /// The stacks that reach no row, by their innermost crate. The largest first.
    pub(crate) elsewhere: Vec<(&'a str, i64)>,
}

#[derive(Default)]
struct Sums<'a> {
    /// Own and total, here and for each line.
    both: [i64; 2],
    lines: BTreeMap<u32, [i64; 2]>,
    callees: BTreeMap<&'a str, i64>,
    last_sample: Option<usize>,
}

fn add(sum: &mut i64, value: i64) {
    *sum = sum.saturating_add(value);
}

impl Profile {
    pub(crate) fn lead(&self, own: &OwnCode) -> Lead {
        let homes = self.homes(own);
        let used = self.samples.iter().flat_map(|sample| self.functions_of(sample));
        used.map(|function| Lead::of(homes[function])).min().unwrap_or(Lead::All)
    }

    pub(crate) fn own_top(&self, own: &OwnCode, lead: Lead, by_line: bool) -> OwnTop<'_> {
        let homes = self.homes(own);
        let home = |line: &Line| homes[line.function as usize];
        let name = |line: &Line| self.functions[line.function as usize].name.as_str();
        // Names are looked up once for each line of code, and not for each frame of each sample.
        let (mut rows, mut sums) = (HashMap::<Key<'_>, usize>::new(), Vec::<Sums<'_>>::new());
        let mut row_of = |line: &Line| {
            let function = &self.functions[line.function as usize];
            let (name, file) = (function.charged_name(), short_file(&function.file));
            *rows.entry((name, file, if by_line { line.line } else { 0 })).or_insert_with(|| {
                sums.push(Sums::default());
                sums.len() - 1
            })
        };
        let locations = Vec::from_iter(self.locations.iter().map(|location| {
            let lines = location.charged_lines(&homes);
            Vec::from_iter(lines.map(|line| (*line, (Lead::of(home(line)) <= lead).then(|| row_of(line)))))
        }));
        let mut elsewhere: BTreeMap<&str, i64> = BTreeMap::new();
        for (number, sample) in self.samples.iter().enumerate() {
            let value = sample.values[self.shown];
            let frames = || sample.stack.iter().flat_map(|location| &locations[*location as usize]);
            let (mut callee, mut is_charged) = (None, false);
            for (line, row) in frames() {
                let Some(row) = row.map(|row| &mut sums[row]) else {
                    callee = Some(name(line));
                    continue;
                };
                let is_first = [!is_charged, row.last_sample.replace(number) != Some(number)];
                for side in (0..2).filter(|side| is_first[*side]) {
                    add(&mut row.both[side], value);
                    add(&mut row.lines.entry(line.line).or_default()[side], value);
                }
                if let Some(callee) = callee.filter(|_| !is_charged) {
                    add(row.callees.entry(callee).or_default(), value);
                }
                is_charged = true;
            }
            if !is_charged {
                let place = elsewhere_in(frames().map(|(line, _)| home(line)));
                add(elsewhere.entry(place).or_default(), value);
            }
        }
        let rows = rows.into_iter().map(|(key, row)| sums[row].share(key));
        // `[unsampled]` and the like may have been anywhere, so they are not called outside.
        let markers = elsewhere.extract_if(.., |name, _| name.starts_with('[')).map(|(name, value)| {
            OwnShare { key: (name, "", 0), label: name.to_owned(), own: value, total: value }
        });
        let mut rows = Vec::from_iter(rows.chain(markers).filter(|row| row.own != 0 || row.total != 0));
        rows.order_by_key(|row| (Reverse([row.own, row.total].map(i64::unsigned_abs)), row.key));
        let mut elsewhere = Vec::from_iter(elsewhere.into_iter().filter(|(_, value)| *value != 0));
        elsewhere.order_by_key(|(name, value)| (Reverse(value.unsigned_abs()), *name));
        OwnTop { rows, elsewhere }
    }

    /// The hottest own functions, a line each, and a line for what is in none. Nothing is escaped.
    pub(crate) fn hottest(&self, own: &OwnCode, most: usize) -> Vec<String> {
        self.hottest_among(own, self.lead(own), most)
    }

    pub(crate) fn hottest_among(&self, own: &OwnCode, lead: Lead, most: usize) -> Vec<String> {
        let (top, whole) = (self.own_top(own, lead, false), self.whole() as f64);
        let line = |value: i64, label: &str| {
            format!("{:5.1}% {:>10}  {label}", 100.0 * value as f64 / whole, self.shown_type().show(value))
        };
        let rows = top.rows.iter().take_while(|row| row.own != 0).take(most);
        let rest = top.rest().map(|(value, label)| line(value, &label));
        rows.map(|row| line(row.own, &row.label)).chain(rest).collect()
    }
}

/// Whose a stack is that has no own frame: the innermost crate's, or else its innermost frame's.
pub(crate) fn elsewhere_in<'a>(mut stack: impl Iterator<Item = Home<'a>> + Clone) -> &'a str {
    let innermost = stack.clone().next();
    stack.find(|home| matches!(home, Home::Crate(_))).or(innermost).map_or("[unknown]", Home::name)
}

impl<'a> Sums<'a> {
    fn share(&self, key: Key<'a>) -> OwnShare<'a> {
        let [own, total] = self.both;
        let line = self.lines.iter().max_by_key(|(line, both)| (**line != 0, both.map(i64::unsigned_abs)));
        let mut label = place(key.0, key.1, line.map_or(0, |(line, _)| *line));
        let mut callees = self.callees.iter();
        if let Some((callee, _)) = callees.find(|(_, value)| value.unsigned_abs() > own.unsigned_abs() / 2) {
            label += &format!(", mostly in {}", short_name(callee));
        }
        OwnShare { key, label, own, total }
    }
}

impl OwnTop<'_> {
    /// What reaches no row, and words for it.
    pub(crate) fn rest(&self) -> Option<(i64, String)> {
        let sum = self.elsewhere.iter().fold(0_i64, |sum, (_, value)| sum.saturating_add(*value));
        let names = Vec::from_iter(self.elsewhere.iter().take(4).map(|(name, _)| *name));
        let more = if self.elsewhere.len() > names.len() { ", others" } else { "" };
        (!names.is_empty()).then(|| (sum, format!("… outside your code, in {}{more}", names.join(", "))))
    }
}
