//! Filters through an edited BTree, bitmap or label list index.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pilum_fuzz::tables::scalar_index(input));
