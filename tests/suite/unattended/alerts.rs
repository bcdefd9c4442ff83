//! `/metrics` and `/diagnose`.

use std::io::Write;
use std::process::{Command, Stdio};

use super::*;

const LOCK_HELD: &str = "sigdump_finding{code=\"lock-held\"}";

fn get(child: &Child, path: &str) -> http::Response {
    http::request(child.http_port(), "GET", path, &[], "")
}

fn metric(child: &Child, name: &str) -> Option<f64> {
    get(child, "/metrics").text().lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

#[test]
fn a_gauge_is_up_for_as_long_as_the_stall_lasts() {
    let mut child = watched("recovers").set("HTTP", ":0").start();
    eventually("the gauge", || (metric(&child, LOCK_HELD) == Some(1.0)).then_some(()));
    assert!(metric(&child, "sigdump_stalled_seconds") >= Some(5.0));
    assert_eq!(metric(&child, "sigdump_finding{code=\"deadlock\"}"), Some(0.0));
    let snapshots = || metric(&child, "sigdump_dumps_total{kind=\"snapshot\"}");
    eventually("the count", || (snapshots() == Some(1.0)).then_some(()));
    child.send("go on");
    eventually("the end", || (metric(&child, "sigdump_stalled_seconds") == Some(0.0)).then_some(()));
    assert_eq!(metric(&child, LOCK_HELD), Some(0.0));
}

#[test]
fn a_scrape_starts_no_dump_and_diagnose_answers_with_the_finding() {
    let child = service("recovers").set("HTTP", ":0").start();
    (0..50).for_each(|_| assert_eq!(metric(&child, LOCK_HELD), Some(0.0)));
    assert_eq!(metric(&child, "sigdump_stalled_seconds"), None);
    assert!(metric(&child, "sigdump_resident_bytes") > Some(1e6));
    let diagnosis = get(&child, "/diagnose").json();
    assert_has(&diagnosis["findings"][0]["summary"], &[&line_of("bank.notified()")]);
    assert_eq!(child.files(""), Vec::<std::path::PathBuf>::new());
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus_fires_the_manuals_alert() {
    let child = watched("recovers").set("HTTP", ":0").set("HTTP_TOKEN", "a-long-token").start();
    let scraped =
        http::request(child.http_port(), "GET", "/metrics", &[("Authorization", "Bearer a-long-token")], "");
    let mut lint = Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    lint.stdin.take().unwrap().write_all(&scraped.body).unwrap();
    assert!(lint.wait().unwrap().success());

    let home = std::sync::Arc::new(scratch_dir());
    let manual = section("alerts.md", "## An alert in Prometheus");
    let mut blocks = manual.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let scrapes = blocks.next().unwrap().replace("shop:6060", &format!("127.0.0.1:{}", child.http_port()));
    let often = "global: { scrape_interval: 1s, evaluation_interval: 1s }\n";
    std::fs::write(home.path().join("prometheus.yml"), often.to_owned() + &scrapes).unwrap();
    std::fs::write(home.path().join("sigdump-rules.yml"), blocks.next().unwrap()).unwrap();
    std::fs::write(home.path().join("sigdump-token"), "a-long-token").unwrap();
    output(Command::new("promtool").args(["check", "config", "prometheus.yml"]).current_dir(&*home));

    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]);
    command.current_dir(&*home);
    let prometheus = Child::spawn(command, home, Default::default());
    let listening = prometheus.wait_for("Listening on");
    let port = listening.rsplit_once("127.0.0.1:").unwrap().1.trim().parse().unwrap();
    prometheus.wait_for("Server is ready");
    let alerts = || http::request(port, "GET", "/api/v1/alerts", &[], "").json()["data"]["alerts"][0].clone();
    let alert = eventually("the alert", || Some(alerts()).filter(|alert| alert["state"] == "firing"));
    assert_eq!(alert["labels"]["code"], "lock-held", "{alert:#}");
}
