//! The folders of `src` know only what the table in `docs/architecture.md` allows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::common::{quoted, section};

#[derive(Debug, PartialEq)]
enum Token {
    /// A name, a keyword, a number, `::` or any other sign.
    Code(String),
    /// What stands between a string's quotes.
    Text(String),
}

/// A source file without its comments.
struct Source(Vec<Token>);

impl Source {
    fn parse(mut rest: &str) -> Self {
        let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
        let after = |text: &str, end: &str| text.find(end).map_or(text.len(), |at| at + end.len());
        let mut tokens = Vec::new();
        while let Some(first) = rest.chars().next() {
            let raw = ["r", "br", "cr"].iter().find_map(|prefix| {
                let (hashes, text) = rest.strip_prefix(prefix)?.split_once('"')?;
                hashes.bytes().all(|byte| byte == b'#').then_some((hashes, text))
            });
            rest = if first.is_whitespace() {
                rest.trim_start()
            } else if rest.starts_with("//") {
                &rest[after(rest, "\n")..]
            } else if rest.starts_with("/*") {
                &rest[after(rest, "*/")..]
            } else if let Some((hashes, text)) = raw {
                let (text, rest) = text.split_once(&format!("\"{hashes}")).unwrap();
                tokens.push(Token::Text(text.to_owned()));
                rest
            } else if let Some(text) = rest.strip_prefix('"') {
                let mut is_escaped = false;
                let ends = |letter| {
                    let was_escaped = is_escaped;
                    is_escaped = !was_escaped && letter == '\\';
                    !was_escaped && letter == '"'
                };
                let (text, rest) = text.split_once(ends).unwrap();
                tokens.push(Token::Text(text.to_owned()));
                rest
            } else if rest.starts_with("'\\") {
                &rest[3 + after(&rest[3..], "'")..]
            } else if first == '\'' && rest.chars().nth(2) == Some('\'') {
                &rest[rest.char_indices().nth(2).unwrap().0 + 1..]
            } else {
                let word = rest.len() - rest.trim_start_matches(is_word).len();
                let (code, rest) =
                    rest.split_at(if rest.starts_with("::") { 2 } else { word.max(first.len_utf8()) });
                tokens.push(Token::Code(code.to_owned()));
                rest
            };
        }
        Self(tokens)
    }

    /// The code at a place, or nothing.
    fn at(&self, place: usize) -> &str {
        if let Some(Token::Code(code)) = self.0.get(place) { code } else { "" }
    }

    fn has(&self, place: usize, code: &[&str]) -> bool {
        code.iter().zip(place..).all(|(code, place)| self.at(place) == *code)
    }

    /// The place of the `;` or `}` that ends what begins at `start`.
    fn end(&self, start: usize) -> usize {
        let mut depth = 0;
        let ends = |place: &usize| {
            let code = self.at(*place);
            depth += i32::from(["{", "(", "["].contains(&code)) - i32::from(["}", ")", "]"].contains(&code));
            depth < 0 || depth == 0 && [";", "}"].contains(&code)
        };
        (start..self.0.len()).find(ends).unwrap_or(self.0.len())
    }

    /// The names that it takes from the crate's root, as a module that lies `depth` below the root.
    fn root_names(&self, depth: usize) -> BTreeSet<&str> {
        let (mut names, mut inner_modules) = (BTreeSet::new(), Vec::new());
        for place in 0..self.0.len() {
            inner_modules.retain(|end| *end > place);
            if self.at(place) == "mod" && self.at(place + 2) == "{" {
                inner_modules.push(self.end(place));
            }
            let steps_up =
                (place..).step_by(2).take_while(|place| self.has(*place, &["super", "::"])).count();
            let mut next = match self.at(place) {
                "crate" | "sigdump" if self.at(place + 1) == "::" => place + 2,
                "super" if steps_up == depth + inner_modules.len() => place + 2 * steps_up,
                _ => continue,
            };
            if self.at(next) != "{" {
                names.insert(self.at(next));
                continue;
            }
            let end = self.end(next);
            while next + 1 < end {
                names.insert(self.at(next + 1));
                next += 1;
                while next < end && self.at(next) != "," {
                    next = if self.at(next) == "{" { self.end(next) } else { next + 1 };
                }
            }
        }
        names
    }

    /// The strings that name `/proc/self`, but for those in tests and messages, which have spaces.
    fn own_proc_paths(&self) -> Vec<&str> {
        let (mut paths, mut place) = (Vec::new(), 0);
        while let Some(token) = self.0.get(place) {
            match token {
                Token::Text(text) if text.contains("/proc/self") && !text.contains(' ') => {
                    paths.push(&**text)
                }
                _ if self.has(place, &["#", "[", "cfg", "(", "test"])
                    || self.has(place, &["#", "[", "cfg", "(", "all", "(", "test"]) =>
                {
                    place = self.end(place);
                }
                _ => {}
            }
            place += 1;
        }
        paths
    }

