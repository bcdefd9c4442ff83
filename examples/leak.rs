//! A service whose session cache is never emptied. See `docs/leaks.md`.

use std::collections::HashMap;
use std::hint::black_box;
use std::time::Duration;

#[global_allocator]
static ALLOC: sigdump::Allocator = sigdump::Allocator::system();

fn main() -> Result<(), sigdump::Error> {
    sigdump::Dumper::builder().usr1("profile:heap").usr2("memory").start()?;
    let mut sessions = HashMap::new();
    // It stops at about 400 MiB.
    for request in 0..100_000 {
        black_box(render_response(request));
        remember_session(&mut sessions, request);
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Allocates far more than the leak does, but frees it all.
#[inline(never)]
fn render_response(request: u32) -> Vec<u8> {
    vec![request as u8 | 1; 64 << 10]
}

#[inline(never)]
fn remember_session(sessions: &mut HashMap<u32, Vec<u8>>, request: u32) {
    sessions.insert(request, vec![1; 4096]);
}
