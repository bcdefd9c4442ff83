//! The user's own code: finding it in a stack, and folding the rest away.

mod home;
pub(crate) mod hot;
mod idle;

pub(crate) use home::Home;

use crate::layouts::path;
pub(super) use crate::layouts::path::without_closures;
use crate::model::profile::{Function, Line, Location, Profile};
use crate::model::{OwnCode, Symbol, text};

/// What the line of an own frame begins with. Other lines begin with as many spaces.
const MARK: &str = "> ";

/// How much of a name is shown, how many frames of a stack, and how many crates on a folded line.
const NAME_BYTES: usize = 200;
const FRAMES: usize = 100;
const HOMES: usize = 4;
/// How many frames are shown of a stack that has none of the user's.
const FOREIGN_FRAMES: usize = 4;

impl OwnCode {
    /// `file` is empty where it is not known.
    pub(crate) fn has(&self, function: &str, file: &str) -> bool {
        self.home(function, file) == Home::Own
    }

    pub(crate) fn home_of<'a>(&self, symbol: &'a Symbol) -> Home<'a> {
        self.home(&symbol.function, symbol.file.as_deref().unwrap_or_default())
    }

    /// The first own function of `stack`, which has the innermost first.
    pub(crate) fn innermost<'a>(&self, stack: impl IntoIterator<Item = &'a Symbol>) -> Option<&'a Symbol> {
        stack.into_iter().find(|symbol| self.home_of(symbol) == Home::Own)
    }

    /// A stack for people, the innermost first: a line for each own frame, and one for each run of
    /// others, unless `all_frames` are wanted. Own frames begin with `> `. Nothing is escaped.
    pub(crate) fn describe<'a>(
        &self,
        stack: impl IntoIterator<Item = &'a Symbol>,
        all_frames: bool,
    ) -> Vec<String> {
        let stack = Vec::from_iter(stack.into_iter().map(|symbol| (symbol, self.home_of(symbol))));
        let mut lines = match all_frames {
            true => stack.iter().map(|(symbol, home)| (*home == Home::Own, in_full(symbol))).collect(),
            false => fold(&stack),
        };
        if lines.len() > FRAMES && !all_frames {
            let rest = lines.drain(FRAMES..).len();
            lines.push((false, format!("… and {rest} more lines")));
        }
        lines
            .into_iter()
            .map(|(is_own, line)| format!("{}{line}", if is_own { MARK } else { "  " }))
            .collect()
    }
}

