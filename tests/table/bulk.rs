//! Upserts and look-ups of so many keys that every row is looked up among them.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Float64Array, RecordBatch, StringArray, StructArray};
use pilum::{Index, IndexOptions, Indexed, Table, Upserted, col};

use crate::common::{batch, ints, ints_of, table_of};
use crate::{assert_fails, contents, new_table, rows};

/// Several spellings of each key.
fn keyed(keys: impl Iterator<Item = i64> + Clone, value: i64) -> RecordBatch {
    // The two zeros are one key.
    let real = |key: i64| if key == 0 && value > 0 { -0.0 } else { key as f64 / 2.0 };
    let inner: ArrayRef = Arc::new(StructArray::from(batch([("key", ints(keys.clone()))])));
    batch([
        ("key", ints(keys.clone())),
        ("value", ints(keys.clone().map(|_| value))),
        ("name", Arc::new(StringArray::from_iter_values(keys.clone().map(|key| format!("n{key}"))))),
        ("real", Arc::new(Float64Array::from_iter_values(keys.clone().map(real)))),
        ("high", ints(keys.clone().map(|key| key / 100))),
        ("low", Arc::new(StringArray::from_iter_values(keys.map(|key| (key % 100).to_string())))),
        ("inner", inner),
    ])
}

#[test]
fn every_kind_of_key_matches_the_same_rows_with_and_without_an_index() {
    let keys: [&[&[&str]]; 5] =
        [&[&["key"]], &[&["name"]], &[&["real"]], &[&["low"], &["high"]], &[&["inner", "key"]]];
    for (key, is_indexed) in keys.into_iter().flat_map(|key| [(key, false), (key, true)]) {
        let key: Vec<pilum::ColumnPath> =
            key.iter().map(|path| Vec::from_iter(path.iter().map(|&name| name.to_owned())).into()).collect();
        let mut table = table_of(&keyed(0..20_000, 0));
        if is_indexed {
            let subject = if let [only] = &key[..] {
                only.clone().into()
            } else {
                Indexed::key(key.iter().rev().cloned())
            };
            table.create_index(subject, IndexOptions::from(Index::BTree).unique()).unwrap();
        }
        table.delete((col("key") % 10).eq(5)).unwrap();
        let counts = table.upsert(keyed((0..30_000).step_by(5), 1), key.clone()).run().unwrap();
        assert_eq!(counts, Upserted { inserted: 4000, updated: 2000, deleted: 0 }, "{key:?}");
        let kept = (0..20_000).filter(|key| key % 5 > 0).map(|key| (key, 0));
        assert!(
            contents(&table).into_iter().eq(kept.chain((0..30_000).step_by(5).map(|key| (key, 1)))),
            "{key:?}"
        );
    }
}

#[test]
fn a_look_up_of_many_keys_may_repeat_them_and_hold_nulls() {
    let (_, mut table) = new_table(5000);
    table.append(batch([("value", ints([9]))])).unwrap();
    let wanted: arrow_array::Int64Array = (0..6000).map(|at| (at % 3 > 0).then_some(at / 2 * 2)).collect();
    let found = table.get("key", &wanted).run().unwrap();
    let expected: arrow_array::Int64Array = wanted.iter().map(|key| key.filter(|&key| key < 5000)).collect();
    assert!(*found["key"] == expected && found["value"].null_count() == expected.null_count());
}

#[test]
fn an_upsert_on_one_unique_key_still_checks_the_others() {
    let mut table: Table = table_of(&batch([("key", ints(0..5000)), ("value", ints(0..5000))]));
    for key in ["key", "value"] {
        table.create_index(key, IndexOptions::from(Index::BTree).unique()).unwrap();
    }
    assert_fails!(table.upsert(rows(0..1, 4000), ["key"]).run(), InvalidInput, "value = 4000");
    assert_fails!(table.upsert(rows(0..1, -1), ["key", "value"]).run(), InvalidInput, "key = 0");
    assert!(ints_of(&table.scan().to_batch().unwrap(), "value").into_iter().eq(0..5000));
}
