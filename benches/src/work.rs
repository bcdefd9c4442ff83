//! Work to be profiled.

use std::hint::black_box;

use serde_json::{Value, json};

/// Calls `leaf` under `depth` more frames, which spell out `path`.
#[inline(never)]
pub fn branch<const RIGHT: bool>(depth: usize, path: u64, leaf: &mut dyn FnMut()) {
    match (depth, path & 1) {
        (0, _) => leaf(),
        (_, 0) => branch::<false>(depth - 1, path >> 1, leaf),
        _ => branch::<true>(depth - 1, path >> 1, leaf),
    }
    // A frame of a usual size.
    black_box(&[RIGHT; 64]);
}

pub fn item(id: u32) -> Value {
    json!({ "id": id, "name": format!("item-{id}"), "tags": ["a", "bc", "def"], "size": { "w": 1.5, "h": id } })
}

/// A request's body: some 20 KB of JSON.
pub fn document() -> String {
    Value::from_iter((0..250).map(item)).to_string()
}

/// What a JSON service does for one request. Most of it is allocating and freeing.
#[inline(never)]
pub fn handle(document: &str) {
    let value: Value = serde_json::from_str(black_box(document)).unwrap();
    black_box(value.clone().to_string());
}

/// Handles requests for this long, some 40 frames deep, and calls `between` after each.
pub fn serve(seconds: f64, mut between: impl FnMut()) {
    let (document, began) = (document(), std::time::Instant::now());
    for request in (0..).take_while(|_| began.elapsed().as_secs_f64() < seconds) {
        branch::<true>(30, request % 16, &mut || {
            handle(&document);
            between();
        });
    }
}
