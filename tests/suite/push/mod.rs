//! Pushing to a stand-in for Pyroscope.

mod credentials;
mod faults;
mod limits;
mod profiles;
mod settings;
