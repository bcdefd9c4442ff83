//! What the section says of a function's code, and how many functions lie in the columns of one block.

use std::ops::Range;

use prost::Message;

use super::format::Routine;

/// No block has more.
const MAX_FUNCTIONS: usize = 1 << 14;

/// One stretch of a function's code.
#[derive(Default)]
pub(in crate::symbols) struct FunctionCode {
    pub(in crate::symbols) start: u64,
    pub(in crate::symbols) frame_base: Option<u16>,
    /// The function itself comes first, and each scope after the one around it.
    pub(in crate::symbols) scopes: Vec<CodeScope>,
    /// The function's runs of code, which follow each other without gaps.
    pub(in crate::symbols) runs: Vec<Run>,
}

/// The function, an inlined call, or a block with variables.
#[derive(Default)]
pub(in crate::symbols) struct CodeScope {
    /// Zero for the function itself.
    pub(in crate::symbols) outer: u32,
    /// A block has none.
    pub(in crate::symbols) routine: Option<u32>,
    /// Where the caller calls it.
    pub(in crate::symbols) site: Place,
    pub(in crate::symbols) signature: Option<u32>,
    pub(in crate::symbols) variables: Vec<CodeVariable>,
}

/// Instructions with the same innermost scope and line.
#[derive(Clone, Copy)]
pub(in crate::symbols) struct Run {
    pub(in crate::symbols) bytes: u32,
    pub(in crate::symbols) scope: u32,
    pub(in crate::symbols) place: Place,
}

#[derive(Clone)]
pub(in crate::symbols) struct CodeVariable {
    pub(in crate::symbols) of_type: u32,
    /// A word.
    pub(in crate::symbols) name: Option<u32>,
    pub(in crate::symbols) is_pinned_future: bool,
    /// Offsets in the stretch of code, and the DWARF expression that holds for them.
    pub(in crate::symbols) locations: Vec<(Range<u32>, Vec<u8>)>,
}

/// A file and line, relative to the file and line of the routine that it lies in. So all inlined copies of a function
/// read alike.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::symbols) struct Place {
    /// The lowest bit is set if there is no line. The other bits are 0 for the routine's file, 1 for no file, and
    /// otherwise the file's number plus 2.
    file: u32,
    line: i32,
}

impl Place {
    /// A line of zero is none.
    #[cfg(outside)]
    pub(in crate::symbols) fn new(
        (file, line): (Option<u32>, u32),
        (base_file, base_line): (Option<u32>, u32),
    ) -> Self {
        let code = if file == base_file { 0 } else { file.map_or(1, |number| number + 2) };
        Self {
            file: code << 1 | u32::from(line == 0),
            line: if line == 0 { 0 } else { line.wrapping_sub(base_line) as i32 },
        }
    }

    fn has_line(self) -> bool {
        self.file & 1 == 0
    }

    pub(super) fn file_in(self, routine: &Routine) -> Option<u32> {
        if self.file >> 1 == 0 { routine.file } else { (self.file >> 1).checked_sub(2) }
    }

    pub(super) fn line_in(self, routine: &Routine) -> Option<u32> {
        self.has_line().then(|| routine.line.wrapping_add_signed(self.line))
    }
}

impl FunctionCode {
    #[cfg(outside)]
    pub(in crate::symbols) fn end(&self) -> u64 {
        self.start + self.runs.iter().map(|run| u64::from(run.bytes)).sum::<u64>()
    }

    pub(super) fn run_at(&self, address: u64) -> Option<Run> {
        let mut left = address.checked_sub(self.start)?;
        self.runs
            .iter()
            .copied()
            .find(|run| left.checked_sub(run.bytes.into()).map(|rest| left = rest).is_none())
    }

    /// The scope of a run, and the scopes that enclose it.
    pub(super) fn scopes_around(&self, run: Run) -> impl Iterator<Item = &CodeScope> {
        let outer =
            |inner: &u32| self.scopes.get(*inner as usize).filter(|_| *inner > 0).map(|scope| scope.outer);
        std::iter::successors(Some(run.scope), outer).filter_map(|index| self.scopes.get(index as usize))
    }
}

