//! A service that crashes on request. Its arguments say what is set up, in order: `start` is sigdump, and
//! the others are handlers of its own.

mod dead_disk;
mod other_threads;

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::{mem, ptr};

use other_threads::Locked;
use serde_json::{Value, json};
use sigdump_hosts::*;

#[global_allocator]
static ALLOC: sigdump::Allocator<Locked<Poisoned>> = sigdump::Allocator::new(Locked(Poisoned));

/// The allocator fails once on the thread `sigdump-…` that goes on with this letter.
static POISONED_THREAD: AtomicU8 = AtomicU8::new(0);
static PROVIDER_FAILS: AtomicBool = AtomicBool::new(false);
static PROVIDER_HOARDS: AtomicBool = AtomicBool::new(false);
static ORDERS: Mutex<u32> = Mutex::new(7);

struct Poisoned;

unsafe impl GlobalAlloc for Poisoned {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if let letter @ 1.. = POISONED_THREAD.load(SeqCst) {
            let mut name = [0_u8; 16];
            unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
            // `sigdump-spawn` has the host's descriptors.
            if name.starts_with(b"sigdump-")
                && name[8] == letter
                && name[9] != b'p'
                && POISONED_THREAD.swap(0, SeqCst) != 0
            {
                write_through_null();
            }
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline(never)]
extern "C" fn write_through_null() {
    unsafe { black_box(std::ptr::without_provenance_mut::<u64>(8)).write_volatile(1) };
}

#[inline(never)]
fn read_unmapped() {
    black_box(unsafe { black_box(0x1234_5678_0000 as *const u32).read_volatile() });
}

#[inline(never)]
fn call_null() {
    unsafe { mem::transmute::<usize, extern "C" fn()>(black_box(0))() };
    black_box(1);
}

#[inline(never)]
fn read_past_the_file() {
    unsafe {
        let empty = libc::memfd_create(c"empty".as_ptr(), 0);
        black_box(
            libc::mmap(ptr::null_mut(), 4096, libc::PROT_READ, libc::MAP_SHARED, empty, 0)
                .cast::<u8>()
                .read_volatile(),
        );
    }
}

#[inline(never)]
fn run_a_trap() {
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("ud2")
    };
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("udf #0")
    };
}

#[inline(never)]
fn hit_a_breakpoint() {
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("int3")
    };
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("brk #1")
    };
}

/// aarch64 does not trap.
#[inline(never)]
fn divide_by_zero() {
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("div {}", in(reg) 0_u64, inout("rax") 1_u64 => _, inout("rdx") 0_u64 => _)
    };
    black_box(unsafe { libc::raise(libc::SIGFPE) });
}

#[inline(never)]
fn make_a_forbidden_call() {
    answer_call(libc::SYS_getppid, libc::SECCOMP_RET_TRAP);
    black_box(unsafe { libc::getppid() });
}

#[inline(never)]
fn give_up() {
    black_box(std::process::abort as fn() -> !)();
}

#[inline(never)]
fn enter_recursion() {
    black_box(ping(0));
}

#[inline(never)]
fn ping(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(pong(depth + 1)) + 1 }
}

#[inline(never)]
fn pong(depth: u64) -> u64 {
    black_box(ping(depth + 2)) + 2
}

#[inline(never)]
fn ask_for_too_much() {
    black_box(Vec::<u8>::with_capacity(black_box(1 << 60)));
}

#[inline(never)]
extern "C" fn panic_in_a_callback() {
    panic!("order {} has no \"price\"\nat all", black_box(17));
}

/// glibc finds that out with its arena locked.
#[inline(never)]
fn free_twice() {
    unsafe {
        let blocks = [(); 3].map(|()| black_box(libc::malloc(50_000)));
        libc::free(black_box(blocks[1]));
        libc::free(black_box(blocks[1]));
    }
    black_box(2);
}

