//! Searches through an edited full-text index.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pilum_fuzz::tables::text_index(input));
