//! Truncated, damaged, foreign and newer files give an error that names the file and the cause.

use std::sync::Arc;

use arrow_array::{BinaryArray, Float64Array, Int32Array, RecordBatch, StringArray};
use arrow_schema::Schema;
use pilum::{BLOB_KEY, Context, Error, Result};

use crate::common::{batch, ints};
use crate::round_trip::{NAME, batches_of, file_of, open};

const ROWS: i32 = 400;

/// A column for each layout, and a symbol table.
fn sample() -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = |every: i32, len: usize| {
        let value = |row| (row % every == 0).then(|| (0..len).map(|_| random.u8(..)).collect::<Vec<_>>());
        Arc::new((0..ROWS).map(value).collect::<BinaryArray>())
    };
    let data = batch([
        ("id", ints(0..ROWS.into())),
        ("constant", ints((0..ROWS).map(|_| 7))),
        ("sparse", Arc::new((0..ROWS).map(|row| (row % 150 == 0).then_some(row)).collect::<Int32Array>())),
        (
            "price",
            Arc::new((0..ROWS).map(|row| f64::from(row * row % 977) / 100.0).collect::<Float64Array>()),
        ),
        (
            "uri",
            Arc::new(StringArray::from_iter_values((0..ROWS).map(|row| format!("s3://clips/of/{row}.mp4")))),
        ),
        ("large", noise(100, 600)),
        ("blob", noise(90, 100)),
    ]);
    let mut fields = data.schema().fields().to_vec();
    Arc::make_mut(&mut fields[6]).set_metadata([(BLOB_KEY, "true")]);
    RecordBatch::try_new(Schema::new(fields).into(), data.columns().to_vec()).unwrap()
}

/// With a cache of its own, since every copy of a file has the same id.
fn fresh_context() -> Context {
    Context::builder().threads(1).build().unwrap()
}

fn sample_file() -> Vec<u8> {
    file_of(&[sample()], &Context::default()).unwrap()
}

fn read_all(file: &[u8]) -> Result<RecordBatch> {
    open(file, &fresh_context())?.take(&(0..ROWS as u64).collect::<Vec<_>>()).run()
}

#[track_caller]
fn assert_corrupt(error: &Error, cause: &str) {
    assert!(matches!(error, Error::Corrupt(why) if why.contains(NAME) && why.contains(cause)), "{error:?}");
}

#[test]
fn no_flipped_bit_changes_a_result_or_escapes_verification() {
    let (data, mut file) = (sample(), sample_file());
    let mut refused = 0;
    for byte in 0..file.len() {
        file[byte] ^= 1 << (byte % 8);
        match read_all(&file) {
            Ok(found) => assert_eq!(found, data, "byte {byte}"),
            Err(error) => {
                assert_corrupt(&error, "");
                refused += 1;
            }
        }
        assert_corrupt(&open(&file, &Context::default()).and_then(|reader| reader.verify()).unwrap_err(), "");
        file[byte] ^= 1 << (byte % 8);
    }
    assert!(
        refused > file.len() * 9 / 10,
        "only padding goes unread, but {refused} of {} failed",
        file.len()
    );
}

#[test]
fn a_scan_ends_in_an_error_at_the_damage() {
    let mut file = sample_file();
    file[12] ^= 0x10;
    assert_corrupt(&batches_of(open(&file, &fresh_context()).unwrap().scan()).unwrap_err(), "checksum");
}

#[test]
fn every_truncation_is_refused() {
    let file = sample_file();
    for len in 0..file.len() {
        assert_corrupt(&open(&file[..len], &Context::default()).unwrap_err(), "truncated");
    }
    for missing in [1, 64, 4096] {
        assert_corrupt(&read_all(&file[missing..]).unwrap_err(), "");
    }
}

#[test]
fn the_intact_body_of_another_file_is_refused() {
    let (mut file, twin) = (sample_file(), sample_file());
    let half = file.len() / 2;
    file[..half].copy_from_slice(&twin[..half]);
    assert_corrupt(&read_all(&file).unwrap_err(), "checksum");
}

#[test]
fn files_of_other_formats_are_refused() {
    let parquet = [&b"PAR1"[..], &[0; 100], b"PAR1"].concat();
    for file in [&parquet[..], b"id,name\n1,a\n", &[0; 100_000], &[]] {
        assert_corrupt(&open(file, &Context::default()).unwrap_err(), "not a pilum file");
    }
}

#[test]
fn a_file_of_a_newer_format_asks_for_an_upgrade() {
    // Counted from the end, as in spec/envelope.md.
    const FOOTER_LEN: usize = 28;
    const FEATURES: usize = 20;
    const VERSION: usize = 16;
    const CHECKSUM: usize = 12;
    const TRAILER: usize = 44;
    for field in [FEATURES, VERSION] {
        let mut file = sample_file();
        let end = file.len();
        let word = |file: &[u8], at: usize| u32::from_le_bytes(file[end - at..][..4].try_into().unwrap());
        let sealed = end - TRAILER - word(&file, FOOTER_LEN) as usize..end - CHECKSUM;
        let mask = word(&file, CHECKSUM) ^ crc32fast::hash(&file[sealed.clone()]);
        file[end - field] += 1;
        let resealed = crc32fast::hash(&file[sealed]) ^ mask;
        file[end - CHECKSUM..][..4].copy_from_slice(&resealed.to_le_bytes());
        let error = read_all(&file).unwrap_err();
        assert!(
            matches!(&error, Error::Unsupported(why) if why.contains(NAME) && why.contains("upgrade")),
            "{error}"
        );
    }
}
