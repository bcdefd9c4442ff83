//! The library's own `pool.rs` and `buffers.rs`, run by `loom` in every order of events.
//!
//! They are compiled here and not within the library, which keeps them in statics, where loom's types
//! cannot live. Only the two things that they ask of the operating system are stood in for.
#![cfg(test)]

#[path = "../../../src/probe/buffers.rs"]
mod buffers;
mod models;
#[path = "../../../src/probe/pool.rs"]
mod pool;

mod sys {
    pub mod fork {
        use std::cell::Cell;

        // All threads of one model run on the thread of its test.
        thread_local!(pub static GENERATION: Cell<u32> = const { Cell::new(1) });

        pub fn generation() -> u32 {
            GENERATION.get()
        }
    }

    pub mod native {
        pub mod memory {
            pub struct Pages(Vec<u64>);

            impl Pages {
                pub fn new(bytes: usize) -> std::io::Result<Self> {
                    Ok(Self(vec![0; bytes / 8]))
                }

                pub fn words(&mut self) -> &mut [u64] {
                    &mut self.0
                }
            }
        }
    }
}
