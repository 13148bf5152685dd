//! Reads edited files of each layout.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pilum_fuzz::files::layouts(input));
