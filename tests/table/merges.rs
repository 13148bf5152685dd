//! Merges of rows, columns, indexes and metadata, their conflicts, and what they cost.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int64Type};
use arrow_array::{DictionaryArray, RecordBatch, StringArray};
use arrow_schema::DataType;
use pilum::MergeSide::{Ours, Theirs};
use pilum::{Index, IndexOptions, NewColumns, Table, col};

use crate::common::{batch, ints, ints_of};
use crate::disk::Disk;
use crate::{assert_fails, column, contents, derived, everything, images, rows, with_images};

/// A table of the keys `0..count`, and a branch of it.
fn forked(count: i64, is_keyed: bool) -> (Arc<Disk>, Table, Table) {
    let disk = Disk::new();
    let options = Table::at(disk.clone());
    let main = if is_keyed { options.unique("key") } else { options }.write(rows(0..count, 0)).unwrap();
    let trial = main.branch("trial").unwrap();
    (disk, main, trial)
}

fn set(table: &mut Table, key: i64, value: i64) {
    table.update().set("value", value).filter(col("key").eq(key)).run().unwrap();
}

/// The values of a column by ascending key.
fn by_key(table: &Table, name: &str) -> Vec<Option<i64>> {
    let all = everything(table);
    let values = arrow_cast::cast(&all[name], &DataType::Int64).unwrap();
    let mut pairs: Vec<_> =
        ints_of(&all, "key").into_iter().zip(values.as_primitive::<Int64Type>()).collect();
    pairs.sort_unstable();
    pairs.into_iter().map(|(_, value)| value).collect()
}

fn sorted(table: &Table) -> Vec<(i64, i64)> {
    let mut rows = contents(table);
    rows.sort_unstable();
    rows
}

fn data_files(disk: &Disk) -> Vec<String> {
    disk.files_in("files").into_keys().filter(|path| !path.ends_with(".manifest")).collect()
}

#[test]
fn rows_merge_both_ways_and_only_once() {
    let (disk, mut main, mut trial) = forked(4, false);
    assert_eq!((main.merge("trial").run().unwrap(), main.version()), (Default::default(), 1));
    main.append(rows([10], 1)).unwrap();
    main.delete(col("key").is_in([0, 3])).unwrap();
    set(&mut trial, 1, 2);
    trial.append(rows([20], 2)).unwrap();
    let files = data_files(&disk);
    let planned = main.merge("trial").dry_run(true).run().unwrap();
    assert_eq!((planned.added, planned.removed, main.version()), (2, 1, 3));
    assert_eq!(main.merge("trial").run().unwrap(), planned);
    assert_eq!(contents(&main), [(2, 0), (10, 1), (1, 2), (20, 2)]);
    assert_eq!(data_files(&disk), files);
    let last = main.versions().unwrap().pop().unwrap();
    assert_eq!(
        (last.version, &*last.operation, &*last.message.unwrap()),
        (4, "merge", "from trial, version 3")
    );

    main.merge("trial").run().unwrap();
    assert_eq!(main.version(), 4);
    // Rows that were merged have other ids here, and compaction mixes them with new ones.
    trial.delete(col("key").eq(20)).unwrap();
    trial.append(rows([21], 3)).unwrap();
    trial.compact().unwrap();
    main.merge("trial").run().unwrap();
    trial.merge("main").run().unwrap();
    assert_eq!(sorted(&main), [(1, 2), (2, 0), (10, 1), (21, 3)]);
    assert_eq!(sorted(&trial), sorted(&main));
    assert_fails!(main.merge("main").run(), InvalidInput, "into itself");
    assert_fails!(main.merge("other").run(), NotFound, "no branch");
}

#[test]
fn conflicts_are_named_and_change_nothing_until_a_side_wins() {
    let (disk, mut main, mut trial) = forked(6, true);
    for (table, value, deleted, updated) in [(&mut main, 1, 1, 2), (&mut trial, 2, 2, 1)] {
        set(table, 0, value);
        set(table, updated, value);
        set(table, 3, 7);
        table.delete(col("key").is_in([deleted, 4])).unwrap();
        table.append(rows([9, 10 + value], value)).unwrap();
        table
            .set_metadata(None, [("by", Some(value.to_string())), (&*value.to_string(), Some("own".into()))])
            .unwrap();
    }
    let files = disk.files();
    let conflicts = [
        "both sides updated 1 row(s): key = 0",
        "\"trial\" deleted and \"main\" updated 1 row(s): key = 2",
        "\"main\" deleted and \"trial\" updated 1 row(s): key = 1",
        "both sides added the keys of 1 row(s): key = 9",
        "both sides set the metadata key \"by\"",
    ];
    assert_fails!(main.merge("trial").run(), Conflict, &conflicts.join("\n"));
    assert_eq!(main.merge("trial").dry_run(true).run().unwrap().conflicts, conflicts);
    assert_eq!(disk.files(), files);

    for (side, value, survivor) in [(Ours, 1, 2), (Theirs, 2, 1)] {
        let mut main = Table::open(disk.copy()).unwrap();
        assert_eq!(main.merge("trial").prefer(side).run().unwrap().conflicts, conflicts);
        let expected = [(0, value), (survivor, value), (3, 7), (5, 0), (9, value), (11, 1), (12, 2)];
        assert_eq!(sorted(&main), expected);
        assert_eq!(
            (main.schema().metadata().len(), &main.schema().metadata()["by"]),
            (3, &value.to_string())
        );
        // It is settled for good.
        let mut trial = main.open_branch("trial").unwrap();
        trial.merge("main").run().unwrap();
        assert_eq!(sorted(&trial), expected);
    }
}

