//! The source of `lib.so`, which is packed in version 1 of the format. It must not be built again.
//!
//! `rustc --edition 2024 --crate-type cdylib -O -g -C panic=abort --remap-path-prefix "$PWD=/shop" -o lib.so lib.rs`
#![no_std]

use core::pin::pin;
use core::task::{Context, Poll, Waker};

pub struct Shop {
    orders: [u32; 4],
    last: Option<&'static str>,
}

pub static mut SHOP: Shop = Shop { orders: [1; 4], last: None };

async fn charge(shop: &mut Shop) {
    shop.orders[1] += 1;
    core::future::pending::<()>().await;
    shop.last = Some("charged");
}

async fn checkout(shop: &mut Shop) {
    charge(shop).await;
}

#[unsafe(no_mangle)]
pub fn serve(shop: &mut Shop) -> bool {
    core::hint::black_box(&raw mut SHOP);
    let future = pin!(checkout(shop));
    core::hint::black_box(future).poll(&mut Context::from_waker(Waker::noop())) == Poll::Pending
}

#[panic_handler]
fn stop(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
