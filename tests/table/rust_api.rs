//! What a Rust caller leans on: the forms of input, the facts of an error, and `Debug`.

use std::error::Error as _;
use std::io::ErrorKind;
use std::sync::Arc;

use pilum::arrow_array::{RecordBatch, RecordBatchIterator};
use pilum::arrow_schema::ArrowError;
use pilum::{Error, MemoryStorage, NewColumns, Table};

use crate::common::{batch, ints, ints_of, table_of};

#[test]
fn a_batch_or_a_list_goes_wherever_a_stream_does() {
    let rows = |ids: std::ops::Range<i64>| batch([("id", ints(ids))]);
    let mut table = Table::create(Arc::new(MemoryStorage::new()), rows(0..2)).unwrap();
    assert_eq!(table.append(vec![rows(2..3), rows(3..5)]).unwrap(), 3);
    assert_eq!(table.append(Vec::<RecordBatch>::new()).unwrap(), 0);
    assert_eq!(table.upsert(&[rows(4..7)][..], ["id"]).run().unwrap().inserted, 2);
    let doubled = batch([("id", ints(0..7)), ("twice", ints((0..7).map(|id| 2 * id)))]);
    table.add_columns(NewColumns::joined(doubled, ["id"])).unwrap();
    assert_eq!(ints_of(&table.scan().to_batch().unwrap(), "twice"), [0, 2, 4, 6, 8, 10, 12]);
}

#[test]
fn an_error_of_the_input_is_the_source_of_the_error_of_the_write() {
    let rows = batch([("id", ints(0..2))]);
    let failure = ArrowError::ExternalError(Box::new("x".parse::<i32>().unwrap_err()));
    let error = table_of(&rows).append(RecordBatchIterator::new([Err(failure)], rows.schema())).unwrap_err();
    assert!(error.source().unwrap().is::<std::num::ParseIntError>());
}

#[test]
fn an_error_of_the_system_keeps_its_path_and_kind() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = Table::create(file.path().join("table"), batch([("id", ints(0..2))])).unwrap_err();
    assert!(matches!(error, Error::Io(_)), "{error:?}");
    assert_eq!(error.io_kind(), Some(ErrorKind::NotADirectory));
    assert!(error.path().unwrap().starts_with(file.path().to_str().unwrap()));
}

#[test]
fn debug_shows_no_credentials() {
    let options = Table::at("s3://bucket/scenes").storage_options([("secret_access_key", "hunter2")]);
    let shown = format!("{options:?} {:?}", options.clone().repairing());
    assert!(shown.contains("scenes") && !shown.contains("hunter2"), "{shown}");
}
