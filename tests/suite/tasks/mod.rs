//! tokio's tasks, read from real services.

mod builds;
mod layouts;
#[cfg(all(feature = "cli", feature = "http", feature = "pyroscope"))]
mod outputs;
pub(crate) mod slow;

use serde_json::{Value, json};

use crate::common::{Child, Host, assert_has, eventually, functions, read_json, settled};

const SOURCE: &str = include_str!("../../hosts/src/bin/tasks.rs");
/// The tasks of the host's two runtimes, and those of its local set, which tokio does not count.
const ALIVE: u64 = 54;
const LOCAL: u64 = 3;
const MUTEX: &str = "tokio::sync::Mutex";

/// A new snapshot, asked for by the signal.
#[track_caller]
fn snapshot(child: &Child) -> Value {
    let is_snapshot = |line: &str| line.contains("wrote ") && line.contains("snapshot-");
    let before = child.log().lines().filter(|line| is_snapshot(line)).count();
    child.signal(libc::SIGUSR2);
    let line = child.wait_for_line("a snapshot", before + 1, is_snapshot);
    let (_, rest) = line.split_once("wrote ").unwrap();
    read_json(rest.rsplit_once(": ").unwrap().0)
}

fn groups(tasks: &Value) -> impl Iterator<Item = &Value> {
    ["groups", "others"].into_iter().flat_map(|list| tasks[list].as_array().into_iter().flatten())
}

fn count<'a>(groups: impl Iterator<Item = &'a Value>) -> u64 {
    groups.map(|group| group["count"].as_u64().unwrap()).sum()
}

/// The tasks, once they have all come to their awaits.
#[track_caller]
fn at_rest(child: &mut Child) -> Value {
    eventually("all tasks to wait", || {
        let snapshot = snapshot(child);
        let tasks = &snapshot["tasks"];
        assert!(tasks["complete"] == true, "{:#} {:#}", snapshot["notes"], tasks);
        let sleeps = |thread: &Value| thread["own"] == true || thread["state"] == "sleeping";
        let rests = snapshot["threads"].as_array().unwrap().iter().all(sleeps)
            && groups(tasks).all(|group| group["state"] == "waiting")
            && tasks["total"].as_u64() >= Some(ALIVE + LOCAL);
        rests.then(|| tasks.clone())
    })
}

/// As [`at_rest`], for a service with any number of tasks, which need not all be readable.
#[track_caller]
fn waiting_tasks(child: &Child) -> Value {
    settled("all tasks to wait", || {
        let tasks = snapshot(child)["tasks"].clone();
        let rests = groups(&tasks).all(|group| group["state"] == "waiting");
        rests.then_some(tasks)
    })
}

fn line_of(mark: &str) -> usize {
    SOURCE.lines().position(|line| line.ends_with(&format!("// at {mark}"))).unwrap() + 1
}

/// The awaits that pass through the marked line, each with its group.
#[track_caller]
fn through<'a>(tasks: &'a Value, mark: &str) -> Vec<(&'a Value, &'a Value)> {
    let is_there = |frame: &Value| {
        frame["line"] == line_of(mark)
            && frame["file"].as_str().unwrap().ends_with("tasks.rs")
            && frame["function"].as_str().unwrap().contains(&format!("::{mark}"))
    };
    let awaits =
        groups(tasks).flat_map(|group| group["awaits"].as_array().unwrap().iter().map(move |it| (group, it)));
    let found =
        Vec::from_iter(awaits.filter(|(_, branch)| branch["stack"].as_array().unwrap().iter().any(is_there)));
    assert!(!found.is_empty(), "nothing waits at {mark} in {tasks:#}");
    found
}

/// What is waited for through the marked line, as `kind` or `kind to`.
#[track_caller]
fn awaited(tasks: &Value, mark: &str) -> Vec<String> {
    let words = |(_, branch): &(&Value, &Value)| {
        Vec::from_iter(["kind", "to"].iter().filter_map(|field| branch["waits_on"][field].as_str())).join(" ")
    };
    let mut all = Vec::from_iter(through(tasks, mark).iter().map(words));
    all.dedup();
    all
}

