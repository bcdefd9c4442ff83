//! Labels, from a service's futures, closures and spans to the files and the command.

use std::collections::BTreeMap;

use super::{json, ok, refused};
use crate::common::{
    Child, Host, Stacks, assert_has, eventually, for_longer_if_noisy, go_pprof, near, read_json, run_alone,
    settled, thread,
};

pub(super) fn start() -> Child {
    Host::new("labelled").start()
}

pub(super) fn pprof(dump: &serde_json::Value) -> String {
    Stacks::file_of(dump, ".pb.gz")
}

/// The totals of `top --by KEY`. What lacks the key is under the empty name.
pub(super) fn by(key: &str, arguments: &[&str]) -> BTreeMap<String, f64> {
    let top = json(&[&["top", "--by", key], arguments].concat());
    let row = |row: &serde_json::Value| {
        (row["labels"][key].as_str().unwrap_or_default().to_owned(), row["total"].as_f64().unwrap())
    };
    let rows = BTreeMap::from_iter(top["by"].as_array().unwrap().iter().map(row));
    assert_eq!(rows.values().sum::<f64>(), top["total"].as_f64().unwrap());
    rows
}

#[test]
fn a_split_of_75_to_25_on_shared_workers_reads_within_3_points() {
    run_alone();
    for how in ["labelled", "span"] {
        let mut child = Host::new("labelled").set("FREQUENCY", "999").start();
        child.ask(&format!("share {how}"));
        for_longer_if_noisy(2.0, |seconds| {
            let tenants = by("tenant", &[&pprof(&child.ask(&format!("profile cpu {seconds}")))]);
            near("acme's share", 100.0 * tenants["acme"] / (tenants["acme"] + tenants["zeta"]), 75.0, 3.0)
        });
    }
}

#[test]
fn each_verb_that_reads_takes_a_label() {
    let mut child = start();
    child.ask("share span");
    let (file, tenants) = crate::common::eventually("a sample without a tenant", || {
        let file = pprof(&child.ask("profile cpu 1"));
        let tenants = by("tenant", &[&file]);
        tenants.contains_key("").then_some((file, tenants))
    });
    let [acme, zeta] = ["acme", "zeta"].map(|tenant| tenants[tenant]);
    assert_eq!(json(&["top", "--label", "tenant=acme", &file])["total"], acme);
    assert_eq!(
        json(&["top", "--label", "tenant=acme", "--label", "tenant=zeta", "--label", "span=request", &file])
            ["total"],
        acme + zeta
    );
    assert_eq!(json(&["top", "--label", "tenant=", &file])["total"], tenants[""]);
    assert_eq!(json(&["show", "--label", "tenant=zeta", &file])["profile"]["total"], zeta);
    assert_eq!(json(&["diff", "--label", "tenant=zeta", &file, &file])["old"]["total"], zeta);
    let merged = child.home.path().join("merged.pb.gz").display().to_string();
    ok(&["flamegraph", "--label", "tenant=zeta", &file, &file, "-o", &merged]);
    assert_eq!(by("tenant", &[&merged]), [("zeta".to_owned(), 2.0 * zeta)].into());
    assert_has(ok(&["top", "--by", "tenant,span", &file]), &["tenant=acme  span=request", "(no tenant)"]);
    refused(&["top", "--by", "tennant", &file], &["no sample has the label tennant", "span, tenant, thread"]);
    refused(&["top", "--label", "tenant=ACME", &file], &["tenant is acme, zeta"]);
    refused(&["top", "--by", "tenant", &file.replace(".pb.gz", ".folded")], &["no labels", ".pb.gz"]);
}

#[test]
fn labels_reach_waits_and_threads_and_stay_text() {
    run_alone();
    let mut child = start();
    child.ask(r"stick <b>\e[2J\n;");
    child.wait_until_asleep("stuck", 1);
    let odd = "<b>\x1b[2J\n;";
    for mode in ["wall", "lock"] {
        let dump = child.ask(&format!("profile {mode} 0.5"));
        let tenants = by("tenant", &[&pprof(&dump)]);
        near(mode, tenants[odd] / 1e9, dump["seconds"].as_f64().unwrap(), 0.1).unwrap();
        assert_eq!(tenants.contains_key("zeta"), mode == "wall");
        assert_has(ok(&["top", "--by", "tenant", &pprof(&dump)]), &[r"tenant=<b>\u{1b}[2J\n;"]);
        assert!(!std::fs::read_to_string(Stacks::file_of(&dump, ".html")).unwrap().contains(odd));
    }
    let snapshot = child.snapshot();
    assert_eq!(thread(&snapshot, "stuck")["labels"], serde_json::json!({ "tenant": odd }));
    assert_eq!(thread(&snapshot, "busy")["labels"]["tenant"], "zeta");
    assert!(thread(&snapshot, "labelled").get("labels").is_none());
    let (pid, file) = (child.pid().to_string(), child.snapshots()[0].display().to_string());
    for arguments in [["threads", &pid], ["threads", &file], ["show", &file]] {
        let text = ok(&[&arguments[..], &["--label", "tenant=zeta"]].concat());
        assert_has(&text, &["1 thread: ", ", tenant=zeta)"]);
        assert!(!text.contains('\x1b'));
    }
}

