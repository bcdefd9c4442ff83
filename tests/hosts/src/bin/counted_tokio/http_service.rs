//! A service with something for every profile to find. With the argument `mounted`, it serves the
//! routes from its own axum server, on a runtime of one thread.

use std::hint::black_box;
use std::sync::Mutex;
use std::time::Duration;

use axum::extract::Request;
use axum::routing::{any, get};
use serde_json::json;
use sigdump::{Dumper, HttpRoutes};
use sigdump_hosts::{arg, compute_for, serve_with, spawn};

static CONTENDED: Mutex<()> = Mutex::new(());
const PAUSE: Duration = Duration::from_millis(20);

#[inline(never)]
fn busy_loop() {
    loop {
        compute_for(PAUSE / 4);
        std::thread::sleep(PAUSE);
    }
}

#[inline(never)]
fn wait_for_the_lock() {
    drop(black_box(CONTENDED.lock()));
}

#[inline(never)]
fn allocate_block(mebibytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(mebibytes << 20))
}

fn mount(routes: HttpRoutes) {
    let handler = |routes: HttpRoutes| any(move |request: Request| routes.handle(request));
    let app = axum::Router::new()
        .route("/ping", get(async || "pong"))
        .nest_service("/strict", handler(routes.clone()))
        .nest_service("/ops/profiler", handler(routes.clone().token_optional(&["ops.example"])))
        .fallback_service(handler(routes.strip_prefix("/whole/path/").token_optional(&[])));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    println!("open http://{}/", listener.local_addr().unwrap());
    spawn("server", move || runtime.block_on(async { axum::serve(listener, app).await.unwrap() }));
}

pub fn main() -> Result<(), sigdump::Error> {
    let dumper = Dumper::builder().state("nodes", || ["a1", "a2"]).start()?;
    let _held = CONTENDED.lock();
    spawn("<b>\"x\"\n\x1b[2J", wait_for_the_lock);
    spawn("busy", busy_loop);
    if arg(1) == "mounted" {
        mount(dumper.http_routes());
    }
    let mut blocks = Vec::new();
    serve_with(&dumper, |words| match words {
        ["allocate", mebibytes] => json!(blocks.push(allocate_block(mebibytes.parse().unwrap()))),
        // Threads with numbers of their own, which each allocate 32 MiB and stay.
        ["numbered", from, to] => {
            for number in from.parse::<u32>().unwrap()..to.parse().unwrap() {
                let (done, is_done) = std::sync::mpsc::channel::<()>();
                spawn(&format!("job-{number}"), move || {
                    drop((allocate_block(32), done));
                    std::thread::sleep(Duration::MAX);
                });
                _ = is_done.recv();
            }
            json!(null)
        }
        ["free"] => json!(blocks.clear()),
        ["address"] => json!(busy_loop as fn() as usize),
        ["grow", mebibytes] => {
            let lines = mebibytes.parse::<usize>().unwrap() << 10;
            json!(dumper.add_state("large", move || vec!["x".repeat(1024); lines]))
        }
        ["stuck"] => json!(dumper.add_state("stuck", || std::thread::sleep(Duration::MAX))),
        // The same program and pid, with these variables.
        ["exec", variables @ ..] => {
            let mut command = std::process::Command::new("/proc/self/exe");
            command.envs(variables.iter().filter_map(|pair| pair.split_once('=')));
            panic!("{}", std::os::unix::process::CommandExt::exec(&mut command))
        }
        ["again"] => json!(sigdump::init().unwrap().shutdown()),
        // A child that never calls `exec`, and ends with its parent.
        ["fork"] => match unsafe { libc::fork() } {
            0 => unsafe {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::sleep(100);
                libc::_exit(0)
            },
            child => json!(child),
        },
        _ => panic!("unknown command {words:?}"),
    });
    Ok(())
}
