//! Updates of wide rows, which write only the columns that change.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::types::Int8Type;
use arrow_array::{ArrayRef, DictionaryArray, RecordBatch, StructArray};
use pilum::{Access, Index, IndexOptions, NewColumns, Table, Upserted, WriteMode, col};

use crate::common::{batch, ints, ints_of};
use crate::disk::Disk;
use crate::races::race;
use crate::{assert_fails, column, contents, images, pairs, rows, with_images};

const IMAGE_BYTES: usize = 40_000;

fn photos(keys: Range<i64>) -> RecordBatch {
    with_images(&keys.map(|key| (key, 0)).collect::<Vec<_>>(), IMAGE_BYTES)
}

/// The keys below 300, in two fragments.
fn album() -> (Arc<Disk>, Table) {
    let disk = Disk::new();
    let mut table = Table::create(disk.clone(), photos(0..200)).unwrap();
    table.append(photos(200..300)).unwrap();
    (disk, table)
}

fn relabel(table: &mut Table, keys: Range<i64>, value: i64) -> pilum::Result<u64> {
    table.update().set("value", value).filter(col("key").between(keys.start, keys.end - 1)).run()
}

fn assert_images_whole(table: &Table) {
    let all = table.scan().columns(["key", "image"]).to_batch().unwrap();
    assert!(*all["image"] == *images(ints_of(&all, "key"), IMAGE_BYTES));
}

#[test]
fn relabelling_half_writes_under_two_percent_and_the_images_stay_whole() {
    let (disk, mut table) = album();
    table.create_index("value", Index::Bitmap).unwrap();
    table.create_index("key", Index::BTree).unwrap();
    table.delete(col("key").is_in([3, 4])).unwrap();
    let (before, old) = (disk.bytes(), table.clone());
    let updated = table.update().set("value", col("key") + 1).filter((col("key") % 2).eq(0)).run().unwrap();
    assert!(updated == 149 && disk.bytes() - before < before / 50, "{} of {before}", disk.bytes() - before);

    let keys = (0..300).filter(|key| ![3, 4].contains(key));
    let expected: Vec<_> = keys.map(|key| (key, if key % 2 == 0 { key + 1 } else { 0 })).collect();
    assert_eq!(contents(&Table::open(disk.clone()).unwrap()), expected);
    assert!(table.indexes().unwrap().iter().all(|index| index.unindexed_rows == 0));
    assert_eq!(table.count(col("value").eq(0).using(Access::Index)).unwrap(), 149);
    table.tag("old", old.version()).unwrap();
    table.compact().unwrap();
    table.purge().unwrap();
    table.cleanup(Duration::ZERO).unwrap();
    assert_eq!(contents(&table), expected);
    assert_images_whole(&table);
    assert_images_whole(&table.checkout("old").unwrap());
    assert!(column(&table.checkout("old").unwrap(), "value").iter().all(|&value| value == 0));
    table.verify_history().unwrap();
}

#[test]
fn a_few_rows_move_and_a_fragment_without_a_changed_row_gains_no_file() {
    let (disk, mut table) = album();
    relabel(&mut table, 0..2, 1).unwrap();
    assert_eq!(column(&table, "key")[298..], [0, 1]);
    let files = disk.files_in("files").len();
    relabel(&mut table, 200..260, 2).unwrap();
    assert_eq!(disk.files_in("files").len(), files + 1);
    let value = |key| if key < 2 { 1 } else { 2 * i64::from((200..260).contains(&key)) };
    let table = Table::open(disk).unwrap();
    assert!(contents(&table).into_iter().eq((2..300).chain(0..2).map(|key| (key, value(key)))));
    assert_images_whole(&table);
}

#[test]
fn changes_are_the_rows_whose_values_differ() {
    let (_, mut table) = album();
    table.add_columns(NewColumns::values([("tags", pilum::call("list_value", [col("key")]))])).unwrap();
    let start = table.version();
    relabel(&mut table, 10..60, 1).unwrap();
    relabel(&mut table, 30..90, 0).unwrap();
    let tags =
        pilum::call("list_value", [pilum::when(col("key").is_in([249, 299]), 0).otherwise(col("key"))]);
    table.update().set("tags", tags).filter(col("key").ge(200)).run().unwrap();
    table.delete(col("key").eq(11)).unwrap();
    table.compact().unwrap();
    let changes = table.changes(start).unwrap();
    let changed = || (10..30).chain([249, 299]);
    assert!(column(&changes.added, "key").into_iter().eq(changed().filter(|&key| key != 11)));
    assert!(contents(&changes.removed).into_iter().eq(changed().map(|key| (key, 0))));
}