/// All that a build with full debug information must show of the host.
#[track_caller]
fn check_awaits(child: &mut Child) -> Value {
    let tasks = at_rest(child);
    assert_eq!((&tasks["total"], &tasks["notes"]), (&json!(ALIVE + LOCAL), &Value::Null));
    assert_eq!(count(tasks["groups"].as_array().unwrap().iter()), ALIVE + LOCAL);
    let (read, semaphore) = ("tokio::sync::RwLock read", "tokio::sync::Semaphore");
    for (mark, kinds) in [
        ("audit", &["timer"][..]),
        ("charge", &[MUTEX]),
        ("look_up", &[read]),
        ("sit_down", &[semaphore]),
        ("let_go", &["tokio::sync::Notify"]),
        ("receive", &["tokio::sync::mpsc receive"]),
        ("send", &["tokio::sync::mpsc send"]),
        ("await_reply", &["tokio::sync::oneshot receive"]),
        ("hear", &["tokio::sync::broadcast receive"]),
        ("follow", &["tokio::sync::watch"]),
        ("read", &["socket read"]),
        ("await_task", &["task"]),
        ("tick", &["timer"]),
        ("choose", &[MUTEX, "timer", "tokio::sync::watch"]),
        ("both", &[read, semaphore]),
        ("hurry", &[MUTEX, "timer"]),
        ("traced", &[MUTEX]),
        ("boxed", &[MUTEX]),
        ("fan_out", &[read]),
        ("gather", &[semaphore]),
        ("supervise", &["task"]),
        ("bulky", &["tokio::sync::Notify"]),
        ("idle", &["core::future::pending::Pending"]),
        ("checkout", &[MUTEX]),
        ("local", &["timer"]),
        ("side_root", &[read]),
        ("main_root", &["tokio::sync::Notify"]),
    ] {
        assert_eq!(awaited(&tasks, mark), kinds, "at {mark}");
    }
    let only = |mark: &str| through(&tasks, mark)[0];
    let ledger = child.ask("figures")["ledger"].clone();
    let (_, charging) =
        through(&tasks, "charge").into_iter().find(|(group, _)| group["count"] == 25).unwrap();
    assert_eq!(charging["waits_on"]["address"], ledger);
    assert!(functions(charging).ends_with("tokio::sync::mutex::Mutex::lock;tasks::charge"), "{charging:#}");
    assert!(!tasks.to_string().contains("{impl#"));

    let (holder, sleeping) = only("audit");
    let holds = holder["holds"].as_array().unwrap();
    assert!(
        holds.contains(&json!({ "kind": MUTEX, "address": ledger, "function": "tasks::Till::audit" })),
        "{holder:#}"
    );
    assert_has(&holder["holds"], &["RwLock", "\"write\"", "Semaphore"]);
    assert_eq!(groups(&tasks).filter(|group| group["holds"] != json!([])).count(), 1);
    assert!((3_000_000..=3_600_000).contains(&sleeping["waits_on"]["ends_in_ms"].as_i64().unwrap()));

    let idle_ids = &only("idle").0["ids"];
    for mark in ["await_task", "supervise"] {
        assert!(idle_ids.as_array().unwrap().contains(&only(mark).1["waits_on"]["task"]), "{mark}");
    }
    assert_eq!(
        only("follow").1["waits_on"]["address"],
        through(&tasks, "choose")[2].1["waits_on"]["address"]
    );
    assert_eq!(
        [&only("fan_out").1["count"], &only("gather").1["count"], &only("local").0["count"]],
        [40, 3, 3]
    );
    assert_eq!([&only("main_root").0["kind"], &only("side_root").0["kind"]], ["block_on"; 2]);
    assert_eq!(only("main_root").0["threads"], json!([child.pid()]));
    // The handler comes before the socket that its connection also waits for.
    assert_eq!(&only("checkout").0["awaits"][0], only("checkout").1);
    tasks
}

#[test]
fn every_task_is_shown_at_its_line_with_what_it_awaits_and_holds() {
    let mut child = Host::full_debug("tasks").start();
    let tasks = check_awaits(&mut child);
    assert_eq!(child.ask("figures")["alive"], ALIVE);
    assert_eq!(tasks["groups"][0]["awaits"][0], *through(&tasks, "audit")[0].1, "the holder comes first");
    assert!(!snapshot(&child).to_string().contains("4111-secret"));
    assert_has(child.log(), &["57 tasks: 0 running, 0 ready, 57 waiting"]);
}