/// The lines, each with whether it is an own frame's.
fn fold(stack: &[Judged<'_>]) -> Vec<(bool, String)> {
    let is_own = |(_, home): &Judged<'_>| *home == Home::Own;
    let Some(first_own) = stack.iter().position(is_own) else {
        // The innermost frames are then all that tells what goes on. Without names, none can be spared.
        let is_named = stack.iter().any(|(_, home)| matches!(home, Home::Std | Home::Crate(_)));
        let start = stack.iter().position(|(_, home)| matches!(home, Home::Crate(_))).unwrap_or(0);
        let end = if is_named { stack.len().min(start + FOREIGN_FRAMES) } else { stack.len() };
        let mut lines = Vec::from_iter(folded(&stack[..start]));
        lines.extend(stack[start..end].iter().map(|(symbol, _)| symbol.place()));
        lines.extend(folded(&stack[end..]));
        return lines.into_iter().map(|line| (false, line)).collect();
    };
    // What the own code has called says what it is doing.
    let called = &stack[..first_own];
    let doing = folded(called).map(|line| match called {
        [.., _, (entry, _)] => format!("{line}, under {}", short_name(&entry.function)),
        [(only, _)] => short_name(&only.function),
        [] => line,
    });
    let mut lines = Vec::from_iter(doing.map(|line| (false, line)));
    for run in stack[first_own..].chunk_by(|one, other| is_own(one) == is_own(other)) {
        match is_own(&run[0]) {
            true => lines.extend(run.iter().map(|(symbol, _)| (true, symbol.place()))),
            false => lines.extend(folded(run).map(|line| (false, line))),
        }
    }
    lines
}

type Judged<'a> = (&'a Symbol, Home<'a>);

/// `… 31 frames in tokio, hyper`. Markers such as `[truncated]` are always named.
fn folded(run: &[Judged<'_>]) -> Option<String> {
    let homes = |wanted: fn(&Home<'_>) -> bool| {
        let mut names = Vec::new();
        for (_, home) in run.iter().filter(|(_, home)| wanted(home)) {
            if !names.contains(&home.name()) {
                names.push(home.name());
            }
        }
        names
    };
    // std and the C library are in nearly every run, so they are named only where nothing else is.
    let kinds: [fn(&Home<'_>) -> bool; 3] = [
        |home| matches!(home, Home::Crate(_)),
        |home| matches!(home, Home::Std),
        |home| matches!(home, Home::System(_)),
    ];
    let mut names = kinds.into_iter().map(homes).find(|names| !names.is_empty()).unwrap_or_default();
    if names.len() > HOMES {
        names.splice(HOMES.., ["others"]);
    }
    names.extend(homes(|home| matches!(home, Home::Marker(_))));
    (!run.is_empty())
        .then(|| format!("… {} in {}", text::counted(run.len() as u64, "frame"), names.join(", ")))
}

fn in_full(symbol: &Symbol) -> String {
    // The standard library's paths begin with the compiler's commit.
    let file = symbol.file.as_deref().map(|file| {
        file.strip_prefix("/rustc/").and_then(|rest| rest.split_once('/')).map_or(file, |(_, rest)| rest)
    });
    match (text::shorten(&symbol.function, 300), file, symbol.line) {
        (function, Some(file), Some(line)) => format!("{function} at {file}:{line}"),
        (function, _, _) => function.into_owned(),
    }
}

impl Symbol {
    /// `shop::charge at src/pay.rs:4`, or as much of that as is known.
    pub(crate) fn place(&self) -> String {
        place(&self.function, self.file.as_deref().unwrap_or_default(), self.line.unwrap_or(0))
    }
}

/// As [`Symbol::place`]. The file is empty, or the line 0, where it is not known.
pub(crate) fn place(function: &str, file: &str, line: u32) -> String {
    let name = text::shorten(function, NAME_BYTES);
    match (short_file(file), line) {
        ("", _) => name.into_owned(),
        (file, 0) => format!("{name} in {file}"),
        // The line tells which closure it is, and the body of an `async fn` is one too.
        (file, line) => format!("{} at {file}:{line}", text::shorten(without_closures(function), NAME_BYTES)),
    }
}

/// A function of another's, without its generic arguments.
pub(crate) fn short_name(function: &str) -> String {
    let plain = path::plain(function);
    text::shorten(if plain.is_empty() { function } else { &plain }, NAME_BYTES).into_owned()
}

/// The path within its package. The function's name has the crate.
pub(crate) fn short_file(file: &str) -> &str {
    let start =
        ["/src/", "/examples/", "/tests/", "/benches/"].iter().filter_map(|folder| file.rfind(folder));
    start.max().map_or(file, |at| &file[at + 1..])
}

impl Profile {
    /// For each of its functions, where that comes from.
    pub(crate) fn homes(&self, own: &OwnCode) -> Vec<Home<'_>> {
        self.functions.iter().map(|function| own.home(&function.name, &function.file)).collect()
    }
}

impl Function {
    /// The name under which its samples are added up. Where a file and a line can tell closures apart, they are
    /// [shown](place) under the name of their function, so they also count as a part of it.
    pub(crate) fn charged_name(&self) -> &str {
        if self.file.is_empty() { &self.name } else { without_closures(&self.name) }
    }
}

impl Location {
    /// The location's lines. Inlined functions of std are left out, so that their callers are charged. `homes` belongs
    /// to the profile. The result is never empty.
    pub(crate) fn charged_lines<'a>(
        &'a self,
        homes: &'a [Home<'a>],
    ) -> impl DoubleEndedIterator<Item = &'a Line> {
        let is_kept = |(at, line): &(usize, &Line)| {
            at + 1 == self.lines.len() || homes[line.function as usize] != Home::Std
        };
        self.lines.iter().enumerate().filter(is_kept).map(|(_, line)| line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The functions have `;` between them, the innermost first.
    fn described(stack: &str) -> Vec<String> {
        let lines = OwnCode::default().describe(&Vec::from_iter(stack.split(';').map(Symbol::bare)), false);
        lines.iter().map(|line| line.trim_start().to_owned()).collect()
    }

    #[test]
    fn runs_of_other_frames_become_one_line() {
        assert_eq!(
            described(
                "nanosleep;std::thread::sleep;shop::pay;hyper::a;core::b;tokio::c;hyper::d;[truncated]"
            ),
            [
                "… 2 frames in std, under std::thread::sleep",
                "> shop::pay",
                "… 5 frames in hyper, tokio, [truncated]"
            ]
        );
    }

    #[test]
    fn a_stack_without_own_code_keeps_its_innermost_frames() {
        assert_eq!(
            described("write;std::io::a;h2::b;h2::c;h2::d;h2::e;tokio::f;clone"),
            ["… 2 frames in std", "h2::b", "h2::c", "h2::d", "h2::e", "… 2 frames in tokio"]
        );
        assert_eq!(described("app+0x1;app+0x2;app+0x3;app+0x4;app+0x5;app+0x6").len(), 6);
    }

    #[test]
    fn a_folded_line_names_a_method_by_its_type() {
        let next = "core::iter::range::<impl core::iter::Iterator for core::ops::Range<A>>::next";
        assert_eq!(described(&format!("{next};shop::pay"))[0], "core::ops::Range::next");
    }

    #[test]
    fn a_place_is_short() {
        let name = "shop::charge::{{closure}}::{closure#1}";
        assert_eq!(place(name, "/usr/src/shop/src/pay/mod.rs", 4), "shop::charge at src/pay/mod.rs:4");
        assert_eq!(place(name, "", 0), name);
    }
}
