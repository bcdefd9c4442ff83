//! A host that stalls, panics, and takes threads and descriptors on command.

use std::hint::black_box;
use std::sync::mpsc;
use std::time::Duration;

use serde_json::json;
use sigdump_hosts::*;

#[inline(never)]
fn block_the_worker(until: &mpsc::Receiver<()>) {
    _ = black_box(until.recv());
}

#[inline(never)]
fn about_to_panic() {
    panic!("{}", black_box("out of luck"));
}

pub fn main() -> Result<(), sigdump::Error> {
    std::panic::set_hook(Box::new(|info| {
        println!("the host's hook saw: {}", info.payload_as_str().unwrap())
    }));
    let dumper = sigdump::Dumper::builder().state("plain", || 1).start()?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
    let (mut release, mut files) = (None, Vec::new());
    serve_with(&dumper, |words| match words {
        ["heartbeat"] => {
            let heartbeat = dumper.heartbeat("runtime", Duration::from_secs(1)).unwrap();
            json!(drop(runtime.spawn(async move {
                loop {
                    heartbeat.tick();
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            })))
        }
        ["stall"] => {
            let (sender, receiver) = mpsc::channel();
            runtime.spawn(async move {
                _ = (tokio::time::sleep(Duration::from_millis(100)).await, block_the_worker(&receiver))
            });
            json!(release.replace(sender).is_none())
        }
        ["resume"] => json!(release.take().is_some()),
        ["panic"] => json!(spawn("doomed", about_to_panic).join().is_err()),
        ["open", count] => {
            json!(files.resize_with(count.parse().unwrap(), || std::fs::File::open("/dev/null").unwrap()))
        }
        ["threads", count] => {
            json!((0..count.parse().unwrap()).for_each(|_: u32| repeat("idle", || sleep_ms(100_000))))
        }
        _ => panic!("unknown command {words:?}"),
    });
    Ok(())
}
