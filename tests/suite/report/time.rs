//! The report's timeline, and its size.

use super::profiles::{self, Pprof, Stretch};
use super::{drawn, open_report, tip_of};
use crate::cli::ok;
use crate::common::browser::{Browser, in_both_browsers, key};
use crate::common::{Host, Stacks, assert_has};

in_both_browsers!(
    a_range_narrows_and_compares,
    a_thread_is_chosen_by_its_id,
    only_recorded_time_counts_in_a_sum
);

/// 20 s in which one worker always uses half a core, and from 10 s to 12 s another uses a whole one.
/// The last 10 ms, in which the profile is asked for, are busy.
fn spike() -> Pprof {
    let labels = |tenant| [("thread", "worker"), ("tenant", tenant)];
    let mut spike = Pprof::new();
    spike
        .add_at(
            "tokio::run;shop::steady",
            &[Stretch { steps: 0..200, tid: 7, samples: 1000 }],
            &labels("acme"),
        )
        .add_at(
            "tokio::run;shop::burst",
            &[Stretch { steps: 100..120, tid: 8, samples: 200 }],
            &labels("bolt"),
        )
        .add_at("tokio::run;shop::rare", &[Stretch { steps: 5..6, tid: 9, samples: 1 }], &labels("acme"))
        .timeline(&[
            [10_000, 500, 1 << 20],
            [12_000, 1500, 3 << 20],
            [20_000, 500, 2 << 20],
            [20_010, 4000, 2 << 20],
        ]);
    spike
}

fn a_range_narrows_and_compares(browser: &Browser) {
    let (_home, url) = drawn(spike().bytes(), "a.html");
    open_report(browser, &url);
    let plots = ["CPU peak 1.50 cores", "Memory peak 3 MiB", "worker (7)", "worker (8)", "1 other thread"];
    assert_eq!(browser.texts(".plot"), plots);
    assert_eq!(browser.texts("#axis span")[..2], ["04:00:00", "04:00:02"]);
    assert_has(browser.text("#top tr"), &["83.3% 10s", "shop::steady"]);

    browser.drag("#track", 12.0 / 20.01, 10.0 / 20.01);
    let is_narrowed = || {
        browser.wait_for_text("#range", "04:00:10.0 to 04:00:12.0 UTC, 2s");
        assert_eq!(browser.texts("#top .amount"), ["2s", "2s", "1s", "1s"]);
        assert_eq!(browser.texts("#flame .own"), ["shop::burst", "shop::steady"]);
        assert_has(browser.text("#breakdown tr"), &["66.7% 2s", "bolt"]);
    };
    is_narrowed();
    browser.click("#compare");
    browser.wait_until("location.hash === '#from=10&to=12&compare=1&sort=change'");
    browser.reload();
    browser.wait_for_text("#lead", "Largest change in own code: shop::burst, +2s against the rest");
    // What goes on at the same rate has not changed, though its share has.
    assert_eq!(browser.texts("#top .change"), ["+2s", "-1.11ms", "+555.25µs"]);
    assert_has(tip_of(browser, "shop::burst"), &["+2s against 0"]);
    assert_eq!(browser.texts("#functions th button"), ["Self", "Change", "Total"]);
    assert_has(browser.text("#top tr"), &["66.7% 2s +2s 66.7% 2s"]);
    browser.click("#track");
    assert_has(browser.text("#range"), &["04:00:10.0 to 04:00:12.0"]);
    browser.click("#compare");
    is_narrowed();

    browser.click("#whole");
    assert_has(browser.text("#top tr"), &["83.3%"]);
    // A tenth of the time, which each arrow moves by a fiftieth.
    browser.press(&[key::HOME]);
    browser.press(&[key::RIGHT; 25]);
    is_narrowed();
    browser.press(&[&[key::SHIFT, key::LEFT].concat(), key::UP]);
    assert_has(browser.text("#range"), &["04:00:10.1 to 04:00:11.7"]);
    browser.press(&[key::ESCAPE]);
    assert_has(browser.text("#range"), &["04:00:00.0 to 04:00:20.0"]);

    browser.drag("#track", 0.25, 0.5);
    browser.click("#compare");
    browser.set_width(390);
    browser.wait_until(
        "[...document.querySelectorAll('#top td')].every((cell) => cell.scrollWidth <= cell.clientWidth)",
    );
    browser.click("//option[text()='tenant: bolt']");
    assert_eq!(browser.texts(".lane"), ["worker (8)"]);
    browser.wait_until("document.documentElement.scrollWidth <= innerWidth");
    assert_eq!(browser.errors(), [""; 0]);
}