#[test]
fn labels_reach_allocations_and_the_heap() {
    let mut child = start();
    child.ask("start alloc 60");
    child.ask("hoard acme 96");
    child.ask("hoard zeta 32");
    for dump in [child.ask("stop"), child.ask("profile heap 1")] {
        let tenants = by("tenant", &[&pprof(&dump)]);
        assert_eq!(
            ["acme", "zeta"].map(|tenant| (tenants[tenant] / f64::from(8 << 20)).round()),
            [12.0, 4.0]
        );
    }
}

#[test]
fn the_child_of_a_fork_has_labels_too() {
    let mut child = start();
    assert_eq!(child.ask("fork"), 0);
    assert_eq!(thread(&read_json(&child.snapshots()[0]), "labelled")["labels"]["job"], "child");
}

#[test]
fn request_ids_cost_bounded_memory_and_become_other() {
    let mut child = start();
    let resident = |child: &mut Child| child.ask("resources")["anon_bytes"].as_f64().unwrap();
    let before = resident(&mut child);
    child.ask("requests 300000 0");
    assert!(resident(&mut child) - before < 3e6);
    child.ask("start cpu 60");
    child.ask("request new");
    let dump = child.ask("stop");
    assert_has(&dump["message"], &["some values of id are [other]", "1,000 values"]);
    assert_eq!(by("id", &[&pprof(&dump)])["[other]"], by("tenant", &[&pprof(&dump)])["acme"]);
    // Too many keys, and too many combinations.
    child.ask("requests 30000 40");
    assert!(resident(&mut child) - before < 12e6);
    child.ask("request newer");
}

#[test]
#[cfg(feature = "http")]
fn a_scrape_has_only_the_allowed_keys_with_64_values_each() {
    for allowed in ["none", "tenant"] {
        let mut child =
            Host::new("labelled").set("HTTP", "127.0.0.1:0").set("EXPORT_LABELS", allowed).start();
        child.ask("request secret");
        (0..100).for_each(|tenant| _ = child.ask(&format!("hoard t{tenant} 8")));
        let file = child.home.path().join("heap.pb.gz").display().to_string();
        let answer = crate::common::http::request(child.http_port(), "GET", "/debug/pprof/heap", &[], "");
        std::fs::write(&file, answer.body).unwrap();
        if allowed == "none" {
            refused(&["top", "--by", "tenant", &file], &["the labels are thread\n"]);
        } else {
            refused(&["top", "--by", "id", &file], &["the labels are tenant, thread\n"]);
            let mut tenants = by("tenant", &[&file]);
            tenants.remove("");
            assert!(tenants.len() == 65 && tenants["[other]"] > 36.5 * f64::from(8 << 20), "{tenants:?}");
            assert_has(&json(&["top", &file])["notes"], &["past 64 values of tenant"]);
        }
    }
}

#[test]
#[cfg(feature = "pyroscope")]
fn a_push_has_only_the_allowed_keys() {
    use crate::common::pyroscope::{Mood, Server};

    let server = Server::start(Mood::Well);
    let host = || Host::new("labelled").set("PYROSCOPE_URL", format!("http://127.0.0.1:{}", server.port));
    let mut child = host().set("PYROSCOPE_INTERVAL", "200ms").set("EXPORT_LABELS", "tenant").start();
    child.ask("request secret");
    eventually("a push with the tenant", || (server.total("process_cpu", "tenant=acme") > 0.0).then_some(()));
    assert_eq!(server.total("", "id=") + server.total("", "thread="), 0.0);
    host().set("EXPORT_LABELS", "service.name").spawn().wait_for("would be pushed as service_name");
}

