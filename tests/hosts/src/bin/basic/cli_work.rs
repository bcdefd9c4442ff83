//! A program to record: `cli_work JOB MILLISECONDS ENDING`.

use std::process::Command;
use std::time::Duration;

use sigdump_hosts::{arg, burn, descend, spawn};

macro_rules! jobs {
    ($($name:ident),*) => {
        $(#[inline(never)]
        fn $name(cpu: Duration) {
            burn(cpu);
            std::hint::black_box(stringify!($name));
        })*
    };
}
jobs!(parent_job, first_job, second_job, third_job);

pub fn main() -> Result<(), sigdump::Error> {
    sigdump::init()?;
    let cpu = Duration::from_millis(arg(2).parse().unwrap());
    match arg(1).as_str() {
        "first" => first_job(cpu),
        "second" => second_job(cpu),
        "third" => third_job(cpu),
        _ => {
            let start = |job: &str| {
                Command::new(std::env::current_exe().unwrap()).args([job, &arg(2)]).spawn().unwrap()
            };
            let workers = ["first", "second", "third"].map(start);
            parent_job(cpu);
            workers.into_iter().for_each(|mut worker| assert!(worker.wait().unwrap().success()));
        }
    }
    match arg(3).as_str() {
        "panic" => panic!("as asked"),
        "abort" => std::process::abort(),
        "overflow" => descend(usize::MAX, &|| ()),
        "thread-abort" => drop(spawn("doomed", || std::process::abort()).join()),
        "handle" => {
            let mut signals = signal_hook::iterator::Signals::new([libc::SIGTERM]).unwrap();
            println!("ready");
            signals.forever().next();
            std::process::exit(7);
        }
        "wait" => {
            println!("ready");
            println!("pid {}", std::process::id());
            std::thread::sleep(Duration::from_secs(120));
        }
        _ => {}
    }
    Ok(())
}