/// Each column has one value for every function, scope, run, variable or location, as its name says.
#[derive(Message)]
pub(super) struct CodeBlock {
    /// Each function's distance from the end of the function before, or from the block's key.
    #[prost(uint64, repeated, tag = "1")]
    function_gaps: Vec<u64>,
    /// An optional register.
    #[prost(uint32, repeated, tag = "2")]
    function_frame_bases: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    function_scopes: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    function_runs: Vec<u32>,
    /// How far back the outer scope is.
    #[prost(uint32, repeated, tag = "5")]
    scope_outers: Vec<u32>,
    /// Optional.
    #[prost(uint32, repeated, tag = "6")]
    scope_routines: Vec<u32>,
    #[prost(uint32, repeated, tag = "7")]
    scope_files: Vec<u32>,
    #[prost(sint32, repeated, tag = "8")]
    scope_lines: Vec<i32>,
    /// Optional.
    #[prost(uint32, repeated, tag = "9")]
    scope_signatures: Vec<u32>,
    #[prost(uint32, repeated, tag = "10")]
    scope_variables: Vec<u32>,
    #[prost(uint32, repeated, tag = "11")]
    run_bytes: Vec<u32>,
    /// Each run's scope, relative to the scope of the run before.
    #[prost(sint32, repeated, tag = "12")]
    run_scopes: Vec<i32>,
    #[prost(uint32, repeated, tag = "13")]
    run_files: Vec<u32>,
    /// Each run's line, relative to the last line in the same scope.
    #[prost(sint32, repeated, tag = "14")]
    run_lines: Vec<i32>,
    #[prost(uint32, repeated, tag = "15")]
    variable_types: Vec<u32>,
    /// Twice an optional word, and one more for a pinned future.
    #[prost(uint32, repeated, tag = "16")]
    variable_names: Vec<u32>,
    #[prost(uint32, repeated, tag = "17")]
    variable_locations: Vec<u32>,
    /// Each location's distance from the end of the variable's previous location.
    #[prost(sint32, repeated, tag = "18")]
    location_gaps: Vec<i32>,
    /// Zero reaches to the end of the function.
    #[prost(uint32, repeated, tag = "19")]
    location_bytes: Vec<u32>,
    #[prost(uint32, repeated, tag = "20")]
    location_expressions: Vec<u32>,
    /// The locations' expressions, each as long as the column before says.
    #[prost(bytes = "vec", tag = "21")]
    expressions: Vec<u8>,
}

/// Where one function's values begin in the columns.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub(super) start: u64,
    function: usize,
    scope: usize,
    run: usize,
    variable: usize,
    location: usize,
    expression: usize,
}

#[cfg(outside)]
pub(super) fn optional(number: Option<u32>) -> u32 {
    number.map_or(0, |number| number + 1)
}

/// The sum of the next `count` values of a column. `at` moves past them.
fn sum(column: &[u32], at: &mut usize, count: usize) -> Option<usize> {
    let values = column.get(*at..at.checked_add(count)?)?;
    *at += count;
    Some(values.iter().map(|value| *value as usize).sum())
}

impl CodeBlock {
    /// `None` if the counts do not fit the columns.
    pub(super) fn positions(&self, key: u64) -> Option<Vec<Position>> {
        let (mut all, mut at) = (Vec::new(), Position { start: key, ..Position::default() });
        (self.function_gaps.len() <= MAX_FUNCTIONS).then_some(())?;
        for (function, gap) in self.function_gaps.iter().enumerate() {
            (at.function, at.start) = (function, at.start.checked_add(*gap)?);
            all.push(at);
            let [scopes, runs] =
                [&self.function_scopes, &self.function_runs].map(|column| column.get(function));
            at.start = at.start.checked_add(sum(&self.run_bytes, &mut at.run, *runs? as usize)? as u64)?;
            let variables = sum(&self.scope_variables, &mut at.scope, *scopes? as usize)?;
            let locations = sum(&self.variable_locations, &mut at.variable, variables)?;
            at.expression += sum(&self.location_expressions, &mut at.location, locations)?;
        }
        Some(all)
    }

