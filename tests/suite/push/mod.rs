//! Pushing to a stand-in for Pyroscope.

pub mod credentials;
mod faults;
mod limits;
mod profiles;
mod settings;
