//! Laying a function's scopes and lines over its code.

use std::ops::Range;

use super::tree::{Location, Node};
use crate::symbols::packed::write::contents::{
    CodeScope, CodeVariable, Contents, FunctionCode, Place, Run, SourceLine,
};

/// Adds one stretch of a function to `contents`. `rows` are the unit's lines, in order.
pub(super) fn add(
    code: Range<u64>,
    nodes: &[Node],
    frame_base: Option<u16>,
    rows: &[(Range<u64>, SourceLine)],
    contents: &mut Contents,
) {
    let offsets = |part: &Range<u64>| {
        let [start, end] =
            [part.start, part.end].map(|address| (address.clamp(code.start, code.end) - code.start) as usize);
        start..end.max(start)
    };
    // For each byte, its innermost scope. For each node, its scope, or that which it has been merged into.
    let (mut owners, mut scope_of) = (vec![0_u32; offsets(&code).len()], Vec::new());
    let (mut scopes, mut routines) = (Vec::<CodeScope>::new(), Vec::<u32>::new());
    for node in nodes {
        let (outer, number) = (scope_of.get(node.outer).copied().unwrap_or(0), scopes.len() as u32);
        let mut is_kept = scopes.is_empty();
        for part in node
            .code
            .iter()
            .filter(|part| part.start > 0 && (node.routine.is_some() || !node.variables.is_empty()))
        {
            for owner in owners[offsets(part)].iter_mut().filter(|owner| **owner == outer) {
                (*owner, is_kept) = (number, true);
            }
        }
        scope_of.push(if is_kept { number } else { outer });
        if is_kept {
            let caller = routines.get(outer as usize).copied();
            let site = caller
                .filter(|_| node.routine.is_some())
                .map_or(Place::default(), |caller| contents.place(caller, node.site));
            let variables =
                node.variables.iter().map(|(variable, locations)| placed(variable, locations, &code));
            scopes.push(CodeScope {
                outer,
                routine: node.routine,
                site,
                signature: node.signature,
                variables: variables.collect(),
            });
            routines.push(node.routine.or(caller).unwrap_or(0));
        }
    }

    let mut lines = vec![(None, 0); owners.len()];
    let first = rows.partition_point(|(row, _)| row.start <= code.start).saturating_sub(1);
    let first = rows[..first]
        .iter()
        .rposition(|(row, _)| row.start < rows[first].0.start)
        .map_or(0, |before| before + 1);
    let rows = &rows[first..rows.partition_point(|(row, _)| row.start < code.end).max(first)];
    // Where rows overlap, the first counts.
    rows.iter().rev().for_each(|(row, line)| lines[offsets(row)].fill(*line));

    let (mut runs, mut last) = (Vec::<Run>::new(), None);
    for byte @ (scope, line) in owners.into_iter().zip(lines) {
        match runs.last_mut().filter(|_| last == Some(byte)) {
            Some(run) => run.bytes += 1,
            None => runs.push(Run { bytes: 1, scope, place: contents.place(routines[scope as usize], line) }),
        }
        last = Some(byte);
    }
    runs.shrink_to_fit();
    scopes.shrink_to_fit();
    contents.code.push(FunctionCode { start: code.start, frame_base, scopes, runs });
}

/// The variable with its locations in `code`, as offsets.
fn placed(variable: &CodeVariable, all: &[Location], code: &Range<u64>) -> CodeVariable {
    let mut locations = Vec::<(Range<u32>, Vec<u8>)>::new();
    for (part, expression) in
        all.iter().filter(|(part, _)| part.start.max(code.start) < part.end.min(code.end))
    {
        let start = part.start.saturating_sub(code.start) as u32;
        let end = if part.end >= code.end { u32::MAX } else { (part.end - code.start) as u32 };
        match locations.last_mut() {
            Some((last, same)) if last.end == start && same == expression => last.end = end,
            _ => locations.push((start..end, expression.clone())),
        }
    }
    CodeVariable { locations, ..variable.clone() }
}
