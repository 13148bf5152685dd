//! Takes foreign keys out of any bytes as a listing. The module is included, which spares building the cloud clients.
#![no_main]

#[path = "../../src/io/cloud/listing.rs"]
mod listing;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let is_path = |key: &str| !key.contains("..");
    if let Some(kept) = listing::without_foreign_keys(input, is_path) {
        assert!(kept.len() < input.len());
        assert_eq!(listing::without_foreign_keys(kept.as_bytes(), is_path), None);
    }
});
