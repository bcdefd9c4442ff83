//! A crash as text, for stderr, the terminal and the page. Nothing is escaped.

use crate::layouts::stdlib;
use crate::model::crash::{ABORT, Crash, FAILED_ALLOCATION, STACK_OVERFLOW};
use crate::model::{OwnCode, Symbol, text};

/// How many lines stderr gets of a stack, or of each of its parts if it has a recursion.
const BRIEF_LINES: usize = 6;

impl Crash {
    /// Works out the cause and the summary again, once the stack has names.
    pub(crate) fn conclude(&mut self, own: &OwnCode) {
        // The handler knows the first of these only where it was not inlined, and a core file tells none but by its stack.
        let causes = [
            (stdlib::FAILED_ALLOCATION, FAILED_ALLOCATION),
            (stdlib::REPORTS_OVERFLOW, STACK_OVERFLOW),
            (stdlib::PANICS, "panic"),
        ];
        let known = causes.iter().find(|(names, _)| self.stack.iter().any(|symbol| names.has_symbol(symbol)));
        if let Some((_, cause)) = known.filter(|_| self.cause == ABORT) {
            (*cause).clone_into(&mut self.cause);
        }
        self.summary = self.summarize(own);
    }

    /// The cause and the place, in one line.
    pub(crate) fn summarize(&self, own: &OwnCode) -> String {
        // Where a stack runs out is chance; what has filled it is not.
        let from_cycle = self
            .parts()
            .filter(|_| self.cause == STACK_OVERFLOW)
            .and_then(|[_, cycle, _]| own.innermost(cycle));
        match from_cycle.or_else(|| own.innermost(&self.stack)).or(self.stack.first()) {
            Some(symbol) => format!("{}, in {}", self.cause, symbol.place()),
            None => self.cause.clone(),
        }
    }

    /// What happened, and the failing thread's stack.
    #[cfg(any(feature = "cli", feature = "http"))]
    pub(crate) fn describe(&self, own: &OwnCode, all_frames: bool) -> Vec<String> {
        let child =
            self.forked_from.map(|pid| format!(", of a child forked from pid {pid}")).unwrap_or_default();
        let mut lines = vec![format!("CRASHED: {}", self.summary)];
        lines.extend(self.message.iter().map(|message| format!("the panic's message: {message}")));
        let name = if self.thread.is_empty() { String::new() } else { format!(" {}", self.thread) };
        lines.push(format!("{} in thread{name} ({}){child}:", self.signal, self.tid));
        lines.extend(self.stack_lines(own, all_frames, usize::MAX));
        if !self.named {
            let has_build_id =
                self.modules.iter().any(|module| module.executable && !module.build_id.is_empty());
            lines.push(format!(
                "the stack lacks names or lines: run `sigdump show` where this very build of the program is, with its symbols{}",
                if has_build_id { ", or `sigdump symbolize REPORT --debug FILE` on any machine" } else { "" }
            ));
        }
        lines
    }

    /// The few lines that stderr gets.
    pub(crate) fn describe_briefly(&self, own: &OwnCode) -> Vec<String> {
        self.stack_lines(own, false, BRIEF_LINES)
    }

    /// The frames inside the recursion, its cycle, and the frames that led into it.
    fn parts(&self) -> Option<[&[Symbol]; 3]> {
        let cycle = &self.recursion.as_ref()?.stack;
        Some([self.stack.get(..cycle.start)?, self.stack.get(cycle.clone())?, self.stack.get(cycle.end..)?])
    }

    fn stack_lines(&self, own: &OwnCode, all_frames: bool, most: usize) -> Vec<String> {
        let part = |symbols: &[Symbol], indent: &str| {
            let mut lines = own.describe(symbols, all_frames);
            if lines.len() > most.saturating_add(1) {
                lines.splice(most.., ["  …".to_owned()]);
            }
            Vec::from_iter(lines.iter().map(|line| format!("{indent}{line}")))
        };
        let labels = Vec::from_iter(self.labels.iter().map(|(key, value)| format!("{key}={value}")));
        let mut lines =
            Vec::from_iter((!labels.is_empty()).then(|| format!("  labels: {}", labels.join(" "))));
        match self.parts().zip(self.recursion.as_ref()) {
            None => lines.extend(part(&self.stack, "  ")),
            Some(([inside, cycle, outside], recursion)) => {
                lines.extend(part(inside, "  "));
                let is_cut = outside.last().is_some_and(|symbol| symbol.function == "[truncated]");
                let least = if is_cut { "at least " } else { "" };
                lines.push(format!("  this cycle, {least}{} times:", text::count(recursion.count)));
                lines.extend(part(cycle, "    "));
                lines.push("  entered from:".to_owned());
                lines.extend(part(outside, "  "));
            }
        }
        lines
    }
}
