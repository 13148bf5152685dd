//! Each kind of data gets the cascade that suits it, and comes back exactly.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::i256;
use arrow_schema::{DataType, Field, Schema};
use fastrand::Rng;
use pilum::{COMPRESSION_KEY, Error, FileWriter, MemoryStorage, Storage};

use crate::{NAME, assert_holds, file_of, noise, one_column, prose, random, samples, stored, write_with};

const ROWS: usize = 20_011;

fn generate<T>(mut value: impl FnMut(usize, &mut Rng) -> T) -> Vec<T> {
    let mut random = random();
    (0..ROWS).map(|row| value(row, &mut random)).collect()
}

#[track_caller]
fn assert_stored(array: impl Array + 'static, encoding: &str, most_bits: f64) {
    let (_, found, bits) = stored(array);
    assert!(
        found == encoding && bits <= most_bits,
        "{found} at {bits:.2} bits, not {encoding} within {most_bits}"
    );
}

#[test]
fn integers_take_the_bits_of_their_range() {
    assert_stored(
        Int64Array::from(generate(|_, random| random.i64(-2048..2048) - (1 << 50))),
        "bit-packed",
        12.3,
    );
    assert_stored(UInt64Array::from(generate(|_, random| u64::MAX - random.u64(..8))), "bit-packed", 3.3);
    assert_stored(Int8Array::from(generate(|_, random| random.i8(-4..4))), "bit-packed", 3.3);
    assert_stored(BooleanArray::from(generate(|_, random| random.bool())), "bit-packed", 1.2);
    assert_stored(Int64Array::from(generate(|_, random| random.i64(..))), "plain", 64.6);
}

#[test]
fn every_width_round_trips_with_and_without_outliers() {
    for width in 0..64 {
        let mut random = random();
        let mut value = |row: usize| {
            if row >= 1024 && row.is_multiple_of(97) {
                random.i64(..)
            } else {
                random.i64(0..=i64::MAX >> (63 - width))
            }
        };
        stored(Int64Array::from_iter_values((0..2100).map(&mut value)));
    }
    stored(Int64Array::from_iter_values((0..2100).map(|row| [i64::MIN, i64::MAX, 0][row / 50 % 3])));
}

#[test]
fn outliers_are_patched_rather_than_widening_their_block() {
    let rare =
        generate(|row, random| if row % 200 == 0 { random.i64(0..1 << 40) } else { random.i64(0..16) });
    assert_stored(Int64Array::from(rare), "bit-packed", 4.6);
    let frequent =
        generate(|row, random| if row % 5 == 0 { random.i64(0..1 << 20) } else { random.i64(0..16) });
    assert_stored(Int64Array::from(frequent), "bit-packed", 8.6);
}

#[test]
fn runs_slopes_and_slow_drifts_take_a_few_bits() {
    assert_stored(Int64Array::from(generate(|row, _| (row / 700 * 7919 % 1000) as i64)), "bit-packed", 0.3);
    assert_stored(Int64Array::from(generate(|row, _| 1_000_000 - 37 * row as i64)), "bit-packed", 0.3);
    let mut key = 0;
    let short_runs = generate(|_, random| {
        key += i64::from(random.u8(..4) == 0);
        key
    });
    assert_stored(Int64Array::from(short_runs), "bit-packed", 1.5);
    let walk = generate(|_, random| {
        key += random.i64(-100..=100);
        key
    });
    assert_stored(Int64Array::from(walk), "bit-packed", 10.5);
}

#[test]
fn a_common_factor_is_divided_out_only_if_every_value_has_it() {
    let mut seconds = generate(|_, random| 1_700_000_000_123 - random.i64(0..1 << 16) * 1000);
    assert_stored(TimestampMillisecondArray::from(seconds.clone()), "bit-packed", 16.5);
    seconds[1] += 8;
    stored(TimestampMillisecondArray::from(seconds));
}

#[test]
fn decimals_that_fit_64_bits_are_narrowed() {
    assert_stored(Decimal128Array::from(generate(|_, random| random.i128(-500..500))), "bit-packed", 10.3);
    let wide =
        |value| Decimal256Array::from(generate(|_, random| i256::from_i128(value + random.i128(-9..0))));
    assert_stored(wide(0), "bit-packed", 4.3);
    assert_stored(wide(1 << 100), "dictionary", 4.5);
    assert_stored(Decimal128Array::from(generate(|_, random| random.i128(0..1 << 100))), "plain", 129.5);
}

