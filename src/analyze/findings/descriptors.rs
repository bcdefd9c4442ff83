//! `descriptors`: nearly all that the limit allows are open, or many that no healthy service keeps.

use super::words;
use crate::model::descriptors::{DELETED, DescriptorGroup, Descriptors, UNCONNECTED};
use crate::model::{Finding, code, text};

const NEAR_LIMIT: f64 = 0.8;
/// Of one file, or of sockets that lead nowhere.
const MANY_USELESS: u64 = 200;
/// Of pipes, timers and the like. Files and connections can be many for good reasons.
const MANY_OTHERS: u64 = 1000;

pub(super) fn find(descriptors: &Descriptors) -> Option<Finding> {
    let Descriptors { open, limit, groups, .. } = descriptors;
    let is_near_limit = limit.is_some_and(|limit| *open as f64 >= NEAR_LIMIT * limit as f64);
    let leak = groups.iter().find(|group| looks_leaked(group, descriptors));
    let main = if is_near_limit { groups.first() } else { Some(leak?) };
    let of_limit = limit.map(|limit| format!(" of {}", text::count(limit))).unwrap_or_default();
    let about = if descriptors.sampled.is_some() { "about " } else { "" };
    let part = main.map(|group| {
        let share = if group.count > open / 2 { "mostly" } else { "among them" };
        let doubt = if leak == Some(group) { ", which may have leaked" } else { "" };
        format!(", {share} {about}{group}{doubt}")
    });
    let others = groups.iter().filter(|group| Some(*group) != main).take(3).map(ToString::to_string);
    let others = Vec::from_iter(others).join("; ");
    let mut evidence = vec![descriptors.to_string()];
    evidence.extend((!others.is_empty()).then(|| format!("next: {others}")));
    evidence.extend(limit.filter(|_| is_near_limit).map(|limit| {
        format!("that is {} of the limit, at which open and accept fail", words::percent(*open, limit))
    }));
    let advice = match main.and_then(|group| group.state.as_deref()) {
        Some("close_wait" | UNCONNECTED) => {
            "the other side is gone; drop each connection once a read gives 0 bytes or an error"
        }
        Some("established") => {
            "close idle connections and limit their number, or raise the limit (ulimit -n, LimitNOFILE=)"
        }
        _ => {
            "find the code that opens these and keeps them; if all are needed, raise the limit (ulimit -n, LimitNOFILE=)"
        }
    };
    Some(Finding {
        code: code::DESCRIPTORS.into(),
        summary: format!("{}{of_limit} descriptors are open{}", text::count(*open), part.unwrap_or_default()),
        evidence,
        advice: advice.to_owned(),
        subject: String::new(),
    })
}

fn looks_leaked(group: &DescriptorGroup, all: &Descriptors) -> bool {
    match (&*group.kind, group.state.as_deref()) {
        // These may be spread over many peers or paths.
        (_, Some(state @ ("close_wait" | UNCONNECTED | DELETED))) => {
            all.states.get(state).is_some_and(|count| *count >= MANY_USELESS)
        }
        ("file", _) => {
            group.count >= MANY_USELESS && group.path.as_ref().is_some_and(|path| !path.ends_with("/*"))
        }
        ("tcp" | "unix" | "socket", _) => false,
        _ => group.count >= MANY_OTHERS,
    }
}
