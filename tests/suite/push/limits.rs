//! The server's limits on one profile and on a tenant.

use crate::common::pyroscope::protocol::Pushed;
use crate::common::pyroscope::{Mood, Server};
use crate::common::{assert_has, eventually, near};

#[test]
fn a_window_of_too_many_stacks_is_stored_in_full_and_live_memory_as_one_profile() {
    let server = Server::start(Mood::Well);
    let host = server.host().set("PYROSCOPE_MODES", "alloc,heap").set("PYROSCOPE_INTERVAL", "3s");
    let mut child = host.set("ALLOC_INTERVAL", "32").start();
    child.ask("scatter 17000");
    child.ask("hoard 1");
    let under = |pushed: &Pushed, name: &str| -> f64 {
        pushed.stacks.iter().filter(|(stack, _)| stack.contains(name)).map(|(_, value)| *value as f64).sum()
    };
    let live = eventually("the largest block", || {
        server.stored("inuse_space").into_iter().find(|pushed| under(pushed, "hoard") > 0.0)
    });

    let scattered = 17_000.0 * 1024.0;
    eventually("all that was allocated", || {
        near("allocated", server.total("alloc_space", "scatter"), scattered, 0.01 * scattered).ok()
    });
    let [named, smaller] = ["scatter", "[smaller stacks]"].map(|name| under(&live, name));
    assert!(named > 0.0 && smaller > 0.0, "{named} {smaller}");
    near("live", named + smaller, scattered, 0.01 * scattered).unwrap();
}

#[test]
fn a_profile_that_is_over_a_limit_holds_up_no_others() {
    for (message, advice, tries) in [
        ("Maximum active series limit exceeded (5000/5000)", "too many series", 1),
        ("push rate limit (1.0 KiB) exceeded while adding 2.0 KiB", "rate limit", 5),
    ] {
        let server = Server::start(Mood::Limits("process_cpu", message));
        let child = server.host().set("PYROSCOPE_MODES", "cpu,wall").start();
        eventually("the other mode", || server.stored("wall").pop());
        let requests = server.requests(1);
        assert_eq!(requests.iter().filter(|request| request.body == requests[0].body).count(), tries);
        assert_has(child.wait_for("refused a profile: status 429"), &[advice]);
    }
}
