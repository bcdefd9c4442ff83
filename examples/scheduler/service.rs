//! A small batch scheduler: jobs arrive, are placed on the node that fits best, and finish.

use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde::Serialize;

#[global_allocator]
static ALLOC: sigdump::Allocator = sigdump::Allocator::system();

#[derive(Clone, Serialize)]
struct Node {
    cores: u32,
    used_cores: u32,
}

#[derive(Clone, Serialize)]
struct Job {
    id: u64,
    cores: u32,
    node: Option<String>,
}

#[derive(Default)]
struct Cluster {
    nodes: RwLock<BTreeMap<String, Node>>,
    jobs: Mutex<VecDeque<Job>>,
}

pub(crate) fn run() -> Result<(), Box<dyn Error>> {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("info")).init();
    let cluster = Arc::new(Cluster::default());
    cluster
        .nodes
        .write()
        .extend((1..=6).map(|number| (format!("node-{number}"), Node { cores: 16, used_cores: 0 })));

    let (nodes, jobs) = (Arc::clone(&cluster), Arc::clone(&cluster));
    sigdump::Dumper::builder()
        .service("scheduler")
        .label("zone", "eu-1")
        .state("nodes", move || nodes.nodes.read().clone())
        .state("jobs", move || jobs.jobs.lock().clone())
        .start()?;

    let auditor = Arc::clone(&cluster);
    thread::Builder::new().name("audit".to_owned()).spawn(move || {
        loop {
            std::hint::black_box(audit(&auditor));
            thread::sleep(Duration::from_millis(9));
        }
    })?;
    for id in 0.. {
        schedule(&cluster, Job { id, cores: 1 + (id % 7) as u32, node: None });
        thread::sleep(Duration::from_millis(3));
    }
    Ok(())
}

#[inline(never)]
fn schedule(cluster: &Cluster, mut job: Job) {
    job.node = pick_node(&cluster.nodes.read(), &job);
    let (mut nodes, mut jobs) = (cluster.nodes.write(), cluster.jobs.lock());
    if let Some(node) = job.node.as_ref().and_then(|name| nodes.get_mut(name)) {
        node.used_cores += job.cores;
    }
    jobs.push_back(job);
    if jobs.len() > 8
        && let Some(Job { cores, node: Some(name), .. }) = jobs.pop_front()
    {
        nodes.entry(name).and_modify(|node| node.used_cores -= cores);
    }
}

#[inline(never)]
fn pick_node(nodes: &BTreeMap<String, Node>, job: &Job) -> Option<String> {
    let candidates = nodes.iter().filter(|(_, node)| check_fit(node, job));
    candidates.max_by_key(|(_, node)| score_node(node, job)).map(|(name, _)| name.clone())
}

#[inline(never)]
fn check_fit(node: &Node, job: &Job) -> bool {
    simulate(job.id, 120_000) != 0 && node.used_cores + job.cores <= node.cores
}

#[inline(never)]
fn score_node(node: &Node, job: &Job) -> u64 {
    u64::from(node.cores - node.used_cores) * 100 + simulate(job.id, 400_000) % 100
}

#[inline(never)]
fn audit(cluster: &Cluster) -> u64 {
    let jobs = cluster.jobs.lock().clone();
    jobs.iter().fold(0, |sum, job| sum ^ checksum(job))
}

#[inline(never)]
fn checksum(job: &Job) -> u64 {
    simulate(job.id, 150_000)
}

/// Stands in for real work.
#[inline(always)]
fn simulate(seed: u64, rounds: u64) -> u64 {
    let (mut state, mut round) = (std::hint::black_box(seed | 1), 0);
    while round < rounds {
        state = (state ^ state >> 7 ^ round).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        round += 1;
    }
    state
}
