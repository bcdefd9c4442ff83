//! Two transfers that lock the same accounts in opposite order. See `docs/hangs.md`.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

static SAVINGS: Mutex<i64> = Mutex::new(100);
static CURRENT: Mutex<i64> = Mutex::new(100);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    sigdump::Dumper::builder()
        .usr2("snapshot,threads")
        .try_state("balances", || SAVINGS.lock().and_then(|savings| Ok([*savings, *CURRENT.lock()?])))
        .start()?;
    let withdrawals = thread::Builder::new().name("withdrawals".to_owned()).spawn(withdraw)?;
    thread::Builder::new().name("deposits".to_owned()).spawn(deposit)?;
    withdrawals.join().map_err(|_| "the withdrawal panicked".into())
}

#[inline(never)]
fn withdraw() {
    transfer(&SAVINGS, &CURRENT, 10);
}

#[inline(never)]
fn deposit() {
    transfer(&CURRENT, &SAVINGS, 5);
}

#[inline(always)]
fn transfer(from: &Mutex<i64>, to: &Mutex<i64>, amount: i64) {
    let Ok(mut from) = from.lock() else { return };
    thread::sleep(Duration::from_millis(100));
    let Ok(mut to) = to.lock() else { return };
    *from -= amount;
    *to += amount;
}
