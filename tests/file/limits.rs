//! Schemas at and past the stated limits, and arrays that do not fit their schema.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch, StructArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, Schema, TimeUnit, UnionMode};
use pilum::{Context, Error, FileWriter, MemoryStorage, Result};

use crate::common::{batch, ints};
use crate::generate::Generator;
use crate::round_trip::{NAME, assert_round_trip, file_of};

fn create(fields: Vec<Field>) -> Result<FileWriter> {
    FileWriter::create_in(
        Arc::new(MemoryStorage::new()),
        NAME,
        Schema::new(fields).into(),
        &Context::default(),
    )
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, cause: &str) {
    match outcome {
        Err(Error::InvalidInput(why)) => assert!(why.contains(cause), "{why}"),
        other => panic!("expected a refusal, got {:?}", other.err()),
    }
}

/// Lists and structs in turn, around two numbers.
fn nested(depth: usize) -> RecordBatch {
    let wrap = |inner: ArrayRef, level: usize| -> ArrayRef {
        let field = Arc::new(Field::new("inner", inner.data_type().clone(), true));
        match level % 2 {
            0 => Arc::new(ListArray::new(field, OffsetBuffer::from_lengths([2, 0]), inner, None)),
            _ => Arc::new(StructArray::new([field].into(), vec![inner], Some(vec![true, false].into()))),
        }
    };
    batch([("deep", (0..depth).fold(ints([1, 2]), wrap))])
}

#[test]
fn nesting_stops_at_64_levels() {
    assert_round_trip(&[nested(64)], &Context::default(), &mut Generator::new(1, &[]));
    assert_refused(file_of(&[nested(65)], &Context::default()), "more than 64 deep");
}

#[test]
fn leaves_stop_at_100_000() {
    let wide = |leaves: usize| {
        let children: Vec<_> =
            (0..leaves).map(|leaf| Field::new(leaf.to_string(), DataType::Int8, true)).collect();
        create(vec![Field::new_struct("wide", children, true)])
    };
    wide(100_000).unwrap().finish().unwrap();
    assert_refused(wide(100_001), "100000 leaf columns");
}

#[test]
fn a_type_that_unfolds_into_billions_of_leaves_is_refused_at_once() {
    let double = |inner: Field, _| {
        Field::new_struct("pair", Vec::from_iter(std::iter::repeat_n(Arc::new(inner), 2)), true)
    };
    assert_refused(create(vec![(0..40).fold(Field::new("x", DataType::Int8, true), double)]), "leaf columns");
}

#[test]
fn types_that_cannot_be_stored_are_refused_by_name() {
    let coded = |values| DataType::Dictionary(DataType::Int8.into(), Box::new(values));
    let huge = DataType::new_fixed_size_list(DataType::FixedSizeBinary(1 << 20), 1 << 12, true);
    for data_type in [
        DataType::Time32(TimeUnit::Nanosecond),
        DataType::FixedSizeBinary(-1),
        coded(coded(DataType::Utf8)),
        huge,
    ] {
        assert_refused(create(vec![Field::new("odd", data_type, true)]), "\"odd\"");
    }
    let text_blob = Field::new("odd", DataType::Utf8, true).with_metadata([(pilum::BLOB_KEY, "true")]);
    assert_refused(create(vec![text_blob]), "only binary columns");
}

#[test]
fn the_fixed_size_values_of_a_union_stop_at_64_kibibytes() {
    let union = |items| {
        let child = Field::new("child", DataType::new_fixed_size_list(DataType::Null, items, false), true);
        create(vec![Field::new_union("either", [0], [child], UnionMode::Sparse)])
    };
    union(65_000).unwrap().finish().unwrap();
    assert_refused(union(1 << 30), "64 KiB");
}

#[test]
fn a_null_in_a_column_that_is_not_nullable_is_refused() {
    let mut writer = create(vec![Field::new("x", DataType::Int64, false)]).unwrap();
    assert_refused(
        writer.write(&batch([("x", Arc::new(Int64Array::from(vec![Some(1), None])))])),
        "not nullable",
    );
}
