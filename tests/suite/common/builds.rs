//! Building the programs in `tests/hosts`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use super::output;
use super::turns::take_turn;

/// The architecture that children are built for and emulated as, if one is asked for.
pub(super) fn emulated() -> Option<String> {
    std::env::var("TEST_QEMU").ok()
}

/// Whether children are built for musl, and so linked statically.
pub fn is_musl() -> bool {
    std::env::var_os("TEST_MUSL").is_some()
}

/// `gcc` or one of the binutils, for the children's architecture.
fn tool(name: &str) -> Command {
    Command::new(emulated().map_or(name.to_owned(), |arch| format!("{arch}-linux-gnu-{name}")))
}

/// The C compiler for what children load.
pub fn c_compiler() -> Command {
    if emulated().is_some() { tool("gcc") } else { Command::new("cc") }
}

/// Cargo, as a shell in the checkout would start it.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // Cargo gave us these, and `ring` is built again whenever they change. Without them, a host
    // that was built from a shell is up to date here too.
    let is_about_us =
        |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|start| name.starts_with(start));
    let names = std::env::vars_os().map(|(name, _)| name);
    names.filter(|name| is_about_us(&name.to_string_lossy())).for_each(|name| _ = cargo.env_remove(name));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo
}

/// Builds in the hosts' package, and returns cargo's messages, each a line of JSON. What follows a
/// `--` goes to the compiler, for the program alone.
pub fn build_hosts(arguments: &[&str]) -> String {
    let mut cargo = cargo();
    cargo.arg(if arguments.contains(&"--") { "rustc" } else { "build" });
    cargo.args(["--quiet", "--message-format=json-render-diagnostics", "-p", "sigdump-hosts"]);
    cargo.args(emulated().map(|arch| format!("--target={arch}-unknown-linux-gnu")));
    cargo.args(is_musl().then(|| format!("--target={}-unknown-linux-musl", std::env::consts::ARCH)));
    cargo.arg(match arguments.contains(&"--release") {
        // One build serves all tests. Those that need a default build remove the information from a copy.
        true => "--config=profile.release.package.sigdump-hosts.debug=true",
        false => "--features=as-in-tests",
    });
    output(cargo.args(arguments))
}

/// Builds a program with these further arguments to cargo, once. Returns a file with the program's
/// name, which has the debug information of the hosts' package unless the arguments say otherwise.
pub fn build(name: &str, arguments: &[&str]) -> PathBuf {
    take_turn();
    let binary = binary_of(name);
    let built = (arguments == ["--release"]).then(|| BUILT_AHEAD.get(&binary).cloned()).flatten();
    let built = built.unwrap_or_else(|| {
        once(format!("binary {binary} {arguments:?}"), || {
            // Cargo gives all builds of a binary one path, so each is put aside before the next begins.
            static BUILDING: Mutex<()> = Mutex::new(());
            let _building = BUILDING.lock();
            let built = executables(&[&["--bin", &binary], arguments].concat()).remove(&binary).unwrap();
            put_aside(&built, arguments)
        })
    });
    once(format!("program {name} {arguments:?}"), || link(&built, built.with_file_name(name)))
}

/// A copy of a program, with the same name. Of a release build, it is what cargo makes by default.
pub(super) fn without_debug_information(full: &Path) -> PathBuf {
    changed_copy(full, "no-debug", |draft| {
        _ = output(tool("objcopy").arg("--strip-debug").args([full, draft]))
    })
}

/// The same after `sigdump pack`.
pub(super) fn packed(full: &Path) -> PathBuf {
    let Some(command) = option_env!("CARGO_BIN_EXE_sigdump") else {
        panic!("packing needs the feature `cli`")
    };
    changed_copy(full, "packed", |draft| {
        _ = output(Command::new(command).arg("pack").arg(full).arg("-o").arg(draft))
    })
}

fn changed_copy(full: &Path, folder: &str, write: impl FnOnce(&Path)) -> PathBuf {
    take_turn();
    once(format!("{folder} {}", full.display()), || {
        let copy = full.with_file_name(folder).join(full.file_name().unwrap());
        // Another run of the tests may be reading the file of that name.
        let draft = copy.with_extension(std::process::id().to_string());
        fs::create_dir_all(draft.parent().unwrap()).unwrap();
        write(&draft);
        fs::rename(draft, &copy).unwrap();
        copy
    })
}

/// A run of the whole suite builds all release binaries in one call, which keeps every core busy.
/// A run of tests that are chosen by name builds only what they need.
static BUILT_AHEAD: LazyLock<BTreeMap<String, PathBuf>> = LazyLock::new(|| {
    let words = Vec::from_iter(std::env::args());
    let is_filter = |pair: &[String]| {
        !pair[1].starts_with('-') && !["--skip", "--test-threads", "--format", "--color"].contains(&&*pair[0])
    };
    if words.windows(2).any(is_filter) {
        return BTreeMap::new();
    }
    let built = executables(&["--release", "--bins"]);
    built.into_iter().map(|(binary, path)| (binary, put_aside(&path, &["--release"]))).collect()
});

/// A program is a binary of its own, or a module in the folder of the binary that holds it.
fn binary_of(name: &str) -> String {
    let binaries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hosts/src/bin")).unwrap();
    let holds_it = |folder: &Path| {
        let main = fs::read_to_string(folder.join("main.rs")).unwrap_or_default();
        // A module of a binary that is one program may have the name of a program elsewhere.
        main.contains("programs!") && folder.join(format!("{name}.rs")).exists()
    };
    let holder = binaries.flatten().find(|binary| holds_it(&binary.path()));
    holder.map_or(name.to_owned(), |binary| binary.file_name().into_string().unwrap())
}

/// Builds, and returns each executable by its name.
fn executables(arguments: &[&str]) -> BTreeMap<String, PathBuf> {
    let executable = |line: &str| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        Some((message["target"]["name"].as_str()?.to_owned(), message["executable"].as_str()?.into()))
    };
    build_hosts(arguments).lines().filter_map(executable).collect()
}

fn put_aside(built: &Path, arguments: &[&str]) -> PathBuf {
    let flags = arguments.concat().replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let folder = built.with_file_name(format!("kept-{flags}"));
    fs::create_dir_all(&folder).unwrap();
    link(built, folder.join(built.file_name().unwrap()))
}

fn link(file: &Path, name: PathBuf) -> PathBuf {
    if file != name {
        output(Command::new("ln").arg("-f").args([file, &name]));
    }
    name
}

/// Makes a file once for each key. Only the tests that need that file wait for it.
fn once(key: String, make: impl FnOnce() -> PathBuf) -> PathBuf {
    static MADE: Mutex<BTreeMap<String, Arc<OnceLock<PathBuf>>>> = Mutex::new(BTreeMap::new());
    let made = Arc::clone(MADE.lock().unwrap().entry(key).or_default());
    made.get_or_init(make).clone()
}
