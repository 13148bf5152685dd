//! Schema changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use arrow_array::{Array, ArrayRef, Int32Array, RecordBatch, StringArray, StructArray};
use arrow_schema::{DataType, Field};
use pilum::{ColumnPath, Error, Index, NewColumns, Table, col};

use crate::common::{batch, ints, ints_of, stream, table_of};
use crate::disk::Disk;
use crate::{assert_fails, column, contents, derived, everything, new_table, rows};

fn null_ints(name: &str) -> NewColumns {
    NewColumns::nulls(vec![Field::new(name, DataType::Int64, true)])
}

fn indexed(table: &Table) -> Vec<(String, u64)> {
    let mut indexes: Vec<_> =
        table.indexes().unwrap().iter().map(|info| (info.column.to_string(), info.indexed_rows)).collect();
    indexes.sort();
    indexes
}

#[test]
fn columns_are_added_without_touching_the_old_files() {
    let (disk, mut table) = new_table(6);
    table.append(rows(6..9, 0)).unwrap();
    table.delete(col("key").is_in([0, 3, 8])).unwrap();
    let old = disk.files_in("files");
    table.add_columns(null_ints("empty")).unwrap();
    assert_eq!(disk.files_in("files"), old);
    table.add_columns(NewColumns::constants([("split", "train")])).unwrap();
    let required = |rows: &RecordBatch| {
        assert!(!ints_of(rows, "key").contains(&3), "the function saw a deleted row");
        Ok(RecordBatch::try_from_iter([("square", ints(ints_of(rows, "key").iter().map(|key| key * key)))])?)
    };
    table.add_columns(NewColumns::computed(required).batch_size(2)).unwrap();
    let labels = batch([
        ("label", Arc::new(StringArray::from(vec!["x", "y", "z"]))),
        ("key", Arc::new(Int32Array::from(vec![7, 99, 1]))),
    ]);
    table.add_columns(NewColumns::joined(stream(&labels), ["key"])).unwrap();

    let all = everything(&Table::open(disk.clone()).unwrap());
    let labels: ArrayRef = Arc::new(StringArray::from(vec![Some("z"), None, None, None, None, Some("x")]));
    assert_eq!((all["empty"].null_count(), &all["label"]), (6, &labels));
    assert_eq!(ints_of(&all, "square"), [1, 4, 16, 25, 36, 49]);
    assert_eq!(table.count(col("split").eq("train")).unwrap(), 6);
    assert!(old.keys().all(|path| disk.files().contains_key(path)));
    table.compact().unwrap();
    assert_eq!(everything(&table), all);
}

#[test]
fn bad_new_columns_change_nothing() {
    let (disk, mut table) = new_table(3);
    let files = disk.files();
    assert_fails!(table.add_columns(null_ints("key")), AlreadyExists, "\"key\"");
    assert_fails!(table.add_columns(derived("value", "key", |key| key)), AlreadyExists, "\"value\"");
    assert_fails!(
        table.add_columns(NewColumns::nulls(vec![Field::new("x", DataType::Int8, false)])),
        InvalidInput,
        "nullable"
    );
    assert_fails!(
        table.add_columns(NewColumns::computed(|_| Ok(batch([("x", ints([1]))])))),
        InvalidInput,
        "1 rows for 3"
    );
    let repeated = batch([("key", ints([1, 1])), ("x", ints([1, 2]))]);
    assert_fails!(
        table.add_columns(NewColumns::joined(stream(&repeated), ["key"])),
        InvalidInput,
        "duplicate key"
    );
    assert_fails!(
        table.cast_column("key", DataType::Struct(vec![Field::new("a", DataType::Int8, true)].into())),
        InvalidInput,
        "cannot store"
    );
    assert_fails!(table.drop_columns(["key", "value"]), InvalidInput, "at least one column");
    assert_fails!(table.rename_column("key", "value"), AlreadyExists, "\"value\"");
    assert_fails!(table.rename_column("key", "_rowid"), InvalidInput, "reserved");
    assert_eq!(disk.files(), files);
}

#[test]
fn an_empty_table_learns_the_schema_of_a_computed_column() {
    let (_, mut table) = new_table(0);
    table.add_columns(derived("twice", "key", |key| key * 2)).unwrap();
    assert_eq!(table.schema().field(2), &Field::new("twice", DataType::Int64, true));
}

