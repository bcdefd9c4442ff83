//! The one-line set-up. Run it, then send the signals that it logs.

use std::hint::black_box;

fn main() -> Result<(), sigdump::Error> {
    sigdump::init()?;
    loop {
        black_box(count_primes(black_box(200_000)));
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

#[inline(never)]
fn count_primes(below: u32) -> usize {
    (2..below).filter(|number| is_prime(*number)).count()
}

#[inline(never)]
fn is_prime(number: u32) -> bool {
    (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}
