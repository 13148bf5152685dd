//! Writes generated arrays of every type, and checks what comes back.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pilum_fuzz::files::round_trip(input));
