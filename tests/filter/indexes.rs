//! Large and odd indexes, and the work that a plan saves.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use pilum::{Access, Context, Control, Counter, Filter, Index, MemoryStorage, Profile, Storage, Table, col};

use crate::common::{batch, ints, stream, table_of};
use crate::paths::{numbered, rows_of};

const ROWS: i64 = 300_000;

/// Each number below [`ROWS`] once, out of order.
fn shuffled(row: i64) -> i64 {
    row * 104_729 % ROWS
}

fn profiled(table: &Table, filter: Filter) -> Profile {
    let profile = Profile::new();
    table.scan().filter(filter).control(Control::new().profile(&profile)).count().unwrap();
    profile
}

#[test]
fn an_index_built_in_many_spilled_runs_equals_one_built_in_memory() {
    let name = |row| (row % 11 != 0).then(|| format!("fleet/clip/{}", shuffled(row) % 70_000));
    let names: ArrayRef = Arc::new((0..ROWS).map(name).collect::<StringArray>());
    let data = batch([("row", ints(0..ROWS)), ("x", ints((0..ROWS).map(shuffled))), ("name", names)]);
    let (x, name) = (col("x"), col("name"));
    let filters = [
        x.between(1000, 250_000),
        x.is_in((0..ROWS).step_by(7)),
        !x.is_in((0..ROWS).step_by(1001)),
        name.starts_with("fleet/clip/12"),
        name.eq("fleet/clip/69999") | name.is_null(),
        name.gt("fleet/clip/3") & x.lt(17),
    ];
    for (memory, index) in [(1 << 30, Index::BTree), (1 << 20, Index::BTree), (1 << 20, Index::Bitmap)] {
        let storage: Arc<dyn Storage> = Arc::new(MemoryStorage::new());
        let context = Context::builder().memory(memory).build().unwrap();
        let mut table = Table::at(storage).context(context).write(stream(&data)).unwrap();
        table.create_index("x", index.clone()).unwrap();
        table.create_index("name", index.clone()).unwrap();
        for filter in &filters {
            let scanned = rows_of(&table, &filter.clone().using(Access::Scan));
            assert!(!scanned.is_empty());
            assert!(
                rows_of(&table, &filter.clone().using(Access::Index)) == scanned,
                "{index} in {memory} bytes"
            );
            assert_eq!(profiled(&table, filter.clone().using(Access::Index)).count(Counter::RowsFiltered), 0);
        }
    }
}

#[test]
fn keys_far_longer_than_a_page_are_found() {
    let key = |row: i64| format!("{}{row:03}", "k".repeat(10_000));
    let mut table = table_of(&numbered(Arc::new(StringArray::from_iter_values((0..200).map(key)))));
    table.create_index("x", Index::BTree).unwrap();
    for row in 0..200 {
        assert_eq!(rows_of(&table, &col("x").eq(key(row)).using(Access::Index)), [row]);
    }
}

#[test]
fn an_index_on_an_empty_table_can_be_extended_and_dropped() {
    let mut table = table_of(&numbered(ints([])));
    table.create_index("x", Index::BTree).unwrap();
    table.append(stream(&numbered(ints([4, 5, 4])))).unwrap();
    table.optimize().unwrap();
    let explain = |table: &Table| table.scan().filter(col("x").eq(4)).explain().unwrap();
    assert!(explain(&table).contains("btree index: x = 4 (about 2 of 3 rows)"), "{}", explain(&table));
    table.drop_index("x", None).unwrap();
    assert!(explain(&table).contains("scan: x = 4"));
    assert_eq!(rows_of(&table, &col("x").eq(4)), [0, 2]);
}

#[test]
fn a_point_look_up_reads_a_few_pages_and_tests_other_terms_on_its_rows_alone() {
    let mut table = table_of(&numbered(ints((0..ROWS).map(shuffled))));
    table.create_index("x", Index::BTree).unwrap();
    let profile = profiled(&table, col("x").eq(1234));
    assert_eq!((profile.count(Counter::RowsFromIndex), profile.count(Counter::RowsFiltered)), (1, 0));
    assert!(profile.count(Counter::Reads) <= 10 && profile.count(Counter::Bytes) < 40_000, "{profile}");
    assert_eq!(profiled(&table, col("row").ne(col("x")) & col("x").lt(5)).count(Counter::RowsFiltered), 5);
}

#[test]
fn statistics_spare_a_sorted_column_from_being_read() {
    let table = table_of(&numbered(ints(0..ROWS)));
    let profile = profiled(&table, col("x").between(100_000, 200_000));
    assert!(profile.count(Counter::RowsSkipped) > 180_000, "{profile}");
    assert!(profile.count(Counter::RowsFiltered) < 20_000, "{profile}");
    assert_eq!(profile.count(Counter::RowsRead), 0);
}

#[test]
fn the_most_selective_term_comes_to_be_tested_first() {
    let columns =
        [("wide", ints((0..ROWS).map(shuffled))), ("narrow", ints((0..ROWS).map(|row| shuffled(row + 1))))];
    let storage: Arc<dyn Storage> = Arc::new(MemoryStorage::new());
    let one_thread = Context::builder().threads(1).build().unwrap();
    let table = Table::at(storage).context(one_thread).write(stream(&batch(columns))).unwrap();
    // Written so that a guess from the operators alone would put the wide term first.
    let profile = profiled(&table, col("wide").between(1, ROWS - 2) & col("narrow").lt(300));
    // The first of four pieces teaches it the order.
    assert!(profile.count(Counter::RowsFiltered) < ROWS as u64 * 14 / 10, "{profile}");
}
