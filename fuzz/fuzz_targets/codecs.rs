//! Reads edited files of each encoding and compression.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pilum_fuzz::files::codecs(input));
