//! A checked-in table that every later release must read, and write to, as this one does.
//!
//! Release 0.1.0 wrote it, in format version 1. It is never written again.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow_array::StringArray;
use pilum::{Index, MemoryStorage, Storage, Table, col};

use crate::common::{batch, ints, stream};
use crate::{assert_fails, derived, everything, rows};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/table/golden")
}

/// A history that uses every kind of manifest entry, inline and in files, and ends in tombstones.
fn write_history(storage: Arc<dyn Storage>) -> pilum::Result<Table> {
    let mut table = Table::at(storage).unique("key").write(rows(0..3000, 0))?;
    table.tag("first", 1)?;
    table.set_metadata(None, [("note", Some("long enough to need a manifest part; ".repeat(250)))])?;
    table.delete(col("key").is_in((0..3000).step_by(2)))?;
    table.compact()?;
    table.append(rows(3000..6000, 1))?;
    table.add_columns(derived("square", "key", |key| key * key))?;
    table.create_index("value", Index::Bitmap)?;
    table.cleanup(Duration::ZERO)?;
    table.transaction(|table| {
        table.set_message("thin out");
        table.delete(col("key").is_in((3000..6000).step_by(2).chain([7])))?;
        let label = batch([("label", Arc::new(StringArray::from(vec!["nine"]))), ("key", ints([9]))]);
        table.add_columns(pilum::NewColumns::joined(stream(&label), ["key"]))?;
        table.rename_column("value", "amount")
    })?;
    Ok(table)
}

fn copied() -> Arc<MemoryStorage> {
    let copy = Arc::new(MemoryStorage::new());
    for dir in ["files", "versions"] {
        for entry in std::fs::read_dir(folder().join(dir)).unwrap().map(Result::unwrap) {
            let path = format!("{dir}/{}", entry.file_name().display());
            copy.replace(&path, &std::fs::read(entry.path()).unwrap()).unwrap();
        }
    }
    copy
}

#[test]
fn the_golden_table_can_be_branched_and_is_then_closed_to_its_release() {
    let copy = copied();
    let mut golden = Table::open(copy.clone()).unwrap();
    let mut trial = golden.checkout("first").unwrap().branch("trial").unwrap();
    let newest = copy.read(&format!("versions/{}", copy.list("versions", 1).unwrap()[0].name)).unwrap();
    assert_eq!(newest[8..10], [2, 0]);
    trial.update().set("value", 5).filter(col("key").eq(9)).run().unwrap();
    trial.append(rows([-1], 5)).unwrap();
    golden.merge("trial").run().unwrap();
    golden.cleanup(Duration::ZERO).unwrap();
    golden.verify_history().unwrap();
    assert_eq!((golden.len(), golden.count(col("amount").eq(5)).unwrap()), (3000, 2));
    assert_eq!(golden.count(col("label").eq("nine").and(col("square").eq(81))).unwrap(), 1);
}

#[test]
fn the_golden_table_reads_like_one_written_today() {
    let copy = copied();
    let (mut golden, fresh) =
        (Table::open(copy.clone()).unwrap(), write_history(Arc::new(MemoryStorage::new())).unwrap());
    golden.verify_history().unwrap();
    let history = |table: &Table| {
        let versions = table.versions().unwrap().into_iter();
        let describe = |info: pilum::VersionInfo| {
            let rows = everything(&table.checkout(info.version).unwrap());
            (info.version, info.operation, info.message, info.tags, rows)
        };
        versions.map(describe).collect::<Vec<_>>()
    };
    assert!(history(&golden) == history(&fresh));
    assert_eq!(
        (golden.len(), golden.count(col("amount").eq(1)).unwrap(), golden.indexes().unwrap().len()),
        (2999, 1500, 2)
    );
    assert_fails!(golden.checkout(2), NotFound, "expired");

    let row = |key| stream(&batch([("key", ints([key]))]));
    assert!(golden.append(row(9)).is_err());
    golden.append(row(8)).unwrap();
    assert_eq!(golden.id_ranges(), [1..3000, 3000..6000, 6000..6001]);

    // Its tombstones go, but for the one after the tagged version.
    let rows = everything(&golden);
    golden.cleanup(Duration::ZERO).unwrap();
    let reopened = Table::open(copy.clone()).unwrap();
    assert!(everything(&reopened) == rows && reopened.checkout("first").unwrap().len() == 3000);
    assert_eq!(
        (reopened.verify_history().unwrap().versions, copy.list("versions", 99).unwrap().len()),
        (3, 4)
    );
}
