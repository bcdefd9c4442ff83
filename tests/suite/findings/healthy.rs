//! A healthy service gets no finding.

use serde_json::json;

use super::*;

/// Looks at it again and again, for longer than any wait needs to become a finding. A profile of under
/// 1.5 s cannot have a `cpu-spike`, which needs half a second of spike and a second to compare it with.
#[track_caller]
fn assert_healthy(child: &mut Child) {
    for (mode, seconds) in [("wall", 0.8), ("cpu", 2.0)] {
        assert_eq!(profile_meta(child, mode, seconds)["findings"], json!([]), "{mode}");
        for _ in 0..4 {
            assert_eq!(child.snapshot()["findings"], json!([]));
        }
    }
}

#[test]
fn axum_idle_and_loaded() {
    for host in [with_lines(), plain()] {
        let mut child = host.start();
        let port = child.ask("axum");
        assert_healthy(&mut child);
        let _clients = started(plain(), &[&format!("load {port} 16")]);
        assert_healthy(&mut child);
    }
}

#[test]
fn rayon_idle_and_loaded() {
    for load in ["rayon idle", "rayon loaded"] {
        assert_healthy(&mut started(plain(), &[load]));
    }
}

#[test]
fn thread_pools_idle_and_loaded() {
    for host in [plain, with_lines] {
        let mut idle = started(host(), &["pool idle"]);
        assert_healthy(&mut idle);
        // Idle workers do wait for a lock here, and have for long.
        assert_has(&idle.snapshot()["threads"], &["std::sync::Mutex"]);
        assert_healthy(&mut started(host(), &["pool loaded"]));
    }
}

#[test]
fn ten_thousand_open_connections() {
    let mut child = with_lines().start();
    let port = child.ask("axum");
    let mut open = || child.ask("resources")["fds"].as_u64().unwrap();
    let before = open();
    let _clients = started(plain(), &[&format!("connect {port} 10000")]);
    eventually("all to be accepted", || (open() >= before + 10_000).then_some(()));
    let snapshot = child.snapshot();
    assert_eq!(
        snapshot["descriptors"]["groups"][0],
        json!({ "count": 10_000, "kind": "tcp", "port": port, "peer": "127.0.0.1", "state": "established" })
    );
    assert!(snapshot["tasks"]["total"].as_u64().unwrap() > 10_000);
    assert_eq!(snapshot["findings"], json!([]));
    assert_eq!(profile_meta(&mut child, "wall", 0.5)["findings"], json!([]));
}
