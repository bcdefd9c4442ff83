//! The HTML report and the SVG graph, in Chromium and in Firefox.

mod graph;
mod profiles;
mod svg;
mod time;

use std::process::Command;

use tempfile::TempDir;

use self::profiles::Pprof;
use crate::common::browser::Browser;
use crate::common::output;

const RUNTIME: &str = "start_thread;tokio::runtime::worker::run;hyper::proto::dispatch";
const NEXT: &str = "core::iter::range::<impl core::iter::Iterator for core::ops::range::Range<A>>::next";
const MARKUP: &str = "</script><img src=x>";

/// A second of a service in a hundred samples, so that each is 1%.
fn shop() -> Pprof {
    let (pay, hash) = ("shop::pay@/srv/shop/src/pay.rs", "shop::hash@/srv/shop/src/hash.rs");
    let inlined = "<u64>::unchecked_add@/rustc/1/library/core/src/num.rs:9";
    let (acme, bolt) = ([("thread", "one"), ("tenant", "acme")], [("thread", "two"), ("tenant", MARKUP)]);
    let mut shop = Pprof::new();
    shop.add(&format!("{RUNTIME};{pay}:4;{hash}:12|{inlined}"), 30, &acme)
        .add(&format!("{RUNTIME};{pay}:4;{hash}:13"), 10, &bolt)
        .add(&format!("{RUNTIME};{pay}:5;shop::hash_all;{hash}:20;{hash}:12"), 10, &acme)
        .add(&format!("{RUNTIME};{pay}:5;shop::hash_all"), 15, &bolt)
        .add(&format!("{RUNTIME};{pay}:6;serde_json::from_str;{NEXT}"), 8, &acme)
        .add(&format!("{RUNTIME};axum::layer;<shop::Rule as core::ops::function::Fn<()>>::call"), 12, &acme)
        .add(&format!("{RUNTIME};shop::jobs::run::{{{{closure}}}}::{{{{closure}}}}"), 10, &bolt)
        .add(&format!("{RUNTIME};write"), 5, &[("thread", "two")]);
    shop
}

/// Has the command draw `profile`. Returns the directory that holds the file, and the file's URL.
fn drawn(profile: &[u8], name: &str) -> (TempDir, String) {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("profile"), profile).unwrap();
    output(
        Command::new(env!("CARGO_BIN_EXE_sigdump"))
            .args(["flamegraph", "profile", "-o", name])
            .current_dir(&home),
    );
    let url = format!("file://{}", home.path().join(name).display());
    (home, url)
}

fn open_report(browser: &Browser, url: &str) {
    browser.go(url);
    browser.wait_for_text("#flame div", "all");
}

/// The box of the flame graph that has this label.
fn flame_box(label: &str) -> String {
    format!("//div[@id='flame']/div[text()='{label}']")
}

fn tip_of(browser: &Browser, label: &str) -> String {
    browser.hover(&flame_box(label));
    browser.text("#tip")
}
