//! Settings that cannot be used.

use sigdump::{Builder, Dumper, Mode};

use crate::common::pyroscope::{Mood, Server};

#[test]
fn a_bad_variable_fails_the_start_and_repeats_no_secret() {
    let server = Server::start(Mood::Well);
    let many = Vec::from_iter((0..26).map(|number| format!("l{number}=x"))).join(",");
    let long = format!("a={}", "x".repeat(2049));
    for (name, value, advice) in [
        ("PYROSCOPE_URL", "me:hunter2@localhost", "http:// or https://"),
        ("PYROSCOPE_MODES", "cpu,itimer", "twice"),
        ("PYROSCOPE_MODES", "cpu,disk", "the modes are"),
        ("PYROSCOPE_INTERVAL", "1h", "from 100ms to 10m"),
        ("PYROSCOPE_TOKEN", "hunter2\r\nX-Other: 1", "without spaces or line ends"),
        ("PYROSCOPE_TENANT", "a\r\nX-Other: 1", "without spaces or line ends"),
        ("PYROSCOPE_USER", "me:hunter2", "without a colon"),
        ("PYROSCOPE_PASSWORD", "hunter2", "needs a user"),
        ("PYROSCOPE_PROXY_URL", "https://me:hunter2@localhost", "expected http://"),
        ("PYROSCOPE_CA_FILE", "missing.pem", "No such file"),
        ("PYROSCOPE_CA_FILE", ".", "not a file"),
        ("LABELS", "__name__=x", "rename"),
        ("LABELS", "service.name=x", "SIGDUMP_PYROSCOPE_APPLICATION"),
        ("LABELS", "a.b=1,a-b=2", "both pushed as a_b"),
        ("LABELS", &many, "remove 1"),
        ("LABELS", &long, "2048 bytes"),
    ] {
        let host = server.host().set("PYROSCOPE_URL", format!("https://localhost:{}", server.port));
        let mut child = host.set(name, value).spawn();
        assert!(!child.wait().success());
        let error = child.wait_for(&format!("SIGDUMP_{name}="));
        assert!(error.contains(advice) && !child.log().contains("hunter2"), "{error}");
    }
}

#[test]
fn each_builder_method_sets_its_variable() {
    type Set = fn(Builder) -> Builder;
    let cases: [(&str, Set); 10] = [
        ("URL", |builder| builder.pyroscope_url("")),
        ("PROXY_URL", |builder| builder.pyroscope_proxy_url("")),
        ("APPLICATION", |builder| builder.pyroscope_application("")),
        ("MODES", |builder| builder.pyroscope_modes([Mode::Cpu, Mode::Itimer])),
        ("INTERVAL", |builder| builder.pyroscope_interval(std::time::Duration::ZERO)),
        ("USER", |builder| builder.pyroscope_user("")),
        ("PASSWORD", |builder| builder.pyroscope_user("me").pyroscope_password("")),
        ("TOKEN", |builder| builder.pyroscope_user("me").pyroscope_token("both")),
        ("TENANT", |builder| builder.pyroscope_tenant("")),
        ("CA_FILE", |builder| builder.pyroscope_ca_file("")),
    ];
    let url = format!("http://127.0.0.1:{}", Server::start(Mood::Well).port);
    for (name, set) in cases {
        let error =
            set(Dumper::builder().pyroscope_url(&url).pyroscope_thread_label(true)).start().unwrap_err();
        assert!(error.to_string().starts_with(&format!("SIGDUMP_PYROSCOPE_{name}=")), "{error}");
    }
}
