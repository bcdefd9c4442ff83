//! A service that has very many of one thing, for the tests of cgroup limits. Its arguments are the thing and how many.

use std::fs::File;
use std::hint::black_box;
use std::os::fd::AsRawFd;

use serde_json::json;
use sigdump_hosts::*;

const PAGE: usize = 4096;

fn map(bytes: usize, rights: i32, flags: i32, file: i32) -> *mut u8 {
    let address = unsafe { libc::mmap(std::ptr::null_mut(), bytes, rights, flags, file, 0) };
    assert_ne!(address, libc::MAP_FAILED);
    address.cast()
}

fn keep_kibibytes(count: usize) {
    std::mem::forget(black_box(vec![1_u8; count << 10]));
}

fn open_descriptors(count: usize) {
    (0..count).for_each(|_| std::mem::forget(File::open("/dev/null").unwrap()));
}

/// Every other page is read-only, so that the kernel cannot join them.
fn make_mappings(count: usize) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    let start = map(count * PAGE, libc::PROT_READ | libc::PROT_WRITE, flags, -1);
    for page in (0..count).step_by(2) {
        assert_eq!(unsafe { libc::mprotect(start.add(page * PAGE).cast(), PAGE, libc::PROT_READ) }, 0);
    }
}

fn read_mapped_file(mebibytes: usize) {
    let file = File::options().read(true).write(true).create_new(true).open("mapped").unwrap();
    file.set_len((mebibytes << 20) as u64).unwrap();
    let start = map(mebibytes << 20, libc::PROT_READ, libc::MAP_SHARED, file.as_raw_fd());
    (0..mebibytes << 20).step_by(PAGE).for_each(|at| _ = unsafe { start.add(at).read_volatile() });
}

/// Panics, loads a library and forks, over and over. Returns once each has been done.
fn churn(library: String) {
    std::panic::set_hook(Box::new(|_| ()));
    let (done, is_done) = std::sync::mpsc::channel();
    let mut depth = 0;
    repeat("churn", move || {
        depth = (depth + 7) % 100;
        drop(std::panic::catch_unwind(|| descend(depth, &|| panic!("meant"))));
        Library::open(&library).enter(100_000, nothing);
        in_fork(|| ());
        _ = done.send(());
    });
    is_done.recv().unwrap();
}

#[inline(never)]
fn wait_for_good() {
    loop {
        std::thread::park();
    }
}

async fn idle_task() {
    std::future::pending::<()>().await;
}

pub fn main() -> Result<(), sigdump::Error> {
    let (thing, count) = (arg(1), arg(2).parse().unwrap_or(0));
    let limit = libc::rlimit { rlim_cur: 20_000, rlim_max: 20_000 };
    assert!(thing != "descriptors" || unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) } == 0);
    let rows = if thing == "state" { count } else { 1 };
    // The rows take no memory until they are written.
    let dumper = sigdump::Dumper::builder().state("rows", move || vec![[(); 32]; rows]).start()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let tasks = if thing == "tasks" { count } else { 10 };
    (0..tasks).for_each(|_| drop(runtime.spawn(idle_task())));
    runtime.block_on(runtime.spawn(async {})).unwrap();
    match thing.as_str() {
        "threads" => (0..count).for_each(|_| drop(spawn("idle", wait_for_good))),
        "descriptors" => open_descriptors(count),
        "mappings" => make_mappings(count),
        "heap" => keep_kibibytes(count << 10),
        _ => {}
    }
    serve_with(&dumper, |words| match *words {
        // As a cache fills: 10 MiB a second.
        ["grow", kibibytes] => json!((0..kibibytes.parse::<usize>().unwrap() / 200).for_each(|_| {
            let start = map(
                200 << 10,
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
                -1,
            );
            unsafe { start.write_bytes(1, 200 << 10) };
            sleep_ms(20);
        })),
        ["keep", kibibytes] => json!(keep_kibibytes(kibibytes.parse().unwrap())),
        ["map_file", mebibytes] => json!(read_mapped_file(mebibytes.parse().unwrap())),
        ["open", count] => json!(open_descriptors(count.parse().unwrap())),
        ["churn", library] => json!(churn(library.to_owned())),
        ["abort"] => std::process::abort(),
        _ => panic!("unknown command {words:?}"),
    });
    Ok(())
}
