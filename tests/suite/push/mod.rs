//! Pushing to a stand-in for Pyroscope.

mod credentials;
mod faults;
mod profiles;
mod settings;