fn crash(kind: &str) {
    match kind {
        "null" => write_through_null(),
        "wild" => read_unmapped(),
        "jump" => call_null(),
        "bus" => read_past_the_file(),
        "trap" => run_a_trap(),
        "breakpoint" => hit_a_breakpoint(),
        "divide" => divide_by_zero(),
        "call" => make_a_forbidden_call(),
        "abort" => give_up(),
        "overflow" => enter_recursion(),
        "allocation" => ask_for_too_much(),
        "panic" => panic_in_a_callback(),
        "free" => free_twice(),
        _ => panic!("unknown kind {kind}"),
    }
    black_box(kind);
}

/// Starts a thread that crashes, under labels.
fn doom(kind: &str) -> std::thread::JoinHandle<()> {
    let kind = kind.to_owned();
    spawn("doomed", move || {
        let labelled = || sigdump::with_labels([("tenant", "a\"b")], || crash(&kind));
        sigdump::with_labels([("tenant", "outer"), ("route", "/pay")], labelled)
    })
}

#[inline(never)]
fn crash_together(arrived: &AtomicUsize, kind: &str) {
    arrived.fetch_add(1, SeqCst);
    while arrived.load(SeqCst) < 2 {}
    crash(kind);
    black_box(arrived);
}

extern "C" fn made_in_c(_: *mut c_void) -> *mut c_void {
    write_through_null();
    black_box(ptr::null_mut())
}

static STANDING_BY: AtomicUsize = AtomicUsize::new(0);

#[inline(never)]
fn stand_by() {
    STANDING_BY.fetch_add(1, SeqCst);
    loop {
        std::thread::park();
    }
}

#[inline(never)]
fn keep_busy() {
    spin(1_000_000);
}

/// Keeps 20 MiB for the panic hook, 40 for the provider and 80 for the logger.
#[inline(never)]
fn hoard_in<const WHO: usize>() {
    black_box(Vec::<u8>::with_capacity(20 << 20 << WHO).leak());
}

struct HoardingLogger;

impl log::Log for HoardingLogger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        if record.args().to_string().contains("taking a snapshot") {
            hoard_in::<2>();
            println!("the logger has hoarded");
        }
    }

    fn flush(&self) {}
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

static GUARD_PAGE: AtomicUsize = AtomicUsize::new(0);
static HANDLED: AtomicUsize = AtomicUsize::new(0);
static BEFORE_GUARD: OnceLock<libc::sigaction> = OnceLock::new();
static BEFORE_RIVAL: OnceLock<libc::sigaction> = OnceLock::new();

fn install(signal: c_int, handler: Handler, flags: c_int) -> libc::sigaction {
    let [mut action, mut before]: [libc::sigaction; 2] = unsafe { mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_SIGINFO | libc::SA_ONSTACK | flags);
    // As the manual asks of a handler on the alternate stack.
    unsafe { libc::sigaddset(&mut action.sa_mask, libc::SIGURG) };
    assert_eq!(unsafe { libc::sigaction(signal, &action, &mut before) }, 0);
    before
}

/// Opens its own page, and passes other faults on as wasmtime does.
extern "C" fn guard(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    unsafe {
        if (*info).si_addr().addr() == GUARD_PAGE.load(SeqCst) {
            libc::mprotect((*info).si_addr(), 4096, libc::PROT_READ | libc::PROT_WRITE);
            HANDLED.fetch_add(1, SeqCst);
        } else {
            mem::transmute::<usize, Handler>(BEFORE_GUARD.get().unwrap().sa_sigaction)(signal, info, context);
        }
    }
}

/// Returns how many faults have been handled.
fn touch_guard_page(times: usize) -> usize {
    let page = GUARD_PAGE.load(SeqCst) as *mut c_void;
    for _ in 0..times {
        unsafe {
            libc::mprotect(page, 4096, libc::PROT_NONE);
            *libc::__errno_location() = 77;
            page.cast::<u8>().write_volatile(1);
            assert_eq!(libc::__errno_location().read_volatile(), 77);
        }
    }
    HANDLED.load(SeqCst)
}

