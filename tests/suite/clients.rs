//! A real service under load, read by real clients.

use std::process::Command;

use crate::common::browser::Browser;
use crate::common::*;

#[test]
#[ignore = "needs wrk, go, chromium and chromedriver"]
fn an_axum_server_under_load_gets_both_signals() {
    let mut child = Host::new("server").set("DURATION", "3s").set("FORMATS", "pprof,html,svg,folded").start();
    let url = format!("http://127.0.0.1:{}/", child.reply());
    let load = std::thread::spawn(move || {
        output(Command::new("wrk").args(["-t1", "-c16", "-d6s", "--timeout", "30s", &url]))
    });
    let sockets = || std::fs::read_dir(format!("/proc/{}/fd", child.pid())).unwrap().count();
    eventually("the load", || (sockets() > 20).then_some(()));
    child.signal(libc::SIGUSR1);
    child.signal(libc::SIGUSR2);
    let (snapshot, profile, load) =
        (child.wait_for_snapshot(1), child.wait_for_profile(1), load.join().unwrap());
    assert!(
        load.contains("Requests/sec") && !load.contains("Socket errors") && !load.contains("Non-2xx"),
        "{load}"
    );
    assert_has(&snapshot["threads"], &["tokio::runtime"]);
    assert!(profile.percent("[truncated]") <= 2.0, "{profile:?}");

    let file = |ending: &str| child.files(ending)[0].to_str().unwrap().to_owned();
    assert_has(
        go_pprof(&["-top", &file(".pb.gz")]),
        &[
            "File: server",
            "Build ID: ",
            "Type: cpu",
            "server::render_page",
            " as core::future::future::Future>::poll",
        ],
    );
    assert_has(go_pprof(&["-tags", &file(".pb.gz")]), &["thread", "tokio-"]);

    let browser = Browser::open(&format!("file://{}", file(".html")));
    assert_has(browser.text("header"), &["server: cpu profile", "SIGUSR1", "samples, 0 lost", "99 Hz"]);
    assert_has(browser.text("#top tr"), &["server::render_page"]);
    browser.click("#all");
    browser.type_in("#search", "RENDER_page");
    assert_has(browser.text("#matched"), &[&format!("{:.1}% matched", profile.percent("render_page"))]);
    let width = || browser.eval("document.querySelector('#flame .match').style.width");
    assert_ne!(width(), "100%");
    browser.click("#flame .match");
    assert_eq!(width(), "100%");
    browser.click("#reset");
    assert_ne!(width(), "100%");
    browser.type_in("#search", " ");
    browser.click("#by-total");
    assert!(!browser.text("#top tr").contains("render_page"));
    assert_eq!(browser.eval("performance.getEntriesByType('resource').length"), 0);
    assert_eq!(browser.errors(), [""; 0]);

    browser.go(&format!("file://{}", file(".svg")));
    assert_eq!(browser.eval("document.querySelectorAll('parsererror').length"), 0);
    assert_has(browser.eval("document.documentElement.textContent"), &["server::render_page"]);
}

#[test]
#[ignore = "needs go, chromium and chromedriver"]
fn every_mode_opens_in_pprof_and_in_a_browser() {
    let name = "<img src=x>\"";
    let mut child = Host::new("heap").set("SERVICE", name).set("RECENT", "1m").start();
    child.ask("leak");
    let browser = Browser::open("about:blank");
    for (command, kind) in [
        ("profile wall 1", "wall"),
        ("profile lock 0.2", "delay"),
        ("profile alloc 1", "alloc_space"),
        ("profile heap 0", "inuse_space"),
        ("profile itimer 0.2", "cpu"),
        ("recent", "cpu"),
    ] {
        let dump = child.ask(command);
        assert_has(go_pprof(&["-top", &Stacks::file_of(&dump, ".pb.gz")]), &[&format!("Type: {kind}")]);
        browser.go(&format!("file://{}", Stacks::file_of(&dump, ".html")));
        assert_has(browser.text("h1"), &[name]);
        assert_eq!(browser.text("#flame div"), "all");
        let plots: &[&str] =
            if command.contains("heap") || command.contains("itimer") { &[] } else { &["CPU", "Memory"] };
        assert_eq!(browser.texts(".process b"), plots, "{command}");
        assert!(browser.errors().is_empty(), "{command}");
    }
}
