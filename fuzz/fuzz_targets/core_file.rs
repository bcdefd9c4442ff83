#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sigdump::fuzzing::core_file(bytes));
