//! A checked-in file for each format version, which every later reader must read.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use arrow_schema::{Field, Schema};
use pilum::{COMPRESSION_KEY, FileReader, FileWriter};

pub use crate::samples::mix;
use crate::{assert_holds, samples, vectors};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format/golden/v1.pilum");
const PATH_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format/golden/v2.pilum");
pub const ROWS: u64 = 1100;

pub fn column<A: Array + FromIterator<Option<T>> + 'static, T>(value: impl Fn(u64) -> Option<T>) -> ArrayRef {
    Arc::new((0..ROWS).map(value).collect::<A>())
}

pub fn rows() -> RecordBatch {
    let small = |row, bits: u32| (mix(row) >> (64 - bits)) as i64;
    let word = |row| ["sedan ", "suv ", "truck ", "bus "][small(row, 2) as usize];
    let sentence = |row: u64| (0..6).map(|at| word(row * 6 + at)).collect::<String>();
    let rare = |row: u64| row % 100 == 3;
    let descriptor = |item: u64| small(item, if item.is_multiple_of(11) { 12 } else { 7 }) as f32;
    let lists = (0..ROWS)
        .map(|row| (row % 7 > 0).then(|| vec![(row % 5 > 0).then_some(row as i32); row as usize % 3]));
    let columns = [
        ("slope", column::<Int64Array, _>(|row| Some(5000 - 3 * row as i64))),
        ("runs", column::<Int32Array, _>(|row| Some(small(row / 90, 20) as i32))),
        ("anchors", column::<Int64Array, _>(|row| Some(small(row / 16, 30) + small(row, 3)))),
        ("patched", column::<Int64Array, _>(|row| Some(small(row, if rare(row) { 40 } else { 3 })))),
        ("scaled", column::<Decimal128Array, _>(|row| Some(i128::from(small(row, 6) - 9) * 100))),
        ("flag", column::<BooleanArray, _>(|row| (row % 4 > 0).then(|| small(row, 1) == 1))),
        (
            "alp",
            column::<Float64Array, _>(|row| {
                Some(if rare(row) { -0.0 } else { small(row, 12) as f64 / 100.0 })
            }),
        ),
        ("float_bits", column::<Float32Array, _>(|row| Some((small(row, 30) - (1 << 29)) as f32 / 7e20))),
        ("plain", column::<UInt8Array, _>(|row| Some(small(row, 8) as u8))),
        ("number_dictionary", column::<UInt64Array, _>(|row| Some(mix(mix(row) % 5)))),
        ("string_dictionary", column::<StringArray, _>(|row| Some(word(row)))),
        ("symbols", column::<StringArray, _>(|row| Some(sentence(row)))),
        (
            "uneven",
            column::<BinaryArray, _>(|row| Some(vec![small(row, 8) as u8; if row == 9 { 4100 } else { 1 }])),
        ),
        ("constant", column::<StringArray, _>(|_| Some("same"))),
        ("sparse", column::<Int64Array, _>(|row| rare(row).then(|| small(row, 20)))),
        ("lists", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        (
            "vectors",
            Arc::new(vectors((0..ROWS * 128).map(descriptor), 128, Some((0..ROWS).map(rare).collect()))),
        ),
        ("large", column::<StringArray, _>(|row| rare(row).then(|| sentence(row).repeat(200)))),
        ("zstd", column::<StringArray, _>(|row| Some(format!("GET /scenes/{row}")))),
    ];
    let field = |(name, array): &(&str, ArrayRef)| {
        let asked = (*name == "zstd").then(|| (COMPRESSION_KEY.to_owned(), "zstd".to_owned()));
        Field::new(*name, array.data_type().clone(), true).with_metadata(HashMap::from_iter(asked))
    };
    let schema = Schema::new(columns.iter().map(field).collect::<Vec<_>>());
    RecordBatch::try_new(Arc::new(schema), columns.map(|(_, array)| array).into()).unwrap()
}

#[test]
fn the_golden_file_holds_every_layout_and_encoding_and_reads_back() {
    let file = FileReader::open(PATH).unwrap();
    file.verify().unwrap();
    assert_holds(&file, &rows());
    let pages = file.describe().unwrap().into_iter().flat_map(|column| column.pages);
    let names: BTreeSet<_> = pages
        .flat_map(|page| {
            [page.layout.name(), page.encoding.name(), page.compression.map_or("", pilum::Compression::name)]
        })
        .collect();
    let expected = "alp bit-packed constant dictionary float-bits lz4 mini-block plain sparse symbols zstd";
    assert!(expected.split(' ').all(|name| names.contains(name)), "{names:?}");
}

fn rows_of_version_2() -> RecordBatch {
    RecordBatch::try_from_iter(samples::columns(200)).unwrap()
}

#[test]
fn the_golden_file_of_version_2_holds_its_encodings_and_reads_back() {
    let file = FileReader::open(PATH_2).unwrap();
    file.verify().unwrap();
    assert_holds(&file, &rows_of_version_2());
    for column in file.describe().unwrap() {
        assert_eq!(column.pages[0].encoding.name(), column.name);
    }
}

#[test]
#[ignore = "run by hand, to add the file of a new format version"]
fn write_the_golden_file() {
    let rows = rows_of_version_2();
    let mut writer = FileWriter::create(PATH_2, rows.schema()).unwrap();
    writer.write(&rows).unwrap();
    writer.finish().unwrap();
}
