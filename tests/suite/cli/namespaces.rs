//! The command in other namespaces than the service's.

use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{Ran, run_command, sigdump};
use crate::common::{Child, Host, assert_has};

/// Starts a service under `unshare`, with a network of its own.
fn contained(options: &[&str], uid: u32) -> (Child, String) {
    let host = Host::new("plain");
    let mut unshare = Command::new("unshare");
    unshare.args(options).arg("--net").arg(&host.executable).env("SIGDUMP_SERVICE", "shop").uid(uid).gid(uid);
    let child = Child::spawn(unshare, host.home, "".into());
    child.wait_for("ready");
    let pid = child.pid().to_string();
    (child, pid)
}

fn under_nsenter(options: &[&str], arguments: &[&str]) -> Ran {
    run_command(Command::new("nsenter").args(options).arg(&sigdump(&[]).executable).args(arguments))
}

#[test]
#[ignore = "needs root, unshare and nsenter"]
fn a_sidecar_is_told_that_it_needs_the_pid_namespace() {
    let (_child, pid) = contained(&["--pid", "--mount-proc", "--kill-child"], 0);
    let sidecar = ["--net", "--target", &pid, "unshare", "--pid", "--mount-proc", "--kill-child"];
    // The service and the command are both pid 1.
    for (arguments, status) in [(&["ps"][..], 0), (&["memory", "shop"], 1), (&["memory", "1"], 1)] {
        let ran = under_nsenter(&sidecar, arguments);
        assert!(ran.code == Some(status) && !ran.err.contains("no process here"), "{ran:?}");
        assert_has(ran.err, &["another pid namespace has 1 service", "shareProcessNamespace"]);
    }
    assert_has(under_nsenter(&sidecar, &["memory", "2000"]).err, &["there is no process 2000"]);
}

#[test]
#[ignore = "needs root, unshare and nsenter"]
fn root_outside_a_user_namespace_gets_advice_that_works() {
    let (_child, pid) = contained(&["--map-user=1000", "--map-group=1001"], 60001);
    let refused = run_command(sigdump(&["memory", &pid]).command.uid(0));
    assert!(refused.code == Some(1) && !refused.err.contains("sudo"), "{refused:?}");
    let advice = refused.err.split('`').nth(1).unwrap().replace("PID", &pid);
    let options = Vec::from_iter(advice.strip_prefix("nsenter ").unwrap().split(' '));
    let served = under_nsenter(&options, &["memory", &pid]);
    assert!(served.out.contains("peak_rss"), "{served:?}");
}

#[test]
fn a_name_that_is_not_text_is_no_obstacle() {
    use std::os::unix::ffi::OsStrExt;

    let host = Host::new("plain");
    let renamed = host.home.path().join(std::ffi::OsStr::from_bytes(b"a: \xff) (b"));
    std::fs::rename(&host.executable, &renamed).unwrap();
    let mut command = Command::new(renamed);
    command.arg0("plain").env("TMPDIR", host.home.path());
    if let Some(uid) = crate::common::test_uid() {
        command.uid(uid).gid(uid);
    }
    let child = Child::spawn(command, host.home, "".into());
    child.wait_for("ready");
    assert_has(super::ok(&["memory", &child.pid().to_string()]), &["peak_rss"]);
}