#[test]
fn a_partial_upsert_updates_in_place_inserts_and_deletes() {
    let (disk, mut table) = album();
    table.create_index("key", IndexOptions::from(Index::BTree).unique()).unwrap();
    let before = disk.bytes();
    let given: Vec<_> = (150..310).rev().map(|key| (key, -key)).collect();
    let counts = table.upsert(pairs(&given), ["key"]).delete_missing(col("key").lt(5)).run().unwrap();
    assert_eq!(counts, Upserted { inserted: 10, updated: 150, deleted: 5 });
    assert!(disk.bytes() - before < before / 50);
    let keys = (5..300).chain((300..310).rev());
    assert!(contents(&table).into_iter().eq(keys.map(|key| (key, if key < 150 { 0 } else { -key }))));
    table.delete(col("image").is_null()).unwrap();
    assert_images_whole(&table);
}

#[test]
fn struct_fields_categories_and_unique_keys_hold_as_they_do_when_rows_move() {
    let labels: DictionaryArray<Int8Type> = (0..300).map(|key| ["dog", "cat"][key % 2]).collect();
    let meta: ArrayRef = Arc::new(StructArray::from(batch([("a", ints(0..300)), ("b", ints(0..300))])));
    let image = images(0..300, IMAGE_BYTES);
    let all = batch([("key", ints(0..300)), ("label", Arc::new(labels)), ("meta", meta), ("image", image)]);
    let disk = Disk::new();
    let mut table = Table::at(disk.clone()).unique("key").write(&all).unwrap();
    table.update().set("label", "ant").set("meta.a", -1).filter(col("key").lt(100)).run().unwrap();
    assert_fails!(table.update().set("key", 7).filter(col("key").lt(100)).run(), InvalidInput, "unique");
    table.update().set("key", col("key") + 1000).filter(col("key").lt(100)).run().unwrap();

    let table = Table::open(disk).unwrap();
    assert!(column(&table, "key").into_iter().eq((1000..1100).chain(100..300)));
    let is_new = col("label").eq("ant") & col(["meta", "a"]).eq(-1) & col(["meta", "b"]).lt(100);
    assert_eq!((table.count(is_new).unwrap(), table.count(col("label").eq("cat")).unwrap()), (100, 100));
    let categories = table.categories("label").unwrap().unwrap();
    assert!(*categories == arrow_array::StringArray::from(vec!["dog", "cat", "ant"]));
}

#[test]
fn appends_and_indexes_that_began_before_it_still_land() {
    let (disk, mut table) = album();
    let options = Table::at(disk.clone()).mode(WriteMode::Append);
    relabel(&mut table, 0..100, 1).unwrap();
    let staged = options.stage(with_images(&[(301, 8)], IMAGE_BYTES)).unwrap();
    race(&disk, |rival| relabel(rival, 0..1000, 2));
    table.append(with_images(&[(300, 7)], IMAGE_BYTES)).unwrap();
    options.commit(vec![pilum::StagedRows::from_bytes(&staged.to_bytes()).unwrap()]).unwrap();
    race(&disk, |rival| relabel(rival, 0..50, 3));
    table.create_index("value", Index::BTree).unwrap();

    let table = Table::open(disk).unwrap();
    assert_eq!(contents(&table)[299..], [(299, 2), (300, 7), (301, 8)]);
    assert_eq!(table.count(col("value").eq(3).using(Access::Index)).unwrap(), 50);
    assert_images_whole(&table);
}

#[test]
fn after_a_lost_race_it_takes_in_what_the_winner_did() {
    let (disk, mut table) = album();
    race(&disk, |rival| {
        rival.append(photos(300..302))?;
        rival.delete(col("key").eq(100))
    });
    assert_eq!(table.update().set("value", col("value") + 1).filter(col("key").ge(100)).run().unwrap(), 201);
    race(&disk, |rival| relabel(rival, 50..150, 10));
    table
        .transaction(|table| {
            table.update().set("value", col("value") * 2).run()?;
            table.append(rows([400], 5))
        })
        .unwrap();
    let value = |key| if (50..150).contains(&key) { 20 } else { 2 * i64::from(key >= 100) };
    let expected = (0..302).filter(|&key| key != 100).map(|key| (key, value(key))).chain([(400, 5)]);
    assert!(contents(&table).into_iter().eq(expected));
}