#[test]
fn a_long_computation_resumes_where_it_stopped() {
    let counting = |computed: &Arc<AtomicI64>, fails_at: i64| {
        let computed = computed.clone();
        let compute = move |rows: &RecordBatch| {
            if ints_of(rows, "key").contains(&fails_at) {
                return Err(Error::Io("the model server is down".into()));
            }
            computed.fetch_add(rows.num_rows() as i64, Ordering::Relaxed);
            Ok(batch([("copy", rows["key"].clone())]))
        };
        NewColumns::computed(compute).batch_size(10).resume("copy keys")
    };
    let (disk, mut table) = new_table(100);
    let computed = Arc::default();
    assert_fails!(table.add_columns(counting(&computed, 65)), Io, "model server");
    table.delete(col("key").eq(20)).unwrap();
    table.purge().unwrap();
    table.add_columns(counting(&computed, -1)).unwrap();
    assert_eq!((computed.load(Ordering::Relaxed), column(&table, "copy")), (100, column(&table, "key")));
    assert!(disk.files_in("jobs").is_empty());

    let (disk, mut table) = new_table(100);
    let cuts = disk
        .cuts_during(|| table.add_columns(counting(&computed, -1).checkpoint_every(Duration::ZERO)).unwrap());
    let recomputed = cuts.into_iter().step_by(2).map(|cut| {
        let (mut table, computed) = (Table::open(cut).unwrap(), Arc::default());
        table.add_columns(counting(&computed, -1).replace(true)).unwrap();
        assert!(column(&table, "copy").into_iter().eq(0..100));
        computed.load(Ordering::Relaxed)
    });
    let recomputed: std::collections::BTreeSet<_> = recomputed.collect();
    assert!(recomputed.into_iter().eq((0..=100).step_by(10)));
}

#[test]
fn replacing_or_casting_a_column_keeps_row_ids_and_indexes() {
    let (_, mut table) = new_table(5);
    table.create_index("key", Index::BTree).unwrap();
    table.create_index("value", Index::Bitmap).unwrap();
    table.add_columns(derived("value", "key", |key| key % 2).replace(true)).unwrap();
    assert_eq!(contents(&table), [(0, 0), (1, 1), (2, 0), (3, 1), (4, 0)]);
    assert_eq!((table.count(col("value").eq(1)).unwrap(), table.id_ranges()[0].clone()), (2, 0..5));

    table.cast_column("key", DataType::Utf8).unwrap();
    assert_eq!(table.count(col("key").eq("3")).unwrap(), 1);
    assert_eq!(indexed(&table), [("key".into(), 5), ("value".into(), 5)]);
    table.cast_column("key", DataType::Int64).unwrap();
    table.append(rows([300], 0)).unwrap();
    assert_fails!(table.cast_column("key", DataType::Int8), InvalidInput, "300");
}

#[test]
fn a_unique_key_stays_unique_through_a_replacement() {
    let mut table = Table::at(Disk::new()).unique("key").write(rows(0..4, 0)).unwrap();
    assert!(table.add_columns(derived("key", "key", |key| key / 2).replace(true)).is_err());
    table.add_columns(derived("key", "key", |key| key * 2).replace(true)).unwrap();
    assert!(table.append(rows([6], 0)).is_err());
    assert_eq!(column(&table, "key"), [0, 2, 4, 6]);
}

#[test]
fn a_dropped_column_does_not_come_back_under_its_name() {
    let (_, mut table) = new_table(3);
    table.create_index("key", Index::BTree).unwrap();
    table.drop_columns(["key"]).unwrap();
    table.add_columns(null_ints("key")).unwrap();
    for _ in 0..2 {
        assert_eq!((everything(&table)["key"].null_count(), table.count(col("key").eq(1)).unwrap()), (3, 0));
        assert_eq!((indexed(&table), column(&table.checkout(2).unwrap(), "key")), (vec![], vec![0, 1, 2]));
        table.compact().unwrap();
    }
    // Rows outlive every column that they were written with.
    table.drop_columns(["value"]).unwrap();
    table.delete(col("_rowid").eq(1)).unwrap();
    table.purge().unwrap();
    assert_eq!(everything(&table)["key"].null_count(), 2);
}

#[test]
fn a_renamed_column_takes_its_data_and_index_along() {
    let (_, mut table) = new_table(3);
    table.create_index("key", Index::BTree).unwrap();
    table.rename_column("key", "id").unwrap();
    table.add_columns(null_ints("key")).unwrap();
    assert_eq!(indexed(&table), [("id".into(), 3)]);
    assert_eq!((table.count(col("id").eq(1)).unwrap(), table.count(col("key").eq(1)).unwrap()), (1, 0));
}

#[test]
fn metadata_is_set_and_removed() {
    let (disk, mut table) = new_table(1);
    table.set_metadata(None, [("owner", Some("maps")), ("draft", Some("yes"))]).unwrap();
    table.set_metadata(None, [("draft", None::<&str>)]).unwrap();
    table.set_metadata(Some("key"), [("unit", Some("m"))]).unwrap();
    let schema = everything(&Table::open(disk).unwrap()).schema();
    assert_eq!(
        (schema.metadata(), schema.field(0).metadata()),
        (&[("owner", "maps")].into(), &[("unit", "m")].into())
    );
}

