//! The SVG graph, and that of a difference.

use std::process::Command;

use super::{Pprof, drawn, shop};
use crate::common::browser::{Browser, in_both_browsers, key};
use crate::common::{assert_has, output};

in_both_browsers!(the_graph_folds_switches_and_fits_its_notes);

fn the_graph_folds_switches_and_fits_its_notes(browser: &Browser) {
    let (_home, url) = drawn(shop().note(&format!("first {}last", "and so on ".repeat(60))).bytes(), "a.svg");
    browser.go(&url);
    let labels = || browser.texts(".graph:not(.hidden) g:not(.hidden) text").join(";");
    let notes = browser.texts(".note").join(" ");
    assert_has(
        notes,
        &["own code, which is orange: shop::hash at src/hash.rs:12, 50.0%", "first and", "on last"],
    );
    let fits = "(note) => note.getBBox().x >= 0 && note.getBBox().x + note.getBBox().width <= 1200";
    assert_eq!(browser.eval(&format!("[...document.querySelectorAll('.note')].every({fits})")), true);
    assert_has(labels(), &["… frames of other code", "shop::pay", "Rule::call", "run::{…}", "from_str …"]);
    assert!(!labels().contains("tokio") && !labels().contains("unchecked_add"));

    browser.press(&[key::TAB, key::ENTER]);
    assert_has(labels(), &["tokio::runtime::worker::run", "<u64>::unchecked_add", ";Range::next"]);
    let red = |name: &str| {
        let title = format!(
            "[...document.querySelectorAll('#frames title')].find((one) => one.textContent.startsWith('{name} '))"
        );
        browser.eval(&format!("+{title}.nextSibling.getAttribute('fill').slice(4, 7)")).as_u64().unwrap()
    };
    assert!(red("shop::pay") > 240 && red("hyper::proto::dispatch") < 200);
    browser.reload();
    assert_has(labels(), &["tokio"]);

    browser.go(&format!("{url}?s=unchecked"));
    assert_eq!(browser.text("#matched"), "Matched: 30.0%");
    // Brackets are plain text, and letter case does not matter.
    for (term, matched) in [("[unchecked]", "Matched: 0.0%"), ("FN<()>", "Matched: 12.0%")] {
        browser.go(&format!("{url}?s={term}"));
        assert_eq!(browser.text("#matched"), matched);
    }
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn shares_are_of_exact_values() {
    let home = tempfile::tempdir().unwrap();
    let folded = home.path().join("profile-a-cpu-20260101T000000.000Z-1.folded");
    std::fs::write(&folded, "m;a 400000\nm;b 1200000\n").unwrap();
    let graph = output(
        Command::new(env!("CARGO_BIN_EXE_sigdump")).args(["flamegraph", "-o", "-", "-f", "svg"]).arg(folded),
    );
    assert_has(graph, &["a (400µs, 25.00%)", "b (1.2ms, 75.00%)"]);
}

#[test]
fn a_difference_has_units_a_legend_and_its_warning() {
    let home = tempfile::tempdir().unwrap();
    for (name, samples, seconds) in [("old", 25, 10), ("new", 100, 30)] {
        let mut profile = Pprof::new();
        std::fs::write(
            home.path().join(name),
            profile.add("shop::a;shop::b;malloc", samples, &[]).lasting(seconds).bytes(),
        )
        .unwrap();
    }
    let graph = output(
        Command::new(env!("CARGO_BIN_EXE_sigdump"))
            .args(["diff", "old", "new", "-o", "-"])
            .current_dir(&home),
    );
    let caller = "shop::a (1s, 100.00%; itself 0s, +0.00%; with callees +750ms, +75.00%)";
    assert_has(
        graph,
        &[caller, "percentages are of its total", "differ in length", "malloc … (1s, 100.00%; itself +750ms"],
    );
    let scaled = output(
        Command::new(env!("CARGO_BIN_EXE_sigdump"))
            .args(["diff", "old", "new", "--normalize", "-o", "-"])
            .current_dir(&home),
    );
    assert_has(scaled, &["--normalize has scaled the old profile from 250ms"]);
}
