//! Parses any text as a filter, and runs it.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pilum_fuzz::tables::filter_text(input));
