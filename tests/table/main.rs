//! Tables: changes, history, upkeep, races and faults.

#[path = "../common/mod.rs"]
mod common;

mod appends;
mod backup;
mod branch_faults;
mod branch_model;
mod branches;
mod bulk;
mod categories;
mod changes;
mod columns;
mod disk;
mod faults;
mod golden;
mod growth;
mod history;
mod in_place;
mod merges;
mod model;
mod outside;
mod paths;
mod races;
mod repair;
mod rust_api;
mod staging;
mod steady;
mod threads;
mod transactions;
mod upkeep;
mod values;

use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, RecordBatch, RecordBatchReader};
use common::{batch, ints, ints_of, stream};
use disk::Disk;
use pilum::{NewColumns, Table};

/// Rows with these keys, all with the same value.
fn rows(keys: impl IntoIterator<Item = i64>, value: i64) -> impl RecordBatchReader + Send {
    pairs(&keys.into_iter().map(|key| (key, value)).collect::<Vec<_>>())
}

fn pairs(rows: &[(i64, i64)]) -> impl RecordBatchReader + Send + use<> {
    stream(&batch([
        ("key", ints(rows.iter().map(|row| row.0))),
        ("value", ints(rows.iter().map(|row| row.1))),
    ]))
}

/// For each key, `len` bytes that follow from it and that no encoding can shorten.
fn images(keys: impl IntoIterator<Item = i64>, len: usize) -> ArrayRef {
    let image = |key: i64| {
        let mut bytes = vec![0; len];
        fastrand::Rng::with_seed(key as u64).fill(&mut bytes);
        bytes
    };
    Arc::new(BinaryArray::from_iter_values(keys.into_iter().map(image)))
}

/// [`pairs`], each with an image of `len` bytes.
fn with_images(rows: &[(i64, i64)], len: usize) -> RecordBatch {
    let keys = rows.iter().map(|row| row.0);
    batch([
        ("key", ints(keys.clone())),
        ("value", ints(rows.iter().map(|row| row.1))),
        ("image", images(keys, len)),
    ])
}

fn everything(table: &Table) -> RecordBatch {
    table.scan().to_batch().unwrap()
}

fn column(table: &Table, name: &str) -> Vec<i64> {
    ints_of(&table.scan().columns([name]).to_batch().unwrap(), name)
}

/// Each row's key and value, in scan order.
fn contents(table: &Table) -> Vec<(i64, i64)> {
    let all = table.scan().columns(["key", "value"]).to_batch().unwrap();
    ints_of(&all, "key").into_iter().zip(ints_of(&all, "value")).collect()
}

/// A table of the keys `0..count`, each with the value 0, on a disk of its own.
fn new_table(count: i64) -> (Arc<Disk>, Table) {
    let disk = Disk::new();
    let table = Table::create(disk.clone(), rows(0..count, 0)).unwrap();
    (disk, table)
}

/// The column `name`, computed from the column `source`.
fn derived(name: &'static str, source: &'static str, function: fn(i64) -> i64) -> NewColumns {
    let compute =
        move |rows: &RecordBatch| Ok(batch([(name, ints(ints_of(rows, source).into_iter().map(function)))]));
    NewColumns::computed(compute).reads([source])
}

/// Asserts that a call failed with this kind of error, and that the message has these words.
macro_rules! assert_fails {
    ($result:expr, $kind:ident, $words:expr) => {
        match $result.map(drop) {
            Err(pilum::Error::$kind(message)) => assert!(message.contains($words), "{message}"),
            other => panic!("expected {}, got {other:?}", stringify!($kind)),
        }
    };
}
use assert_fails;
