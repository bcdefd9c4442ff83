//! The words of the findings about descriptors and CPU.

use super::phrases::{figures, lasting, percent, places, seconds};
use crate::model::descriptors::DescriptorState;
use crate::model::finding::{
    CpuSpike, CpuStarved, CpuThrottled, Hottest, ManyDescriptors, Place, StoredFinding,
};
use crate::model::text::{self, count};

pub(super) fn descriptors(facts: &ManyDescriptors) -> StoredFinding {
    let (all, open, limit) = (&facts.descriptors, facts.descriptors.open, facts.descriptors.limit);
    let main = facts.main.and_then(|at| all.groups.get(at));
    let of_limit = limit.map(|limit| format!(" of {}", count(limit))).unwrap_or_default();
    let part = main.map(|group| {
        let share = if group.count > open / 2 { "mostly" } else { "among them" };
        let about = if all.sampled.is_some() { "about " } else { "" };
        let doubt = if facts.looks_leaked { ", which may have leaked" } else { "" };
        format!(", {share} {about}{group}{doubt}")
    });
    let others = all.groups.iter().filter(|group| Some(*group) != main).take(3).map(ToString::to_string);
    let others = Vec::from_iter(others).join("; ");
    let mut evidence = vec![all.to_string()];
    evidence.extend((!others.is_empty()).then(|| format!("next: {others}")));
    evidence.extend(limit.filter(|_| facts.is_near_limit).map(|limit| {
        format!("that is {} of the limit, at which open and accept fail", percent(open, limit))
    }));
    let advice = match main.and_then(|group| group.state.as_ref()) {
        Some(DescriptorState::CloseWait | DescriptorState::Unconnected) => {
            "the other side is gone; drop each connection once a read gives 0 bytes or an error"
        }
        Some(DescriptorState::Established) => {
            "close idle connections and limit their number, or raise the limit (ulimit -n, LimitNOFILE=)"
        }
        _ => {
            "find the code that opens these and keeps them; if all are needed, raise the limit (ulimit -n, \
             LimitNOFILE=)"
        }
    };
    StoredFinding {
        summary: format!("{}{of_limit} descriptors are open{}", count(open), part.unwrap_or_default()),
        evidence,
        advice: advice.to_owned(),
        figures: figures(&[
            ("open", open.into()),
            ("limit", limit.into()),
            ("alike", main.map(|group| group.count).into()),
        ]),
        ..StoredFinding::default()
    }
}

/// The end of a summary. Figures alone name no function, but a profile of `what` does.
pub(super) fn goes_to(hottest: Option<&Hottest>, what: &str) -> String {
    let clause = |Hottest { function, amount, total }: &Hottest| {
        format!("; {} of {what} goes to {function}", percent(*amount, *total))
    };
    hottest.map(clause).unwrap_or_default()
}

pub(super) fn cpu_throttled(facts: &CpuThrottled) -> StoredFinding {
    let CpuThrottled { quota_cores, periods, throttled_periods, held_back, watched, .. } = *facts;
    let mut evidence = vec![format!(
        "{} of {} periods ended early; the time is summed over the cores",
        count(throttled_periods),
        count(periods)
    )];
    evidence
        .extend(watched.is_none().then(|| "that may be over; a profile tells whether it goes on".to_owned()));
    let when = watched.map_or("since it was made".to_owned(), |span| format!("in {}", text::duration(span)));
    StoredFinding {
        summary: format!(
            "the cgroup was held back{} {when}: it used up its quota of {quota_cores:.2} cores in {} of its periods{}",
            lasting("", held_back),
            percent(throttled_periods, periods),
            goes_to(facts.hottest.as_ref(), "the CPU time")
        ),
        evidence,
        advice: "raise the CPU limit, or make the hottest functions of a cpu profile cheaper".to_owned(),
        figures: figures(&[
            ("quota_cores", quota_cores.into()),
            ("periods", periods.into()),
            ("throttled_periods", throttled_periods.into()),
            ("throttled_seconds", seconds(held_back)),
            ("watched_seconds", seconds(watched.unwrap_or_default())),
        ]),
        ..StoredFinding::default()
    }
}

pub(super) fn cpu_spike(spike: &CpuSpike) -> StoredFinding {
    let CpuSpike { start, end, cores, usual_cores, cpu, ref labels, .. } = *spike;
    let (length, place) =
        (end.duration_since(start).unwrap_or_default(), Place { symbol: spike.symbol.clone(), caller: None });
    let [from, to] = [start, end].map(text::clock);
    let mut evidence =
        vec![format!("in those {} the function used {} of CPU", text::duration(length), text::duration(cpu))];
    evidence.extend(labels.iter().next().map(|_| format!("most of that had the labels {labels}")));
    StoredFinding {
        summary: format!(
            "from {from} to {to} UTC the process used {cores:.2} cores against {usual_cores:.2} otherwise, {} of it \
             in {place}",
            percent(cpu.as_nanos() as u64, (cores * length.as_nanos() as f64) as u64)
        ),
        evidence,
        advice: format!(
            "look at that time alone, in the report's timeline or with: sigdump top --from {from} --to {to} FILE"
        ),
        places: places([("runs", &place)]),
        figures: figures(&[
            ("cores", ((cores * 1e3).round() / 1e3).into()),
            ("usual_cores", ((usual_cores * 1e3).round() / 1e3).into()),
            ("lasted_seconds", seconds(length)),
            ("cpu_seconds", seconds(cpu)),
        ]),
        ..StoredFinding::default()
    }
}

pub(super) fn cpu_starved(facts: &CpuStarved) -> StoredFinding {
    let CpuStarved { ready_threads, running_threads, watched, ref hottest } = *facts;
    StoredFinding {
        summary: format!(
            "on average, {ready_threads:.1} threads were ready to run but had no core, while {running_threads:.1} ran{}",
            goes_to(hottest.as_ref(), "the CPU time")
        ),
        evidence: vec![format!(
            "in {}, work took {:.1} times as long as it would with a free core",
            text::duration(watched),
            1.0 + ready_threads / running_threads.max(0.01)
        )],
        advice:
            "see with top what else uses the cores; if it is this service, start fewer threads or add cores"
                .to_owned(),
        figures: figures(&[
            ("ready_threads", ((ready_threads * 100.0).round() / 100.0).into()),
            ("running_threads", ((running_threads * 100.0).round() / 100.0).into()),
            ("watched_seconds", seconds(watched)),
        ]),
        ..StoredFinding::default()
    }
}
