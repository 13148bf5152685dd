//! A file that stands alone is filtered, ordered and sampled as a table is.

use std::sync::Arc;

use arrow_array::types::Int8Type;
use arrow_array::{DictionaryArray, Int8Array, RecordBatch, StringArray, UInt64Array};
use arrow_schema::{DataType, Field, Schema};
use pilum::{Control, Counter, Error, Profile, SortKey, col};

use crate::common::{batch, ints, ints_of};
use crate::{collect, file_of};

#[test]
fn a_filter_skips_by_statistics_and_returns_the_rows_that_pass() {
    let rows = 200_000;
    let file = file_of(&batch([("id", ints(0..rows)), ("rest", ints((0..rows).map(|id| id % 7)))]));
    let profile = Profile::default();
    let scan = file.scan().filter(col("id").ge(rows - 20) & (col("rest") * 2).eq(6));
    let found = collect(scan.control(Control::default().profile(&profile)));
    assert_eq!(ints_of(&found, "id"), Vec::from_iter((rows - 20..rows).filter(|id| id % 7 == 3)));
    assert!(profile.count(Counter::RowsSkipped) > rows as u64 / 2);
}

#[test]
fn rows_can_be_ordered_counted_and_named_by_position() {
    let file = file_of(&batch([("x", ints([5, 9, 1, 7]))]));
    let top = collect(file.scan().columns(["x", "_rowid"]).order_by([SortKey::descending("x")]).limit(2));
    assert_eq!(ints_of(&top, "x"), [9, 7]);
    assert_eq!(**top.column(1), UInt64Array::from(vec![1, 3]));
    assert_eq!(file.scan().filter(col("x").gt(4)).count().unwrap(), 3);
    assert_eq!(collect(file.scan().sample(3, 1)).num_rows(), 3);
}

#[test]
fn a_stored_column_named_like_the_row_ids_is_read_as_it_was_written() {
    let file = file_of(&batch([("_rowid", ints([70, 30, 50]))]));
    assert_eq!(ints_of(&file.take(&[2]).columns(["_rowid"]).run().unwrap(), "_rowid"), [50]);
    assert_eq!(ints_of(&collect(file.scan().filter(col("_rowid").gt(40))), "_rowid"), [70, 50]);
    assert!(matches!(file.scan().order_by(["_rowid"]).run(), Err(Error::InvalidInput(_))));
}

#[test]
fn ordered_categories_compare_in_the_order_of_the_file() {
    let names = Arc::new(StringArray::from(vec!["low", "medium", "high"]));
    let sizes = DictionaryArray::<Int8Type>::new(Int8Array::from(vec![2, 0, 1]), names);
    let field =
        Field::new_dictionary("size", DataType::Int8, DataType::Utf8, true).with_dict_is_ordered(true);
    let file =
        file_of(&RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![Arc::new(sizes)]).unwrap());
    assert_eq!(file.scan().filter(col("size").gt("low")).count().unwrap(), 2);
}
