//! Rules: `rss > 80% for 10s cooldown 5m max 3/h do snapshot,profile:heap`, or `stalled for 30s`.

use std::time::Duration;

use super::{Action, parse};
use crate::model::text;

const MAX_RULES: usize = 16;
const EXAMPLE: &str = "a rule reads like \"rss > 2GiB\", \"cpu > 90% for 30s\", \"stalled for 20s\" or \
                       \"threads > 500 for 10s cooldown 5m max 3/h do snapshot,threads\", with ; between rules";
const STALLED: &str = "stalled";
const KEYWORDS: [&str; 4] = ["for", "cooldown", "max", "do"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Metric {
    Rss,
    Cpu,
    Threads,
    Fds,
    /// This metric has no threshold.
    Stalled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Threshold {
    /// Bytes, or a count.
    Amount(u64),
    /// A share of the limit on memory or descriptors, or of the CPU quota or the cores. 1.0 is all of it.
    Share(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    /// The metric and threshold as they were written.
    pub(crate) condition: String,
    pub(crate) metric: Metric,
    pub(crate) threshold: Threshold,
    /// How long the condition must hold.
    pub(crate) hold: Duration,
    pub(crate) cooldown: Duration,
    pub(crate) per_hour: usize,
    /// What the rule does when it fires. If this is empty, the metric's usual actions are taken.
    pub(crate) actions: Vec<Action>,
}

impl Rule {
    /// Rules with `;` or line ends between them, or `none`. A comma serves too, before a condition.
    pub(crate) fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        if parse::flag(text) == Ok(false) {
            return Ok(Vec::new());
        }
        let mut texts: Vec<String> = Vec::new();
        for line in text.split([';', '\n']) {
            for (index, part) in line.split(',').enumerate() {
                match texts
                    .last_mut()
                    .filter(|_| index > 0 && !part.contains('>') && after_stalled(part).is_none())
                {
                    Some(last) => *last = format!("{last},{part}"),
                    None => texts.push(part.to_owned()),
                }
            }
        }
        let texts = texts
            .iter()
            .map(|text| parse::bare(text.trim_end_matches([',', ' ', '\r'])))
            .filter(|text| !text.is_empty());
        let rule = |text: &str| Self::parse(text).map_err(|cause| format!("in {text:?}, {cause}; {EXAMPLE}"));
        let rules: Vec<Self> = texts.map(rule).collect::<Result<_, _>>()?;
        if rules.iter().filter(|rule| rule.metric == Metric::Stalled).count() > 1 {
            Err("there can be only one rule \"stalled\"".to_owned())
        } else if rules.len() > MAX_RULES {
            Err(format!("at most {MAX_RULES} rules are accepted"))
        } else {
            Ok(rules)
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let of_stall = after_stalled(text).map(|rest| (STALLED, rest));
        let (name, rest) = of_stall.or(text.split_once('>')).ok_or("there is no >")?;
        let name = name.trim().to_lowercase();
        let metric = match name.as_str() {
            "rss" | "memory" | "mem" => Metric::Rss,
            STALLED => Metric::Stalled,
            "cpu" => Metric::Cpu,
            "threads" => Metric::Threads,
            "fds" | "descriptors" => Metric::Fds,
            _ => return Err(format!("{name:?} is not one of rss, cpu, threads, fds, stalled")),
        };
        // Each keyword with the words that follow it, starting with the words after the `>`.
        let mut clauses: Vec<(&str, Vec<&str>)> = vec![(">", Vec::new())];
        for word in rest.split_whitespace() {
            match (
                KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(word)),
                clauses.last_mut(),
            ) {
                (None, Some((_, words))) => words.push(word),
                (keyword, _) => clauses.extend(keyword.map(|keyword| (keyword, Vec::new()))),
            }
        }
        let mut rule = Self {
            condition: name.clone(),
            metric,
            threshold: Threshold::Amount(0),
            // CPU use is spiky by nature, while memory may leave little time.
            hold: Duration::from_secs(match metric {
                Metric::Cpu => 10,
                Metric::Stalled => 5,
                _ => 0,
            }),
            cooldown: Duration::from_secs(300),
            per_hour: 3,
            actions: Vec::new(),
        };
        for (keyword, words) in clauses {
            let value = words.join(" ");
            let value = value.trim_end_matches(',');
            let read = match keyword {
                ">" if metric == Metric::Stalled && value.is_empty() => Ok(()),
                ">" => threshold(metric, value).map(|threshold| {
                    (rule.condition, rule.threshold) = (format!("{name} > {value}"), threshold)
                }),
                "for" => parse::span(value).map(|hold| rule.hold = hold),
                "cooldown" => parse::span(value).map(|cooldown| rule.cooldown = cooldown),
                "max" => per_hour(value).map(|cap| rule.per_hour = cap),
                _ if parse::flag(value) == Ok(false) => Err("expected at least one action".to_owned()),
                _ => Action::parse_list(value).map(|actions| rule.actions = actions),
            };
            read.map_err(|cause| format!("after \"{keyword}\": {cause}"))?;
        }
        Ok(rule)
    }
}

/// The rest of a rule that begins with the word `stalled`.
fn after_stalled(text: &str) -> Option<&str> {
    let (word, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
    word.eq_ignore_ascii_case(STALLED).then_some(rest)
}

/// The rule as a user would write it.
impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { condition, hold, cooldown, per_hour, actions, .. } = self;
        let actions = Vec::from_iter(actions.iter().map(Action::to_string)).join(",");
        write!(
            f,
            "{condition} for {} cooldown {} max {per_hour}/h do {actions}",
            text::duration(*hold),
            text::duration(*cooldown)
        )
    }
}

fn threshold(metric: Metric, text: &str) -> Result<Threshold, String> {
    let share = text.strip_suffix('%').map(|percent| {
        let percent = percent.trim().parse::<f64>().ok().filter(|percent| *percent > 0.0 && *percent < 100.0);
        percent
            .map(|percent| Threshold::Share(percent / 100.0))
            .ok_or_else(|| "expected a share between 0% and 100%".to_owned())
    });
    let count = || parse::number(text, 1..=u32::MAX.into()).map(Threshold::Amount);
    match metric {
        // A bare 80 or 2048 is surely not meant as bytes.
        Metric::Rss => share.unwrap_or_else(|| {
            let size = parse::size(text).ok().filter(|size| *size >= 1_000_000).map(Threshold::Amount);
            size.ok_or_else(|| {
                "expected a size such as 2GiB, or a share of the memory limit such as 80%".to_owned()
            })
        }),
        Metric::Cpu => share.unwrap_or_else(|| {
            Err("expected a share of the CPU quota or of the cores, such as 90%".to_owned())
        }),
        Metric::Fds => share.unwrap_or_else(count),
        Metric::Threads => count(),
        Metric::Stalled => {
            Err("a stall has no threshold; say how long it must last, as in \"stalled for 20s\"".to_owned())
        }
    }
}

fn per_hour(text: &str) -> Result<usize, String> {
    let text = text.to_lowercase().replace(' ', "");
    let count = ["/h", "/hr", "/hour", "perhour"].iter().find_map(|unit| text.strip_suffix(unit));
    parse::number(count.unwrap_or(&text), 1..=3600).map_err(|cause| format!("{cause} per hour, such as 3/h"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_read_as_typed() {
        let rules = Rule::parse_list(
            "RSS>0.5 GiB for 1m 30s, cooldown 0 max 6 per hour do snapshot, threads, cpu > 90 %;\r\nfds>9;",
        )
        .unwrap();
        let [memory, cpu, fds] = &rules[..] else { panic!("{rules:?}") };
        assert_eq!(
            (memory.threshold, memory.hold.as_secs(), memory.cooldown.as_secs(), memory.per_hour),
            (Threshold::Amount(1 << 29), 90, 0, 6)
        );
        assert_eq!(memory.actions, [Action::Snapshot, Action::Threads]);
        assert_eq!((cpu.threshold, cpu.hold.as_secs(), cpu.actions.len()), (Threshold::Share(0.9), 10, 0));
        assert_eq!((fds.metric, fds.condition.as_str()), (Metric::Fds, "fds > 9"));
    }

    #[test]
    fn a_bad_rule_gets_its_cause_and_a_right_one() {
        for (text, cause) in [
            ("rss < 1G", "there is no >"),
            ("disk > 1G", "not one of"),
            ("rss > 80", "share of the memory limit"),
            ("cpu > 150%", "between 0% and 100%"),
            ("cpu > 2", "share of the CPU quota"),
            ("threads > 1,000", "whole number"),
            ("fds > 5 for ever", "after \"for\""),
            ("fds > 5 do dance", "expected actions"),
        ] {
            let error = Rule::parse_list(text).unwrap_err();
            assert!(error.contains(cause) && error.contains("rss > 2GiB"), "{text}: {error}");
        }
    }
}
