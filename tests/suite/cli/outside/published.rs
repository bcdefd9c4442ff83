//! Programs that others have built and published, as they come.

use std::path::Path;
use std::process::Command;

use super::{WAYS, profile, threads};
use crate::common::*;

fn installed(program: &str) -> Host {
    Host::at(Path::new(output(Command::new("sh").args(["-c", "command -v $0", program])).trim()))
}

#[test]
#[ignore = "needs redis-server"]
fn debians_redis_under_load() {
    let server =
        installed("redis-server").args(["--port", "0", "--unixsocket", "socket", "--save", ""]).spawn();
    server.wait_for_line("its start", 1, |line| line.to_lowercase().contains("ready to accept"));
    let (pid, socket) = (server.pid().to_string(), server.home.path().join("socket"));
    let _load = installed("redis-benchmark")
        .args(["-q", "-n", "50000000", "-P", "64", "-t", "set", "-r", "10000", "-s"])
        .args([socket])
        .spawn();
    for way in WAYS {
        let stacks = profile(way, &pid, "cpu", 3.0);
        assert!(
            stacks.percent("main;aeMain") > 60.0 && stacks.under("setCommand") > 0.0,
            "{way:?}: {stacks:#?}"
        );
        assert!(stacks.percent("[truncated]") < 5.0, "{way:?}: {stacks:#?}");
        assert_has(threads(way, &pid), &["aeMain", "bioProcessBackgroundJobs"]);
    }
}

#[test]
#[ignore = "needs wrk, and micromamba to fetch Meilisearch"]
fn slow_a_published_rust_service_under_load() {
    let directory = scratch_dir();
    let prefix = directory.path().join("meilisearch");
    output(
        Command::new("micromamba")
            .args(["create", "-yq", "-c", "conda-forge", "meilisearch", "-p"])
            .arg(&prefix),
    );
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut host = Host::at(&prefix.join("bin/meilisearch")).args([
        "--no-analytics",
        "--log-level",
        "ERROR",
        "--http-addr",
        &address,
    ]);
    host.command.env("LD_LIBRARY_PATH", prefix.join("lib"));
    let server = host.spawn();
    eventually("its start", || std::net::TcpStream::connect(&address).ok());
    let _load = installed("wrk").args(["-t1", "-c4", "-d60s", &format!("http://{address}/indexes")]).spawn();
    for way in WAYS {
        let stacks = profile(way, &server.pid().to_string(), "cpu", 3.0);
        assert!(
            stacks.percent("actix_http") > 20.0 && stacks.percent("[truncated]") < 5.0,
            "{way:?}: {stacks:#?}"
        );
    }
}
