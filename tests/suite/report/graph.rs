//! The report's graph and tables.

use serde_json::json;

use super::{MARKUP, Pprof, drawn, flame_box, open_report, shop, tip_of};
use crate::common::assert_has;
use crate::common::browser::{Browser, in_both_browsers, key};

in_both_browsers!(
    figures_are_true,
    the_view_is_kept_and_all_can_use_it,
    a_low_row_stays_where_it_was_clicked
);

const HASH_ROW: &str = "//tbody[@id='top']//button[text()='shop::hash']";

/// Each browser takes seconds to start, so one goes through several subjects.
fn figures_are_true(browser: &Browser) {
    let (_home, url) = drawn(shop().bytes(), "a.html");
    let subjects = [
        own_code_leads,
        leaves_have_their_self,
        a_row_is_one_function,
        folded_frames_are_found,
        labels_filter,
    ];
    for subject in subjects {
        browser.go("about:blank");
        open_report(browser, &url);
        subject(browser);
    }
    assert_eq!(browser.errors(), [""; 0]);
}

fn own_code_leads(browser: &Browser) {
    assert_eq!(browser.text("#lead"), "Most in own code: shop::hash at src/hash.rs:12, 50.0% (500ms)");
    let rows = browser.texts("#top tr");
    assert_eq!(rows[0], "50.0% 500ms 50.0% 500ms shop::hash src/hash.rs:12");
    assert_eq!(rows[4], "8.0% 80ms 73.0% 730ms shop::pay src/pay.rs:6");
    assert_has(&rows[2], &["12.0%", "as core::ops::function::Fn<()>>::call"]);
    assert_eq!(rows.len(), 5);
    assert_has(browser.text("#outside"), &["5.0% is outside own code: hyper 5.0%"]);
    assert_eq!(browser.texts("#flame .fold")[0], "… 3–4 frames in hyper, tokio, axum");
    assert_has(tip_of(browser, "shop::pay"), &["730ms (73.0%), self 80ms", "/srv/shop/src/pay.rs:4"]);
    assert_has(browser.texts("#flame .own").join(";"), &["Rule::call", "run::{{closure}}"]);

    browser.click("#all");
    assert_has(browser.text("#top tr"), &["30.0%", "<u64>::unchecked_add"]);
    assert_has(browser.texts("#flame .other").join(";"), &["tokio::runtime::worker::run", ";Range::next"]);
    let colour = |class| {
        browser.eval(&format!("getComputedStyle(document.querySelector('#flame .{class}')).backgroundColor"))
    };
    assert_ne!(colour("own"), colour("other"));
    assert_has(tip_of(browser, "shop::pay"), &["730ms (73.0%), self 0"]);
}

fn leaves_have_their_self(browser: &Browser) {
    browser.click("#invert");
    assert_has(tip_of(browser, "shop::hash"), &["500ms (50.0%), self 500ms"]);
    assert_eq!(tip_of(browser, "shop::pay"), "shop::pay 400ms (40.0%) /srv/shop/src/pay.rs:4");
    browser.click("#all");
    assert_has(tip_of(browser, "<u64>::unchecked_add"), &["300ms (30.0%), self 300ms"]);
    assert_eq!(tip_of(browser, "start_thread"), "start_thread 300ms (30.0%)");
}

fn a_row_is_one_function(browser: &Browser) {
    browser.click(HASH_ROW);
    assert_eq!(browser.text("#chosen-figures"), "total 50.0% (500ms), self 50.0% (500ms)");
    assert_eq!(browser.texts("#flame .chosen"), ["shop::hash"; 3]);
    assert_eq!(browser.texts("#callers tr"), ["40.0% 400ms shop::pay", "10.0% 100ms shop::hash_all"]);
    assert_eq!(browser.texts("#lines tr"), ["40.0% 400ms src/hash.rs:12", "10.0% 100ms src/hash.rs:13"]);
    browser.click("#callers button");
    assert_eq!(browser.text("#chosen-name"), "shop::pay");
    let callees =
        ["40.0% 400ms shop::hash", "25.0% 250ms shop::hash_all", "8.0% 80ms serde_json::from_str …"];
    assert_eq!(browser.texts("#callees tr"), callees);
    assert_eq!(browser.texts("#lines .name"), ["src/pay.rs:4", "src/pay.rs:5", "src/pay.rs:6"]);
    browser.click("#all");
    assert_eq!(browser.texts("#callers tr"), ["73.0% 730ms hyper::proto::dispatch"]);
}

fn folded_frames_are_found(browser: &Browser) {
    for (text, matched, holder) in [
        ("RANGE<", "8.0%", "from_str …"),
        ("unchecked", "30.0%", "shop::hash"),
        ("axum", "12.0%", "frames in"),
    ] {
        browser.type_in("#search", text);
        assert_has(browser.text("#matched"), &[&format!("{matched} matched"), "folded"]);
        assert_has(browser.text("#top tr"), &[matched]);
        assert_has(browser.texts("#flame .holds-match").join(";"), &[holder]);
        assert_eq!(browser.texts("#flame .holds-match").len(), 1);
    }
    browser.click("#invert");
    browser.type_in("#search", "from_str");
    assert_eq!(browser.texts("#flame .holds-match"), ["shop::pay"]);
}

