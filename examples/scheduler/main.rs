//! A long-running service with state of its own. Run it, then send the signals that it logs.

mod service;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    service::run()
}
