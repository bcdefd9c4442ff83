//! The routes inside a host's own server.

use std::convert::Infallible;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::guards::assert_all_refused;
use super::{BEARER, Service, TOKEN, assert_refused, host, rest_of, text};
use crate::common::http::request;

#[test]
fn the_routes_work_under_a_prefix_and_never_block_the_hosts_runtime() {
    for prefix in ["/ops/profiler", "/whole/path"] {
        let mut service = Service::mounted(host(), prefix);
        let scrape = service.begin("/debug/pprof/wall?seconds=300");
        service.wait_for_threads("serve", 1);
        assert_eq!(request(service.port, "GET", "/ping", &[], "").text(), "pong");
        assert_eq!(["", "/", "/debug/pprof/"].map(|path| service.get(path).status), [200; 3]);
        let info = service.ended(&service.order("WALL", 0.2));
        assert!(
            service.get(&format!("/profiler/{}", text(&info["outputFile"]))).text().contains("busy_loop")
        );
        assert_refused(&request(service.port, "GET", "/whole/pathless", &[], ""), 404, "under /whole/path");

        service.child.ask("shutdown");
        assert!(rest_of(scrape).starts_with("HTTP/1.1 503"));
        assert_refused(&service.get("/profiler"), 503, "shut down");
    }
}

#[test]
fn they_need_a_token_unless_the_host_says_otherwise() {
    let service = Service::mounted(host(), "/strict");
    assert_all_refused(&service, &[], 403);
    assert_refused(&service.get("/"), 403, "token_optional");

    let mut service = Service::mounted(host().set("HTTP_TOKEN", TOKEN), "");
    for prefix in ["/strict", "/ops/profiler"] {
        service.prefix = prefix;
        assert_all_refused(&service, &[], 401);
        assert_eq!(service.send("GET", "/status", &[BEARER], "").status, 200);
    }
}

#[test]
fn origin_and_host_are_checked_behind_a_proxy_too() {
    let service = Service::mounted(host(), "/ops/profiler");
    assert_all_refused(&service, &[("Host", "elsewhere.example")], 403);
    assert_all_refused(&service, &[("Host", "ops.example"), ("Origin", "https://elsewhere.example")], 403);
    let origin = ("Origin", "https://ops.example");
    for passed_on in
        [("Host", "ops.example"), ("X-Forwarded-Host", "ops.example"), ("Sec-Fetch-Site", "same-origin")]
    {
        assert_eq!(service.send("GET", "/status", &[origin, passed_on], "").status, 200, "{passed_on:?}");
    }
}

#[test]
fn bodies_are_capped_in_size_and_time() {
    let service = Service::mounted(host(), "/whole/path");
    let post = |length| format!("POST /whole/path/profiler HTTP/1.0\r\nContent-Length: {length}\r\n\r\n");
    assert!(rest_of(service.connect(&post(1 << 20))).contains(" 413 "));
    assert!(rest_of(service.connect(&post(10))).contains(" 408 "));
}

#[test]
fn with_sigdump_turned_off_they_say_so() {
    let service = Service::mounted(host().set("ENABLED", "false"), "/ops/profiler");
    assert_refused(&service.get("/"), 503, "SIGDUMP_ENABLED");
}

/// The lines that the manual gives for hyper. No other test here starts a dumper in this process.
#[test]
fn hyper_serves_them() {
    let directory = tempfile::tempdir().unwrap();
    let dumper = sigdump::Dumper::builder().root_dir(&directory).http_token(TOKEN).start().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();

    let routes = dumper.http_routes().strip_prefix("/ops");
    let service = service_fn(move |request| {
        let response = routes.handle(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    runtime.spawn(async move {
        http1::Builder::new()
            .serve_connection(TokioIo::new(listener.accept().await.unwrap().0), service)
            .await
    });
    assert_eq!(request(port, "GET", "/ops/status", &[BEARER], "").json()["pid"], std::process::id());
    dumper.shutdown();
}
