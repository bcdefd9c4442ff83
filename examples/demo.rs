//! Starts the `scheduler` example as a child, sends it both signals, and shows what comes of them.

#[path = "scheduler/service.rs"]
mod service;

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    if std::env::args().nth(1).as_deref() == Some("service") {
        std::thread::spawn(exit_with_the_demo);
        return service::run();
    }
    let mut child = Command::new(std::env::current_exe()?)
        .arg("service")
        .env("SIGDUMP_DURATION", "5s")
        .env("RUST_LOG", "info")
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let outcome = show(&mut child);
    child.kill()?;
    child.wait()?;
    outcome
}

/// The service's input closes however the demo ends, as when it is killed or piped into `head`.
fn exit_with_the_demo() {
    _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
    std::process::exit(0);
}

fn show(child: &mut Child) -> Outcome {
    let (sender, log) = mpsc::channel();
    let stderr = BufReader::new(child.stderr.take().ok_or("the service has no log")?);
    std::thread::spawn(move || stderr.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let mut files = Vec::new();
    let mut follow_until = |text: &str| -> Outcome {
        loop {
            let line = log.recv_timeout(Duration::from_secs(30)).map_err(|_| "the service has gone quiet")?;
            println!("{}", line.get(..line.floor_char_boundary(400)).unwrap_or(&line));
            if line.contains(" ERROR ") {
                return Err("the dump failed; the log says why".into());
            }
            let path = line.split_once("wrote ").and_then(|(_, rest)| rest.rsplit_once(": "));
            files.extend(path.map(|(path, _)| path.split(" and .").next().unwrap_or(path).to_owned()));
            if line.contains(text) {
                return Ok(());
            }
        }
    };
    follow_until("kill -USR2")?;
    send("USR1", child)?;
    follow_until("hottest functions")?;
    // The functions follow their heading at once.
    while let Ok(line) = log.recv_timeout(Duration::from_millis(200)) {
        println!("{line}");
    }
    send("USR2", child)?;
    follow_until("memory stats:")?;
    println!("\nOpen the first in a browser, and the second with less or jq:");
    files.iter().for_each(|file| println!("  {file}"));
    Ok(())
}

fn send(signal: &str, child: &Child) -> Outcome {
    let command = format!("kill -{signal} {}", child.id());
    println!("\n$ {command}");
    Command::new("sh")
        .args(["-c", &command])
        .status()?
        .success()
        .then_some(())
        .ok_or_else(|| "kill failed".into())
}
