//! Twenty-five orders hang on an async lock, while every thread is idle.
//!
//! Run it, and `kill -USR2` the pid that it logs. Await stacks need debug information, so in a
//! release build set `debug = true`.

use std::sync::Arc;

use tokio::sync::{Mutex, oneshot};

type Ledger = Arc<Mutex<Vec<u32>>>;

/// The fault: it keeps the ledger locked while it waits for a bank that never answers.
async fn reconcile(ledger: Ledger, locked: oneshot::Sender<()>, bank: oneshot::Receiver<u32>) {
    let mut entries = ledger.lock().await;
    _ = locked.send(());
    let balance = bank.await;
    entries.extend(balance);
}

async fn charge(ledger: Ledger, amount: u32) {
    ledger.lock().await.push(amount);
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    sigdump::Dumper::builder().usr2("snapshot,tasks").start()?;
    let (ledger, (locked, is_locked), (_bank, answer)) =
        (Ledger::default(), oneshot::channel(), oneshot::channel());
    tokio::spawn(reconcile(Arc::clone(&ledger), locked, answer));
    is_locked.await?;
    for amount in 0..25 {
        tokio::spawn(charge(Arc::clone(&ledger), amount));
    }
    Ok(tokio::signal::ctrl_c().await?)
}
