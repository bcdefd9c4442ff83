//! `diagnose --check` and `diagnose -o`.

use super::diagnose::shop;
use super::{ok, refused, run};
use crate::common::browser::Browser;
use crate::common::{Host, assert_has, read_json, run_alone};

#[test]
fn a_finding_gives_status_3_and_its_stored_forms_read_the_same() {
    let service = shop("hung-lock").set("MAX_DURATION", "3s").start();
    let pid = service.pid().to_string();
    for name in ["night.json", "night.html"] {
        let file = service.home.path().join(name).to_str().unwrap().to_owned();
        let ran = run(&["diagnose", &pid, "--check", "-o", &file]);
        assert_eq!(ran.code, Some(3), "{ran:?}");
        let finding = ran.out.lines().find(|line| line.starts_with("lock-held: ")).unwrap();
        assert_has(ok(&["show", &file]), &[finding, "where tasks wait"]);
    }
    assert_eq!(read_json(service.home.path().join("night.json"))["findings"][0]["code"], "lock-held");
    refused(&["diagnose", &pid, "-o", "night.pdf"], &[".json or .html"]);
    refused(&["diagnose", &pid, "-o", "/nowhere/night.json"], &["/nowhere"]);
}

#[test]
fn no_finding_gives_status_0() {
    // Beside other tests it could truly be `cpu-starved`.
    run_alone();
    let service = shop("idle").set("MAX_DURATION", "1s").start();
    assert_has(ok(&["diagnose", "--check", &service.pid().to_string()]), &["no findings"]);
}

#[test]
#[ignore = "needs chromium"]
fn the_page_leads_with_the_finding_and_keeps_text_as_text() {
    const NAME: &str = "</script><img src=x onerror=alert(1)>";
    let host = Host::full_debug("hangs").args(["deadpool-twice"]).set("MAX_DURATION", "1s");
    let service = host.set("LABELS", format!("zone={NAME}")).start();
    let page = service.home.path().join("night.html");
    ok(&["diagnose", &service.pid().to_string(), "-o", page.to_str().unwrap()]);
    let browser = Browser::open(&format!("file://{}", page.display()));
    assert_has(&browser.text("body")[..600], &["deadlock", "hangs::pools::transfer"]);
    let chain = browser.texts(".chain > div");
    assert_has(&chain[0], &["deadpool", "hangs::pools::"]);
    assert_has(browser.text("h1"), &["Diagnosis of "]);
    assert_eq!(browser.eval("document.images.length"), 0);
    assert_eq!(browser.errors(), Vec::<String>::new());
    assert_has(ok(&["--json", "show", page.to_str().unwrap()]), &[NAME]);
}
