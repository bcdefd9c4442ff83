//! The service without sigdump.

use sigdump_benches::service::{list_items, serve};

fn main() {
    serve(axum::Router::new().route("/", axum::routing::get(list_items)));
}
