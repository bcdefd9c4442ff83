//! A service with one state section, and as many busy threads as its argument says.

use sigdump_hosts::{arg, serve, spawn, spin};

#[inline(never)]
fn busy_loop() {
    loop {
        spin(100_000);
    }
}

pub fn main() -> Result<(), sigdump::Error> {
    let dumper = sigdump::Dumper::builder().state("nodes", || ["a1", "a2"]).start()?;
    for _ in 0..arg(1).parse().unwrap_or(0) {
        spawn("busy", busy_loop);
    }
    serve(&dumper);
    Ok(())
}
