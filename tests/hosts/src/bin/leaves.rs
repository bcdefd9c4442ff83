//! Threads that wait and functions that allocate, each of which a profile must charge rightly.

use std::hint::black_box;
use std::sync::atomic::AtomicU32;
use std::sync::{Barrier, LazyLock, Mutex, Once, OnceLock, mpsc};

use dashmap::DashMap;
use serde_json::json;
use sigdump_hosts::*;

#[global_allocator]
static ALLOC: sigdump::Allocator = sigdump::Allocator::system();

static HELD: Mutex<()> = Mutex::new(());
static ONCE: Once = Once::new();
static ONCE_LOCK: OnceLock<()> = OnceLock::new();
static LAZY_LOCK: LazyLock<()> = LazyLock::new(initialize);
static ONCE_CELL: once_cell::sync::Lazy<()> = once_cell::sync::Lazy::new(initialize);
static PARKING_ONCE: parking_lot::Once = parking_lot::Once::new();
static MAP: LazyLock<DashMap<u32, u32>> = LazyLock::new(DashMap::new);

functions! {
    initialize { let (_sender, receiver) = mpsc::channel::<()>(); _ = receiver.recv(); }
    once { ONCE.call_once(initialize) }
    once_lock { ONCE_LOCK.get_or_init(initialize) }
    lazy_lock { LazyLock::force(&LAZY_LOCK) }
    once_cell { once_cell::sync::Lazy::force(&ONCE_CELL) }
    parking_once { PARKING_ONCE.call_once(initialize) }
    map_read { MAP.get(&1) }
    map_write { MAP.insert(1, 2) }
    own_futex {
        let word = AtomicU32::new(0);
        unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, 0, 0_usize) }
    }
    tcp_read {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut socket = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        _ = std::io::Read::read(&mut socket, &mut [0]);
    }
    idle_park { std::thread::park() }
    idle_join { _ = spawn("idle_joined", idle_park).join() }
    idle_scope { std::thread::scope(|scope| _ = scope.spawn(idle_park)) }
    idle_barrier { Barrier::new(2).wait() }
    idle_full_channel { let (sender, _receiver) = mpsc::sync_channel(0); _ = sender.send(()); }
    idle_pthread_cond {
        let (mut condition, mut mutex) = (libc::PTHREAD_COND_INITIALIZER, libc::PTHREAD_MUTEX_INITIALIZER);
        unsafe { (libc::pthread_mutex_lock(&mut mutex), libc::pthread_cond_wait(&mut condition, &mut mutex)) }
    }
    idle_block_on {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_name("idle_tokio").build().unwrap();
        runtime.spawn_blocking(|| ());
        runtime.block_on(std::future::pending::<()>())
    }
    keep_formatted { black_box(format!("{}{}", black_box(&*TEXT), black_box(1)).leak()) }
    keep_lowercase { black_box(TEXT.to_lowercase().leak()) }
    keep_repeated { black_box(black_box(&[1_u8][..]).repeat(TEXT.len()).leak()) }
    keep_copied { black_box(black_box(<[Letter]>::to_vec as fn(&[Letter]) -> Vec<Letter>)(&vec![Letter(1); TEXT.len()]).leak()[0].0) }
    keep_collected { black_box(TEXT.chars().collect::<Vec<_>>().leak()) }
}

/// With v0 names, std's methods for a slice of these have this crate's name.
#[derive(Clone)]
struct Letter(u8);

/// Large enough for each copy to be sampled.
static TEXT: LazyLock<String> = LazyLock::new(|| "A".repeat(16 << 20));

fn start(functions: &[(&str, fn())]) {
    functions.iter().for_each(|(name, function)| drop(spawn(name, *function)));
}

/// With v0 names, this type puts the word `alloc` into the name of std's function that calls `main`.
fn main() -> Result<(), Box<dyn std::error::Error>> {
    LazyLock::force(&TEXT);
    let dumper = sigdump::init()?;
    serve_with(&dumper, |words| match words {
        // The first of each pair runs the initializer, and the second waits for it.
        ["onces", prefix] => {
            let onces: [(&str, fn()); 5] = [
                ("once", once),
                ("once_lock", once_lock),
                ("lazy_lock", lazy_lock),
                ("once_cell", once_cell),
                ("parking_once", parking_once),
            ];
            json!(onces.map(|(name, function)| drop(spawn(&format!("{prefix}{name}"), function))))
        }
        ["map"] => {
            std::mem::forget(MAP.entry(1));
            json!(start(&[("w_map_read", map_read), ("w_map_write", map_write)]))
        }
        ["closure"] => {
            std::mem::forget(HELD.lock());
            let builder = std::thread::Builder::new().name("closure".to_owned());
            json!(builder.spawn(|| drop(black_box(HELD.lock()))).is_ok())
        }
        ["tcp"] => json!(start(&[("tcp_read", tcp_read)])),
        ["futex"] => json!(start(&[("own_futex", own_futex)])),
        ["idle"] => {
            let pool =
                rayon_core::ThreadPoolBuilder::new().num_threads(2).thread_name(|_| "idle_rayon".into());
            std::mem::forget(pool.build().unwrap());
            json!(start(&[
                ("idle_join", idle_join),
                ("idle_scope", idle_scope),
                ("idle_barrier", idle_barrier),
                ("idle_channel", idle_full_channel),
                ("idle_pthread", idle_pthread_cond),
                ("idle_block_on", idle_block_on),
            ]))
        }
        ["keep"] => {
            json!((keep_formatted(), keep_lowercase(), keep_repeated(), keep_collected(), keep_copied()))
        }
        ["library", path, rounds] => {
            let (path, rounds) = (path.to_string(), rounds.parse().unwrap());
            json!(drop(spawn("library", move || Library::open(&path).enter(rounds, nothing))))
        }
        _ => panic!("unknown command {words:?}"),
    });
    Ok(())
}
