//! `--from` and `--to`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{NaiveTime, Timelike};
use clap::Args;

use super::CommandResult;
use crate::model::note::{Portion, ViewNote};
use crate::model::profile::{Profile, Timeline};
use crate::model::text;

const DAY: f64 = 86_400.0;

#[derive(Args)]
pub(super) struct TimeRange {
    /// Keep only what fell after this: 14:03:20.5 in UTC, 12s from the start, or -5s from the end
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = Time::parse)]
    from: Option<Time>,
    /// Keep only what fell before this
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = Time::parse)]
    to: Option<Time>,
}

/// The numbers are seconds.
#[derive(Clone, Copy)]
enum Time {
    Absolute(SystemTime),
    OfDay(f64),
    FromStart(f64),
    FromEnd(f64),
}

impl Time {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        let span = |text: &str| {
            let number = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            Some(number.or_else(|| humantime::parse_duration(text).ok())?.as_secs_f64())
        };
        let clock = text.trim_end_matches("UTC").trim_end_matches(['Z', ' ']).parse::<NaiveTime>().ok();
        let of_day = |time: NaiveTime| {
            f64::from(time.num_seconds_from_midnight()) + f64::from(time.nanosecond()) / 1e9
        };
        let relative = || match text.strip_prefix('-') {
            Some(back) => span(back).map(Self::FromEnd),
            None => span(text).map(Self::FromStart),
        };
        text::parse_time(text).map(Self::Absolute).or(clock.map(of_day).map(Self::OfDay)).or_else(relative).ok_or(
            "expected a time in UTC such as 14:03:20.5 or 2026-12-25T14:03:20Z, or 12s from the start, or -5s from the end",
        )
    }

    /// The seconds since the timeline's start.
    fn on(self, timeline: &Timeline) -> f64 {
        let since_1970 = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let (start, length) =
            (since_1970(timeline.start), timeline.slot.as_secs_f64() * f64::from(timeline.slots));
        match self {
            Self::Absolute(time) => since_1970(time) - start,
            // On the day that puts it nearest to the profile's middle.
            Self::OfDay(seconds) => {
                (seconds - start - length / 2.0 + DAY / 2.0).rem_euclid(DAY) - DAY / 2.0 + length / 2.0
            }
            Self::FromStart(seconds) => seconds,
            Self::FromEnd(seconds) => length - seconds,
        }
    }
}

impl TimeRange {
    pub(super) fn is_given(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// The profile's notes say what was left out.
    pub(super) fn narrow(&self, profile: &mut Profile) -> CommandResult {
        if !self.is_given() {
            return Ok(());
        }
        let timeline = profile.timeline.as_ref().ok_or(
            "this profile does not say when its samples fell; --from and --to need the .pb.gz of \
             sigdump's cpu, wall, lock, alloc or recent profiles",
        )?;
        let (count, between) = (f64::from(timeline.slots), |from, to| {
            format!(
                "from {} to {} UTC",
                text::clock(timeline.time_of(from)),
                text::clock(timeline.time_of(to))
            )
        });
        let slot = |time: Time| time.on(timeline) / timeline.slot.as_secs_f64();
        let (from, to) = (self.from.map_or(0.0, slot), self.to.map_or(count, slot));
        if from >= count || to <= 0.0 {
            return Err(format!(
                "that time is outside the profile, which runs {}",
                between(0, timeline.slots)
            )
            .into());
        } else if from >= to {
            return Err("--from must be before --to".into());
        }
        let first = (from.round() as u32).min(timeline.slots - 1);
        let after = (to.round() as u32).clamp(first + 1, timeline.slots);
        let (range, kind, all) = (between(first, after), profile.shown_type().clone(), profile.total());
        profile.keep_slots(first..after);
        let portion = Portion { kind, kept: profile.total(), all };
        profile.notes.push(ViewNote::TimeRange { range, portion }.into());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_write_a_time_finds_its_place_also_across_midnight() {
        let start = text::parse_time("2026-12-24T23:59:50Z").unwrap();
        let timeline = Timeline {
            start,
            slot: Duration::from_millis(100),
            slots: 600,
            usage: Vec::new(),
            gaps: Vec::new(),
        };
        for text in
            ["00:00:02.5", "00:00:02.5 UTC", "2026-12-25T01:00:02.5+01:00", "12.5", "12.5s", "-47s 500ms"]
        {
            assert!((Time::parse(text).unwrap().on(&timeline) - 12.5).abs() < 0.001, "{text}");
        }
        assert!((Time::parse("23:59").unwrap().on(&timeline) + 50.0).abs() < 0.001);
        assert!(["", "soon", "25:00", "--1", "nan"].iter().all(|text| Time::parse(text).is_err()));
    }
}