#[test]
#[ignore = "needs Go"]
fn go_sees_our_labels_and_the_same_total_and_we_see_its_labels() {
    let mut child = start();
    child.ask("share labelled");
    let file = pprof(&child.ask("profile cpu 1"));
    let (tags, tenants) = (go_pprof(&["-tags", &file]), by("tenant", &[&file]));
    let keys = tags.lines().filter_map(|line| Some(line.split_once(": Total")?.0.trim()));
    assert_eq!(Vec::from_iter(keys), ["tenant", "thread"]);
    let top = go_pprof(&["-top", "-unit=ns", "-nodefraction=0", "-tagfocus=tenant=acme", &file]);
    assert_has(
        top,
        &[&format!("for {}ns,", tenants["acme"]), &format!("of {}ns total", tenants.values().sum::<f64>())],
    );

    let path = |name: &str| child.home.path().join(name).display().to_string();
    let program = r#"package main
        import ("context"; "os"; "runtime"; "runtime/pprof")
        var kept []byte
        func main() {
            runtime.MemProfileRate = 1
            kept = make([]byte, 65536)
            runtime.GC()
            heap, _ := os.Create("heap.pb.gz")
            pprof.WriteHeapProfile(heap)
            threads, _ := os.Create("threads.pb.gz")
            pprof.Do(context.Background(), pprof.Labels("tenant", "acme"), func(context.Context) {
                go func() { select {} }()
            })
            pprof.Lookup("goroutine").WriteTo(threads, 0)
        }"#;
    std::fs::write(path("main.go"), program).unwrap();
    crate::common::output(
        std::process::Command::new("go").args(["run", "main.go"]).current_dir(child.home.path()),
    );
    assert_eq!(by("tenant", &[&path("threads.pb.gz")])["acme"], 1.0);
    ok(&["flamegraph", &path("heap.pb.gz"), "--label", "bytes=65536", "-o", &path("copy.pb.gz")]);
    assert_has(go_pprof(&["-tags", &path("copy.pb.gz")]), &["bytes: Total", "64kB"]);
}

#[test]
#[cfg(feature = "http")]
fn the_axum_example_shows_cpu_by_route_and_tenant() {
    // The cheap route has a sixth of the time, so it needs most of a core for a second to be sure of a sample.
    crate::common::run_alone();
    let build = ["build", "--quiet", "--profile=test", "--all-features", "--example", "tenants"];
    crate::common::output(crate::common::cargo().args(build));
    let program =
        std::path::Path::new(env!("CARGO_BIN_EXE_sigdump")).with_file_name("examples").join("tenants");
    let child = Host::at(&program).args(["0"]).set("DURATION", "1s").spawn();
    let line = child.wait_for("try: curl");
    let port = line.rsplit_once(':').unwrap().1.split('/').next().unwrap().parse().unwrap();
    child.signal(libc::SIGUSR1);
    eventually("the profile", || {
        for (path, tenant) in [("/report/sales", "acme"), ("/search/a", "zeta"), ("/search/b", "zeta")] {
            assert_eq!(
                crate::common::http::request(port, "GET", path, &[("x-tenant", tenant)], "").status,
                200
            );
        }
        child.files(".pb.gz").pop()
    });
    let text = ok(&["top", "--by", "route,tenant", &child.files(".pb.gz")[0].display().to_string()]);
    assert_has(text.lines().nth(2).unwrap(), &["route=/report/{name}  tenant=acme"]);
    assert_has(&text, &["route=/search/{word}  tenant=zeta"]);
}

#[test]
fn waiting_tasks_have_the_labels_of_their_futures_and_spans() {
    let mut child = Host::full_debug("labelled").start();
    child.ask("park");
    let pid = child.pid().to_string();
    let groups = settled("the tasks to wait", || {
        let groups = json(&["tasks", &pid])["tasks"]["groups"].as_array()?.clone();
        groups.iter().all(|group| group["state"] == "waiting").then_some(groups)
    });
    let mut found =
        Vec::from_iter(groups.iter().map(|group| format!("{} {}", group["count"], group["labels"])));
    found.sort();
    assert_eq!(
        found,
        [
            r#"1 {"span":"request","tenant":"spanned"}"#,
            r#"1 {"step":"inner","tenant":"nested"}"#,
            r#"1 {"tenant":"both"}"#,
            r#"1 {"tenant":"zeta"}"#,
            r#"2 {"tenant":"acme"}"#
        ]
    );
    assert_has(
        ok(&["tasks", "--label", "tenant=acme", &pid]),
        &["2 tasks: ", "labels: tenant=acme", "wait_for_good"],
    );
    assert_eq!(by("tenant", &[&pprof(&child.ask("profile tasks 1"))])["acme"], 2.0);
}
