//! Opens and reads any bytes as a file.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pilum_fuzz::files::any_file(input));
