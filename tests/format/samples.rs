//! Columns that suit the encodings of format version 2. The fuzzers edit files of them too.

use std::sync::Arc;

use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::*;

/// Scatters numbers by arithmetic alone, so that no library's generator can change the rows.
pub fn mix(number: u64) -> u64 {
    let spread = (number + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (spread ^ spread >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// One of 1,024 scattered ids, each about as common as one over its rank.
pub fn token(seed: u64) -> i32 {
    let rank = mix(seed) >> 54 >> (mix(!seed >> 1) % 11);
    (mix(rank) % 50_000) as i32
}

/// Lines in which a few names of its own recur, as in a source file.
pub fn source_file(row: u64, lines: u64) -> String {
    let word = |seed| {
        ["scene", "frame", "index", "count", "reader", "label", "speed", "route"][(mix(seed) >> 61) as usize]
    };
    let name = |line: u64| {
        let seed = 64 * row + 8 * (mix(row * lines + line) >> 62);
        (seed..seed + 8).map(word).collect::<Vec<_>>().join("_")
    };
    (0..lines).map(|line| format!("    {} = {}\n", name(line), line % 7)).collect()
}

/// Each is named after its encoding.
pub fn columns(rows: u64) -> Vec<(&'static str, ArrayRef)> {
    let is_set = |row: u64| row % 50 != 7;
    let tokens = |row: u64, len: u64| (0..len).map(move |at| Some(token(row << 12 | at)));
    let documents = (0..rows).map(|row| is_set(row).then(|| tokens(row, row * 37 % 200)));
    let padded = (0..rows).map(|row| {
        let ids = tokens(row, 20 + row % 30).map(|id| id.map(i64::from));
        Some(ids.chain(std::iter::repeat(Some(50_256))).take(128))
    });
    let id = |row: u64| {
        format!(
            "{:08x}-{:04x}-4{:03x}-{:016x}",
            mix(row) >> 32,
            mix(row) % 0xFFFF,
            row % 4096,
            mix(!row >> 1)
        )
    };
    let image = |row: u64| -> Vec<u8> {
        (0..20)
            .chain((0..60 + row % 9).map(|at| (row << 20) + 99 + at))
            .flat_map(|seed| mix(seed).to_le_bytes())
            .collect()
    };
    vec![
        ("ranks", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(documents))),
        ("ranks+repeats", Arc::new(FixedSizeListArray::from_iter_primitive::<Int64Type, _, _>(padded, 128))),
        ("digits", Arc::new(StringArray::from_iter((0..rows).map(|row| is_set(row).then(|| id(row)))))),
        ("prefixed", Arc::new(BinaryArray::from_iter((0..rows).map(|row| is_set(row).then(|| image(row)))))),
        (
            "symbols+repeats",
            Arc::new(StringArray::from_iter(
                (0..rows).map(|row| is_set(row).then(|| source_file(row, 10 + row % 30))),
            )),
        ),
    ]
}
