//! Deletes, updates, upserts, sorts and transactions, one writer at a time.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Float64Array, Int64Array, RecordBatch, RecordBatchIterator, StringArray};
use arrow_schema::{DataType, Field, Schema};
use pilum::{Context, Index, SortKey, Table, Upserted, WhenMatched, col};

use crate::common::{batch, ints, ints_of, stream, table_of};
use crate::disk::Disk;
use crate::{assert_fails, column, contents, everything, new_table, pairs, rows};

fn texts(values: &[Option<&str>]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

/// A table whose memory budget is far below the size of the data in these tests.
fn with_little_memory(disk: Arc<Disk>) -> Table {
    Table::at(disk).context(Context::builder().memory(1 << 20).build().unwrap()).open().unwrap()
}

#[test]
fn positions_skip_deleted_rows_and_ids_outlast_compaction() {
    let (_, mut table) = new_table(10);
    table.append(rows(10..20, 0)).unwrap();
    table.append(rows(20..30, 0)).unwrap();
    assert_eq!(table.delete(col("key").is_in([0, 10, 19])).unwrap(), 3);
    for _ in 0..2 {
        assert_eq!(ints_of(&table.take(&[17, 0, 9, 0]).run().unwrap(), "key"), [20, 1, 11, 1]);
        assert_fails!(table.take(&[27]).run(), InvalidInput, "27");
        assert_eq!(ints_of(&table.take_ids(&[29, 11]).run().unwrap(), "key"), [29, 11]);
        table.purge().unwrap();
    }
    let version = table.version();
    assert_eq!((table.delete(col("key").eq(10)).unwrap(), table.version()), (0, version));
    assert_eq!((table.delete(true).unwrap(), table.len()), (27, 0));
}

#[test]
fn updates_convert_their_values_and_check_them() {
    let (_, mut table) = new_table(3);
    assert_eq!(table.update().set("value", 7.0).filter(col("key").ne(1)).run().unwrap(), 2);
    assert_eq!(contents(&table), [(1, 0), (0, 7), (2, 7)]);
    assert_fails!(table.update().set("value", 7.5).run(), InvalidInput, "would change");
    assert_fails!(table.update().set("nope", 1).filter(false).run(), InvalidInput, "unknown column");
    assert_fails!(table.update().set("value", 1).set("value", 2).run(), InvalidInput, "more than one");
    assert_fails!(table.update().run(), InvalidInput, "at least one");
    assert_eq!(table.update().set("value", None::<i64>).set("key", 4).run().unwrap(), 3);
    assert_eq!(table.count(col("key").eq(4).and(col("value").is_null())).unwrap(), 3);
}

#[test]
fn upserts_match_on_several_columns_and_keep_what_they_leave_out() {
    let names = texts(&[Some("a"), Some("b"), Some("a")]);
    let notes = texts(&[Some("first"), Some("second"), Some("third")]);
    let mut table = table_of(&batch([
        ("day", ints([1, 1, 2])),
        ("name", names),
        ("count", ints([0; 3])),
        ("note", notes),
    ]));
    let input =
        batch([("count", ints([5, 6])), ("name", texts(&[Some("b"), Some("a")])), ("day", ints([2, 1]))]);
    let counts =
        table.upsert(stream(&input), ["day", "name"]).delete_missing(col("day").eq(1)).run().unwrap();
    assert_eq!(counts, Upserted { inserted: 1, updated: 1, deleted: 1 });
    let all = everything(&table);
    assert_eq!((ints_of(&all, "day"), ints_of(&all, "count")), (vec![2, 2, 1], vec![0, 5, 6]));
    assert_eq!(&all["note"], &texts(&[Some("third"), None, Some("first")]));
}

#[test]
fn an_upsert_updates_every_row_with_its_key_or_ignores_them() {
    let mut table = Table::create(Disk::new(), pairs(&[(1, 1), (2, 2), (1, 3)])).unwrap();
    let ignoring = table.upsert(rows([1, 5], 8), ["key"]).when_matched(WhenMatched::Ignore).run().unwrap();
    assert_eq!(ignoring, Upserted { inserted: 1, updated: 0, deleted: 0 });
    assert_eq!(table.upsert(rows([1], 9), ["key"]).run().unwrap().updated, 2);
    assert_eq!(contents(&table), [(2, 2), (5, 8), (1, 9), (1, 9)]);
}

#[test]
fn upserts_refuse_keys_that_are_null_repeated_or_absent() {
    let (disk, mut table) = new_table(2);
    let files = disk.files();
    assert_fails!(
        table.upsert(rows([7, 8, 7], 0), ["key"]).run(),
        InvalidInput,
        "rows 0 and 2 of the input have a duplicate key"
    );
    let null_key = batch([("key", Arc::new(Int64Array::from(vec![Some(1), None])))]);
    assert_fails!(table.upsert(stream(&null_key), ["key"]).run(), InvalidInput, "null key");
    assert_fails!(table.upsert(stream(&null_key), ["value"]).run(), InvalidInput, "lacks the key");
    assert_fails!(table.upsert(rows([1], 0), [""; 0]).run(), InvalidInput, "at least one key");
    assert_eq!(disk.files(), files);

    let required =
        Schema::new(["key", "value"].map(|name| Field::new(name, DataType::Int64, false)).to_vec());
    let mut table = table_of(&RecordBatch::try_new(Arc::new(required), vec![ints([1]), ints([1])]).unwrap());
    table.upsert(stream(&batch([("key", ints([1]))])), ["key"]).run().unwrap();
    assert_fails!(
        table.upsert(stream(&batch([("key", ints([2]))])), ["key"]).run(),
        InvalidInput,
        "not nullable"
    );
}

#[test]
fn an_upsert_larger_than_the_memory_budget_streams() {
    let disk = Disk::new();
    let all = batch([("key", ints(0..40_000)), ("value", ints(0..40_000)), ("kept", ints(0..40_000))]);
    Table::create(disk.clone(), stream(&all)).unwrap();
    let mut table = with_little_memory(disk.clone());
    table.create_index("key", Index::BTree).unwrap();
    let input = |last: i64| {
        let keys = |part: i64| {
            (part * 5000..part * 5000 + 4999).chain([if part == 9 { last } else { part * 5000 + 4999 }])
        };
        let parts: Vec<_> =
            (2..10).map(|part| batch([("key", ints(keys(part))), ("value", ints([-1; 5000]))])).collect();
        RecordBatchIterator::new(parts.clone().into_iter().map(Ok), parts[0].schema())
    };
    assert_fails!(table.upsert(input(10_000), ["key"]).run(), InvalidInput, "rows 0 and 39999");
    let counts = table.upsert(input(49_999), ["key"]).run().unwrap();
    assert_eq!(counts, Upserted { inserted: 10_000, updated: 30_000, deleted: 0 });
    assert!(
        contents(&table).into_iter().eq((0..50_000).map(|key| (key, if key < 10_000 { key } else { -1 })))
    );
    let kept: ArrayRef =
        Arc::new((0..50_000).map(|key| (key < 40_000).then_some(key)).collect::<Int64Array>());
    assert_eq!(&everything(&table)["kept"], &kept);
    let needed = table.verify_history().unwrap().files;
    assert_eq!(disk.files_in("files").len() as u64, needed, "spilled input remains");
}

#[test]
fn sorts_are_stable_in_memory_and_beyond_it() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut expected: Vec<_> = (0..60_000).map(|value| (rng.i64(-500..500), value)).collect();
    let start = Disk::new();
    Table::create(start.clone(), pairs(&expected)).unwrap().create_index("value", Index::BTree).unwrap();
    expected.sort_by_key(|&(key, _)| -key);
    for mut table in [Table::open(start.copy()).unwrap(), with_little_memory(start.copy())] {
        table.sort([SortKey::descending("key")]).unwrap();
        assert!(contents(&table) == expected);
        assert_eq!(table.indexes().unwrap()[0].unindexed_rows, 0);
        assert!(table.take_ids(&[0]).run().is_err());
    }
}

