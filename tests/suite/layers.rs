//! The folders of `src` know only what the table in `docs/architecture.md` allows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Lit, UseTree};

use crate::common::{quoted, section};

/// What a source file names.
#[derive(Default)]
struct Source {
    /// How far the module that is being visited lies below the crate's root.
    depth: usize,
    is_in_tests: bool,
    /// The paths that it imports.
    imports: Vec<Vec<String>>,
    /// The names that it takes from the crate's root.
    root_names: BTreeSet<String>,
    /// The strings without spaces, which are no sentences. Those in tests and attributes are left out.
    words: Vec<String>,
    /// The strings that it passes to `Type::member` or `Step::Member`.
    members: Vec<String>,
}

impl Source {
    fn parse(text: &str, depth: usize) -> Self {
        let mut source = Self { depth, ..Self::default() };
        source.visit_file(&syn::parse_file(text).unwrap());
        source
    }

    fn add_path(&mut self, path: &[String]) {
        let steps_up = path.iter().take_while(|name| *name == "super").count();
        // `layouts` has a module with the crate's name, which hides the crate where it is imported.
        let is_imported =
            |name: &str| self.imports.iter().any(|import| import.last().is_some_and(|last| last == name));
        let at = match path.first().map(String::as_str) {
            Some(name @ ("crate" | "sigdump")) if !is_imported(name) => 1,
            Some("super") if steps_up == self.depth => steps_up,
            _ => return,
        };
        self.root_names.extend(path.get(at).cloned());
    }

    fn add_import(&mut self, outer: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [outer, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_import(&with(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_import(outer, tree)),
            UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
                self.add_path(&with(ident));
                self.imports.push(with(ident));
            }
            UseTree::Glob(_) => self.add_path(outer),
        }
    }

    /// A macro's arguments need not be Rust, so they are only searched for strings and paths.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        let mut tokens = tokens.into_iter();
        while let Some(token) = tokens.next() {
            let is_colon = matches!(&token, TokenTree::Punct(sign) if sign.as_char() == ':');
            if !is_colon && colons != 2 {
                self.add_path(&std::mem::take(&mut path));
            }
            colons = if is_colon { colons + 1 } else { 0 };
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                TokenTree::Literal(literal) => self.visit_lit(&Lit::new(literal)),
                // An attribute follows.
                TokenTree::Punct(sign) if sign.as_char() == '#' => _ = tokens.next(),
                TokenTree::Punct(_) => {}
            }
        }
        self.add_path(&path);
    }

    fn add_member(&mut self, function: &syn::Ident, argument: Option<&syn::Expr>) {
        if let Some(syn::Expr::Lit(syn::ExprLit { lit: Lit::Str(name), .. })) = argument
            && function.to_string().eq_ignore_ascii_case("member")
            && !self.is_in_tests
        {
            self.members.push(name.value());
        }
    }
}

impl Visit<'_> for Source {
    fn visit_attribute(&mut self, _: &syn::Attribute) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        let outer = (self.depth, self.is_in_tests);
        (self.depth, self.is_in_tests) = (self.depth + 1, self.is_in_tests || module.ident == "tests");
        visit::visit_item_mod(self, module);
        (self.depth, self.is_in_tests) = outer;
    }

    fn visit_item_use(&mut self, import: &syn::ItemUse) {
        self.add_import(&[], &import.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        self.add_member(&call.method, call.args.first());
        visit::visit_expr_method_call(self, call);
    }

    fn visit_expr_call(&mut self, call: &syn::ExprCall) {
        if let syn::Expr::Path(function) = &*call.func {
            self.add_member(&function.path.segments.last().unwrap().ident, call.args.first());
        }
        visit::visit_expr_call(self, call);
    }

    fn visit_lit(&mut self, literal: &Lit) {
        let text = match literal {
            Lit::Str(text) => text.value(),
            Lit::ByteStr(text) => String::from_utf8_lossy(&text.value()).into_owned(),
            Lit::CStr(text) => text.value().to_string_lossy().into_owned(),
            _ => return,
        };
        self.words.extend((!text.contains(' ') && !self.is_in_tests).then_some(text));
    }
}

/// Whether a word is a path of Rust, a mangled one, or a name that a compiler, libc or runtime has made up.
fn is_private_name(word: &str) -> bool {
    let is_letter = |letter: char| letter.is_ascii_alphabetic();
    let is_path = word
        .split_once("::")
        .is_some_and(|(left, right)| left.ends_with(is_letter) || right.starts_with(is_letter));
    let marks = [
        "{closure",
        "{async_",
        "{impl#",
        "{shim",
        "_env#",
        "5tokio",
        "tokio-",
        "pthread_",
        "lll_",
        "syscall_cancel",
    ];
    is_path || word.starts_with("__") && !word.ends_with("__") || marks.iter().any(|mark| word.contains(mark))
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
            let module = Vec::from_iter(name.trim_end_matches("/mod").split('/').map(str::to_owned));
            let mut source = Source::parse(&fs::read_to_string(&path).unwrap(), module.len());
            if name.ends_with("/tests") {
                (source.words, source.members) = Default::default();
            }
            sources.push((module, source));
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
    let (table, root) = (table(), Source::parse(&fs::read_to_string(src().join("lib.rs")).unwrap(), 0));
    let mut faults = BTreeSet::new();
    for (module, source) in sources() {
        // An exported macro lies at the root, and is in the file of its name.
        for name in source
            .root_names
            .into_iter()
            .filter(|name| module[1..] != [name.clone()] || table.contains_key(name))
        {
            // `lib.rs` takes the public names from their folders.
            let import = root.imports.iter().find(|path| path.last() == Some(&name));
            let folder =
                import.and_then(|path| path.iter().find(|name| *name != "crate")).unwrap_or(&name).clone();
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
        faults.extend(
            source
                .words
                .iter()
                .filter(|word| word.contains("/proc/self"))
                .map(|path| format!("{}: {path}", module.join("::"))),
        );
    }
    assert!(faults.is_empty(), "ask a Target, or use sys::process::own: {faults:#?}");
}

#[test]
fn only_layouts_has_the_private_names_of_other_code() {
    // The kinds of wait in a snapshot are called after public types.
    let is_allowed = |module: &[String]| module[0] == "layouts" || module == ["model", "wait_kind"];
    let mut faults = BTreeSet::new();
    for (module, source) in sources().iter().filter(|(module, _)| !is_allowed(module)) {
        let words = source.words.iter().filter(|word| is_private_name(word));
        faults.extend(words.chain(&source.members).map(|name| format!("{}: {name}", module.join("::"))));
    }
    assert!(faults.is_empty(), "move these to the library's file in src/layouts: {faults:#?}");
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
        fn h() { assert!(matches!(x, A { a: crate::h::B } if y == b"tokio-"), "a::b"); t.member("len"); Step::Member("ptr"); }
        "##,
        2,
    );
    assert_eq!(Vec::from_iter(source.root_names), ["B", "a", "c", "d", "e", "f", "g", "h"]);
    let words = |wanted: fn(&str) -> bool| Vec::from_iter(source.words.iter().filter(|word| wanted(word)));
    assert_eq!(words(|word| word.contains("/proc/self")), ["/proc/self/maps", "/proc/self/fd"]);
    assert_eq!(words(is_private_name), ["\"crate::raw", "tokio-", "a::b"]);
    assert_eq!(source.members, ["len", "ptr"]);
}
