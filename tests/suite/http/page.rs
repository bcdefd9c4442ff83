//! The page, clicked through in Chromium and in Firefox.

use serde_json::json;

use super::proxy::Proxy;
use super::{Service, TOKEN, assert_refused, text};
use crate::common::browser::{Browser, in_both_browsers, key};
use crate::common::{Host, assert_has, eventually, read_json};

in_both_browsers!(
    it_takes_dumps_and_shows_them,
    it_works_under_a_prefix_with_a_token,
    it_follows_the_service,
    findings_tasks_and_crashes_are_shown,
    a_finding_stays_until_a_dump_could_have_seen_it,
    it_works_behind_a_proxy_that_outlives_the_service
);

#[cfg(feature = "cli")]
in_both_browsers!(keepers_have_a_flame_graph);

const MARKUP: &str = "<img src=x onerror=\"document.title='ran'\">";

/// By its name alone, the program would be taken for one of the `http` crates.
fn host() -> Host {
    super::host().set("OWN", "counted_tokio")
}

fn link(text: &str) -> String {
    format!("//a[text()='{text}']")
}

/// Starts a long wall profile and stops it, by the keyboard, and follows the link to its report.
fn profile_and_open(browser: &Browser) {
    browser.wait_for_text("h1", ": profiler");
    browser.click("option[value=WALL]");
    browser.type_in("#duration", "200");
    browser.press(&[key::TAB, key::ENTER]);
    // By then a second has been sampled.
    browser.wait_for_text("#running", "WALL profile: 1");
    assert_eq!(browser.eval("document.getElementById('start').disabled"), true);
    assert_has(browser.text("#question"), &["One profile runs at a time"]);
    assert_eq!(browser.text(":focus"), "Stop and save");
    browser.press(&[key::ENTER]);
    browser.wait_for_text("#history tr", "Profiling Successful stopped early");
    assert_eq!(browser.text(":focus"), "Start profile");
    assert_eq!(browser.errors().iter().find(|error| !error.contains("401")), None);
    browser.click(&link("report"));
}

/// The report draws, but has no origin and reaches no route.
fn assert_sandboxed(browser: &Browser, service: &Service) {
    browser.wait_for_text("#flame", "wait_for_the_lock");
    assert_eq!(browser.eval("window.origin"), "null");
    let reach =
        format!("window.fetch({}).then(() => 'reached', () => 'refused')", json!(service.url("/status")));
    assert_eq!(browser.eval(&reach), "refused");
}

/// The text that is open has own frames in colour, and the others folded until they are asked for.
fn assert_readable(browser: &Browser) {
    browser.wait_for_text("#text", "wait_for_the_lock");
    assert_has(browser.texts("#text .own").join("\n"), &["http_service::wait_for_the_lock"]);
    assert_has(browser.texts("#text .fold").join("\n"), &["frames in std"]);
    assert!(!browser.text("#text").contains("thread_start"));
    browser.click("#all");
    assert_has(browser.text("#text"), &["thread_start"]);
    assert!(!browser.texts("#text .own").concat().contains("thread_start"));
}

