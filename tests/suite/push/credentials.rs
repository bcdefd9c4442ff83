//! Credentials, proxies and TLS.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::common::pyroscope::{Mood, Server};
use crate::common::{output, scratch_dir};

const SECRET: &str = "zq8/xv7k2";
const IN_URL: &str = "me:zq8%2Fxv7k2";
const BASIC: &str = "Basic bWU6enE4L3h2N2sy";

#[test]
fn credentials_reach_the_server_and_no_log_or_dump() {
    let bearer = format!("Bearer {SECRET}");
    for (in_url, variables, header, status) in [
        (format!("{IN_URL}@"), vec![], BASIC, 400),
        ("old:old@".to_owned(), vec![("PYROSCOPE_USER", "me"), ("PYROSCOPE_PASSWORD", SECRET)], BASIC, 401),
        (String::new(), vec![("PYROSCOPE_TOKEN", SECRET)], &bearer, 503),
    ] {
        let echo = serde_json::json!({ "code": "unknown", "message": format!("not {header}") });
        let server = Server::start(Mood::Says(status, "", echo.to_string()));
        let url = format!("http://{in_url}127.0.0.1:{}/base/", server.port);
        let host = variables.iter().fold(server.host(), |host, (name, value)| host.set(name, value));
        let host = host.args(["trace"]).set("PYROSCOPE_URL", url).set("PYROSCOPE_TENANT", "team-a");
        let mut child = host.set("INCLUDE", "environment").start();
        child.wait_for(&format!("status {status}"));
        let snapshot = child.snapshot();
        child.finish();

        let request = &server.requests(1)[0];
        assert_eq!(request.line, "POST /base/push.v1.PusherService/Push HTTP/1.1");
        assert_eq!(
            [&request.headers["authorization"], &request.headers["x-scope-orgid"]],
            [header, "team-a"]
        );
        let written = format!("{}{snapshot}", child.log());
        assert!(!written.contains("xv7k2") && !written.contains(&BASIC[6..]), "{written}");
        // No other crate has logged. Our lines at exit go to stderr, with a time before the target.
        let is_ours = |line: &str| line.split(']').next().unwrap().ends_with("sigdump");
        assert!(child.log().lines().all(|line| !line.starts_with('[') || is_ours(line)), "{written}");
    }
}

#[test]
fn only_our_own_proxy_setting_counts() {
    let (server, proxy) = (Server::start(Mood::Well), Server::start(Mood::Well));
    let through = format!("http://{IN_URL}@127.0.0.1:{}", proxy.port);
    let mut host = server.host();
    host.command.envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &through)));
    host.start().finish();
    assert!(!server.stored("").is_empty() && proxy.requests(0).is_empty());

    server.host().set("PYROSCOPE_PROXY_URL", &through).start().finish();
    let request = &proxy.requests(1)[0];
    assert!(request.line.starts_with(&format!("POST http://127.0.0.1:{}/push", server.port)));
    assert_eq!(request.headers["proxy-authorization"], BASIC);
}

/// Writes `ca.pem`, and returns a server whose certificate for `localhost` is signed by it.
pub fn tls_server(directory: &Path) -> Server {
    let issue = |arguments: &str| {
        let common = "req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' ');
        output(Command::new("openssl").current_dir(directory).args(common).args(arguments.split(' ')));
    };
    issue("-subj /CN=authority -keyout ca.key -out ca.pem");
    issue(
        "-subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE",
    );
    let read = |name: &str| fs::read(directory.join(name)).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(&read("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(&read("server.key")).unwrap();
    #[allow(deprecated)]
    let config = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
    Server::with_tls(Mood::Well, Some(Arc::new(config.unwrap())))
}

#[test]
#[ignore = "needs openssl"]
fn tls_checks_the_authority_and_the_name_also_through_a_proxy() {
    let directory = scratch_dir();
    let (server, ca) = (tls_server(directory.path()), directory.path().join("ca.pem"));
    let at = |name: &str| server.host().set("PYROSCOPE_URL", format!("https://{name}:{}", server.port));
    at("localhost").start().wait_for("unknown authority; name that in SIGDUMP_PYROSCOPE_CA_FILE");
    at("127.0.0.1").set("PYROSCOPE_CA_FILE", &ca).start().wait_for("not valid for name");
    assert!(server.requests(0).is_empty());

    let trusting = || at("localhost").set("PYROSCOPE_CA_FILE", &ca).set("PYROSCOPE_TOKEN", SECRET);
    let mut child = trusting().args(["trace"]).start();
    server.requests(2);
    child.finish();
    assert!(child.wait_for("stopped;").ends_with(" 0 dropped") && !child.log().contains(SECRET));

    let direct = server.stored("").len();
    trusting()
        .set("PYROSCOPE_PROXY_URL", format!("http://{IN_URL}@127.0.0.1:{}", server.port))
        .start()
        .finish();
    let [tunnel, push, ..] = &server.requests(direct + 2)[direct..] else { unreachable!() };
    assert_eq!(tunnel.line, format!("CONNECT localhost:{} HTTP/1.1", server.port));
    assert!(tunnel.headers["proxy-authorization"] == BASIC && !tunnel.headers.contains_key("authorization"));
    assert!(
        push.headers["authorization"].ends_with(SECRET) && !push.headers.contains_key("proxy-authorization")
    );
}
