//! An axum service with `tracing`, whose CPU time can be split by route and tenant.
//!
//! `cargo run --release --example tenants --features tracing [port]`

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::net::Ipv4Addr;

use axum::Router;
use axum::extract::{MatchedPath, Path, Request};
use axum::routing::get;
use tower_http::trace::TraceLayer;
use tracing_subscriber::prelude::*;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    sigdump::init()?;
    tracing_subscriber::registry()
        .with(sigdump::span_labels(["route", "tenant"])) // The one line that labels add.
        .init();

    let app = Router::new()
        .route("/search/{word}", get(async |Path(word): Path<String>| digest(&word, 100_000)))
        .route("/report/{name}", get(async |Path(name): Path<String>| digest(&name, 1_000_000)))
        .layer(TraceLayer::new_for_http().make_span_with(span));

    let port = std::env::args().nth(1).map_or(Ok(3000), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("try: curl -H 'x-tenant: acme' http://{}/report/sales", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

/// The span that the service has for its logs anyway.
fn span(request: &Request) -> tracing::Span {
    let route = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
    let tenant = request.headers().get("x-tenant").and_then(|name| name.to_str().ok());
    tracing::info_span!("request", route, tenant)
}

/// Code that all routes and tenants share, so that a stack does not tell them apart.
fn digest(text: &str, rounds: u32) -> String {
    let mut hasher = DefaultHasher::new();
    (0..rounds).for_each(|_| hasher.write(text.as_bytes()));
    format!("{:016x}\n", hasher.finish())
}
