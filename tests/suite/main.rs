//! The tests that run real programs. They are one binary, so that it is linked once.
#![cfg(target_os = "linux")]
#![allow(unreachable_pub)]

mod automatic;
#[cfg(all(feature = "cli", feature = "http", feature = "itimer"))]
mod cgroups;
#[cfg(feature = "cli")]
mod cli;
mod clients;
mod common;
mod cpu;
mod crashes;
mod deploy;
mod findings;
mod handlers;
mod heap;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "cli")]
mod keepers;
mod layers;
mod leaves;
mod manual;
mod names;
mod periodic;
#[cfg(feature = "pyroscope")]
mod push;
mod released;
#[cfg(feature = "cli")]
mod report;
mod root;
mod signals;
#[cfg(all(feature = "http", feature = "pyroscope"))]
mod soak;
mod state;
mod store;
mod strained;
mod system_calls;
mod tasks;
#[cfg(all(feature = "cli", feature = "http"))]
mod unattended;
mod waits;
mod watch;
