//! The token, `Origin`, `Host`, and text that must stay text.

use super::{BEARER, Service, TOKEN, assert_refused, host, text};
use crate::common::Host;

const ROUTES: [(&str, &str); 15] = [
    ("POST", "/stop"),
    ("GET", "/page/tasks"),
    ("GET", "/page/snapshots/a.json"),
    ("GET", "/profiler"),
    ("POST", "/v1/jobmanager/profiler"),
    ("GET", "/profiler/a.html"),
    ("GET", "/snapshots"),
    ("POST", "/snapshots"),
    ("GET", "/snapshots/a.json"),
    ("POST", "/recent"),
    ("GET", "/threads"),
    ("GET", "/memory"),
    ("GET", "/status"),
    ("GET", "/debug/pprof/goroutine"),
    ("OPTIONS", "/profiler"),
];

#[track_caller]
pub(crate) fn assert_all_refused(service: &Service, headers: &[(&str, &str)], status: u16) {
    for (method, path) in ROUTES {
        let response = service.send(method, path, headers, r#"{"mode":"CPU","duration":1}"#);
        assert_eq!(response.status, status, "{method} {path} with {headers:?}: {}", response.text());
        assert_eq!(response.header("access-control-allow-origin"), None);
    }
    assert_eq!(service.child.files(".json").len(), 0);
}

#[test]
fn bad_settings_fail_the_start_and_show_no_token() {
    for (name, value, words) in
        [("HTTP_TOKEN", "two words", "SIGDUMP_HTTP_TOKEN=\"***\""), ("HTTP", "yes", "a port such as 6060")]
    {
        let mut child = Host::new("http_service").set(name, value).spawn();
        assert!(!child.wait().success());
        assert!(child.log().contains(words) && !child.log().contains("two words"), "{}", child.log());
    }
}

#[test]
fn a_port_that_is_taken_is_logged_and_the_service_goes_on() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut child = host().set("HTTP", taken.local_addr().unwrap().port().to_string()).start();
    assert!(child.wait_for("cannot listen on 127.0.0.1:").contains("SIGDUMP_HTTP"));
    assert_eq!(child.snapshot()["trigger"], "code");
}

#[test]
fn with_a_token_only_the_empty_page_is_free() {
    let service = Service::start(host().set("HTTP_TOKEN", TOKEN).set("INCLUDE", "environment"));
    assert_all_refused(&service, &[], 401);
    for wrong in [
        "Bearer",
        "Bearer s3cret",
        "Bearer s3cret:token2",
        "Bearer S3cret:token",
        TOKEN,
        "Basic !",
        "Basic eDo=",
    ] {
        assert_all_refused(&service, &[("Authorization", wrong)], 401);
    }
    assert_all_refused(&service, &[BEARER, ("Origin", "http://elsewhere.example")], 403);
    assert_eq!(service.get("/status").header("www-authenticate"), Some("Bearer"));
    let page = service.get("/");
    assert!(page.status == 200 && !page.text().contains("http_service"));

    for right in [BEARER.1, "bearer  s3cret:token", "Basic eDpzM2NyZXQ6dG9rZW4="] {
        let headers = [("Authorization", right), ("Host", "any.example")];
        assert_eq!(service.send("GET", "/status", &headers, "").status, 200, "{right}");
    }
    let taken = service.send("POST", "/snapshots", &[BEARER], "").json();
    let snapshot =
        service.send("GET", &format!("/snapshots/{}", text(&taken["outputFile"])), &[BEARER], "").text();
    assert!(snapshot.contains("SIGDUMP_HTTP_TOKEN") && !snapshot.contains(TOKEN));
    assert!(!service.child.log().contains(TOKEN));
}

#[test]
fn a_page_elsewhere_can_neither_start_nor_read() {
    let service = Service::start(host());
    for header in [
        ("Origin", "http://elsewhere.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
        ("Origin", "é"),
        ("Referer", "http://elsewhere.example/page"),
        ("Sec-Fetch-Site", "cross-site"),
        ("Sec-Fetch-Site", "same-site"),
        ("Host", "elsewhere.example"),
        ("Host", "localhost.elsewhere.example"),
        ("Host", "127.0.0.1.elsewhere.example:80"),
        ("Host", "elsewhere.example@localhost"),
        ("Host", ""),
    ] {
        assert_all_refused(&service, &[header], 403);
    }
    let rebound = [("Host", "a.example"), ("Origin", "http://a.example"), ("Sec-Fetch-Site", "same-origin")];
    assert_all_refused(&service, &rebound, 403);
    assert_refused(&service.send("GET", "/", &rebound, ""), 403, "use localhost");

    let origin = service.url("");
    for header in [
        ("Origin", origin.as_str()),
        ("Sec-Fetch-Site", "none"),
        ("Host", "LOCALHOST:9"),
        ("Host", "[::1]:9"),
    ] {
        assert_eq!(service.send("GET", "/status", &[header], "").status, 200, "{header:?}");
    }
    let linked = service.send("GET", "/", &[("Sec-Fetch-Site", "cross-site")], "");
    assert!(
        linked.status == 200
            && linked.header("content-security-policy").unwrap().contains("frame-ancestors 'none'")
    );
}

#[test]
fn names_stay_text_in_headers_and_terminals() {
    let name = "../a\"; b\r\nX-Injected: 1\x1b[2J<i>";
    let service = Service::start(host().set("SERVICE", name).set("LABELS", format!("zone={name}")));
    assert_eq!(service.get("/status").json()["service"], name);
    let file = text(&service.order("HEAP", 0.0).json()["files"][0]).to_owned();
    assert!(file.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)), "{file}");
    let download = service.get(&format!("/profiler/{file}"));
    assert_eq!(download.header("content-disposition"), Some(&*format!("attachment; filename=\"{file}\"")));

    let threads = service.get("/debug/pprof/goroutine?debug=2");
    assert!(threads.text().contains(r#"<b>"x"\n\u{1b}[2J"#), "{}", threads.text());
    for response in [
        threads,
        service.get("/debug/pprof/heap?debug=1"),
        service.get("/debug/pprof/%0D%0AX-Injected:1"),
        service.get("/profiler/%3Cscript%3E%0D%0AX-Injected:1"),
        service.post("/profiler", r#"{"mode":"<script>\u001b[2J\r\nX-Injected: 1"}"#),
    ] {
        assert!(!response.header("content-type").unwrap().contains("html") && !response.body.contains(&0x1b));
        assert_eq!(
            [response.header("x-injected"), response.header("x-content-type-options")],
            [None, Some("nosniff")]
        );
    }
}
