//! The `sigdump` command, against real services and files.

mod control;
mod cores;
mod debug_files;
mod diagnose;
mod files;
mod findings;
mod formats;
#[cfg(feature = "tracing")]
mod labels;
mod levels;
mod namespaces;
#[allow(unsafe_code)]
mod outside;
mod overview;
mod own_code;
mod pack;
mod record;
mod saved;
mod stored_diagnosis;
mod symbolize;
#[cfg(feature = "tracing")]
mod timeline;

use std::process::Command;

use crate::common::{Host, assert_has};
use serde_json::Value;

/// The command, with a home of its own.
fn sigdump(arguments: &[&str]) -> Host {
    Host::at(env!("CARGO_BIN_EXE_sigdump").as_ref()).args(arguments)
}

#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

fn run_command(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ran { code: output.status.code(), out, err }
}

fn run(arguments: &[&str]) -> Ran {
    run_command(&mut sigdump(arguments).command)
}

/// The standard output of a run that succeeds.
#[track_caller]
pub(crate) fn ok(arguments: &[&str]) -> String {
    crate::common::output(&mut sigdump(arguments).command)
}

#[track_caller]
pub(crate) fn json(arguments: &[&str]) -> Value {
    serde_json::from_str(&ok(&[&["--json"], arguments].concat())).unwrap()
}

#[track_caller]
fn refused(arguments: &[&str], causes: &[&str]) {
    let ran = run(arguments);
    assert!(ran.code == Some(1) && ran.out.is_empty(), "{ran:?}");
    assert_has(&ran.err, causes);
}

#[test]
fn every_verb_has_examples_and_completions() {
    let verbs = [
        "ps",
        "diagnose",
        "show",
        "snapshot",
        "threads",
        "memory",
        "profile",
        "recent",
        "list",
        "top",
        "flamegraph",
        "diff",
        "symbolize",
        "pack",
        "record",
    ];
    for verb in verbs {
        assert_has(ok(&[verb, "--help"]), &[&format!("Examples:\n  sigdump {verb}")]);
    }
    for shell in ["bash", "zsh", "fish"] {
        assert_has(ok(&["completions", shell]), &verbs);
    }
    assert_eq!(run(&["profile", "1", "--mode", "fast"]).code, Some(2));
}