#[test]
fn names_are_literal_in_every_verb() {
    let names = ["userId", "userid", "unit price", "a-b", "a.b", "a"];
    let rows = |shift: i64| {
        let column = |at: i64| ints([at * 10 + shift, at * 10 + 5]);
        let nested = Arc::new(StructArray::from(batch([("b", column(5))])));
        batch(std::array::from_fn::<_, 6, _>(|at| {
            (names[at], if at == 5 { nested.clone() } else { column(at as i64) })
        }))
    };
    for (at, name) in (0..).zip(names) {
        let path = if name == "a" { ColumnPath::from(["a", "b"]) } else { name.into() };
        let mut table = table_of(&rows(0));
        table.create_index(&path, Index::BTree).unwrap();
        let counts = table.upsert(stream(&rows(1)), [&path]).run().unwrap();
        assert_eq!((counts.inserted, counts.updated), (1, 1));
        assert_eq!(table.delete(col(&path).eq(at * 10)).unwrap(), 1);
        table.sort([&path]).unwrap();
        table.drop_columns([name]).unwrap();
        let mut expected = rows(1);
        expected.remove_column(at as usize);
        assert_eq!((everything(&table), indexed(&table)), (expected, vec![]));
    }
}

#[test]
fn an_overwrite_keeps_the_keys_indexes_and_blobs_of_the_columns_that_stay() {
    let all = |keys: std::ops::Range<i64>| {
        let bytes = arrow_array::BinaryArray::from_iter_values(keys.clone().map(i64::to_le_bytes));
        stream(&batch([("key", ints(keys.clone())), ("value", ints(keys)), ("bytes", Arc::new(bytes))]))
    };
    let disk = crate::Disk::new();
    let mut table = Table::at(disk.clone()).unique("key").blobs(["bytes"]).write(all(0..5)).unwrap();
    table.create_index("value", Index::Bitmap).unwrap();
    let indexes = |table: &Table| {
        let mut all = table.indexes().unwrap();
        all.sort_by_key(|index| index.column.to_string());
        all.iter().map(|index| (index.index.name(), index.unique, index.indexed_rows)).collect::<Vec<_>>()
    };
    crate::races::race(&disk, move |rival| rival.append(all(5..6)));
    table.overwrite(all(10..20)).unwrap();
    assert_eq!((table.version(), indexes(&table)), (4, vec![("btree", true, 10), ("bitmap", false, 10)]));
    assert_eq!(table.count(col("value").eq(12)).unwrap(), 1);
    assert!(table.open_blob("bytes", table.id_ranges()[0].start).unwrap().is_some());
    assert_fails!(table.append(all(19..20)), InvalidInput, "unique key");
    assert_fails!(table.overwrite(rows([1, 1], 0)), InvalidInput, "unique key");

    let nothing = || Arc::new(arrow_array::NullArray::new(0)) as _;
    table.overwrite(stream(&batch([("value", nothing()), ("bytes", nothing())]))).unwrap();
    assert_eq!(indexes(&table), [("bitmap", false, 0)]);
    assert_fails!(table.open_blob("bytes", 0), NotFound, "no row");
    table.overwrite(stream(&batch([("value", ints([1, 1]))]))).unwrap();
    assert_eq!(indexes(&table), [("bitmap", false, 2)]);
}

#[test]
fn a_replaced_column_and_its_index_are_one_version() {
    let (disk, mut table) = new_table(10);
    table.create_index("value", Index::BTree).unwrap();
    crate::races::race(&disk, |rival| rival.append(rows([10], 0)));
    table.add_columns(derived("value", "key", |key| key * 2).replace(true)).unwrap();
    assert_eq!((table.version(), table.indexes().unwrap()[0].indexed_rows), (4, 10));
    assert_eq!([4, 20, 3].map(|value| table.count(col("value").eq(value)).unwrap()), [1, 1, 0]);
    table.cast_column("value", DataType::Int32).unwrap();
    assert_eq!((table.version(), table.indexes().unwrap()[0].indexed_rows), (5, 11));
}

#[test]
fn names_find_their_columns_among_thousands_as_the_schema_changes() {
    let wide = RecordBatch::try_from_iter((0..3000).map(|at| (format!("c{at}"), ints([at, 1])))).unwrap();
    let mut table = table_of(&wide);
    table.update().set("c2999", 9).filter(col("c0").eq(0)).run().unwrap();
    table.drop_columns(["c5"]).unwrap();
    table.rename_column("c7", "c5").unwrap();
    assert_eq!((column(&table, "c2999"), column(&table, "c5")), (vec![1, 9], vec![1, 7]));
    assert_fails!(table.count(col("c7").eq(1)), InvalidInput, "unknown column");
}
