//! Round trips on every instruction set, and damaged input.

use super::*;
use crate::kernel::for_each_level;

/// Phrases of a small vocabulary, mixed with empty strings and bytes that the table has never seen.
fn strings(seed: u64, count: usize, most_words: usize) -> (Vec<i32>, Vec<u8>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let words: Vec<Vec<u8>> = (0..200)
        .map(|_| (0..random.usize(1..20)).map(|_| random.choice(*b"abcdefgh \0\xFF").unwrap()).collect())
        .collect();
    let mut offsets = vec![3];
    let mut data = vec![0; 3];
    for _ in 0..count {
        for _ in 0..random.usize(..=most_words) {
            data.extend(&words[random.usize(..words.len())]);
            data.extend((random.u8(..) < 8).then(|| random.u8(..)));
        }
        offsets.push(data.len() as i32);
    }
    (offsets, data)
}

fn table_of(encoder: &SymbolEncoder) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.write_table(&mut bytes);
    bytes
}

fn run<'a>(table: &SymbolTable, bytes: &'a [u8]) -> crate::kernel::symbols::PackedCodes<'a> {
    crate::kernel::symbols::PackedCodes { bytes, bits: table.code_bits() }
}

#[test]
fn strings_decode_alone_and_in_runs_at_every_level() {
    for (seed, count, most_words) in [(1, 20_000, 1), (2, 3000, 9), (3, 5, 9000)] {
        let (offsets, data) = strings(seed, count, most_words);
        let encoder = SymbolEncoder::train(&offsets, &data, 8 << 20).unwrap();
        let table = SymbolTable::load(&table_of(&encoder)).unwrap();
        let mut first = None;
        for_each_level(|level| {
            let mut encoded = Codes::default();
            let mut packed = Vec::new();
            encoder.encode(&offsets, &data, &mut encoded);
            encoder.pack(&encoded.codes, &mut packed);
            assert!(packed.len() < data.len() / 2, "{} of {}", packed.len(), data.len());
            assert_eq!(first.get_or_insert_with(|| packed.clone()), &packed, "{level:?}");

            let mut out = vec![0; data.len() + SLACK];
            let mut ends = vec![0; count];
            assert_eq!(
                table
                    .decode_run(
                        run(&table, &packed),
                        &encoded.offsets,
                        &mut out,
                        3,
                        &mut ends,
                        &mut Vec::new()
                    )
                    .unwrap(),
                data.len()
            );
            assert_eq!((&out[..data.len()], &ends[..]), (&data[..], &offsets[1..]));
            for (codes, bytes) in encoded.offsets.windows(2).zip(offsets.windows(2)) {
                let len = table
                    .decode_run(run(&table, &packed), codes, &mut out, 0, &mut [0], &mut Vec::new())
                    .unwrap();
                assert_eq!(out[..len], data[bytes[0] as usize..bytes[1] as usize]);
            }
        });
    }
}

#[test]
fn noise_gets_no_table() {
    let mut data = vec![0; 1 << 18];
    fastrand::Rng::with_seed(4).fill(&mut data);
    assert!(SymbolEncoder::train(&[0, data.len() as i64], &data, 0).is_none());
}

#[test]
fn short_tables_codes_and_outputs_are_errors() {
    let (offsets, data) = strings(5, 1000, 5);
    let bytes = table_of(&SymbolEncoder::train(&offsets, &data, 0).unwrap());
    assert!((0..bytes.len()).step_by(7).all(|len| SymbolTable::load(&bytes[..len]).is_err()));
    let table = SymbolTable::load(&bytes).unwrap();
    assert!(
        table.decode_run(run(&table, &[0; 8]), &[0, 8], &mut [0; 256], 0, &mut [0], &mut Vec::new()).is_err()
    );
    assert!(
        table
            .decode_run(run(&table, &[0; 80]), &[0, 20], &mut [0; 32], 0, &mut [0], &mut Vec::new())
            .is_err()
    );
    assert!(
        table
            .decode_run(run(&table, &[0; 80]), &[0, 40], &mut [0; 32], 0, &mut [0], &mut Vec::new())
            .is_err()
    );
    assert!(
        table
            .decode_run(run(&table, &[0; 80]), &[40, 0], &mut [0; 256], 0, &mut [0], &mut Vec::new())
            .is_err()
    );
}
