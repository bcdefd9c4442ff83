//! How much of the heap of a published service is reached, from outside and under load: `published CRATE`.
//!
//! The service is built as it is published, but with debug information and on the system's allocator, whose exact count a
//! preloaded library keeps.

mod loads;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};
use sigdump_benches::{arg, seconds, sleep};

fn install(name: &str, version: &str, program: &str) -> PathBuf {
    let root = std::env::current_exe().unwrap().with_file_name("published-services");
    let mut cargo = Command::new("cargo");
    cargo.args(["install", "--quiet", "--no-default-features", "--version", version, "--bin", program, name]);
    cargo.arg("--root").arg(&root).arg("--target-dir").arg(root.join("build")).env_remove("RUSTFLAGS");
    let profile = [("DEBUG", "true"), ("STRIP", "false"), ("LTO", "false"), ("CODEGEN_UNITS", "16")];
    cargo.envs(profile.map(|(key, value)| (format!("CARGO_PROFILE_RELEASE_{key}"), value)));
    let path = root.join("bin").join(program);
    assert!(path.exists() || cargo.status().unwrap().success());
    path
}

/// The command that starts it on this port, and what sends it the request of a number.
fn service(name: &str, port: u16, directory: &Path) -> (Command, fn(u16) -> loads::Load, u64) {
    let settings = directory.join("settings.toml");
    let configured = |program: PathBuf, text: String| {
        std::fs::write(&settings, text).unwrap();
        let mut command = Command::new(program);
        command.arg("-c").arg(&settings);
        command
    };
    match name {
        "mini-redis" => {
            let mut command = Command::new(install(name, "0.4.1", "mini-redis-server"));
            command.args(["--port", &port.to_string()]);
            (command, loads::set_keys, 300_000)
        }
        "rumqttd" => {
            (configured(install(name, "0.20.0", name), loads::broker_settings(port)), loads::publish, 200_000)
        }
        _ => (
            configured(install(name, "0.9.0", name), loads::tracker_settings(port)),
            loads::announce,
            500_000,
        ),
    }
}

fn main() -> ExitCode {
    if arg(1) == "memory" {
        return sigdump::cli::main();
    }
    let directory = tempfile::tempdir().unwrap();
    let [source, library, count] = ["count.c", "count.so", "live"].map(|name| directory.path().join(name));
    std::fs::write(&source, include_str!("count.c")).unwrap();
    std::fs::write(&count, [0; 8]).unwrap();
    assert!(
        Command::new("cc")
            .args(["-O2", "-shared", "-fPIC", "-o"])
            .args([&library, &source])
            .status()
            .unwrap()
            .success()
    );

    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (mut command, load, requests) = service(&arg(1), port, directory.path());
    let mut server =
        command.env("LD_PRELOAD", library).env("LIVE_BYTES", &count).stdout(Stdio::null()).spawn().unwrap();
    sleep(1.0);
    let (pid, is_done) = (server.id().to_string(), AtomicBool::new(false));
    let measured = std::panic::catch_unwind(|| {
        let mut send = load(port);
        (0..requests).for_each(&mut send);
        std::thread::scope(|scope| {
            // The same keys again, so that the heap stays about as it is.
            scope.spawn(|| (0..requests).cycle().take_while(|_| !is_done.load(Relaxed)).for_each(send));
            let live = || i64::from_ne_bytes(std::fs::read(&count).unwrap().try_into().unwrap()) as f64;
            let (before, mut printed) = (live(), Vec::new());
            let mut memory = Command::new(std::env::current_exe().unwrap());
            let time = seconds(|| printed = memory.args(["memory", &pid, "--json"]).output().unwrap().stdout);
            is_done.store(true, Relaxed);
            ((before + live()) / 2.0, time, printed)
        })
    });
    server.kill().and_then(|()| server.wait()).unwrap();
    let (live, time, printed) = measured.unwrap();
    let keepers = serde_json::from_slice::<Value>(&printed).unwrap()["keepers"].take();
    let percent = |bytes: &Value| 100.0 * bytes.as_f64().unwrap_or(0.0) / live;
    let largest = &keepers["largest"][0];
    let result = json!({
        "live_mib": live / f64::from(1 << 20), "percent": percent(&keepers["bytes"]), "ms": time * 1e3,
        "keeper": largest["name"], "keeper_percent": percent(&largest["bytes"]), "keepers": keepers,
    });
    println!("{result}");
    ExitCode::SUCCESS
}
