//! A host whose own signal handlers do what handlers should not, but often do.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde_json::json;
use sigdump_hosts::*;

static BLOCKED_IN_HANDLER: AtomicU64 = AtomicU64::new(0);

fn handle(signal: i32, handler: extern "C" fn(i32), flags: i32) {
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (handler as usize, flags);
    assert_eq!(unsafe { libc::sigaction(signal, &action, std::ptr::null_mut()) }, 0);
}

extern "C" fn exits(_: i32) {
    unsafe { libc::exit(7) }
}

/// Too large for the alternate stack that Rust gives a thread.
extern "C" fn takes_much_stack(_: i32) {
    black_box(&mut [0_u8; 32 << 10]);
    let mut blocked = [0_u64; 16];
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), blocked.as_mut_ptr().cast()) };
    BLOCKED_IN_HANDLER.store(blocked[0], SeqCst);
}

extern "C" fn allocates(_: i32) {
    let end = thread_cpu() + Duration::from_millis(500);
    while thread_cpu() < end {
        black_box(Vec::<u8>::with_capacity(100_000));
    }
}

pub fn main() -> Result<(), sigdump::Error> {
    handle(libc::SIGTERM, exits, 0);
    handle(libc::SIGALRM, allocates, libc::SA_ONSTACK);
    if arg(1) == "sigurg" {
        handle(libc::SIGURG, takes_much_stack, 0);
    }
    let dumper = sigdump::init()?;
    serve_with(&dumper, |words| match *words {
        ["raise", signal] => json!(unsafe { libc::raise(signal.parse().unwrap()) }),
        ["blocked_in_handler"] => json!(BLOCKED_IN_HANDLER.load(SeqCst)),
        ["large_alternate_stack"] => {
            let room = vec![0_u8; 256 << 10].leak();
            let stack = libc::stack_t { ss_sp: room.as_mut_ptr().cast(), ss_flags: 0, ss_size: room.len() };
            json!(unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) })
        }
        ["allocate"] => {
            reply(json!(null));
            loop {
                allocates(0);
            }
        }
        ["add_stuck_state"] => json!(dumper.add_state("stuck", || {
            println!("the provider is stuck");
            sleep_ms(1_000_000);
        })),
        // libc sends a signal of its own to every thread for each.
        ["change_ids"] => {
            let began = std::time::Instant::now();
            let mut for_a_second = (0..).take_while(|_| began.elapsed().as_secs() < 1);
            json!(for_a_second.all(|_: u32| unsafe { libc::setegid(libc::getegid()) } == 0))
        }
        ["work"] => json!(repeat("work", || descend(100, &|| spin(50_000)))),
        ["call_with_signal_alone"] => unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGURG, std::ptr::null(), &mut action);
            let handler = std::mem::transmute::<usize, extern "C" fn(i32, usize, usize)>(action.sa_sigaction);
            json!([(8, 16), (1 << 40, (1 << 40) - 304), (3, 0)].map(|(one, other)| handler(
                libc::SIGURG,
                one,
                other
            )))
        },
        ["unwind"] => json!(repeat("unwind", || {
            drop(std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(spin(500)))))
        })),
        _ => panic!("unknown command {words:?}"),
    });
    Ok(())
}