fn it_takes_dumps_and_shows_them(browser: &Browser) {
    let service = Service::start(
        host().set("RECENT", "60s").set("SERVICE", MARKUP).set("LABELS", format!("<i>={MARKUP}")),
    );
    browser.go(&service.url("/"));
    browser.wait_for_text("h1", MARKUP);
    browser.wait_for_text("#facts", MARKUP);
    browser.double_click("#snapshot");
    browser.wait_for_text("#history tr", "snapshot http");

    // The focus stays on a link while rows are added.
    for _ in (0..30).take_while(|_| browser.texts("#history :focus").is_empty()) {
        browser.press(&[key::TAB]);
    }
    assert_eq!(browser.text(":focus"), "read");
    service.child.signal(libc::SIGUSR2);
    browser.wait_for_text("#history tr", "SIGUSR2");
    assert_eq!(service.child.snapshots().len(), 2);
    browser.press(&[key::ENTER]);
    browser.wait_for_text("#text", "trigger: http");
    assert_readable(browser);
    browser.click("#state summary");
    browser.click(".tree summary");
    browser.wait_for_text(".tree", r#"nodes: 2 items 0: "a1" 1: "a2""#);
    browser.click("#back");

    browser.wait_for_text("#overview", "History");
    browser.click("#recent");
    browser.wait_for_text("#history tr", "Profiling Successful");
    let path = service.child.files(".meta.json").remove(0);
    let mut meta = read_json(&path);
    assert_eq!(browser.text("#history td"), text(&meta["sampled_from"])[..19].replace('T', " "));
    (meta["status"], meta["message"], meta["trigger"]) = (json!("FAILED"), json!(MARKUP), json!(MARKUP));
    std::fs::write(path, meta.to_string()).unwrap();
    browser.wait_for_text("#history td.name", MARKUP);
    assert_eq!(browser.text("#history .FAILED"), "FAILED");
    assert_eq!(browser.eval("document.querySelectorAll('img, i').length"), 0);

    for width in [900, 390] {
        browser.set_width(width);
        browser.wait_until(
            "[...document.links].every((link) => link.getBoundingClientRect().right <= innerWidth)",
        );
    }
    profile_and_open(browser);
    browser.enter_new_tab();
    assert_sandboxed(browser, &service);
}

fn it_works_under_a_prefix_with_a_token(browser: &Browser) {
    let service = Service::mounted(host().set("HTTP_TOKEN", TOKEN), "/strict");
    browser.go(&service.url(""));
    browser.wait_for_text("#gate-hint", "SIGDUMP_HTTP_TOKEN");
    browser.type_in("#token", &format!("wröng{}", key::ENTER));
    browser.wait_for_text("#gate-hint", "wrong");
    browser.type_in("#token", TOKEN);
    browser.click("#unlock button");
    browser.click(&link("threads"));
    assert_readable(browser);
    browser.back();
    browser.wait_for_text("#overview", "History");
    browser.click(&link("memory"));
    browser.wait_for_text("#memory", "Rust's heap Live now");
    assert!(!browser.text("#memory").contains('_'));
    browser.click("#back");

    browser.wait_for_text("#overview", "History");
    profile_and_open(browser);
    let enter_report = || {
        browser.wait_until("frames.length === 1");
        browser.enter_frame(true);
        assert_sandboxed(browser, &service);
    };
    enter_report();
    browser.type_in("#search", "the_lock");
    browser.enter_frame(false);
    browser.wait_until("location.hash.endsWith('.html?search=the_lock')");
    browser.reload();
    enter_report();
    assert_has(browser.text("#matched"), &["% matched"]);
    browser.enter_frame(false);
    browser.click("#save");
    let stored = service.child.files(".html").remove(0);
    let saved = browser.downloads.join(stored.file_name().unwrap());
    eventually("the saved report", || {
        (std::fs::read(&saved).ok()? == std::fs::read(&stored).unwrap()).then_some(())
    });
}

fn it_follows_the_service(browser: &Browser) {
    let mut service = Service::start(host().set("DIR", "/proc/none").set("LABELS", "zone=old"));
    browser.go(&service.url("/"));
    browser.wait_for_text("#empty", "No dumps yet");
    browser.wait_for_text("#facts", "old");
    assert_eq!(browser.eval("document.querySelector('#recent').hidden"), true);
    browser.click("#snapshot");
    browser.wait_for_text("#refusal", "SIGDUMP_DIR");

    // It starts again with the same pid and port, as in a container.
    let port = service.port;
    service.child.send(&format!(
        "exec SIGDUMP_HTTP={port} SIGDUMP_DIR=dumps SIGDUMP_LABELS=zone=new SIGDUMP_MAX_DURATION=77s"
    ));
    browser.wait_for_text("#facts", &format!("ZONE new PID {}", service.child.pid()));
    assert_eq!(browser.eval("document.getElementById('duration').max"), "77");
    browser.wait_until("document.getElementById('refusal').textContent === ''");
    service.child.wait_for_line("ready", 2, |line| line == "ready");

    service.child.ask("stuck");
    service.child.signal(libc::SIGUSR2);
    browser.wait_for_text("#history tr", "INCOMPLETE");
    assert_has(browser.text("#history tr"), &["state stuck is missing: timed out"]);
    browser.click(&link("read"));
    browser.click("#state summary");
    browser.wait_for_text(".tree", "stuck is missing: timed out");
    service.child.finish();
    browser.wait_for_text("#offline", "does not answer");
}

#[test]
#[ignore = "needs chromedriver"]
fn a_page_on_another_port_starts_nothing() {
    let (service, other) = (Service::start(host()), Service::mounted(host(), ""));
    let browser = Browser::open(&other.url("/ping"));
    let post = format!(
        "fetch({}, {{ method: 'POST', mode: 'no-cors', referrerPolicy: 'no-referrer' }}).then(() => 1, () => 1)",
        json!(service.url("/snapshots"))
    );
    browser.eval(&post);
    browser.eval(&format!("location = {}", json!(service.url("/threads"))));
    browser.wait_for_text("body", "another site");
    assert_eq!(service.child.snapshots().len(), 0);

    browser.go(&service.url("/#threads"));
    browser.wait_for_text("#viewer", "Threads");
    assert_eq!(browser.text("#viewer-time"), "");
    assert_has(browser.text("#content"), &["Press Read now"]);
    browser.click("#again");
    assert_readable(&browser);
}

#[test]
fn a_profile_is_stopped_and_the_recent_past_is_listed_from_its_start() {
    let service = Service::start(host().set("RECENT", "60s"));
    assert_refused(&service.post("/stop", ""), 409, "no profile is running");
    let started = service.order("CPU", 200.0);
    assert_eq!(service.post("/stop", "").json()["triggerTime"], started.json()["triggerTime"]);
    let stopped = service.ended(&started);
    assert_has(&stopped, &["FINISHED", "stopped early after"]);

    let recent = service.post("/recent", "").json();
    assert!(recent["startTime"].as_u64() <= stopped["triggerTime"].as_u64(), "{recent}");
    assert!(recent["triggerTime"].as_u64() >= stopped["finishedTime"].as_u64(), "{recent}");
}

fn findings_tasks_and_crashes_are_shown(browser: &Browser) {
    let shop = |incident| Host::full_debug("incidents").args([incident]).set("HTTP", ":0");
    let mut service = Service::start(shop("hung-lock"));
    eventually("the lock to hang", || service.get("/tasks").text().contains("lock-held").then_some(()));
    browser.go(&service.url("/"));
    browser.wait_for_text("#overview", "No dumps yet");
    let controls_at = browser.top_of("#snapshot");
    browser.click("#snapshot");
    browser.wait_for_text("#findings", "Findings of the snapshot of");
    assert_eq!(browser.top_of("#snapshot"), controls_at);
    assert!(browser.top_of("#findings") < browser.top_of("#history"));
    let chain = browser.texts(".chain > div");
    assert_has(&chain[0], &["holds a tokio::sync::Mutex (Shop.ledger)", "incidents::charge_card"]);
    assert_has(&chain[1], &["tasks wait for Shop.ledger", "incidents::checkout"]);
    assert_has(browser.text("#findings li"), &["lock-held", "incidents::checkout"]);
    assert_has(browser.text("#history code"), &["lock-held"]);
    browser.click(&link("tasks"));
    browser.wait_for_text("#content > :first-child", "lock-held");
    assert_has(browser.texts("#text .own").join("\n"), &["incidents::charge_card at examples/incidents.rs:"]);
    assert!(!browser.text("#text").contains("lock-held"));

    // A profile's findings are about threads.
    let slow = Service::start(shop("slow-mutex"));
    eventually("the lock to be held", || slow.get("/threads").text().contains("lock-held").then_some(()));
    let profile = slow.ended(&slow.order("WALL", 2.0));
    browser.go(&slow.url(&format!("/profiler/{}", text(&profile["outputFile"]))));
    assert_has(browser.texts("h1 + .findings li").join("\n"), &["lock-held", "incidents::update_stock"]);
    let tasks = service.order("TASKS", 0.0).json();
    browser.go(&service.url(&format!("/profiler/{}", text(&tasks["outputFile"]))));
    browser.wait_for_text("#top", "incidents::checkout");

    service.child.signal(libc::SIGABRT);
    service.child.wait();
    let next = Service::start(shop("idle").dir(&service.child.dumps));
    browser.go(&next.url("/"));
    browser.wait_for_text("#findings", "Crashed at");
    assert_has(browser.text("#history tr"), &["crash SIGABRT", "CRASHED"]);
    assert_has(browser.text("#findings .earlier"), &["An earlier run", "had lock-held", " ago"]);
    assert!(!browser.text("#findings").contains("Findings of"));
    browser.click("#findings a");
    browser.wait_for_text("#text", "SIGABRT");
    assert_eq!(browser.errors().iter().find(|error| !error.contains("CONNECTION")), None);
}

fn a_finding_stays_until_a_dump_could_have_seen_it(browser: &Browser) {
    let mut service = Service::start(Host::full_debug("hangs").args(["recovers"]).set("HTTP", ":0"));
    let is_held = |service: &Service| service.get("/tasks").text().contains("lock-held");
    eventually("the lock to hang", || is_held(&service).then_some(()));
    browser.go(&service.url("/"));
    browser.wait_for_text("#overview", "No dumps yet");
    browser.click("#snapshot");
    browser.wait_for_text("#findings", "lock-held");

    service.ended(&service.order("CPU", 0.2));
    browser.wait_for_text("#history tr", "Profiling Successful");
    assert_has(browser.text("#findings"), &["lock-held"]);

    service.child.send("go on");
    eventually("the lock to move", || (!is_held(&service)).then_some(()));
    service.post("/snapshots", "");
    browser.wait_until("!document.getElementById('findings').textContent.includes('lock-held')");
}

#[cfg(feature = "cli")]
fn keepers_have_a_flame_graph(browser: &Browser) {
    let mut service = Service::start(Host::full_debug("keepers").args(["map"]).set("HTTP", ":0"));
    eventually("growth", || {
        (service.child.ask("resources")["anon_bytes"].as_u64() > Some(10 << 20)).then_some(())
    });
    let page = service.child.home.path().join("snapshot.html");
    crate::cli::ok(&["snapshot", &service.child.pid().to_string(), "-o", page.to_str().unwrap()]);
    let is_drawn = || {
        browser.wait_for_text(".keepers .keeper", "MiB App.pending");
        let width = |selector| {
            browser.eval(&format!("document.querySelector('{selector}').offsetWidth")).as_f64().unwrap()
        };
        assert!(width(".keepers .keeper") > width(".keepers") / 2.0);
        assert!(browser.top_of(".keepers .keeper") > browser.top_of(".keepers .rest"));
    };
    browser.go(&service.url("/"));
    browser.click(&link("read"));
    is_drawn();
    browser.go(&format!("file://{}", page.display()));
    is_drawn();
    assert_has(browser.text("h1"), &["Snapshot of "]);
}

fn it_works_behind_a_proxy_that_outlives_the_service(browser: &Browser) {
    let mut service = Service::start(host().set("HTTP_TOKEN", TOKEN));
    let proxy = Proxy::start(service.port);
    let unlock = || browser.type_in("#token", &format!("{TOKEN}{}", key::ENTER));
    browser.go(&proxy.url);
    browser.wait_for_text("#gate-hint", "SIGDUMP_HTTP_TOKEN");
    unlock();
    browser.wait_for_text("h1", ": profiler");
    browser.click("#snapshot");
    browser.wait_for_text("#history tr", "snapshot http");

    // The service goes away, and comes back with the same pid and port.
    service.child.send("exec SIGDUMP_HTTP=off");
    browser.wait_for_text("#offline", "does not answer");
    browser.click(&link("memory"));
    browser.wait_for_text("#viewer-error", "does not answer");
    service.child.wait_for_line("ready", 2, |line| line == "ready");
    service.child.send(&format!("exec SIGDUMP_HTTP={}", service.port));
    browser.wait_for_text("#memory", "Resident");
    assert_eq!([browser.text("#offline"), browser.text("#viewer-error")], [""; 2]);
    browser.click("#back");
    browser.wait_for_text("#history .pid", "earlier run");

    browser.middle_click(&link("json"));
    browser.enter_new_tab();
    // A browser may give the new tab a copy of the token.
    browser.wait_until("document.querySelector('#gate:not([hidden]), #text')");
    if browser.eval("document.getElementById('gate').hidden") == false {
        unlock();
    }
    browser.wait_for_text("#text", "trigger: http");
}