#[test]
fn without_a_key_an_update_is_never_taken_for_a_delete() {
    let (_, mut main, mut trial) = forked(4, false);
    for table in [&mut main, &mut trial] {
        table.delete(col("key").eq(0)).unwrap();
        table.append(rows([9], 0)).unwrap();
    }
    main.merge("trial").run().unwrap();
    assert_eq!(column(&main, "key"), [1, 2, 3, 9, 9]);

    set(&mut main, 1, 1);
    set(&mut trial, 1, 2);
    assert_fails!(
        main.merge("trial").prefer(Theirs).run(),
        Conflict,
        "_rowid 1 (key = 1); name a key with `on`"
    );
    assert_fails!(main.merge("trial").on(["key"]).run(), Conflict, "both sides updated");
    assert_fails!(main.merge("trial").on(["nothing"]).run(), InvalidInput, "nothing");
    main.merge("trial").on(["key"]).prefer(Theirs).run().unwrap();
    assert_eq!(sorted(&main), [(1, 2), (2, 0), (3, 0), (9, 0), (9, 0)]);
}

#[test]
fn a_unique_key_never_repeats() {
    let (_, mut main, mut trial) = forked(3, false);
    trial.create_index("key", IndexOptions::from(Index::BTree).unique()).unwrap();
    main.append(rows([1], 1)).unwrap();
    assert_fails!(main.merge("trial").prefer(Theirs).run(), Conflict, "more than one row would have key = 1");
    assert_eq!(main.merge("trial").dry_run(true).run().unwrap().conflicts.len(), 1);
    main.delete(col("value").eq(1)).unwrap();
    main.merge("trial").run().unwrap();
    assert_fails!(main.append(rows([1], 1)), InvalidInput, "unique key");
}

#[test]
fn no_side_wins_where_a_second_key_would_repeat() {
    let numbered = crate::pairs(&[(0, 0), (1, 1)]);
    let mut main = Table::at(Disk::new()).unique("key").unique("value").write(numbered).unwrap();
    let mut trial = main.branch("trial").unwrap();
    set(&mut trial, 1, 7);
    main.append(rows([2], 7)).unwrap();
    assert_fails!(main.merge("trial").prefer(Ours).run(), Conflict, "more than one row would have value = 7");
    set(&mut main, 2, 8);
    main.merge("trial").run().unwrap();
    assert_eq!(sorted(&main), [(0, 0), (1, 7), (2, 8)]);
}

#[test]
fn new_columns_and_indexes_come_in_their_own_files() {
    let (disk, mut main, mut trial) = forked(3000, true);
    let required = |rows: &RecordBatch| {
        Ok(RecordBatch::try_from_iter([("twice", ints(ints_of(rows, "key").iter().map(|key| key * 2)))])?)
    };
    trial.add_columns(NewColumns::computed(required)).unwrap();
    trial.create_index("twice", Index::BTree).unwrap();
    trial.rename_column("value", "amount").unwrap();
    main.add_columns(derived("next", "key", |key| key + 1)).unwrap();
    main.delete(col("key").eq(5)).unwrap();
    let files = data_files(&disk);
    assert_eq!(main.merge("trial").run().unwrap().columns, ["amount", "twice"]);
    assert_eq!(data_files(&disk), files);
    assert!(main.indexes().unwrap().iter().map(|index| index.unindexed_rows).eq([0, 0]));
    let row = main.scan().filter(col("twice").eq(14)).to_batch().unwrap();
    assert_eq!(["key", "amount", "next"].map(|name| ints_of(&row, name)), [[7], [0], [8]]);
    main.verify().unwrap();
}

