//! Sets `cfg(native)` on the platforms that have our own samplers, and `cfg(outside)` where the
//! command is built for one of those.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(native, outside)");
    // Set by tests/loom and by fuzz/run.
    println!("cargo::rustc-check-cfg=cfg(loom, sigdump_fuzz)");
    let os = env::var("CARGO_CFG_TARGET_OS").unwrap_or_default();
    let arch = env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
    if os == "linux" && matches!(arch.as_str(), "x86_64" | "aarch64") {
        println!("cargo::rustc-cfg=native");
        if env::var_os("CARGO_FEATURE_CLI").is_some() {
            println!("cargo::rustc-cfg=outside");
        }
    }
}
