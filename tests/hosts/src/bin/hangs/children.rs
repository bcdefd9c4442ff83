//! Hangs on child processes, and healthy services with children.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::{leak, nap, spawn};

/// Each of them ends with the service, at the end of its input or of its output.
const NOISY: &str = "yes warning >&2";
const CHATTY: &str = "yes";
const QUIET: &str = "cat >/dev/null; true";

pub async fn plant(name: &str) -> bool {
    match name {
        "unread-stderr" => spawn(1, dump_database).await,
        "unread-stdout" => spawn(1, convert).await,
        "unread-by-thread" => drop(std::thread::spawn(compress)),
        "silent-child" => {
            let helper = leak(Mutex::new(start(QUIET)));
            spawn(4, || translate(helper)).await;
        }
        "quiet-children" => {
            spawn(1, || async { start(QUIET).stdout.as_mut().unwrap().read_u8().await }).await;
            let mut child = start(CHATTY);
            let mut lines = tokio::io::BufReader::new(child.stdout.take().unwrap()).lines();
            tokio::spawn(async move { child.wait().await });
            tokio::spawn(async move {
                while lines.next_line().await.is_ok() {
                    nap(3_600_000).await;
                }
            });
            spawn(1, stream_to_paused_client).await;
            let mut child = command(CHATTY).spawn().unwrap();
            let output = child.stdout.take().unwrap();
            std::thread::spawn(move || child.wait());
            std::thread::spawn(move || read_slowly(output));
        }
        _ => return false,
    }
    true
}

fn command(script: &str) -> std::process::Command {
    let mut command = std::process::Command::new("sh");
    command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn start(script: &str) -> Child {
    Command::from(command(script)).spawn().unwrap()
}

async fn dump_database() {
    let mut child = start(&format!("{NOISY}; true"));
    child.stdout.as_mut().unwrap().read_to_end(&mut Vec::new()).await.unwrap();
}

async fn convert() {
    start(CHATTY).wait().await.unwrap();
}

#[inline(never)]
fn compress() {
    let mut child = command(&format!("{NOISY}; true")).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_to_end(&mut Vec::new()).unwrap();
    child.wait().unwrap();
}

async fn translate(helper: &Mutex<Child>) {
    let mut helper = helper.lock().await;
    helper.stdin.as_mut().unwrap().write_all(b"word").await.unwrap();
    helper.stdout.as_mut().unwrap().read_u8().await.unwrap();
}

#[inline(never)]
fn read_slowly(output: std::process::ChildStdout) {
    for _ in BufReader::new(output).lines() {
        std::thread::sleep(Duration::from_secs(3600));
    }
}

async fn stream_to_paused_client() {
    let (mut child, (mut client, _paused)) = (start(CHATTY), tokio::net::UnixStream::pair().unwrap());
    let mut output = child.stdout.take().unwrap();
    _ = tokio::join!(child.wait(), tokio::io::copy(&mut output, &mut client));
}
