//! Without a token, only the service's user and root are served.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{Service, TOKEN, host};
use crate::common::*;

const SERVICE_USER: u32 = 60001;
const OTHER_USER: u32 = 60002;

/// The status and the body that `curl` gets as this user.
fn curl(uid: u32, arguments: &[&str]) -> String {
    let mut curl = Command::new("curl");
    curl.args([
        "-q",
        "--silent",
        "--globoff",
        "--noproxy",
        "*",
        "--max-time",
        "90",
        "--write-out",
        " status %{http_code}",
    ]);
    output(curl.args(arguments).uid(uid).gid(uid))
}

fn run_as_service_user(mut host: Host) -> Host {
    std::os::unix::fs::chown(host.home.path(), Some(SERVICE_USER), Some(SERVICE_USER)).unwrap();
    host.command.uid(SERVICE_USER).gid(SERVICE_USER);
    host
}

/// `address` is the server's, and `url_host` what clients connect to.
fn check_users(host: Host, address: &str, url_host: &str) {
    let child = run_as_service_user(host).set("HTTP", format!("{address}:0")).start();
    let line = child.wait_for(&format!("/ as uid {SERVICE_USER} or root"));
    let port = line.split(&format!("//{address}:")).nth(1).unwrap().split('/').next().unwrap();
    let url = |path: &str| format!("http://{url_host}:{port}{path}");
    for uid in [0, SERVICE_USER] {
        assert_has(curl(uid, &[&url("/memory")]), &["rss_bytes", "status 200"]);
    }
    for request in
        [&[&*url("/snapshots")][..], &["-XPOST", &url("/snapshots")], &[&url("/debug/pprof/goroutine")]]
    {
        assert_has(curl(OTHER_USER, request), &["status 403", "from uid 60002", "SIGDUMP_HTTP_TOKEN"]);
    }
    assert_eq!(child.snapshots().len(), 0);
}

#[test]
#[ignore = "needs root and curl"]
fn another_user_is_refused_under_a_filter_that_kills_and_without_netlink() {
    // An IPv6 socket that connects to an IPv4 address is in another table. Some machines have no `::1`.
    let mut addresses = vec![("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "[::ffff:127.0.0.1]")];
    addresses.extend(TcpListener::bind("[::1]:0").ok().map(|_| ("[::1]", "[::1]")));
    for (address, url_host) in addresses {
        check_users(host().under_a_filter_that_kills(), address, url_host);
        check_users(without_netlink(host()), address, url_host);
    }
}

/// As systemd's `RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6` has it.
fn without_netlink(host: Host) -> Host {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let (load, unless_equal_skip) =
        (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, libc::BPF_JMP | libc::BPF_JEQ);
    host.with_filter(vec![
        step(load, 0, 0),
        step(unless_equal_skip, libc::SYS_socket as u32, 3),
        step(load, std::mem::offset_of!(libc::seccomp_data, args) as u32, 0),
        step(unless_equal_skip, libc::AF_NETLINK as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EAFNOSUPPORT as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ])
}

#[test]
#[ignore = "needs root and curl"]
fn with_the_token_any_user_is_served() {
    let service = Service::start(run_as_service_user(host()).set("HTTP_TOKEN", TOKEN));
    let bearer = format!("Authorization: Bearer {TOKEN}");
    assert_has(curl(OTHER_USER, &["--header", &bearer, &service.url("/memory")]), &["status 200"]);
}

#[test]
#[ignore = "needs root, curl and unshare"]
fn in_a_user_namespace_no_outsider_passes_for_the_service() {
    // Inside, all users from outside have the uid 65534.
    for (uid_inside, own_status) in [(1000, "status 200"), (65534, "status 403")] {
        let host = run_as_service_user(host());
        let mut unshare = Command::new("unshare");
        unshare
            .arg(format!("--map-user={uid_inside}"))
            .arg(&host.executable)
            .uid(SERVICE_USER)
            .gid(SERVICE_USER);
        unshare.env("SIGDUMP_HTTP", ":0").env("TMPDIR", host.home.path());
        let child = Child::spawn(unshare, host.home, "".into());
        let url = format!("http://127.0.0.1:{}/memory", child.http_port());
        assert_has(curl(SERVICE_USER, &[&url]), &[own_status]);
        assert_has(curl(OTHER_USER, &[&url]), &["status 403", "user namespace", "SIGDUMP_HTTP_TOKEN"]);
    }
}
