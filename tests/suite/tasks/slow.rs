//! Other tokios, link-time optimisation, and other people's services. Each needs a build of its own,
//! as a release with `debug = true`, and gets sigdump from a preloaded library.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::{ALIVE, MUTEX, SOURCE, check_awaits, groups, snapshot};
use crate::common::{Host, build_hosts, cargo, eventually, output};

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
fn program(package: &str, name: &str, source: &str, manifest: &str) -> Host {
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
    output(cargo_release(&["build", "--release"]).current_dir(directory));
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
    // It does not yet count its tasks.
    let source = SOURCE.replace("num_alive_tasks", "num_workers");
    check_awaits(&mut host_on("on-1-38", "~1.38", "0.7", &source, "").start());
}

#[test]
#[ignore = "slow"]
fn link_time_optimisation_of_the_newest_tokio_loses_nothing() {
    let mut child = host_on("optimised", "1", "0.8", SOURCE, "lto = true\ncodegen-units = 1").start();
    check_awaits(&mut child);
    assert_eq!(child.ask("figures")["alive"], ALIVE);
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
    let tasks = eventually("all to wait", || {
        Some(snapshot(&child)["tasks"].clone())
            .filter(|tasks| groups(tasks).all(|group| group["state"] == "waiting"))
    });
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