#[test]
fn short_decimal_floats_are_stored_as_digits_and_the_others_exactly() {
    let odd = [f64::NAN, -f64::NAN, -0.0, f64::INFINITY, f64::MIN_POSITIVE, std::f64::consts::PI, 1e300];
    let price = |row: usize, random: &mut Rng| match odd.get(row % 1000) {
        Some(&odd) => odd,
        None => f64::from(random.i32(-30_000..30_000)) / 100.0,
    };
    assert_stored(Float64Array::from(generate(price)), "alp", 16.6);
    assert_stored(Float32Array::from(generate(|row, random| price(row, random) as f32)), "alp", 16.6);
}

#[test]
fn other_floats_share_their_exponents_and_drop_their_trailing_zeros() {
    assert_stored(
        Float32Array::from(generate(|_, random| (random.f64() - 0.5).powi(3) as f32)),
        "float-bits",
        30.0,
    );
    let widened = generate(|_, random| f64::from((random.f64() + 1.0).ln() as f32));
    assert_stored(Float64Array::from(widened), "float-bits", 29.0);
    stored(Float16Array::from(generate(|_, random| half::f16::from_bits(random.u16(..)))));
    stored(Float64Array::from(generate(|_, random| f64::from_bits(random.u64(..)))));
}

#[test]
fn few_distinct_values_get_a_dictionary() {
    let spread = generate(|_, random| random.i64(..));
    assert_stored(Int64Array::from(generate(|_, random| spread[random.usize(..16)])), "dictionary", 4.4);
    assert_stored(
        Float64Array::from(generate(|_, random| f64::from(random.u8(1..9)).ln())),
        "dictionary",
        3.4,
    );
    for longest in [3, 15, 16, 40, 200] {
        let names: Vec<_> =
            (0..8).map(|name| "\0".repeat(longest * name / 7) + &"é"[..name % 2 * 2]).collect();
        let strings = generate(|_, random| names[random.usize(..8)].clone());
        assert_stored(StringArray::from(strings), "dictionary", 3.8);
    }
    let ids = generate(|_, random| [random.u8(..4); 12]);
    assert_stored(FixedSizeBinaryArray::try_from_iter(ids.into_iter()).unwrap(), "dictionary", 2.4);
}

#[test]
fn prose_gets_a_symbol_table_and_noise_stays_plain() {
    assert_stored(LargeStringArray::from(generate(|row, random| prose(random, row % 120))), "symbols", 200.0);
    assert_stored(BinaryArray::from_iter_values(generate(|_, random| noise(random, 20))), "plain", 163.0);
}

#[test]
fn ids_tokens_images_and_source_files_get_encodings_of_their_own() {
    let most_bits = [1000.0, 480.0, 132.0, 4300.0, 2500.0];
    for ((encoding, array), most_bits) in samples::columns(1500).into_iter().zip(most_bits) {
        assert_stored(array, encoding, most_bits);
    }
}

#[test]
fn digits_keep_their_case_and_give_way_to_any_other_string() {
    let ids = |spell: fn(usize, u128) -> String| {
        StringArray::from(generate(|row, random| spell(row, random.u128(..))))
    };
    assert_stored(ids(|_, id| format!("{id:032X}")), "digits", 131.0);
    assert_stored(
        ids(|_, id| format!("sha256:é{id:032x}{:031x} and a long tail of text", !id >> 4)),
        "digits",
        262.0,
    );
    let odd_ones: [fn(usize, u128) -> String; 3] = [
        |row, id| if row == 9000 { format!("{id:032X}") } else { format!("{id:032x}") },
        |row, id| format!("{:031x}{}", id >> 4, if row == ROWS - 1 { 'g' } else { '0' }),
        |row, id| if row == 9000 { "n/a".into() } else { format!("{id:032x}") },
    ];
    for spell in odd_ones {
        assert_ne!(stored(ids(spell)).1, "digits");
    }
    let marked = generate(|_, random| [0xFF, b'0' + random.u8(..10), 0xFE].repeat(20));
    stored(BinaryArray::from_iter_values(marked));
}