#[test]
fn a_row_that_one_side_moved_gets_the_other_sides_new_column() {
    let (_, mut main, mut trial) = forked(3, true);
    let required = |rows: &RecordBatch| {
        Ok(RecordBatch::try_from_iter([("twice", ints(ints_of(rows, "key").iter().map(|key| key * 2)))])?)
    };
    trial.add_columns(NewColumns::computed(required)).unwrap();
    trial.create_index("twice", Index::Bitmap).unwrap();
    set(&mut trial, 2, 2);
    trial.compact().unwrap();
    main.add_columns(derived("next", "key", |key| key + 1)).unwrap();
    set(&mut main, 1, 1);
    main.append(rows([3], 1)).unwrap();
    main.merge("trial").run().unwrap();
    assert_eq!(by_key(&main, "value"), [0, 1, 2, 1].map(Some));
    assert_eq!(by_key(&main, "twice"), [Some(0), Some(2), Some(4), None]);
    assert_eq!(by_key(&main, "next"), [Some(1), Some(2), Some(3), None]);
    assert_eq!(main.count(col("twice").is_in([2, 4])).unwrap(), 2);
    main.compact().unwrap();
    assert_eq!(by_key(&main, "twice"), [Some(0), Some(2), Some(4), None]);
}

#[test]
fn a_replaced_column_conflicts_only_where_the_other_side_wrote_it_too() {
    let (disk, mut main, mut trial) = forked(4, true);
    main.create_index("value", Index::BTree).unwrap();
    trial.add_columns(derived("value", "key", |_| 5).replace(true).filter(col("key").ge(2))).unwrap();
    set(&mut main, 1, 1);
    set(&mut main, 2, 1);
    main.append(rows([4], 1)).unwrap();
    assert_fails!(
        main.merge("trial").run(),
        Conflict,
        "column \"value\", and \"main\" updated it in 1 row(s): key = 2"
    );
    for (side, value) in [(Ours, 1), (Theirs, 5)] {
        let mut main = Table::open(disk.copy()).unwrap();
        main.merge("trial").prefer(side).run().unwrap();
        assert_eq!(column_sorted(&main), [0, 1, value, 5, 1]);
        assert_eq!(main.count(col("value").eq(5)).unwrap(), if side == Ours { 1 } else { 2 });
    }
    main.add_columns(derived("value", "key", |_| 6).replace(true)).unwrap();
    assert_fails!(main.merge("trial").run(), Conflict, "both sides wrote the column \"value\"");
    main.drop_columns(["value"]).unwrap();
    assert_fails!(main.merge("trial").run(), Conflict, "and \"main\" dropped it");
    main.merge("trial").prefer(Theirs).run().unwrap();
    assert_eq!(by_key(&main, "value"), [Some(0), Some(0), Some(5), Some(5), None]);
}

fn column_sorted(table: &Table) -> Vec<i64> {
    sorted(table).into_iter().map(|row| row.1).collect()
}

#[test]
fn rows_follow_a_cast_if_they_fit() {
    let (disk, mut main, mut trial) = forked(2, true);
    trial.cast_column("value", DataType::Int8).unwrap();
    main.append(rows([2], 100)).unwrap();
    let mut fitting = Table::open(disk.copy()).unwrap();
    fitting.merge("trial").run().unwrap();
    assert_eq!(everything(&fitting)["value"].as_primitive::<Int8Type>().values(), &[0, 0, 100]);

    main.append(rows([3], 1000)).unwrap();
    assert_fails!(main.merge("trial").run(), Conflict, "do not fit the type");
    assert_fails!(main.merge("trial").prefer(Ours).run(), Conflict, "do not fit the type");
    main.merge("trial").prefer(Theirs).run().unwrap();
    assert_eq!(by_key(&main, "value"), [Some(0), Some(0), None, None]);
}

#[test]
fn updates_in_place_merge_row_by_row() {
    let disk = Disk::new();
    let pairs: Vec<_> = (0..40).map(|key| (key, 0)).collect();
    let mut main = Table::create(disk.clone(), with_images(&pairs, 100_000)).unwrap();
    main.create_index("value", Index::Bitmap).unwrap();
    let mut trial = main.branch("trial").unwrap();
    let set = |table: &mut Table, keys: [i64; 2], value: i64| {
        table.update().set("value", value).filter(col("key").between(keys[0], keys[1])).run().unwrap();
    };
    set(&mut trial, [0, 11], 2);
    let files = data_files(&disk);
    main.merge("trial").run().unwrap();
    assert_eq!((data_files(&disk), contents(&main)), (files, contents(&trial)));

    set(&mut main, [12, 24], 1);
    set(&mut trial, [24, 39], 2);
    assert_fails!(main.merge("trial").run(), Conflict, "both sides updated 1 row(s): _rowid 24");
    let bytes = disk.bytes();
    main.merge("trial").prefer(Ours).run().unwrap();
    assert!(disk.bytes() < bytes + 20_000);
    assert!(
        contents(&main)
            .into_iter()
            .eq((0..40).map(|key| (key, if (12..=24).contains(&key) { 1 } else { 2 })))
    );
    assert_eq!(main.count(col("value").eq(1)).unwrap(), 13);
}