#[test]
#[ignore = "needs root and runsc"]
fn under_gvisor_all_tasks_are_found() {
    // No signal reaches into the sandbox, so a rule takes the snapshots.
    let host =
        Host::full_debug("tasks").set("DUMP_WHEN", "threads > 1 for 1s cooldown 1s max 60/h do snapshot");
    let child = crate::cpu::in_gvisor(host).start();
    eventually("all tasks", || {
        let snapshot = read_json(child.snapshots().last()?);
        (snapshot["tasks"]["total"] == ALIVE + LOCAL).then_some(())
    });
}

#[test]
fn with_every_worker_blocked_the_running_and_the_queued_are_shown() {
    let mut child = Host::full_debug("tasks").start();
    at_rest(&mut child);
    child.ask("export");
    let alive = child.ask("block")["alive"].as_u64().unwrap();
    let tasks = settled("the workers to sleep", || {
        let snapshot = snapshot(&child);
        let dozes = |thread: &&Value| thread["state"] == "sleeping" && functions(thread).contains("doze");
        (snapshot["threads"].as_array().unwrap().iter().filter(dozes).count() == 4)
            .then(|| snapshot["tasks"].clone())
    });
    assert_eq!((&tasks["total"], &tasks["complete"]), (&json!(alive + LOCAL), &json!(true)));
    let in_state = |state: &'static str| {
        tasks["groups"].as_array().unwrap().iter().filter(move |it| it["state"] == state)
    };
    assert_eq!([count(in_state("running")), count(in_state("ready"))], [2, 3]);
    assert_eq!(through(&tasks, "doze"), through(&tasks, "block"));
    let (running, _) = through(&tasks, "doze")[0];
    assert_eq!([&running["threads"], &running["ids"]].map(|list| list.as_array().unwrap().len()), [2, 2]);
    let queued = Vec::from_iter(groups(&tasks).filter(|group| group["kind"] == "spawn_blocking"));
    assert_eq!(
        (queued.len(), &queued[0]["count"], &queued[0]["future"]),
        (1, &json!(5), &json!("tasks::export"))
    );
}

#[test]
fn while_tasks_come_and_go_none_is_lost_or_invented() {
    let mut child = Host::full_debug("tasks").start();
    let quiet = at_rest(&mut child);
    let steady = |tasks: &Value| {
        let lasting = tasks["groups"].as_array().unwrap().iter().filter(|it| it["future"] != "tasks::churn");
        Vec::from_iter(
            lasting.map(|group| (group["future"].clone(), group["count"].clone(), group["ids"].clone())),
        )
    };
    child.ask("churn");
    let (mut dumps, mut most) = (0, 0);
    while dumps < 8 || most <= 1 || child.ask("figures")["finished"].as_u64() < Some(300_000) {
        let tasks = snapshot(&child)["tasks"].clone();
        assert_eq!(
            (steady(&tasks), &tasks["complete"]),
            (steady(&quiet), &json!(true)),
            "{}",
            tasks["notes"]
        );
        let churning = count(groups(&tasks).filter(|group| group["future"] == "tasks::churn"));
        assert!(churning >= 1 && groups(&tasks).all(|group| group["kind"] != "spawn_blocking"), "{tasks:#}");
        (dumps, most) = (dumps + 1, most.max(churning));
    }
    // 500 live at a time, and a search that takes a while meets several rounds of them.
    assert!(most < 5000, "{most}");
}

#[test]
fn many_tasks_are_counted_exactly_and_grouped() {
    let mut child = Host::full_debug("tasks").start();
    at_rest(&mut child);
    let alive = child.ask("idle 30000")["alive"].as_u64().unwrap();
    let tasks = at_rest(&mut child);
    assert_eq!((alive, &tasks["total"]), (ALIVE + 30_000, &json!(alive + LOCAL)));
    assert_eq!(through(&tasks, "idle")[0].0["count"], 30_006);
}

#[test]
fn without_tokio_or_when_turned_off_a_snapshot_has_no_tasks() {
    for host in [Host::new("plain"), Host::full_debug("tasks").set("TASKS", "false")] {
        let snapshot = snapshot(&host.start());
        assert_eq!((snapshot.get("tasks"), snapshot.get("notes")), (None, None));
    }
}