fn a_thread_is_chosen_by_its_id(browser: &Browser) {
    let (_home, url) = drawn(spike().bytes(), "a.html");
    open_report(browser, &url);
    browser.click("//div[@id='plots']//button[text()='worker (8)']");
    browser.wait_until("location.hash === '#thread=8'");
    browser.reload();
    browser.wait_for_text("#selected", "2s selected");
    assert_eq!(browser.texts("#flame .own"), ["shop::burst"]);
    assert_eq!(browser.texts(".lane [aria-pressed=true]"), ["worker (8)"]);

    // This thread is too quiet to have a lane.
    browser.click("//option[text()='worker (9)']");
    assert_eq!(browser.texts("#top tr"), ["100.0% 10ms 100.0% 10ms shop::rare"]);
    browser.click("//option[text()='Any thread id']");
    assert_has(browser.text("#top tr"), &["83.3% 10s"]);
    assert_eq!(browser.errors(), [""; 0]);
}

/// The same steady work in two profiles of 10 s, with 30 s between them.
fn only_recorded_time_counts_in_a_sum(browser: &Browser) {
    let home = tempfile::tempdir().unwrap();
    let [first, second, sum, report] =
        ["first", "second", "sum.pb.gz", "sum.html"].map(|name| home.path().join(name).display().to_string());
    for (file, start) in [(&first, 0), (&second, 40)] {
        let mut part = Pprof::new();
        part.add_at("tokio::run;shop::steady", &[Stretch { steps: 0..100, tid: 7, samples: 500 }], &[]);
        std::fs::write(file, part.timeline_from(start, &[[10_000, 500, 1 << 20]]).bytes()).unwrap();
    }
    ok(&["flamegraph", &first, &second, "-o", &sum]);
    assert_has(ok(&["top", &sum, "--from", "5s"]), &["total: 7.5s cpu in 15s"]);
    ok(&["flamegraph", &sum, "-o", &report]);

    open_report(browser, &format!("file://{report}#from=40&to=50&compare=1"));
    assert_eq!(browser.texts("#top .change"), ["0"]);
    assert_eq!(browser.texts("#gaps div"), ["not recorded"]);
    assert_eq!(browser.eval("document.querySelector('#gaps div').style.width"), "60%");
    browser.click("#whole");
    assert_has(browser.text("#range"), &["04:00:00.0 to 04:00:50.0 UTC, 20s recorded"]);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_real_report_has_true_figures_and_is_led_by_callers() {
    let mut child = Host::new("http_service").set("OWN", "counted_tokio").set("FREQUENCY", "999").start();
    let browser = Browser::chromium();
    let mut open = |command: &str, fragment: &str| {
        open_report(&browser, &format!("file://{}{fragment}", Stacks::file_of(&child.ask(command), ".html")));
    };
    // Above the kernel's tick rate, one signal stands for several periods.
    open("profile cpu 1", "#value=samples");
    let total = tip_of(&browser, "all").split(' ').nth(1).unwrap().to_owned();
    assert_has(browser.text("header"), &[&format!("SAMPLES {total} samples")]);
    assert_has(browser.texts(".lane").join(";"), &["busy ("]);

    open("profile lock 0.3", "");
    assert_has(browser.text("#top tr"), &["100.0%", "http_service::wait_for_the_lock"]);
    open("profile wall 0.3", "");
    let rows = browser.texts("#top tr").join("\n");
    assert!(rows.contains("wait_for_the_lock") && !rows.contains("syscall"), "{rows}");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn five_minutes_and_100_000_stacks_take_under_10_mb() {
    let (home, _) = drawn(profiles::large().bytes(), "a.html");
    let report = std::fs::read_to_string(home.path().join("a.html")).unwrap();
    assert_has(&report, &[r#""samples":100000"#, r#""millis":300000"#]);
    assert!(report.len() < 10_000_000, "{}", report.len());
}
