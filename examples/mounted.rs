//! The profiler's page, API and `/debug/pprof` inside an axum server, under `/ops`.
//!
//! `cargo run --example mounted --features http [port]`

use std::error::Error;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::Router;
use axum::extract::Request;
use axum::routing::{any, get};

#[global_allocator]
static ALLOC: sigdump::Allocator = sigdump::Allocator::system();

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let visits = Arc::new(AtomicU64::new(0));
    let counted = Arc::clone(&visits);
    let dumper =
        sigdump::Dumper::builder().state("visits", move || counted.load(Ordering::Relaxed)).start()?;

    // This server listens on loopback. On any other, leave `token_optional` out and set SIGDUMP_HTTP_TOKEN.
    let routes = dumper.http_routes().token_optional(&[]);
    let app = Router::new()
        .route("/", get(async move || format!("visit {}\n", visits.fetch_add(1, Ordering::Relaxed) + 1)))
        .nest_service("/ops", any(move |request: Request| routes.handle(request)));

    let port = std::env::args().nth(1).map_or(Ok(3000), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("open http://{}/ops/", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
