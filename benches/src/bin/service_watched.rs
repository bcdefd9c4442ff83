//! The service with all that one would leave on: the watch, labels and the allocator.

use sigdump::Labelled;
use sigdump_benches::service::{list_items, serve};

#[global_allocator]
static ALLOCATOR: sigdump::Allocator = sigdump::Allocator::system();

fn main() {
    sigdump::Dumper::builder().watch(true).start().unwrap();
    let handler = || list_items().labelled([("route", "/"), ("tenant", "acme")]);
    serve(axum::Router::new().route("/", axum::routing::get(handler)));
}