/// Another crash handler, which ends in one of the usual ways.
extern "C" fn rival<const WAY: u8>(signal: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    unsafe {
        libc::write(2, c"the other handler ran\n".as_ptr().cast(), 22);
        match WAY {
            0 => _ = libc::sigaction(signal, BEFORE_RIVAL.get().unwrap(), ptr::null_mut()),
            1 => _ = (libc::signal(signal, libc::SIG_DFL), libc::raise(signal)),
            2 => _ = libc::raise(signal),
            4 => _ = (libc::signal(signal, libc::SIG_DFL), libc::raise(signal), give_up()),
            _ => libc::abort(),
        }
    }
}

extern "C" fn count(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    HANDLED.fetch_add(1, SeqCst);
}

static BEFORE_SKIP: OnceLock<libc::sigaction> = OnceLock::new();

/// Calls the handler before it first, as signal-hook does. Then it steps over the instruction, if `MENDS`.
extern "C" fn after_a_trap<const MENDS: bool>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    unsafe {
        mem::transmute::<usize, Handler>(BEFORE_SKIP.get().unwrap().sa_sigaction)(signal, info, context);
        let saved = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext;
        #[cfg(target_arch = "x86_64")]
        let (counter, length) = (&mut saved.gregs[libc::REG_RIP as usize], 2);
        #[cfg(target_arch = "aarch64")]
        let (counter, length) = (&mut saved.pc, 4);
        *counter += if MENDS { length } else { 0 };
    }
}

fn set_up(what: &str) {
    let rival = |handler, flags| _ = BEFORE_RIVAL.set(install(libc::SIGSEGV, handler, flags));
    match what {
        "guard" => {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            GUARD_PAGE.store(unsafe { libc::mmap(ptr::null_mut(), 4096, 0, flags, -1, 0) }.addr(), SeqCst);
            _ = BEFORE_GUARD.set(install(libc::SIGSEGV, guard, libc::SA_NODEFER));
        }
        "restores" => rival(self::rival::<0>, 0),
        "raises" => rival(self::rival::<1>, 0),
        "once" => rival(self::rival::<2>, libc::SA_RESETHAND | libc::SA_NODEFER),
        "aborts" => rival(self::rival::<3>, 0),
        "raises_and_aborts" => rival(self::rival::<4>, 0),
        "raises_abort" => _ = install(libc::SIGABRT, self::rival::<1>, 0),
        "chains_call" => _ = BEFORE_SKIP.set(install(libc::SIGSYS, after_a_trap::<false>, 0)),
        "skips" => _ = BEFORE_SKIP.set(install(libc::SIGILL, after_a_trap::<true>, 0)),
        "chains" => _ = BEFORE_SKIP.set(install(libc::SIGILL, after_a_trap::<false>, 0)),
        "hoarding_hook" => std::panic::set_hook(Box::new(|_| hoard_in::<0>())),
        "hoarding_logger" => {
            log::set_logger(&HoardingLogger).unwrap();
            log::set_max_level(log::LevelFilter::Info);
        }
        "counts" => _ = install(libc::SIGABRT, count, 0),
        "counts_traps" => _ = install(libc::SIGTRAP, count, 0),
        "hook" => {
            _ = unsafe {
                signal_hook::low_level::register(libc::SIGABRT, || _ = HANDLED.fetch_add(1, SeqCst))
            }
        }
        "saves" => unsafe {
            for signal in [libc::SIGSEGV, libc::SIGABRT] {
                libc::signal(signal, libc::signal(signal, libc::SIG_IGN));
            }
        },
        _ => panic!("unknown setup {what}"),
    }
}

fn limit(resource: c_int, most: u64) {
    assert_eq!(
        unsafe { libc::setrlimit(resource as _, &libc::rlimit { rlim_cur: most, rlim_max: most }) },
        0
    );
}

