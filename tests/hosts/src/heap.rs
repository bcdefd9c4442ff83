//! Call sites that hold known amounts of memory, over whichever allocator the program has.

use std::hint::black_box;

use serde_json::json;

use crate::*;

type Blocks = Vec<Vec<u8>>;

/// Each site's name, its block size, and how many blocks it takes in each of `ROUNDS` rounds.
macro_rules! sites {
    ($($name:ident $size:expr, $count:expr;)*) => {
        $(
            #[inline(never)]
            fn $name(blocks: &mut Blocks) {
                (0..$count).for_each(|_| blocks.push(black_box(Vec::with_capacity($size))));
            }
        )*
        const SITES: &[(&str, fn(&mut Blocks), usize, usize)] = &[$((stringify!($name), $name, $size, $count)),*];
    };
}

const ROUNDS: usize = 4;

sites! {
    hold_tiny 16, 500_000;
    hold_small 1000, 16_000;
    hold_medium 40_000, 400;
    hold_large 1 << 20, 16;
    hold_huge 64 << 20, 1;
}

#[inline(never)]
fn grow_each(blocks: &mut Blocks) {
    blocks.iter_mut().for_each(|block| block.reserve_exact(block.capacity() * 3));
    black_box(blocks);
}

#[inline(never)]
fn take_zeroed() -> Vec<u8> {
    black_box(vec![0; 1 << 30])
}

#[inline(never)]
fn churn_through(bytes: usize) {
    (0..bytes / 4096).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(4096))));
}

#[inline(never)]
fn leak_a_megabyte() {
    black_box(vec![1_u8; 1 << 20].leak());
}

extern "C" fn called_from_library() {
    black_box(vec![1_u8; 32 << 20].leak());
}

/// Allocates under one of 2^depth different stacks.
#[inline(never)]
fn branch<const RIGHT: bool>(depth: u32, path: u32) {
    match (depth, path & 1) {
        (0, _) => _ = black_box(Box::leak(Box::new([0_u8; 64]))),
        (_, 0) => branch::<false>(depth - 1, path >> 1),
        _ => branch::<true>(depth - 1, path >> 1),
    }
    black_box(RIGHT);
}

/// Parses documents that are nested 20 deep, each in another way, and so under ever new stacks.
#[inline(never)]
fn parse_nested(documents: u32, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..documents {
        let wrap = |inner, _| if random.bool() { format!("[{inner}]") } else { format!("{{\"a\":{inner}}}") };
        let text = (0..20).fold("1".to_owned(), wrap);
        black_box(serde_json::from_str::<serde_json::Value>(&text).unwrap());
    }
}

/// Calls back from a page of code that is in no module, as a JIT compiler's is.
fn through_generated_code(back: extern "C" fn()) {
    #[cfg(target_arch = "x86_64")]
    let code: &[u8] = &[0x50, 0xff, 0xd7, 0x58, 0xc3]; // push rax; call rdi; pop rax; ret
    #[cfg(target_arch = "aarch64")] // stp x29, x30, [sp, -16]!; blr x0; ldp x29, x30, [sp], 16; ret
    let code: &[u8] =
        &[0xfd, 0x7b, 0xbf, 0xa9, 0, 0, 0x3f, 0xd6, 0xfd, 0x7b, 0xc1, 0xa8, 0xc0, 3, 0x5f, 0xd6];
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let page = libc::mmap(std::ptr::null_mut(), 4096, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        page.cast::<u8>().copy_from(code.as_ptr(), code.len());
        assert_eq!(libc::mprotect(page, 4096, libc::PROT_READ | libc::PROT_EXEC), 0);
        std::mem::transmute::<*mut libc::c_void, extern "C" fn(extern "C" fn())>(page)(back);
    }
}

extern "C" fn called_from_generated_code() {
    churn_through(1 << 30);
}

pub fn main() -> Result<(), sigdump::Error> {
    let mut held: Vec<Blocks> = SITES.iter().map(|_| Vec::new()).collect();
    let mut loaded = None;
    let dumper = sigdump::init()?;
    let site = |name: &str| SITES.iter().position(|site| site.0 == name).unwrap();
    serve_with(&dumper, |words| match words {
        ["hold"] => {
            SITES.iter().zip(&mut held).for_each(|(site, blocks)| blocks.reserve_exact(site.3 * ROUNDS));
            (0..ROUNDS).for_each(|_| SITES.iter().zip(&mut held).for_each(|(site, blocks)| site.1(blocks)));
            SITES
                .iter()
                .map(|(name, _, size, count)| (*name, json!([count * ROUNDS, size * count * ROUNDS])))
                .collect()
        }
        ["free_elsewhere", name] => {
            let blocks = std::mem::take(&mut held[site(name)]);
            json!(spawn("freer", move || drop(blocks)).join().is_ok())
        }
        ["grow", name] => json!(grow_each(&mut held[site(name)])),
        ["zeroed"] => json!(take_zeroed().leak().len()),
        ["churn", bytes] => json!(churn_through(bytes.parse().unwrap())),
        ["threads", count] => json!(
            (0..count.parse().unwrap()).for_each(|_: u32| spawn("brief", leak_a_megabyte).join().unwrap())
        ),
        ["leak"] => json!(repeat("leaker", || _ = (leak_a_megabyte(), sleep_ms(25)))),
        ["branch", depth, from, to] => {
            let [depth, from, to] = [depth, from, to].map(|number| number.parse().unwrap());
            json!((from..to).for_each(|path| branch::<true>(depth, path)))
        }
        ["through", library] => json!(Library::open(library).enter(0, called_from_library)),
        ["keep_open", library] => {
            json!(loaded.get_or_insert_with(|| Library::open(library)).enter(0, called_from_library))
        }
        ["generated"] => json!(through_generated_code(called_from_generated_code)),
        ["nested", documents, seed] => json!(parse_nested(documents.parse().unwrap(), seed.parse().unwrap())),
        _ => crate::blocks::obey(words),
    });
    Ok(())
}