    /// `None` if a column is too short, or a scope lies outside the function.
    pub(super) fn function(&self, mut at: Position) -> Option<FunctionCode> {
        let frame_base =
            self.function_frame_bases.get(at.function)?.checked_sub(1).map(|register| register as u16);
        let mut function = FunctionCode { start: at.start, frame_base, ..FunctionCode::default() };
        for index in 0..*self.function_scopes.get(at.function)? {
            let (row, back) = (at.scope + index as usize, *self.scope_outers.get(at.scope + index as usize)?);
            function.scopes.push(CodeScope {
                outer: index.checked_sub(back).filter(|_| back > 0 || index == 0)?,
                routine: self.scope_routines.get(row)?.checked_sub(1),
                site: Place { file: *self.scope_files.get(row)?, line: *self.scope_lines.get(row)? },
                signature: self.scope_signatures.get(row)?.checked_sub(1),
                variables: (0..*self.scope_variables.get(row)?)
                    .map(|_| self.variable(&mut at))
                    .collect::<Option<_>>()?,
            });
        }
        let (mut scope, mut last_lines) = (0_u32, vec![0_i32; function.scopes.len()]);
        for row in at.run..at.run + *self.function_runs.get(at.function)? as usize {
            scope = scope.wrapping_add_signed(*self.run_scopes.get(row)?);
            let line = last_lines.get_mut(scope as usize)?;
            *line = line.wrapping_add(*self.run_lines.get(row)?);
            let place = Place { file: *self.run_files.get(row)?, line: *line };
            function.runs.push(Run { bytes: *self.run_bytes.get(row)?, scope, place });
        }
        Some(function)
    }

    fn variable(&self, at: &mut Position) -> Option<CodeVariable> {
        let (row, mut locations, mut end) = (at.variable, Vec::new(), 0_u32);
        at.variable += 1;
        for _ in 0..*self.variable_locations.get(row)? {
            let start = end.wrapping_add_signed(*self.location_gaps.get(at.location)?);
            let (bytes, length) =
                (*self.location_bytes.get(at.location)?, *self.location_expressions.get(at.location)?);
            end = start.wrapping_add(bytes);
            let expression = self.expressions.get(at.expression..)?.get(..length as usize)?;
            locations.push((start..if bytes == 0 { u32::MAX } else { end }, expression.to_vec()));
            (at.location, at.expression) = (at.location + 1, at.expression + expression.len());
        }
        let (of_type, name) = (*self.variable_types.get(row)?, *self.variable_names.get(row)?);
        Some(CodeVariable {
            of_type,
            name: (name >> 1).checked_sub(1),
            is_pinned_future: name & 1 == 1,
            locations,
        })
    }
}

#[cfg(outside)]
impl CodeBlock {
    pub(super) fn rows(&self) -> usize {
        self.run_bytes.len() + self.scope_outers.len() + self.variable_types.len() + self.location_gaps.len()
    }

    /// `gap` lies between the function and the one before.
    pub(super) fn push(&mut self, gap: u64, function: &FunctionCode) {
        self.function_gaps.push(gap);
        self.function_frame_bases.push(optional(function.frame_base.map(u32::from)));
        self.function_scopes.push(function.scopes.len() as u32);
        self.function_runs.push(function.runs.len() as u32);
        for (scope, index) in function.scopes.iter().zip(0..) {
            self.scope_outers.push(index - scope.outer);
            self.scope_routines.push(optional(scope.routine));
            self.scope_files.push(scope.site.file);
            self.scope_lines.push(scope.site.line);
            self.scope_signatures.push(optional(scope.signature));
            self.scope_variables.push(scope.variables.len() as u32);
            scope.variables.iter().for_each(|variable| self.push_variable(variable));
        }
        let (mut last_scope, mut last_lines) = (0, vec![0; function.scopes.len()]);
        for Run { bytes, scope, place } in &function.runs {
            let last_line = &mut last_lines[*scope as usize];
            let line = if place.has_line() { place.line } else { *last_line };
            self.run_bytes.push(*bytes);
            self.run_scopes.push(scope.wrapping_sub(std::mem::replace(&mut last_scope, *scope)) as i32);
            self.run_files.push(place.file);
            self.run_lines.push(line.wrapping_sub(std::mem::replace(last_line, line)));
        }
    }

    fn push_variable(&mut self, variable: &CodeVariable) {
        self.variable_types.push(variable.of_type);
        self.variable_names.push(optional(variable.name) << 1 | u32::from(variable.is_pinned_future));
        self.variable_locations.push(variable.locations.len() as u32);
        let mut end = 0_u32;
        for (code, expression) in &variable.locations {
            let bytes = if code.end == u32::MAX { 0 } else { code.end - code.start };
            self.location_gaps.push(code.start.wrapping_sub(end) as i32);
            self.location_bytes.push(bytes);
            self.location_expressions.push(expression.len() as u32);
            self.expressions.extend(expression);
            end = code.start + bytes;
        }
    }
}