fn labels_filter(browser: &Browser) {
    let tenants = ["60.0% 600ms acme", &format!("35.0% 350ms {MARKUP}"), "5.0% 50ms (none)"];
    assert_eq!(browser.texts("#breakdown tr"), tenants);
    browser.click("#breakdown tr:nth-child(2) button");
    assert_eq!(browser.text("#selected"), "350ms selected");
    assert_eq!(browser.text("#top tr"), "42.9% 150ms 42.9% 150ms shop::hash_all");
    assert_eq!(browser.eval("document.querySelector('[name=tenant]').value"), format!("tenant: {MARKUP}"));
    assert_eq!(browser.texts("#breakdown tr"), tenants);
    browser.click("//option[text()='Any tenant']");
    browser.click("//option[text()='thread: two']");
    assert_eq!(browser.texts("#breakdown .share"), ["87.5%", "12.5%"]);
    browser.click("//select[@id='by']/option[text()='thread']");
    assert_eq!(browser.texts("#breakdown tr"), ["60.0% 600ms one", "40.0% 400ms two"]);
    assert_eq!(browser.eval("document.images.length"), 0);
}

fn the_view_is_kept_and_all_can_use_it(browser: &Browser) {
    let (_home, url) = drawn(shop().bytes(), "a.html");
    for subject in [the_view_outlasts_changes, keys_reach_everything, a_phone_shows_whole_names] {
        browser.go("about:blank");
        open_report(browser, &url);
        subject(browser);
    }
    open_report(
        browser,
        &format!("{url}#zoom=9.x&function=999&value=y&label.tenant=z&from=1&to=a&sort=change"),
    );
    assert_has(browser.text("#top tr"), &["50.0% 500ms"]);
    assert_eq!(browser.errors(), [""; 0]);
}

fn the_view_outlasts_changes(browser: &Browser) {
    let zoomed = || browser.text("#flame [tabindex='0']");
    browser.click(&flame_box("shop::pay"));
    browser.click("//option[text()='samples']");
    browser.click("//option[text()='thread: one']");
    browser.type_in("#search", "hash");
    browser.press(&[key::ESCAPE]);
    assert_eq!((zoomed(), browser.text("#matched")), ("shop::pay".to_owned(), String::new()));

    browser.wait_until("/^#value=samples&label.thread=one&zoom=[^&]+&function=\\d+$/.test(location.hash)");
    let is_as_left = || {
        browser.wait_for_text("#top tr", "66.7% 40 66.7% 40 shop::hash");
        let controls =
            browser.eval("['#type', '[name=thread]'].map((one) => document.querySelector(one).value)");
        assert_eq!((controls, zoomed()), (json!(["samples", "thread: one"]), "shop::pay".to_owned()));
    };
    browser.go("about:blank");
    browser.back();
    is_as_left();
    browser.reload();
    is_as_left();
    browser.click("//option[text()='cpu']");
    browser.wait_until("!location.hash.includes('value')");
    browser.back();
    is_as_left();
}

fn keys_reach_everything(browser: &Browser) {
    let focused = || browser.text(":focus");
    // From the search box: the value, two labels and two switches.
    browser.press(&["/", key::TAB, key::TAB, key::TAB, key::TAB, key::TAB, key::TAB]);
    assert_eq!(focused(), "all");
    browser.press(&[key::DOWN, key::DOWN, key::RIGHT]);
    assert_has(browser.text("#tip"), &["shop::Rule", "12.0%"]);
    browser.press(&[key::LEFT, key::DOWN, key::UP, key::ENTER]);
    assert_eq!([focused(), browser.text("#chosen-name")], ["shop::pay"; 2]);
    browser.press(&[key::ESCAPE]);
    assert_eq!(focused(), "all");
    browser.press(&[key::TAB, key::TAB, key::TAB, key::TAB, key::ENTER]);
    assert_eq!([focused(), browser.text("#chosen-name")], ["shop::hash_all"; 2]);
    browser.click("#callers button");
    browser.press(&[key::ESCAPE]);
    assert_eq!(focused(), "shop::pay");
}

fn a_low_row_stays_where_it_was_clicked(browser: &Browser) {
    let mut many = Pprof::new();
    (1..=90).for_each(|number| _ = many.add(&format!("tokio::run;shop::job_{number}"), number, &[]));
    let (_home, url) = drawn(many.bytes(), "a.html");
    open_report(browser, &url);
    browser.click("#more");
    let row = "#top tr:nth-child(80)";
    for width in [1280, 390] {
        browser.set_width(width);
        browser.eval(&format!("(document.querySelector('{row}').scrollIntoView(), scrollBy(0, -100))"));
        let before = browser.top_of(row);
        browser.click(&format!("{row} button"));
        assert!((browser.top_of(row) - before).abs() < 2.0);
        assert_eq!(browser.text("#chosen-name"), "shop::job_11");
        assert!((0.0..800.0).contains(&browser.top_of("#chosen-name")));
        browser.press(&[key::ESCAPE]);
    }
}

fn a_phone_shows_whole_names(browser: &Browser) {
    browser.set_width(390);
    browser.click(HASH_ROW);
    browser.wait_until("document.querySelector('#top .name').offsetWidth > 300");
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true);
}