#[test]
fn blobs_and_categories_come_along() {
    let labelled = |keys: std::ops::Range<i64>, label: &dyn Fn(i64) -> String| {
        let labels: Vec<_> = keys.clone().map(label).collect();
        let labels: DictionaryArray<Int8Type> = labels.iter().map(String::as_str).collect();
        batch([("key", ints(keys.clone())), ("label", Arc::new(labels)), ("image", images(keys, 300))])
    };
    let name = |key: i64| format!("label {key}");
    let mut main =
        Table::at(Disk::new()).unique("key").blobs(["image"]).write(labelled(0..2, &name)).unwrap();
    let mut trial = main.branch("trial").unwrap();
    // Together they have more categories than 8 bits can number.
    main.append(labelled(2..100, &name)).unwrap();
    main.upsert(labelled(0..1, &name).project(&[0, 1]).unwrap(), ["key"]).run().unwrap();
    trial.append(labelled(100..200, &name)).unwrap();
    trial.compact().unwrap();
    let thumbnails = |rows: &RecordBatch| Ok(batch([("image", images(ints_of(rows, "key"), 30))]));
    trial.add_columns(NewColumns::computed(thumbnails).reads(["key"]).replace(true)).unwrap();
    main.merge("trial").run().unwrap();
    main.drop_branch("trial").unwrap();
    main.cleanup(std::time::Duration::ZERO).unwrap();
    let all = everything(&main);
    let labels = arrow_cast::cast(&all["label"], &DataType::Utf8).unwrap();
    let keys = ints_of(&all, "key");
    assert_eq!(
        (keys.len(), labels.as_string()),
        (200, &StringArray::from_iter_values(keys.iter().map(|&key| name(key))))
    );
    for (row, &key) in keys.iter().enumerate() {
        assert!(
            *all["image"].slice(row, 1) == *images([key], if (2..100).contains(&key) { 300 } else { 30 }),
            "{key}"
        );
    }
}

#[test]
fn scattered_deletions_come_in_the_branchs_own_file() {
    let (disk, mut main, mut trial) = forked(20_000, false);
    main.append(rows([-1], 1)).unwrap();
    trial.delete(col("key").is_in((0..20_000).step_by(10))).unwrap();
    let files = data_files(&disk);
    assert!(files.iter().any(|path| path.ends_with(".deletions")));
    main.merge("trial").run().unwrap();
    assert_eq!((data_files(&disk), main.len(), main.count(col("key").lt(11)).unwrap()), (files, 18_001, 10));
}

#[test]
fn crossed_merges_lose_no_change() {
    let (_, mut main, mut trial) = forked(2, true);
    main.append(rows([10, 11], 1)).unwrap();
    trial.append(rows([20, 21], 2)).unwrap();
    let _ = main.branch("main before").unwrap();
    main.merge("trial").run().unwrap();
    trial.merge("main before").run().unwrap();
    main.delete(col("key").eq(20)).unwrap();
    trial.delete(col("key").eq(10)).unwrap();
    set(&mut trial, 11, 3);
    set(&mut trial, 21, 3);
    assert_fails!(main.merge("trial").run(), Conflict, "removed");
    main.merge("trial").prefer(Theirs).run().unwrap();
    let mut rows = sorted(&main);
    // Which of the two bases it takes decides whether this is a conflict, and so whether the row comes back.
    rows.retain(|row| row.0 != 20);
    assert_eq!(rows, [(0, 0), (1, 0), (11, 3), (21, 3)]);
}

#[test]
fn a_merge_reads_and_writes_as_much_in_a_large_table_as_in_a_small_one() {
    let operations = [100, 200_000].map(|count| {
        let (disk, mut main, mut trial) = forked(count, false);
        main.append(rows([-1], 1)).unwrap();
        trial.upsert(rows(0..50, 2), ["key"]).run().unwrap();
        let mut main = Table::open(disk.clone()).unwrap();
        disk.take_log();
        main.merge("trial").run().unwrap();
        let log = disk.take_log();
        assert!(log.iter().all(|(_, path)| !path.ends_with(".pilum")), "{log:?}");
        log.len()
    });
    assert_eq!(operations[0], operations[1]);
}
