//! Pushing to a stand-in for Pyroscope.
#![cfg(all(feature = "pyroscope", target_os = "linux"))]
#![allow(unreachable_pub)]

#[path = "../common/mod.rs"]
mod common;
mod credentials;
mod faults;
mod profiles;
mod settings;
