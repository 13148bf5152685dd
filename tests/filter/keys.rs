//! Reading by key, and unique keys.

use std::sync::{Arc, Barrier};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Float64Array, Int32Array, Int64Array, RecordBatch, StringArray};
use pilum::{Index, IndexOptions, Table, col};

use crate::common::{batch, ints, stream, table_of};
use crate::errors::assert_refused;
use crate::paths::{Paths, numbered};

fn rows(found: pilum::Result<RecordBatch>) -> Vec<Option<i64>> {
    found.unwrap()["row"].as_primitive::<Int64Type>().iter().collect()
}

#[test]
fn get_answers_in_the_keys_order_with_nulls_for_misses() {
    for (name, table) in
        Paths::of(Int32Array::from(vec![Some(30), None, Some(10), Some(20), Some(20)])).tables
    {
        let keys = Int64Array::from(vec![Some(10), Some(11), None, Some(30), Some(10), Some((1 << 32) + 10)]);
        assert_eq!(
            rows(table.get("x", &keys).run()),
            [Some(2), None, None, Some(0), Some(2), None],
            "{name}"
        );
        assert_eq!(
            rows(table.get("x", &Float64Array::from(vec![10.5, 10.0])).run()),
            [None, Some(2)],
            "{name}"
        );
        assert_eq!(rows(table.get("x", &ints([])).run()), [], "{name}");
        assert_refused(table.get("x", &ints([20])).run(), "more than one row has x = 20");
        assert_refused(table.get("x", &StringArray::from(vec!["10"])).run(), "cannot compare");
    }
}

#[test]
fn a_key_of_two_columns_matches_only_whole() {
    let names = Arc::new(StringArray::from(vec!["a", "a", "b", "b"]));
    let data = batch([("row", ints(0..4)), ("x", names), ("y", ints([1, 2, 1, 2]))]);
    for (name, table) in Paths::indexed_on(&data, "x").tables {
        let get = table.get("x", &StringArray::from(vec!["b", "a", "c"])).and("y", &ints([1, 2, 1]));
        assert_eq!(rows(get.columns(["row"]).run()), [Some(2), Some(1), None], "{name}");
    }
}

fn with_unique_key(keys: impl IntoIterator<Item = i64>) -> Table {
    let mut table = table_of(&numbered(ints(keys)));
    table.create_index("x", IndexOptions::from(Index::BTree).unique()).unwrap();
    table
}

#[test]
fn no_write_can_repeat_a_unique_key() {
    let mut table = with_unique_key(0..100);
    let version = table.version();
    assert_refused(table.append(stream(&numbered(ints([100, 57, 101])))), "would have x = 57");
    assert_refused(table.append(stream(&numbered(ints([100, 101, 100])))), "would have x = 100");
    assert_refused(table.update().set("x", 5i64).filter(col("x").eq(6)).run(), "would have x = 5");
    assert_refused(table.upsert(stream(&numbered(ints([9]))), ["row"]).run(), "would have x = 9");
    assert_eq!((table.version(), table.len()), (version, 100));

    table.delete(col("x").eq(57)).unwrap();
    table.append(stream(&numbered(Arc::new(Int64Array::from(vec![None, Some(57), None]))))).unwrap();
    table.update().set("row", 0i64).filter(col("x").lt(10)).run().unwrap();
    assert_eq!(table.len(), 102);
    assert_refused(
        table.create_index("row", IndexOptions::from(Index::BTree).unique()),
        "would have row = 0",
    );
}

#[test]
fn of_writers_that_race_to_add_a_key_one_wins() {
    let (mut table, start) = (with_unique_key([]), Barrier::new(4));
    for key in 0..10 {
        let add = |mut table: Table| {
            start.wait();
            table.append(stream(&numbered(ints([key])))).is_ok()
        };
        let added = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(|| add(table.clone()))).map(|writer| writer.join().unwrap())
        });
        assert_eq!(added.iter().filter(|&&added| added).count(), 1);
    }
    table.refresh().unwrap();
    assert_eq!(table.len(), 10);
}