#[test]
fn ranks_serve_items_of_every_width_and_vectors_of_small_whole_numbers() {
    fn lists<T: ArrowPrimitiveType>(item: fn(i32) -> T::Native) -> ListArray {
        let row = |row: u64| {
            Some((0..row % 40).map(move |at| (at != 30).then(|| item(samples::token(row << 8 | at)))))
        };
        ListArray::from_iter_primitive::<T, _, _>((0..3000).map(row))
    }
    assert_stored(
        lists::<types::Int8Type>(|id| if id % 7 == 0 { id as i8 } else { id as i8 % 2 * 100 }),
        "ranks",
        110.0,
    );
    assert_stored(lists::<types::UInt16Type>(|id| id as u16), "ranks", 190.0);
    assert_stored(lists::<types::Int64Type>(|id| i64::MIN + 3 * i64::from(id)), "ranks", 190.0);
    let mut random = random();
    let descriptors = (0..2000 * 128).map(|_| f32::from(random.u8(..) >> random.u8(..8)));
    assert_stored(crate::vectors(descriptors, 128, None), "ranks", 7.0 * 128.0);
}

#[test]
fn nulls_cost_little_and_what_lay_under_them_stays_out_of_the_file() {
    let valid = generate(|row, _| row % 100 != 0);
    let values = generate(|row, random| if valid[row] { random.i64(0..16) } else { i64::MAX });
    assert_stored(Int64Array::new(values.into(), Some(valid.clone().into())), "bit-packed", 4.5);

    let secret = i64::from_le_bytes(*b"hidden!!");
    let values = generate(|row, random| if valid[row] { random.i64(..) } else { secret });
    let batch = one_column(Arc::new(Int64Array::new(values.into(), Some(valid.into()))));
    let bytes = write_with(&batch, ROWS, &Default::default()).read(NAME).unwrap();
    assert!(!bytes.windows(8).any(|window| window == b"hidden!!"));
}

#[test]
fn large_repetitive_values_are_compressed_and_large_noise_is_not() {
    let mut random = random();
    let compression = |values: Vec<Vec<u8>>| {
        let batch = one_column(Arc::new(BinaryArray::from_iter_values(values)));
        let file = file_of(&batch);
        assert_holds(&file, &batch);
        file.describe().unwrap()[0].pages[0].compression.map(pilum::Compression::name)
    };
    assert_eq!(compression((0..20).map(|_| noise(&mut random, 100).repeat(40)).collect()), Some("lz4"));
    let mut narrow = |_| Vec::from_iter((0..70_000).map(|_| random.u8(..64)));
    assert_eq!(compression((0..4).map(&mut narrow).collect()), Some("zstd"));
    assert_eq!(compression((0..20).map(|_| noise(&mut random, 4000)).collect()), None);
}

#[test]
fn a_column_is_compressed_on_request() {
    let schema = |method: &str| {
        let asked = HashMap::from([(COMPRESSION_KEY.to_owned(), method.to_owned())]);
        let field = |name, data_type| Field::new(name, data_type, true).with_metadata(asked.clone());
        Arc::new(Schema::new(vec![field("text", DataType::Utf8), field("number", DataType::Int64)]))
    };
    let texts = Arc::new(StringArray::from(generate(|row, random| (row % 9 > 0).then(|| prose(random, 50)))));
    let numbers = Arc::new(Int64Array::from(generate(|_, random| random.i64(0..1000))));
    for method in ["zstd", "LZ4"] {
        let batch = RecordBatch::try_new(schema(method), vec![texts.clone(), numbers.clone()]).unwrap();
        let file = file_of(&batch);
        assert_holds(&file, &batch);
        let text = file.describe().unwrap().remove(0);
        assert_eq!(text.pages[0].compression.map(pilum::Compression::name), Some(&*method.to_lowercase()));
        assert!(text.bytes < texts.value_data().len() as u64 * 2 / 3);
    }
    let refused =
        FileWriter::create_in(Arc::new(MemoryStorage::new()), NAME, schema("gzip"), &Default::default());
    assert!(matches!(refused, Err(Error::InvalidInput(why)) if why.contains("gzip") && why.contains("text")));
}
