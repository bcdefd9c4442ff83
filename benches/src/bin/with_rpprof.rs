//! The shared measurements, of the `rpprof` crate.

sigdump_benches::peer!(rpprof);
