//! Saying what is wrong. Each finding has a file, which holds its thresholds and their reasons.
#![allow(dead_code)]

use std::collections::HashSet;

use crate::model::profile::Profile;
use crate::model::snapshot::{MemoryFigures, ProcessFigures, Thread};
use crate::model::tasks::Tasks;
use crate::model::{Descriptors, Finding, Mode, code};

/// No screen has room for more of one code.
const MOST_OF_A_CODE: usize = 3;

/// What was seen of the process at one moment. Any part may be missing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Facts<'a> {
    pub(crate) process: Option<&'a ProcessFigures>,
    pub(crate) memory: Option<&'a MemoryFigures>,
    pub(crate) descriptors: Option<&'a Descriptors>,
    pub(crate) threads: &'a [Thread],
    pub(crate) tasks: Option<&'a Tasks>,
}

/// The findings in one moment.
pub(crate) fn of_moment(_facts: Facts<'_>) -> Vec<Finding> {
    ranked([])
}

/// The findings in a profile's samples.
pub(crate) fn of_profile(_mode: Mode, _profile: &Profile) -> Vec<Finding> {
    ranked([])
}

/// The findings of any number of dumps, the gravest first. Of two that are alike, the earlier stays.
pub(crate) fn ranked(findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
    let mut seen = HashSet::new();
    let mut all = Vec::from_iter(findings);
    all.retain(|finding| seen.insert((finding.code.clone(), finding.subject.clone())));
    all.sort_by_key(|finding| code::IN_ORDER.iter().take_while(|code| **code != finding.code).count());
    let mut kept = Vec::new();
    for alike in all.chunk_by(|one, other| one.code == other.code) {
        kept.extend(alike.iter().take(MOST_OF_A_CODE).cloned());
        if let Some(last) = kept.last_mut().filter(|_| alike.len() > MOST_OF_A_CODE) {
            last.evidence.push(format!("{} more of this kind are left out", alike.len() - MOST_OF_A_CODE));
        }
    }
    kept
}
