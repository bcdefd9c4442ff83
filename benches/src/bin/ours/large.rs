//! The memory of dumps of a large program, which is made of copies of one unit of C with full debug information.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use sigdump::{Builder, Mode};
use sigdump_benches::*;

const FUNCTIONS: usize = 250;

const TABLE: &str = "typedef void (*entry)(int);
    extern entry __start_entries[], __stop_entries[];
    void enter_any(unsigned long choice) { __start_entries[choice % (__stop_entries - __start_entries)](20000); }";

/// Each function is listed in the section `entries`, and calls the one before it unless it spins.
fn unit() -> String {
    let mut code = "static void f0(int rounds) { for (volatile int i = 0; i < rounds; i++) {} }\n".to_owned();
    for number in 1..FUNCTIONS {
        let locals = String::from_iter((0..100).map(|local| format!("int v{local} = rounds + {local};\n")));
        let callee = if number % 20 == 0 { 0 } else { number - 1 };
        writeln!(code, "static void f{number}(int rounds) {{\n{locals}f{callee}(rounds); }}").unwrap();
        writeln!(code, r#"__attribute__((used, section("entries"))) static void *e{number} = f{number};"#)
            .unwrap();
    }
    code
}

/// Builds a library of about so many megabytes, and measures a process that has it from its start.
pub fn measure(directory: &Path, megabytes: usize) -> Value {
    std::fs::write(directory.join("unit.c"), unit()).unwrap();
    std::fs::write(directory.join("table.c"), TABLE).unwrap();
    let cc = |words: &[&str]| {
        assert!(Command::new("cc").args(words).current_dir(directory).status().unwrap().success())
    };
    let size = |copies: usize| {
        cc(&[&["-shared", "-fPIC", "-o", "large.so", "table.c"], &*vec!["unit.o"; copies]].concat());
        directory.join("large.so").metadata().unwrap().len() as usize
    };
    cc(&["-g", "-fPIC", "-c", "unit.c"]);
    let bytes = size(megabytes * 1_000_000 / size(1));
    let mut inside = Command::new("/proc/self/exe");
    let output = inside.arg("in_large").env("LD_PRELOAD", directory.join("large.so")).output().unwrap();
    let mut result: Value = serde_json::from_slice(&output.stdout).unwrap();
    result["mb"] = json!(bytes as f64 / 1e6);
    result
}

/// How far a profile with samples all over the library, and a snapshot, raise the peak of memory.
pub fn measure_inside(builder: Builder) -> Value {
    // SAFETY: the library is loaded, and has this function with this type.
    let enter: extern "C" fn(u64) =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"enter_any".as_ptr())) };
    // The code is run once beforehand, so that its pages do not count.
    (0..200_000).step_by(10).for_each(|choice| enter(choice));
    std::thread::spawn(move || {
        loop {
            enter(fastrand::u64(..))
        }
    });
    let dumper = builder.start().unwrap();
    sleep(1.0);
    let (before, files) = (reset_peak(), mebibytes("RssFile:"));
    let dump = dumper.profile(Mode::Cpu, Duration::from_secs(10)).unwrap().wait().unwrap();
    assert_eq!((dump.message, dumper.snapshot().unwrap().message), (None, None));
    json!({ "mib": mebibytes("VmHWM:") - before, "file_mib": mebibytes("RssFile:") - files })
}
