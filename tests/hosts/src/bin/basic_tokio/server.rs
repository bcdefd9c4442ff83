//! A tokio and axum service, set up with the one line.

use axum::routing::get;
use sigdump_hosts::{reply, spin};

#[inline(never)]
fn render_page() -> String {
    spin(60_000);
    "page".to_owned()
}

#[inline(never)]
async fn handle_index() -> String {
    std::hint::black_box(render_page())
}

#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    sigdump::init()?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    reply(listener.local_addr()?.port().into());
    println!("ready");
    Ok(axum::serve(listener, axum::Router::new().route("/", get(handle_index))).await?)
}
