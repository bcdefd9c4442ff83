//! Other tokios, link-time optimisation, and other people's services. Each needs a build of its own,
//! as a release with `debug = true`, and gets sigdump from a preloaded library.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::layouts::check_known_types;
use super::{ALIVE, MUTEX, SOURCE, check_awaits, groups, snapshot, waiting_tasks};
use crate::common::{Host, assert_has, build_hosts, cargo, eventually, output, thread};

fn builds() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("task-builds")
}

fn cargo_release(arguments: &[&str]) -> Command {
    let mut cargo = cargo();
    cargo.arg("--quiet").args(arguments).env("CARGO_TARGET_DIR", builds().join("target"));
    cargo.env("CARGO_PROFILE_RELEASE_DEBUG", "true").env("CARGO_INCREMENTAL", "0");
    cargo
}

fn with_sigdump(program: &Path) -> Host {
    let messages = build_hosts(&["--release", "--example", "preload"]);
    let library = messages.split('"').find(|word| word.ends_with("libpreload.so")).unwrap();
    let mut host = Host::at(program);
    let copy = host.home.path().join("libpreload.so");
    output(Command::new("cp").arg(library).arg(&copy));
    host.command.env("LD_PRELOAD", copy);
    host
}

/// `manifest` follows the heading of the dependencies.
pub(crate) fn program(package: &str, name: &str, source: &str, manifest: &str) -> Host {
    let directory = builds().join(package);
    let head = format!("[package]\nname = \"{package}\"\nedition = \"2024\"\n[workspace]");
    let manifest =
        format!("{head}\n[[bin]]\nname = \"{name}\"\npath = \"{name}.rs\"\n[dependencies]\n{manifest}");
    fs::create_dir_all(&directory).unwrap();
    for (file, text) in [("Cargo.toml", &*manifest), (&format!("{name}.rs"), source)] {
        if fs::read_to_string(directory.join(file)).ok().as_deref() != Some(text) {
            fs::write(directory.join(file), text).unwrap();
        }
    }
    // Programs of one name take each other's place in the target directory.
    static BUILDING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _alone = BUILDING.lock();
    let mut cargo = cargo_release(&["build", "--release"]);
    cargo.envs(source.contains("enable_alt_timer").then_some(("RUSTFLAGS", "--cfg tokio_unstable")));
    output(cargo.current_dir(directory));
    with_sigdump(&builds().join("target/release").join(name))
}

fn host_on(package: &str, tokio: &str, axum: &str, source: &str, profile: &str) -> Host {
    let manifest = format!(
        r#"axum = {{ version = "{axum}", default-features = false, features = ["http1", "tokio"] }}
futures-util = {{ version = "0.3", default-features = false, features = ["alloc"] }}
serde_json = "1"
tokio = {{ version = "{tokio}", features = ["full"] }}
tracing = {{ version = "0.1", default-features = false, features = ["std"] }}
[profile.release]
{profile}"#
    );
    program(package, "tasks", &source.replace("sigdump::init().unwrap();", ""), &manifest)
}

#[test]
#[ignore = "slow"]
fn older_tokios_give_everything() {
    let mut child = host_on("on-1-44", "~1.44", "0.8", SOURCE, "").start();
    check_awaits(&mut child);
    assert_eq!(child.ask("figures")["alive"], ALIVE);
    check_known_types(&mut child);
    // It does not yet count its tasks.
    let source = SOURCE.replace("num_alive_tasks", "num_workers");
    let mut child = host_on("on-1-38", "~1.38", "0.7", &source, "").start();
    check_awaits(&mut child);
    check_known_types(&mut child);
}

#[test]
#[ignore = "slow"]
fn link_time_optimisation_of_the_newest_tokio_loses_nothing() {
    let mut child = host_on("optimised", "1", "0.8", SOURCE, "lto = true\ncodegen-units = 1").start();
    check_awaits(&mut child);
    assert_eq!(child.ask("figures")["alive"], ALIVE);
    check_known_types(&mut child);
}

/// For small programs whose subject is not the optimiser.
const UNOPTIMISED: &str = "[profile.release]\nopt-level = 0";

/// A thousand tasks that sleep. `OPTION` stands for more calls to the runtime's builder.
const SLEEPERS: &str = r#"
    async fn nap() { tokio::time::sleep(std::time::Duration::from_secs(3600)).await }
    fn main() {
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all()OPTION.build().unwrap();
        (0..1000).for_each(|_| drop(runtime.spawn(nap())));
        println!("ready");
        std::io::stdin().lines().count();
    }"#;

fn sleepers(package: &str, tokio: &str, option: &str, has_types: bool) -> Value {
    let manifest =
        format!("tokio = {{ version = '{tokio}', features = ['rt-multi-thread', 'time'] }}\n{UNOPTIMISED}");
    let host = program(package, "sleepers", &SLEEPERS.replace("OPTION", option), &manifest);
    output(Command::new("objcopy").args((!has_types).then_some("--strip-debug")).arg(&host.executable));
    let child = host.start();
    waiting_tasks(&child)
}

#[test]
#[ignore = "slow"]
fn the_oldest_tokio_is_counted_whole_and_one_before_it_is_not_called_complete() {
    let tasks = sleepers("on-1-29", "~1.29", "", false);
    assert_eq!((&tasks["total"], &tasks["complete"]), (&json!(1000), &json!(true)));
    let tasks = sleepers("on-1-28", "~1.28", "", false);
    assert_eq!(tasks["complete"], false);
    assert_has(&tasks["notes"], &["tokio 1.28 and older"]);
}

