//! Searches through an edited IVF-PQ model or segment.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pilum_fuzz::tables::vector_index(input));
