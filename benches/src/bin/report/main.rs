//! How large a report of five minutes and 100,000 stacks is, and how fast Chromium opens and redraws it.

#[allow(dead_code)]
#[path = "../../../../tests/suite/report/profiles.rs"]
mod profiles;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, ExitCode, Stdio};

fn main() -> ExitCode {
    // With arguments, this program is the `sigdump` command.
    if std::env::args().len() > 1 {
        return sigdump::cli::main();
    }
    let home = tempfile::tempdir().unwrap();
    let (profile, report) = (home.path().join("large.pb"), home.path().join("large.html"));
    std::fs::write(&profile, profiles::large().bytes()).unwrap();
    let mut draw = Command::new(std::env::current_exe().unwrap());
    assert!(draw.arg("flamegraph").arg(profile).arg("-o").arg(&report).output().unwrap().status.success());
    println!("\n| | sigdump |\n|---|--:|");
    println!("| The file, MB | {:.1} |", report.metadata().unwrap().len() as f64 / 1e6);

    let mut file = std::fs::OpenOptions::new().append(true).open(&report).unwrap();
    write!(file, "<script type=\"module\">{}</script>", include_str!("measure.js")).unwrap();
    let mut browser = Command::new("timeout")
        .args(["120", "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--window-size=1280,900"])
        .args(["--enable-logging=stderr", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .arg(format!("--user-data-dir={}", home.path().join("browser").display()))
        .arg(&report)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let log = BufReader::new(browser.stderr.take().unwrap()).lines().map_while(Result::ok);
    let rows = log
        .filter_map(|line| Some(line.split_once("MEASURED")?.1.split('"').next()?.replace(';', "\n")))
        .next();
    // SAFETY: the child is ours, and has not been waited for. `timeout` passes the signal on.
    unsafe { libc::kill(browser.id() as i32, libc::SIGTERM) };
    browser.wait().unwrap();
    println!("{}", rows.expect("Chromium measured nothing; is it installed?"));
    ExitCode::SUCCESS
}
