//! Opens and reads a table with an edited root, manifest part or set of rows.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pilum_fuzz::tables::manifest(input));
