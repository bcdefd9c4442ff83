//! A service that crashes in the way that its argument names. See `docs/crashes.md`.

use std::hint::black_box;
use std::io::BufRead;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    sigdump::init()?;
    let way = std::env::args().nth(1).unwrap_or_default();
    let request: fn() = match way.as_str() {
        "overflow" => || import_order(&"[".repeat(1_000_000)),
        "allocation" => || read_upload(&mut "9000000000000000000\n".as_bytes()),
        "null" => || greet_customer(std::ptr::null()),
        _ => return Err("name a way to crash: overflow, allocation or null".into()),
    };
    let worker = std::thread::Builder::new().name("worker".to_owned());
    let worker = worker.spawn(move || sigdump::with_labels([("tenant", "acme")], request))?;
    worker.join().map_err(|_| "the worker panicked".into())
}

/// Sets no limit on nesting.
#[inline(never)]
fn import_order(text: &str) {
    println!("{} values", parse_value(&mut text.bytes()));
}

#[inline(never)]
fn parse_value(input: &mut std::str::Bytes<'_>) -> usize {
    if input.next() == Some(b'[') { 1 + parse_list(input) } else { 1 }
}

#[inline(never)]
fn parse_list(input: &mut std::str::Bytes<'_>) -> usize {
    let mut count = 0;
    while input.len() > 0 {
        count += parse_value(input);
    }
    count
}

/// Trusts the length that the sender gives.
#[inline(never)]
fn read_upload(input: &mut dyn BufRead) {
    let length = input.lines().find_map(|line| line.ok()?.parse().ok()).unwrap_or(0);
    black_box(Vec::<u8>::with_capacity(length));
}

/// Hands a C library a pointer that was never checked.
#[inline(never)]
#[allow(unsafe_code)]
fn greet_customer(name: *const std::ffi::c_char) {
    // SAFETY: it is not safe, which is the point.
    println!("hello, {:?}", unsafe { std::ffi::CStr::from_ptr(black_box(name)) });
}