#[test]
fn sorts_put_nulls_last_and_nan_after_numbers() {
    let names = texts(&[
        None,
        Some("same prefix b"),
        Some("same prefix a"),
        Some("same prefix b"),
        Some("same prefix b"),
    ]);
    let floats =
        Arc::new(Float64Array::from(vec![Some(0.0), Some(-f64::NAN), Some(0.0), None, Some(f64::INFINITY)]));
    let mut table = table_of(&batch([("row", ints(0..5)), ("name", names), ("x", floats)]));
    table.sort(["name", "x"]).unwrap();
    assert_eq!(column(&table, "row"), [2, 4, 1, 3, 0]);
    table.sort([SortKey::descending("name"), SortKey::descending("x")]).unwrap();
    assert_eq!(column(&table, "row"), [1, 4, 3, 2, 0]);
    assert_fails!(table.sort(["nope"]), InvalidInput, "unknown column");
}

#[test]
fn a_transaction_is_one_version_and_sees_its_own_changes() {
    let (disk, table) = new_table(2);
    let mut transaction = table.begin().unwrap();
    transaction.set_message("nightly load");
    transaction.append(rows(2..5, 1)).unwrap();
    assert_fails!(transaction.upsert(rows([9, 9], 0), ["key"]).run(), InvalidInput, "duplicate");
    assert_eq!(transaction.delete(col("key").is_in([1, 3])).unwrap(), 2);
    transaction.create_index("key", Index::BTree).unwrap();
    assert_eq!(column(&transaction, "key"), [0, 2, 4]);
    assert_eq!(Table::open(disk.clone()).unwrap().len(), 2);
    assert_fails!(transaction.restore(1), InvalidInput, "transaction");

    let mut member = Table::clone(&transaction);
    let table = transaction.commit().unwrap();
    assert_fails!(member.append(rows([9], 0)), InvalidInput, "has ended");
    let newest = table.versions().unwrap().pop().unwrap();
    assert_eq!((newest.version, newest.message.as_deref(), newest.rows), (2, Some("nightly load"), 3));
    assert_eq!(everything(&table)["key"].len(), 3);
}

#[test]
fn an_abandoned_transaction_leaves_nothing() {
    let (disk, mut table) = new_table(2);
    let files = disk.files();
    let failed = table.transaction(|table| table.append(rows(2..5, 1)).and(table.drop_columns(["nope"])));
    assert_fails!(failed, InvalidInput, "unknown column");
    assert_eq!((disk.files(), table.len()), (files, 2));
}

#[test]
fn repeated_filters_all_apply() {
    let (_, mut table) = new_table(10);
    let (low, high) = (|| col("key").lt(6), || col("key").gt(3));
    assert_eq!(table.update().set("value", 1).filter(low()).filter(high()).run().unwrap(), 2);
    let upsert = table.upsert(rows([4], 2), ["key"]).delete_missing(low()).delete_missing(high());
    assert_eq!(upsert.run().unwrap().deleted, 1);

    let notes = Arc::new(arrow_array::StringArray::from(vec!["fog"; 10]));
    let table = crate::common::table_of(&batch([("key", ints(0..10)), ("note", notes)]));
    assert_eq!(table.search_text("note", "fog").filter(low()).filter(high()).run().unwrap().num_rows(), 2);
}
