//! The page, clicked through in Chromium.

use serde_json::json;

use super::{Service, TOKEN, host, text};
use crate::common::browser::Browser;
use crate::common::eventually;

#[track_caller]
fn wait_for_text(browser: &Browser, selector: &str, words: &str) {
    let read = format!("document.querySelector({})?.innerText ?? ''", json!(selector));
    eventually(words, || text(&browser.eval(&read)).contains(words).then_some(()));
}

/// Starts a wall profile, watches it, and opens its report in this tab, or in a frame of it.
fn profile_and_open(browser: &Browser) {
    wait_for_text(browser, "h1", ": profiler");
    browser.click("option[value=WALL]");
    browser.type_in("#duration", "3");
    browser.click("#start");
    wait_for_text(browser, "#running", "WALL profile: ");
    wait_for_text(browser, "#history tr", "Profiling Successful");
    // The harness cannot list tabs, so the new one gets a name to be found by.
    browser.eval("(document.querySelector('#history a').target = 'report', window.open = window.open.bind(window, '', 'report'), 0)");
    assert_eq!(browser.errors().iter().find(|error| !text(&error["message"]).contains("401")), None);
    browser.click("//a[text()='report']");
    eventually("the new tab", || browser.eval("window.open() !== null").as_bool().filter(|found| *found));
    browser.post("window", json!({ "handle": "report" }));
}

/// The report draws, but has no origin and reaches no route.
fn assert_sandboxed(browser: &Browser, service: &Service) {
    wait_for_text(browser, "#flame", "wait_for_the_lock");
    assert_eq!(browser.eval("window.origin"), "null");
    let reach = format!("fetch({}).then(() => 'reached', () => 'refused')", json!(service.url("/status")));
    assert_eq!(browser.eval(&reach), "refused");
}

#[test]
#[ignore = "needs chromedriver"]
fn it_takes_dumps_lists_them_and_opens_a_report() {
    let markup = "<img src=x onerror=\"document.title='ran'\">";
    let service = Service::start(
        host().set("RECENT", "60s").set("SERVICE", markup).set("LABELS", format!("<i>={markup}")),
    );
    let browser = Browser::open(&service.url("/"));
    wait_for_text(&browser, "h1", markup);
    wait_for_text(&browser, "#facts", markup);
    service.child.signal(libc::SIGUSR2);
    wait_for_text(&browser, "#history", "SIGUSR2");
    browser.click("#snapshot");
    wait_for_text(&browser, "#history tr", "http");
    browser.click("#recent");
    wait_for_text(&browser, "#history tr", "Profiling Successful");

    let failed = service.child.files(".meta.json").remove(0);
    let mut meta = crate::common::read_json(&failed);
    (meta["status"], meta["message"], meta["trigger"]) = (json!("FAILED"), json!(markup), json!(markup));
    std::fs::write(failed, meta.to_string()).unwrap();
    wait_for_text(&browser, "#history td.name", markup);
    assert_eq!(browser.text("#history .FAILED"), "FAILED");
    assert_eq!(browser.eval("document.querySelectorAll('img, i').length"), 0);

    profile_and_open(&browser);
    assert_sandboxed(&browser, &service);
}

#[test]
#[ignore = "needs chromedriver"]
fn it_works_under_a_prefix_with_a_token() {
    let service = Service::mounted(host().set("HTTP_TOKEN", TOKEN), "/strict");
    let browser = Browser::open(&service.url(""));
    wait_for_text(&browser, "#gate-hint", "SIGDUMP_HTTP_TOKEN");
    browser.type_in("#token", "wröng\n");
    wait_for_text(&browser, "#gate-hint", "wrong");
    browser.type_in("#token", TOKEN);
    browser.click("#unlock button");
    profile_and_open(&browser);
    eventually("the frame", || browser.eval("frames.length").as_u64().filter(|count| *count == 1));
    browser.post("frame", json!({ "id": 0 }));
    assert_sandboxed(&browser, &service);
}

#[test]
#[ignore = "needs chromedriver"]
fn it_shows_refusals_and_a_service_that_is_gone() {
    let mut service = Service::start(host().set("DIR", "/proc/none"));
    let browser = Browser::open(&service.url("/"));
    wait_for_text(&browser, "#empty", "No dumps yet");
    wait_for_text(&browser, "h1", ": profiler");
    assert_eq!(browser.eval("document.querySelector('#recent').hidden"), true);
    browser.click("#snapshot");
    wait_for_text(&browser, "#refusal", "SIGDUMP_DIR");
    service.child.finish();
    wait_for_text(&browser, "#offline", "does not answer");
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
    wait_for_text(&browser, "body", "another site");
    assert_eq!(service.child.snapshots().len(), 0);
}
