//! Descriptor 2 and the signals, where other code in the process wants them too.

use std::path::PathBuf;
use std::process::Command;

use crate::common::*;
use libc::{SIGUSR1, SIGUSR2};

/// What the file at descriptor 2 holds after a snapshot and after a crash.
fn written_to_stderr(steps: &str) -> [String; 2] {
    [false, true].map(|crashes| {
        let mut child = Host::new("shared_process").args(steps.split(' ')).start();
        child.snapshot();
        if crashes {
            child.send("abort");
            assert!(!child.wait().success());
        } else {
            // This waits for the log's last line.
            child.ask("shutdown");
        }
        std::fs::read_to_string(child.home.path().join("file")).unwrap()
    })
}

#[test]
fn no_line_goes_into_a_file_that_has_taken_the_place_of_stderr() {
    for steps in ["init reuse", "reuse init", "init reuse-in-c", "init reuse-in-c-to-write"] {
        assert_eq!(written_to_stderr(steps), ["", ""], "{steps}");
    }
}

#[test]
fn the_lines_follow_a_stderr_that_was_redirected() {
    for steps in ["init redirect-to-append", "init redirect-and-keep", "redirect-and-close init"] {
        let [after_snapshot, after_crash] = written_to_stderr(steps);
        assert_has(after_snapshot, &["wrote /"]);
        assert_has(after_crash, &["crashed in thread"]);
    }
}

fn with_jvm(steps: &str) -> Host {
    let java = PathBuf::from(output(Command::new("sh").args(["-c", "command -v java"])).trim());
    let home = java.canonicalize().unwrap().ancestors().nth(2).unwrap().to_owned();
    let mut host = Host::new("shared_process").args(steps.split(' ')).set("USR1", "snapshot");
    host.command.env("LIBJVM", home.join("lib/server/libjvm.so")).env_remove("_JAVA_SR_SIGNUM");
    if steps.starts_with("init") {
        // As a program that loads the JVM later, it holds the name of the function to call.
        let mut sed = Command::new("sed");
        output(sed.env("LC_ALL", "C").args(["-i", r"s/\(JNI_CreateJava\)XX/\1VM/"]).arg(&host.executable));
    }
    host
}

const JVM_ORDERS: [&str; 3] = ["create-jvm init", "load-jvm init create-jvm", "init create-jvm"];

#[test]
#[ignore = "needs java"]
fn the_signal_of_a_jvm_is_neither_advertised_nor_taken() {
    for steps in JVM_ORDERS {
        let mut child = with_jvm(steps).start();
        assert_has(child.wait_for("SIGUSR2"), &["JVM", "_JAVA_SR_SIGNUM"]);
        assert_has(child.ask(&format!("owner {SIGUSR2}")), &["libjvm.so"]);
        child.signal(SIGUSR1);
        child.wait_for("wrote /");
        let log = child.log();
        assert!(log.contains("kill -USR1") && !log.contains("kill -USR2"), "{steps}: {log}");
        assert!(!log.contains("install that handler before"), "{steps}: {log}");
    }
}

#[test]
#[ignore = "needs java"]
fn with_the_manuals_setting_a_jvm_leaves_us_the_signal() {
    let setting = quoted(&section("reference/host.md", "### A JVM in the process"));
    let number = setting.iter().find_map(|word| word.strip_prefix("_JAVA_SR_SIGNUM=")).unwrap();
    for steps in JVM_ORDERS {
        let mut host = with_jvm(steps);
        host.command.env("_JAVA_SR_SIGNUM", number);
        let mut child = host.start();
        child.wait_for(&format!("kill -USR2 {} writes a snapshot", child.pid()));
        child.signal(SIGUSR2);
        assert_eq!(child.wait_for_snapshot(1)["trigger"], "SIGUSR2");
        child.finish();
    }
}

#[test]
#[ignore = "slow"]
fn slow_a_library_from_dlopen_starts_sigdump_only_after_its_constructor_and_outlives_dlclose() {
    let messages = build_hosts(&["--release", "--example", "preload"]);
    let library = messages.split('"').find(|word| word.ends_with("libpreload.so")).unwrap();
    let directory = scratch_dir();
    let [source, program, copy] = ["main.c", "main", "libpreload.so"].map(|name| directory.path().join(name));
    std::fs::copy(library, &copy).unwrap();
    // It is opened on a thread that ends, since glibc keeps a library for its thread-local destructors.
    let code = r#"#include <dlfcn.h>
        #include <pthread.h>
        #include <stdio.h>
        static void *load(void *path) {
            void *library = dlopen(path, RTLD_NOW);
            if (library) ((void (*)(void))dlsym(library, "start_sigdump"))();
            return library;
        }
        int main(int count, char **words) {
            pthread_t thread;
            void *library;
            pthread_create(&thread, 0, load, words[1]);
            pthread_join(thread, &library);
            if (!library || dlclose(library)) return 1;
            puts("ready");
            fflush(stdout);
            getchar();
        }"#;
    std::fs::write(&source, code).unwrap();
    output(c_compiler().arg("-o").args([&program, &source]).args(["-ldl", "-pthread"]));
    let mut child = Host::at(&program).args([&copy]).start();
    child.wait_for("not started: sigdump cannot start in a constructor that dlopen runs");
    child.signal(SIGUSR2);
    child.wait_for("wrote /");
    child.finish();
}
