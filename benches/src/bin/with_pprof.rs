//! The shared measurements, of the `pprof` crate.

sigdump_benches::peer!(pprof);