    /// For each name that `lib.rs` takes from a folder, that folder.
    fn reexports(&self) -> BTreeMap<&str, &str> {
        let mut folders = BTreeMap::new();
        for start in (0..self.0.len()).filter(|place| self.at(*place) == "use") {
            let mut path = (start + 1..self.end(start)).map(|place| self.at(place));
            let folder = path.find(|code| !["crate", "self", "::"].contains(code)).unwrap();
            let last_names = (start + 1..self.end(start)).filter(|place| self.at(place + 1) != "::");
            folders.extend(last_names.map(|place| (self.at(place), folder)));
        }
        folders.retain(|name, _| name.starts_with(char::is_alphabetic));
        folders
    }
}

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each file but `lib.rs`, with the path of its module.
fn sources() -> Vec<(Vec<String>, Source)> {
    let (mut pending, mut sources) = (vec![src()], Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if let Some(name) = path.strip_prefix(src()).unwrap().to_str().unwrap().strip_suffix(".rs")
            && name != "lib"
        {
            let module = name.trim_end_matches("/mod").split('/').map(str::to_owned).collect();
            sources.push((module, Source::parse(&fs::read_to_string(&path).unwrap())));
        }
    }
    sources
}

/// What each folder may know.
fn table() -> BTreeMap<String, Vec<String>> {
    let mut table = BTreeMap::new();
    for row in section("architecture.md", "## Layout").lines().filter(|line| line.starts_with("| `")) {
        let cells = Vec::from_iter(row.trim().trim_matches('|').split('|').map(str::trim));
        let (Ok([folder]), [_, _, knows]) = (<[String; 1]>::try_from(quoted(cells[0])), &cells[..]) else {
            panic!("a row has one folder, its job and what it may know: {row}")
        };
        let known = quoted(knows);
        assert_eq!(known.is_empty(), *knows == "Nothing", "{row}");
        assert!(known.iter().all(|other| table.contains_key(other)), "it may know only rows above: {row}");
        table.insert(folder, known);
    }
    table
}

#[test]
fn the_table_has_a_row_for_each_folder() {
    let folders = BTreeSet::from_iter(sources().into_iter().map(|(module, _)| module[0].clone()));
    assert_eq!(folders, table().into_keys().collect());
}

#[test]
fn no_folder_imports_against_the_table() {
    let (table, root) = (table(), Source::parse(&fs::read_to_string(src().join("lib.rs")).unwrap()));
    let (reexports, mut faults) = (root.reexports(), BTreeSet::new());
    for (module, source) in sources() {
        for name in source.root_names(module.len()) {
            let folder = reexports.get(name).copied().unwrap_or(name).to_owned();
            if folder != module[0] && !table.get(&module[0]).is_some_and(|known| known.contains(&folder)) {
                faults.insert(format!("{} uses crate::{name}, of {folder}", module.join("::")));
            }
        }
    }
    assert!(faults.is_empty(), "against the table in docs/architecture.md: {faults:#?}");
}

#[test]
fn only_sys_and_target_name_the_files_of_this_process() {
    let mut faults = BTreeSet::new();
    for (module, source) in sources().iter().filter(|(module, _)| !["sys", "target"].contains(&&*module[0])) {
        faults.extend(source.own_proc_paths().iter().map(|path| format!("{}: {path}", module.join("::"))));
    }
    assert!(faults.is_empty(), "ask a Target, or use sys::process::own: {faults:#?}");
}

#[test]
fn every_way_to_reach_another_folder_is_seen() {
    let source = Source::parse(
        r##"
        use crate::{a::{x, y}, B, c::z,};
        use super::beside; // crate::comment
        pub(crate) fn f<'a>(_: &'a super::super::d::T) { ('"', '\'', "\\", "\" crate::text", r#""crate::raw"#); }
        fn g() { crate::e::h("/proc/self/maps", "cannot read /proc/self/stat") }
        #[cfg(test)]
        mod tests { use super::super::near; use super::super::super::f; const P: &str = "/proc/self/exe"; }
        use super::super::{g};
        const Q: &str = "/proc/self/fd";
        "##,
    );
    assert_eq!(Vec::from_iter(source.root_names(2)), ["B", "a", "c", "d", "e", "f", "g"]);
    assert_eq!(source.own_proc_paths(), ["/proc/self/maps", "/proc/self/fd"]);
    let root = Source::parse("mod a; pub use a::inner::{One, Two}; pub use crate::b::Three;");
    assert_eq!(Vec::from_iter(root.reexports()), [("One", "a"), ("Three", "b"), ("Two", "a")]);
}
