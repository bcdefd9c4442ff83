//! A stripped service, read with a debug file from `--debug` or from a debuginfod server.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use super::{Ran, ok, refused, run, run_command, sigdump};
use crate::common::*;

/// The service with its pid, and a directory elsewhere that has its debug file.
fn stripped(name: &str, argument: &str) -> (Child, String, TempDir) {
    let (host, elsewhere) = (Host::at(&build(name, &["--release"])), scratch_dir());
    output(
        Command::new("objcopy")
            .arg("--only-keep-debug")
            .arg(&host.executable)
            .arg(elsewhere.path().join("kept")),
    );
    output(Command::new("objcopy").arg("--strip-all").arg(&host.executable));
    let child = host.args([argument]).set("MAX_DURATION", "2s").start();
    let pid = child.pid().to_string();
    (child, pid, elsewhere)
}

const HOLDER: &str = "hangs::pools::export at ";

#[test]
fn each_verb_takes_a_debug_file_or_a_directory() {
    let (_child, pid, elsewhere) = stripped("hangs", "deadpool");
    let (directory, file) = (elsewhere.path().to_str().unwrap(), elsewhere.path().join("kept"));
    for (verb, wanted) in [
        (&["tasks"][..], HOLDER),
        (&["diagnose"], HOLDER),
        (&["threads"], "hangs::main at "),
        (&["snapshot", "-o", "-"], HOLDER),
        (&["profile", "-m", "wall", "-d", "0.3", "-o", "-", "-f", "folded"], "hangs::main"),
        (&["profile", "-m", "tasks", "-o", "-", "-f", "folded"], "hangs::pools::export"),
    ] {
        let place = if verb[0] == "tasks" { directory } else { file.to_str().unwrap() };
        assert_has(ok(&[verb, &[&pid, "--debug", place]].concat()), &[wanted]);
    }
    assert!(!ok(&["threads", &pid]).contains("hangs::main"));
    let other = Host::new("crashes");
    refused(&["threads", &pid, "--debug", other.executable.to_str().unwrap()], &["is from another build"]);
    refused(&["threads", &pid, "--debug", "/nowhere"], &["cannot open /nowhere"]);
}

#[test]
fn keepers_are_read_with_a_debug_file() {
    let (_child, pid, elsewhere) = stripped("keepers", "containers");
    assert_has(ok(&["memory", &pid, "--debug", elsewhere.path().to_str().unwrap()]), &["Kept.nested"]);
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn with_servers(urls: &str, cache: &TempDir, arguments: &[&str]) -> Ran {
    run_command(
        sigdump(arguments).command.env("DEBUGINFOD_URLS", urls).env("DEBUGINFOD_CACHE_PATH", cache.path()),
    )
}

/// The server listens on every address. So this thread, and all that it starts, get a network with nothing but loopback.
#[allow(unsafe_code)]
fn leave_the_network() {
    // SAFETY: the call takes no pointer, and changes only this test's thread.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
    output(Command::new("ip").args(["link", "set", "lo", "up"]));
}

#[test]
#[ignore = "needs root, debuginfod and iproute2"]
fn debians_debuginfod_serves_a_process_and_a_dump_and_shares_its_cache() {
    build("hangs", &["--release"]);
    leave_the_network();
    let ((_child, pid, elsewhere), cache, port) = (stripped("hangs", "deadpool"), scratch_dir(), free_port());
    let mut server = Command::new("debuginfod");
    server
        .args(["-d", ":memory:", "-p", &port.to_string(), "-F"])
        .arg(elsewhere.path())
        .env_remove("DEBUGINFOD_URLS");
    let server = Child::spawn(server, Arc::new(scratch_dir()), "".into());
    eventually("the server", || TcpStream::connect(("127.0.0.1", port)).ok());
    eventually("its scan", || {
        http::request(port, "GET", "/metrics", &[], "").text().contains("found_debuginfo_total").then_some(())
    });
    // The first has nobody listening.
    let urls = format!("http://127.0.0.1:{} http://127.0.0.1:{port}/", free_port());
    let ran = with_servers(&urls, &cache, &["tasks", &pid]);
    assert_has(ran.out, &[HOLDER]);
    assert_has(ran.err, &["gave nothing", "fetching the debug file"]);

    drop(server);
    let dump = ok(&["snapshot", &pid]);
    let id = read_json(dump.trim())["modules"][0]["build_id"].as_str().unwrap().to_owned();
    let ran = with_servers(&urls, &cache, &["symbolize", dump.trim(), "-o", "-"]);
    assert!(ran.out.contains("hangs::main") && !ran.err.contains("fetching"), "{ran:?}");
    let mut theirs = Command::new("debuginfod-find");
    theirs.args(["debuginfo", &id]).env("DEBUGINFOD_URLS", &urls).env("DEBUGINFOD_CACHE_PATH", cache.path());
    assert!(
        fs::read(output(&mut theirs).trim()).unwrap() == fs::read(elsewhere.path().join("kept")).unwrap()
    );
}

#[test]
fn a_server_that_sends_another_file_is_not_believed_and_the_library_never_asks() {
    let (listener, cache) = (TcpListener::bind("127.0.0.1:0").unwrap(), scratch_dir());
    let urls = format!("http://{}", listener.local_addr().unwrap());
    let mut host = Host::new("hangs").args(["idle"]);
    host.command.env("DEBUGINFOD_URLS", &urls);
    let child = host.start();
    let pid = child.pid().to_string();
    assert_eq!(run(&["snapshot", &pid]).code, Some(0));
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());

    let ran = std::thread::scope(|scope| {
        let ran = scope.spawn(|| with_servers(&urls, &cache, &["threads", &pid]));
        let (mut stream, _) = eventually("a request", || listener.accept().ok());
        assert!(std::io::Read::read(&mut stream, &mut [0; 4096]).unwrap() > 0);
        std::io::Write::write_all(&mut stream, b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello").unwrap();
        ran.join().unwrap()
    });
    assert!(ran.out.contains("hangs::main") && ran.err.contains("is not a file of that build"), "{ran:?}");
    let mut folders = fs::read_dir(cache.path()).unwrap().map(|entry| entry.unwrap().path());
    assert!(folders.all(|folder| fs::read_dir(folder).unwrap().count() == 0));
}
