//! Compares, merges and backs up branches, with an edited root, merge base, list of branches or backup's note.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pilum_fuzz::branches::branches(input));