fn command(words: &[&str]) -> Value {
    match *words {
        ["crash", kind] => json!(doom(kind).join().is_ok()),
        ["here", kind] => json!(crash(kind)),
        ["fork", kind] => json!(in_fork(|| crash(kind))),
        ["together", one, other] => {
            static ARRIVED: AtomicUsize = AtomicUsize::new(0);
            let start = |(name, kind): (_, String)| spawn(name, move || crash_together(&ARRIVED, &kind));
            json!(
                [("one", one.to_owned()), ("other", other.to_owned())]
                    .map(start)
                    .map(|thread| thread.join().is_ok())
            )
        }
        ["in_c"] => unsafe {
            let mut thread = mem::zeroed();
            libc::pthread_create(&mut thread, ptr::null(), made_in_c, ptr::null_mut());
            json!(libc::pthread_join(thread, ptr::null_mut()))
        },
        ["through", library] => json!(Library::open(library).enter(0, write_through_null)),
        ["locked"] => json!(ORDERS.lock().is_ok_and(|_held| doom("null").join().is_ok())),
        ["poison", "provider"] => json!(PROVIDER_FAILS.store(true, SeqCst)),
        ["poison", "handler"] => json!(answer_call(libc::SYS_flock, libc::SECCOMP_RET_TRAP)),
        ["poison", thread] => json!(POISONED_THREAD.store(thread.as_bytes()[0], SeqCst)),
        ["touch", times] => json!(touch_guard_page(times.parse().unwrap())),
        ["raise"] => json!([unsafe { libc::raise(libc::SIGABRT) } as usize, HANDLED.load(SeqCst)]),
        ["raise_trap"] => json!([unsafe { libc::raise(libc::SIGTRAP) } as usize, HANDLED.load(SeqCst)]),
        ["survive_a_panic"] => json!(spawn("unlucky", || panic!("out of luck")).join().is_err()),
        ["hoard", "provider"] => json!(PROVIDER_HOARDS.store(true, SeqCst)),
        ["handled"] => json!(HANDLED.load(SeqCst)),
        ["no_descriptors"] => {
            limit(libc::RLIMIT_NOFILE as c_int, 64);
            json!(std::iter::from_fn(|| (unsafe { libc::dup(0) } >= 0).then_some(())).count())
        }
        ["no_room"] => json!(limit(libc::RLIMIT_FSIZE as c_int, 0)),
        ["clog_stderr"] => unsafe {
            let mut ends = [0; 2];
            libc::pipe2(ends.as_mut_ptr(), libc::O_NONBLOCK);
            while libc::write(ends[1], [0_u8; 4096].as_ptr().cast(), 4096) > 0 {}
            libc::fcntl(ends[1], libc::F_SETFL, 0);
            json!(libc::dup2(ends[1], 2))
        },
        ["load"] => {
            repeat("busy", keep_busy);
            json!(repeat("churn", || _ = (black_box(vec![1_u8; fastrand::usize(..100_000)]), spin(500))))
        }
        ["tasks"] => {
            let runtime = Box::leak(Box::new(tokio::runtime::Runtime::new().unwrap()));
            json!((0..25).for_each(|_| drop(runtime.spawn(std::future::pending::<()>()))))
        }
        ["dead_disk"] => json!(dead_disk::hang_on_open()),
        _ => other_threads::command(words),
    }
}

fn orders() -> u32 {
    if PROVIDER_FAILS.load(SeqCst) {
        write_through_null();
    }
    if PROVIDER_HOARDS.swap(false, SeqCst) {
        hoard_in::<1>();
    }
    *ORDERS.lock().unwrap()
}

fn main() -> Result<(), sigdump::Error> {
    let mut dumper = None;
    let start = || sigdump::Dumper::builder().state("orders", orders).start();
    for what in std::env::args().skip(1) {
        match what.as_str() {
            "start" => dumper = Some(start()?),
            "dump_on_sigterm" => {
                dumper = Some(sigdump::Dumper::builder().on_signal(libc::SIGTERM, "snapshot").start()?)
            }
            _ => set_up(&what),
        }
    }
    spawn("bystander", stand_by);
    serve_with(&dumper.map_or_else(start, Ok)?, command);
    Ok(())
}