#[test]
#[ignore = "slow"]
fn the_alternative_timer_is_a_timer() {
    let tasks = sleepers("alternative-timer", "1", ".enable_alt_timer()", true);
    let (group, awaited) = (&tasks["groups"][0], &tasks["groups"][0]["awaits"][0]["waits_on"]);
    assert_eq!((&group["count"], &awaited["kind"]), (&json!(1000), &json!("timer")), "{tasks:#}");
    assert!((3_000_000..=3_600_000).contains(&awaited["ends_in_ms"].as_i64().unwrap()));
}

#[test]
#[ignore = "slow"]
fn each_parking_lot_has_its_locks_and_its_idle_waits() {
    let source = r#"
        use parking_lot::*;
        static MUTEX: Mutex<()> = Mutex::new(());
        static RW_LOCK: RwLock<()> = RwLock::new(());
        // Closures of one function have one name, and would share a line of the profile.
        fn lock_the_mutex() { drop(MUTEX.lock()) }
        fn write_the_lock() { drop(RW_LOCK.write()) }
        fn main() {
            let _held = (MUTEX.lock(), RW_LOCK.read());
            let start = |name: &str, wait: fn()| std::thread::Builder::new().name(name.into()).spawn(wait).unwrap();
            start("w_mutex", lock_the_mutex);
            start("w_rw_lock", write_the_lock);
            start("w_idle", || Condvar::new().wait(&mut Mutex::new(()).lock()));
            println!("reply [\"{:p}\", \"{:p}\"]\nready", &MUTEX, &RW_LOCK);
            std::io::stdin().lines().count();
        }"#;
    for version in ["12", "13"] {
        let manifest = format!("parking_lot = '0.{version}'");
        let host = program(&format!("parking-{version}"), "parking", source, &manifest);
        let mut child = host.set("USR1", "profile:lock:300ms").start();
        let addresses = child.reply();
        child.wait_until_asleep("w_", 3);
        let snapshot = snapshot(&child);
        for (at, (name, kind)) in [("w_mutex", "Mutex"), ("w_rw_lock", "RwLock")].into_iter().enumerate() {
            let lock = json!({ "kind": format!("parking_lot::{kind}"), "address": addresses[at] });
            assert_eq!(thread(&snapshot, name)["lock"], lock, "0.{version}");
        }
        child.signal(libc::SIGUSR1);
        let profile = child.wait_for_profile(1);
        assert_eq!((profile.lines.len(), profile.under("[unknown wait]")), (2, 0.0), "{profile:?}");
    }
}

/// The first await that passes through this function, with that frame.
fn in_function<'a>(tasks: &'a Value, function: &str) -> Option<(&'a Value, &'a Value)> {
    let mut awaits = groups(tasks).flat_map(|group| group["awaits"].as_array().unwrap());
    awaits.find_map(|it| {
        Some((it, it["stack"].as_array()?.iter().find(|frame| frame["function"] == function)?))
    })
}

#[test]
#[ignore = "slow"]
fn a_hung_tonic_call_is_shown_at_both_ends() {
    let source = include_str!("programs/grpc.rs");
    let manifest =
        "tokio = { version = \"1\", features = [\"full\"] }\ntonic = \"0.14\"\ntonic-prost = \"0.14\"";
    let child = program("grpc", "grpc", source, manifest).start();
    let tasks = waiting_tasks(&child);
    assert_eq!((&tasks["complete"], &tasks["notes"]), (&json!(true), &Value::Null));
    for function in ["Shop::reserve", "order", "main"] {
        let mark = format!("// at {}", function.rsplit("::").next().unwrap());
        let (_, frame) =
            in_function(&tasks, &format!("grpc::{function}")).unwrap_or_else(|| panic!("{tasks:#}"));
        assert_eq!(frame["line"], source.lines().position(|line| line.ends_with(&mark)).unwrap() + 1);
    }
    let lock = &in_function(&tasks, "grpc::Shop::reserve").unwrap().0["waits_on"];
    assert_eq!(
        tasks["others"][0]["holds"],
        json!([{ "kind": MUTEX, "address": lock["address"], "function": "grpc::main" }])
    );
}

#[test]
#[ignore = "slow"]
fn a_connection_of_mini_redis_is_shown_at_its_line() {
    let root = builds().join("installed");
    output(
        cargo_release(&["install", "mini-redis@0.4.1", "--bin", "mini-redis-server", "--root"]).arg(&root),
    );
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let child = with_sigdump(&root.join("bin/mini-redis-server")).args(["--port", &port.to_string()]).spawn();
    let mut client = eventually("it to listen", || TcpStream::connect(("127.0.0.1", port)).ok());
    client.write_all(b"*2\r\n$3\r\nGET\r\n$1\r\na\r\n").unwrap();
    client.read_exact(&mut [0; 5]).unwrap();
    let (awaited, frame) = eventually("the connection to wait", || {
        let tasks = &snapshot(&child)["tasks"];
        in_function(tasks, "mini_redis::connection::Connection::read_frame")
            .map(|(it, frame)| (it["waits_on"].clone(), frame.clone()))
    });
    assert_eq!(awaited, json!({ "kind": "socket", "to": "read" }));
    let source = fs::read_to_string(frame["file"].as_str().unwrap()).unwrap();
    assert!(
        source
            .lines()
            .nth(frame["line"].as_u64().unwrap() as usize - 1)
            .unwrap()
            .contains("read_buf(&mut self.buffer).await")
    );
}
